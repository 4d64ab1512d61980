"""Stage 1: images and their captions into a feature store."""

from .extraction import add, extract
from .importers.importing import import_features
from .shards.index_update import drop

__all__ = ["add", "drop", "extract", "import_features"]
