"""`cap distill`: training a light decoder on a teacher's captions of a store's unlabelled images."""

from .distilling import DistillSettings, distill
from .summary import ModelSummary, summarise

__all__ = ["DistillSettings", "ModelSummary", "distill", "summarise"]
