"""The feature store: a small HDF5 index over shards. `docs/formats.md` describes its files."""

from .reader import FeatureStore

__all__ = ["FeatureStore"]
