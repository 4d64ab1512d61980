"""Linear layers in 8-bit integers, for networks that are no longer trained."""

import functools
import math
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ..core.device import DTYPES, PRECISIONS, choose_precision, processor_flags
from ..core.errors import require, require_choice
from .compiler import Kernels, compile_kernels

INFERENCE_PRECISIONS = (*PRECISIONS, "int8")
FLOAT_TYPES = DTYPES | {"int8": torch.float32}  # of all that is not a linear layer
_CHANNELS_MIXED = 16  # as in int8.c
_MAX_ON_STACK = 1 << 15  # that kernel keeps a row there
_onednn: Any = torch.ops.onednn


def has_native_int8(device: torch.device) -> bool:
    """Without these instructions, PyTorch multiplies integers far more slowly than floats."""
    return device.type == "cpu" and "avx2" in processor_flags()


def choose_inference_precision(name: str, device: torch.device) -> str:
    """`choose_precision`, and int8 where it is asked for."""
    require_choice("--precision", name, INFERENCE_PRECISIONS)
    if name != "int8":
        return choose_precision(name, device)
    require(has_native_int8(device), "--precision int8: runs only on an x86 CPU with AVX2. Use --precision auto.")
    return name


def quantise_rows(values: Tensor, limit: int = 127) -> tuple[Tensor, Tensor]:
    """int8 [rows, columns] within ±`limit`, and scales [rows, 1], whose product is close to `values`."""
    largest = torch.maximum(values.amax(1, keepdim=True), -values.amin(1, keepdim=True))
    scales = largest.clamp(min=1e-30) / limit
    return (values * scales.reciprocal()).round_().to(torch.int8), scales


class Int8Linear(nn.Module):
    """`F.linear` in float32, with the product in int8.

    Each output channel and each row of the input has its own scale. One scale for a whole tensor would be ruined by a
    transformer's few very large activations, and would make a row's result depend on its batch. Inputs and weights are
    also turned by the same Hadamard matrix, which leaves their product alone and spreads each outlier over 16 channels.
    """

    def __init__(self, weight: Tensor, bias: Tensor | None = None) -> None:
        super().__init__()
        self.out_features, self.in_features = weight.shape
        self._rotation = _hadamard(math.gcd(self.in_features, _CHANNELS_MIXED))
        product = _VnniProduct if "avx512_vnni" in processor_flags() else _Avx2Product
        integers, scales = quantise_rows(self._rotate(weight.detach()), product.weight_limit)
        self._product = product(integers)
        self._scales = scales[:, 0]
        self._bias = torch.zeros(len(weight)) if bias is None else bias.detach().float().contiguous()

    def forward(self, x: Tensor) -> Tensor:
        kernels = _load_kernels()
        rows = x.reshape(-1, x.shape[-1])
        fits = len(self._rotation) == _CHANNELS_MIXED and rows.shape[1] == self.in_features <= _MAX_ON_STACK
        if fits and isinstance(kernels, Kernels):
            y = self._multiply_fused(kernels, rows)
        else:
            y = self._multiply_plainly(rows)
        return y.view(*x.shape[:-1], self.out_features)

    def _multiply_plainly(self, x: Tensor) -> Tensor:
        with torch.autocast("cpu", enabled=False):
            integers, scales = quantise_rows(self._rotate(x))
        y = self._product(integers.view(torch.uint8) ^ self._product.zero).mul_(scales)
        return torch.addcmul(self._bias, y, self._scales, out=y)

    def _multiply_fused(self, kernels: Kernels, x: Tensor) -> Tensor:
        integers = torch.empty(x.shape, dtype=torch.uint8)
        scales = torch.empty(len(x))
        kernels("quantise", x.float().contiguous(), self._rotation, integers, scales, *x.shape, self._product.zero)
        y = self._product(integers)
        kernels("rescale", y, scales, self._scales, self._bias, *y.shape)
        return y

    def _rotate(self, values: Tensor) -> Tensor:
        return (values.float().reshape(-1, len(self._rotation)) @ self._rotation).view(-1, self.in_features)


class _VnniProduct:
    """Bytes [rows, in], each an int8 plus `zero`, times int8 weights [out, in], as float32 [rows, out]."""

    weight_limit = 127
    zero = 0

    def __init__(self, weight: Tensor) -> None:
        self._columns = weight.T.contiguous()

    def __call__(self, integers: Tensor) -> Tensor:
        return torch._int_mm(integers.view(torch.int8), self._columns).float()


class _Avx2Product:
    """The same through oneDNN's kernel for unsigned inputs, the only fast one that AVX2 has."""

    weight_limit = 63  # it adds pairs of products in 16 bits, which weights of 8 bits could overflow
    zero = 128

    def __init__(self, weight: Tensor) -> None:
        unscaled = torch.ones(len(weight)), torch.zeros(len(weight), dtype=torch.long)
        self._weight = (_onednn.qlinear_prepack(weight.contiguous(), None), *unscaled)

    def __call__(self, integers: Tensor) -> Tensor:
        inputs = integers, 1.0, self.zero
        return _onednn.qlinear_pointwise(*inputs, *self._weight, None, 1.0, 0, torch.float32, "none", [], "")


@functools.cache
def _load_kernels() -> Kernels | str:
    return compile_kernels(Path(__file__).with_name("int8.c"))


def _hadamard(size: int) -> Tensor:
    """Orthogonal, for a power of two."""
    matrix = torch.ones(1, 1)
    while len(matrix) < size:
        matrix = torch.kron(torch.tensor([[1.0, 1.0], [1.0, -1.0]]), matrix) / math.sqrt(2)
    return matrix
