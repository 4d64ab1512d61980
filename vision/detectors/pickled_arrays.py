"""Reads the `.pkl` files of detectron2's model zoo, without letting a pickle run code."""

import pickle
from typing import Any

import torch
from torch import Tensor

from ..weights import WeightsSource

# All that a pickle of NumPy arrays refers to. NumPy 2 renamed `core` to `_core`.
_ALLOWED = {
    ("collections", "OrderedDict"),
    ("_codecs", "encode"),  # bytes, in protocol 2
    ("numpy", "dtype"),
    ("numpy", "ndarray"),
    *((f"numpy.{core}.multiarray", name) for core in ("core", "_core") for name in ("_reconstruct", "scalar")),
    *((f"numpy.{core}.numeric", "_frombuffer") for core in ("core", "_core")),
}


class _ArrayUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in _ALLOWED:
            raise pickle.UnpicklingError(f"it holds more than arrays, and could run code: {module}.{name}")
        return super().find_class(module, name)


def read_pickled_arrays(source: WeightsSource) -> dict[str, Tensor]:
    file = source.file()
    with source.reading(str(file)), file.open("rb") as stream:
        arrays = _ArrayUnpickler(stream, encoding="latin1").load()["model"]
        return {name: torch.tensor(array) for name, array in arrays.items()}
