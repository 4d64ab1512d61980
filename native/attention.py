"""A vision transformer's attention in one kernel, on processors that multiply bfloat16 with AVX-512 or AMX."""

import functools
from pathlib import Path

import torch
from torch import Tensor

from ..core.device import has_amx
from .compiler import Kernels, compile_kernels

HEAD_SIZE = 64  # as in attention.c


def fused_attention(query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor | None:
    """Self-attention over [images, heads, tokens, size], or None where the kernel cannot compute it."""
    if not (query.shape == key.shape == value.shape and query.ndim == 4 and query.shape[-1] == HEAD_SIZE):
        return None
    kernels = _load_kernels(with_amx=has_amx())
    if not isinstance(kernels, Kernels):
        return None
    inputs = [part.transpose(1, 2).float().contiguous() for part in (query, key, value)]
    attended = torch.empty_like(inputs[0])
    if kernels("attend", *inputs, attended, *attended.shape[:3], float(scale)):
        raise MemoryError
    return attended.to(query.dtype).transpose(1, 2)


@functools.cache
def _load_kernels(*, with_amx: bool) -> Kernels | str:
    return compile_kernels(Path(__file__).with_name("attention.c"), *(["-DAMX"] if with_amx else []))
