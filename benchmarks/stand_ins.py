"""What `gpu_check.py` puts in the place of packages that extraction needs and a stock PyTorch image lacks.

None of them touches the device. They are registered under the one module that cap imports, so that other libraries
still find the package missing.
"""

import sys
import zlib
from collections.abc import Hashable, Iterable
from types import ModuleType, SimpleNamespace
from typing import Any


class DisjointSet:
    def __init__(self, elements: Iterable[Hashable]) -> None:
        self._parents = {element: element for element in elements}

    def __getitem__(self, element: Hashable) -> Hashable:
        while self._parents[element] != element:
            element = self._parents[element]
        return element

    def merge(self, first: Hashable, second: Hashable) -> None:
        self._parents[self[second]] = self[first]


def average_hash(image: Any, hash_size: int) -> SimpleNamespace:
    import numpy as np

    grey = np.asarray(image.convert("L").resize((hash_size, hash_size)))
    return SimpleNamespace(hash=grey > grey.mean())


def decompress(packed: bytes, size: int) -> bytes:
    return zlib.decompress(packed)


# By module: what stands in for it, in words, and the names that cap takes from it.
STAND_INS: dict[str, tuple[str, dict[str, Any]]] = {
    "deflate": (
        "zlib, which is slower: figures that include writing shards are too low",
        {"zlib_compress": zlib.compress, "zlib_decompress": decompress, "DeflateError": zlib.error},
    ),
    "imagehash": ("an average hash, for finding duplicates", {"phash": average_hash}),
    "scipy.cluster.hierarchy": ("a plain union-find, for grouping duplicates", {"DisjointSet": DisjointSet}),
}


def install(names: Iterable[str]) -> None:
    for name in names:
        module = sys.modules[name] = ModuleType(name)
        vars(module).update(STAND_INS[name][1])
