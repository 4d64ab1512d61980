"""Stage 2: training a decoder from a store."""

from .training import train

__all__ = ["train"]
