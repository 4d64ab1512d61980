"""Stage 1: photographs and their captions into a feature store."""

from ..vision.tuned_backbone import tunable
from .extraction import extract
from .importers.importing import import_features
from .shards.index_update import drop

__all__ = ["drop", "extract", "import_features", "tunable"]
