"""Readers for object features that were computed elsewhere."""

from collections.abc import Generator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from ...core.errors import CapError, require
from .hdf5 import Hdf5Source
from .npz import NpzSource
from .source import FeatureSource, reading
from .tsv import TsvSource

_LAYOUTS = (Hdf5Source, NpzSource, TsvSource)


@contextmanager
def open_source(path: Path) -> Generator[FeatureSource]:
    """Opens a file or folder in whichever layout it has."""
    with ExitStack() as stack:
        with reading(path):
            require(path.exists(), f"{path}: no such file or folder. Check the path.")
            source = next((layout(path, stack) for layout in _LAYOUTS if layout.recognises(path)), None)
        if source is None:
            raise CapError(
                f"{path}: holds no object features in a known layout. Give a bottom-up-attention TSV or a folder of "
                "them, an `_att` folder of <id>.npz, or an HDF5 file with <id>_features. Unpack an archive first."
            )
        yield source
