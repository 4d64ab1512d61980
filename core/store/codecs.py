"""HDF5's compression filters, applied by us: h5py would run them under its global lock, one image at a time."""

import struct
from importlib import import_module
from typing import Any

import numpy as np

COMPRESSIONS = ("auto", "none", "gzip", "lz4", "zstd")
# Registered HDF5 filter ids:
GZIP = 1
LZ4 = 32004
ZSTD = 32015
FILTERS = {"auto": GZIP, "none": 0, "gzip": GZIP, "lz4": LZ4, "zstd": ZSTD}

_LZ4_HEADER = struct.Struct(">qii")  # bytes in all, bytes a block, compressed bytes of the only block
_ZEROS_WORTH_COMPRESSING = 0.75


def dataset_options(compression: str) -> dict[str, Any]:
    """What `create_dataset` needs to declare the filter."""
    code = FILTERS[compression]
    if code == GZIP:
        return {"compression": "gzip", "compression_opts": 1}
    return {"compression": code, "allow_unknown_filter": True} if code else {}


def compress(values: np.ndarray, compression: str) -> bytes | None:
    """One chunk's bytes, or None where the chunk is better stored as it is."""
    code = FILTERS[compression]
    zeros = 1 - np.count_nonzero(values.view(f"u{values.itemsize}")) / values.size
    if not code or (compression == "auto" and zeros < _ZEROS_WORTH_COMPRESSING):
        return None
    raw = values.tobytes()
    if code == GZIP:
        packed = bytes(import_module("deflate").zlib_compress(raw, 1))
    elif code == ZSTD:
        packed = bytes(import_module("cramjam").zstd.compress(raw, level=1))
    else:
        block = bytes(import_module("cramjam").lz4.compress_block(raw, store_size=False))
        packed = _LZ4_HEADER.pack(len(raw), len(raw), len(block)) + block
    return packed if len(packed) < len(raw) else None


def decompress(packed: bytes, code: int, out: np.ndarray) -> None:
    """Fills `out`, a flat array of bytes. Raises ValueError if the chunk is damaged."""
    library = import_module("deflate" if code == GZIP else "cramjam")
    damage = library.DeflateError if code == GZIP else library.DecompressionError
    try:
        if code == GZIP:
            out[:] = np.frombuffer(library.zlib_decompress(packed, out.size), np.uint8)
            return
        if code == ZSTD:
            written = library.zstd.decompress_into(packed, out)
        else:
            written = library.lz4.decompress_block_into(packed[_LZ4_HEADER.size :], out, output_len=out.size)
    except damage as error:
        raise ValueError("the chunk is damaged") from error
    if written != out.size:
        raise ValueError("the chunk is too short")
