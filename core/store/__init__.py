"""The feature store: a small HDF5 index over shards. `docs/store-format.md` describes its files."""

from .reader import FeatureStore

__all__ = ["FeatureStore"]
