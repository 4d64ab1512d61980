"""Stage 1: photographs and their captions into a feature store."""

from ..vision.tuned_backbone import tunable
from .importers.job import import_features
from .job import extract
from .shards.index_update import drop

__all__ = ["drop", "extract", "import_features", "tunable"]
