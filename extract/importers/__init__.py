"""Readers for object features that were computed elsewhere."""

from pathlib import Path

from ...core.errors import CapError, require
from .hdf5 import Hdf5Source
from .npz import NpzSource
from .source import FeatureSource, Regions, reading
from .tsv import TsvSource

__all__ = ["FeatureSource", "Regions", "open_source"]

_LAYOUTS = (Hdf5Source, NpzSource, TsvSource)


def open_source(path: Path) -> FeatureSource:
    """Opens a file or folder in whichever layout it has. Use the result in a `with` block."""
    with reading(path):
        require(path.exists(), f"{path}: no such file or folder. Check the path.")
        for layout in _LAYOUTS:
            if layout.recognises(path):
                return layout(path)
    raise CapError(
        f"{path}: holds no object features in a known layout. Give a bottom-up-attention TSV or a folder of them, "
        "an `_att` folder of <id>.npz, or an HDF5 file with <id>_features. Unpack an archive first."
    )
