"""Stage 2: training a decoder from a store."""

from .job import train

__all__ = ["train"]
