"""Float32 matrix products on a CPU that beat MKL's, which PyTorch would take."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from ...native.compiler import Kernels, compile_kernels

_onednn: Any = torch.ops.mkldnn
_INSTRUCTIONS = torch.backends.cpu.get_cpu_capability() if hasattr(_onednn, "_linear_pointwise") else ""
_PANEL = 16  # outputs, as in products.c


def product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """x @ weight.T + bias. MKL leaves AVX-512 unused on AMD processors."""
    if _INSTRUCTIONS == "AVX512" and _is_cpu_float(x) and _is_cpu_float(weight):
        return _onednn._linear_pointwise(x, weight, bias, "none", [], "")
    return F.linear(x, weight, bias)


def repeated_product(weight: Tensor, bias: Tensor | None, *, pack: bool) -> Callable[[Tensor], Tensor]:
    """`product` with these weights, for many x. With `pack`, it may hold a copy of them in the kernel's layout."""
    if pack and _INSTRUCTIONS == "AVX2" and _is_cpu_float(weight) and isinstance(kernels := load_products(), Kernels):
        return PackedProduct(kernels, weight, bias)
    return functools.partial(product, weight=weight, bias=bias)


@functools.cache
def load_products() -> Kernels | str:
    return compile_kernels(Path(__file__).with_name("products.c"))


class PackedProduct:
    """Holds the weights as panels of `_PANEL` outputs. The last panel is filled up with zeros."""

    def __init__(self, kernels: Kernels, weight: Tensor, bias: Tensor | None) -> None:
        self.kernels = kernels
        self.outputs, self.inputs = weight.shape
        self.bias = weight.new_zeros(self.outputs + -self.outputs % _PANEL)
        if bias is not None:
            self.bias[: self.outputs] = bias
        self.panels = weight.new_empty(len(self.bias) * self.inputs)
        self.panels[-_PANEL * self.inputs :] = 0
        if weight.T.is_contiguous():
            kernels("pack_transposed", weight.T, self.panels, *weight.shape)
        else:
            kernels("pack", weight.contiguous(), self.panels, *weight.shape)

    def __call__(self, x: Tensor) -> Tensor:
        if x.shape[1:] != (self.inputs,) or x.dtype != torch.float32 or not x.is_cpu:  # the kernel trusts its sizes
            raise RuntimeError(f"A linear layer of {self.inputs} inputs was given {list(x.shape)}, on {x.device}.")
        y = x.new_empty(len(x), self.outputs)
        self.kernels("product", x.contiguous(), self.panels, self.bias, y, *x.shape, self.outputs)
        return y


def _is_cpu_float(tensor: Tensor) -> bool:
    return tensor.is_cpu and tensor.dtype == torch.float32 and tensor.numel() > 0
