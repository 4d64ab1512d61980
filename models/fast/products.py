"""The quickest matrix product that this processor has. In float32 PyTorch would take MKL's, which is not."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from ...native.compiler import Kernels, compile_kernels

_ONEDNN: Any = getattr(torch.ops.mkldnn, "_linear_pointwise", None) if torch.backends.mkldnn.is_available() else None
_VECTORS = torch.backends.cpu.get_cpu_capability()
_PANEL = 16  # as in products.c


def product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """x @ weight.T + bias. MKL leaves AVX-512 unused on AMD processors."""
    if x.dtype == torch.float32 and x.is_cpu and _ONEDNN and _VECTORS == "AVX512" and x.numel() and weight.numel():
        return _ONEDNN(x, weight, bias, "none", [], "")
    return F.linear(x, weight, bias)


def repeated_product(weight: Tensor, bias: Tensor | None, *, pack: bool) -> Callable[[Tensor], Tensor]:
    """`product` with these weights, for many x. With `pack`, it may hold a copy of them."""
    suits = pack and _VECTORS == "AVX2" and weight.dtype == torch.float32 and weight.is_cpu and weight.numel()
    if suits and isinstance(kernels := load_products(), Kernels):
        return Packed(kernels, weight, bias)
    return functools.partial(product, weight=weight, bias=bias)


@functools.cache
def load_products() -> Kernels | str:
    return compile_kernels(Path(__file__).with_name("products.c"))


class Packed:
    def __init__(self, kernels: Kernels, weight: Tensor, bias: Tensor | None) -> None:
        self.kernels = kernels
        self.outputs, self.inputs = weight.shape
        self.bias = weight.new_zeros(self.outputs + -self.outputs % _PANEL)
        if bias is not None:
            self.bias[: self.outputs] = bias
        self.panels = weight.new_empty(len(self.bias) * self.inputs)
        self.panels[-_PANEL * self.inputs :] = 0  # the last is filled only in part
        if weight.T.is_contiguous():
            kernels("pack_transposed", weight.T, self.panels, *weight.shape)
        else:
            kernels("pack", weight.contiguous(), self.panels, *weight.shape)

    def __call__(self, x: Tensor) -> Tensor:
        if x.shape[1:] != (self.inputs,) or x.dtype != torch.float32 or not x.is_cpu:  # the kernel trusts its sizes
            raise RuntimeError(f"A linear layer of {self.inputs} inputs was given {list(x.shape)}, on {x.device}.")
        y = x.new_empty(len(x), len(self.bias))
        self.kernels("product", x.contiguous(), self.panels, self.bias, y, *x.shape, len(self.bias))
        return (
            y if len(self.bias) == self.outputs else y[:, : self.outputs].clone(memory_format=torch.contiguous_format)
        )
