"""Float32 matrix products on a CPU through oneDNN, where it beats MKL, which PyTorch would take."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

_onednn: Any = torch.ops.mkldnn
_INSTRUCTIONS = torch.backends.cpu.get_cpu_capability() if hasattr(_onednn, "_linear_pointwise") else ""
_TYPICAL_ROWS = 64  # the best layout depends a little on them; any layout is correct
_FEWEST_PACKED = 512 * 512  # weights. With fewer, a call to oneDNN costs more than its layout saves


def product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """x @ weight.T + bias. MKL leaves AVX-512 unused on AMD processors."""
    if _INSTRUCTIONS == "AVX512" and _suits_onednn(x) and _suits_onednn(weight):
        return _onednn._linear_pointwise(x, weight, bias, "none", [], "")
    return F.linear(x, weight, bias)


def repeated_product(weight: Tensor, bias: Tensor | None, *, pack: bool) -> Callable[[Tensor], Tensor]:
    """`product` with these weights, for many x. With `pack`, it may hold a copy of them in oneDNN's layout."""
    if not (pack and _INSTRUCTIONS == "AVX2" and _suits_onednn(weight) and weight.numel() >= _FEWEST_PACKED):
        return functools.partial(product, weight=weight, bias=bias)
    packed = _onednn._reorder_linear_weight(weight.contiguous(), _TYPICAL_ROWS)

    def multiply(x: Tensor) -> Tensor:
        if not _suits_onednn(x):
            return F.linear(x, weight, bias)
        return _onednn._linear_pointwise(x, packed, bias, "none", [], "")

    return multiply


def _suits_onednn(tensor: Tensor) -> bool:
    return tensor.is_cpu and tensor.dtype == torch.float32 and tensor.numel() > 0
