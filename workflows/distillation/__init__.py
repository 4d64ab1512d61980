"""`cap distill`: training a light decoder on a teacher's captions of a store's unlabelled images."""

from .distilling import DistillSettings, distill
from .summary import ModelSummary, summarise
from .trial import Trial

__all__ = ["DistillSettings", "ModelSummary", "Trial", "distill", "summarise"]
