"""Linear layers in 8-bit integers, for networks that are no longer trained."""

import functools
import math
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..core.device import DTYPES, PRECISIONS, choose_precision, precision_here, processor_flags
from ..core.errors import require, require_choice
from .compiler import Kernels, compile_kernels

INFERENCE_PRECISIONS = (*PRECISIONS, "int8")
FLOAT_TYPES = DTYPES | {"int8": torch.float32}  # of all that is not a linear layer
_CHANNELS_MIXED = 16  # as in int8.c
_MAX_ON_STACK = 1 << 15  # that kernel keeps a row there
_NARROWEST = 64  # for a narrower layer, converting costs more than the product
_COLUMNS = 64  # as in avx512.h
_onednn: Any = torch.ops.onednn


def has_native_int8(device: torch.device) -> bool:
    """Without these instructions, PyTorch multiplies integers far more slowly than floats."""
    return device.type == "cpu" and "avx2" in processor_flags()


def is_int8_fastest(device: torch.device) -> bool:
    """Without the kernels, converting takes back the gain. With AMX, bfloat16 is already fast.

    Without VNNI the gain depends on the processor, and may be none, so there int8 has to be asked for.
    """
    flags = processor_flags()
    suits = device.type == "cpu" and "avx512_vnni" in flags and "amx_tile" not in flags
    return suits and isinstance(_load_kernels("int8.c"), Kernels)


def choose_inference_precision(name: str, device: torch.device, *, suits_int8: bool = False) -> str:
    """`choose_precision`, and int8 where it is asked for. A network that `suits_int8` takes it where it is fastest."""
    require_choice("--precision", name, INFERENCE_PRECISIONS)
    if name == "auto" and suits_int8 and is_int8_fastest(device):
        return "int8"
    if name != "int8":
        return choose_precision(name, device)
    require(has_native_int8(device), "--precision int8: runs only on an x86 CPU with AVX2. Use --precision auto.")
    return name


def computing_precision(recorded: str, device: torch.device) -> str:
    """The precision at which this hardware continues what was computed at `recorded`."""
    if recorded == "int8":
        return recorded if has_native_int8(device) else "fp32"
    if device.type != "cpu" and recorded == "fp16":  # every accelerator has it
        return recorded
    return precision_here(recorded, device)


def is_worth_quantising(weight: Tensor) -> bool:
    return min(weight.shape) >= _NARROWEST


def quantise_rows(values: Tensor, *, limit_pairs: bool = False) -> tuple[Tensor, Tensor]:
    """int8 [rows, columns], and scales [rows, 1], whose product is close to `values`.

    Without VNNI, x86 adds each pair of neighbouring products in 16 bits. That holds 255 × 128, so weights need
    `limit_pairs`, which keeps the sum of each pair within 128.
    """
    limited = torch.hstack([values, values[:, :-1:2] + values[:, 1::2]]) if limit_pairs else values
    largest = torch.maximum(limited.amax(1, keepdim=True), -limited.amin(1, keepdim=True))
    scales = largest.clamp(min=1e-30) / 127
    return (values * scales.reciprocal()).round_().to(torch.int8), scales


class Int8Linear(nn.Module):
    """`F.linear` in float32, with the product in int8.

    Each output channel and each row of the input has its own scale. One scale for a whole tensor would be ruined by a
    transformer's few very large activations, and would make a row's result depend on its batch. Inputs and weights are
    also turned by the same Hadamard matrix, which leaves their product alone and spreads each outlier over 16 channels.
    """

    def __init__(self, weight: Tensor, bias: Tensor | None = None, *, gelu: bool = False) -> None:
        """With `gelu`, the result goes through GELU in its tanh form."""
        super().__init__()
        self.out_features, self.in_features = weight.shape
        self._rotation = _hadamard(math.gcd(self.in_features, _CHANNELS_MIXED))
        fits = len(self._rotation) == _CHANNELS_MIXED and self.in_features <= _MAX_ON_STACK
        kernels = _load_kernels("int8.c")
        self._kernels = kernels if fits and isinstance(kernels, Kernels) else None
        product = _choose_product(compiled=bool(self._kernels))
        if product is _FusedProduct:
            self._kernels = _load_vnni_kernels()
        integers, scales = quantise_rows(self._rotate(weight.detach()), limit_pairs=product.adds_pairs)
        bias = torch.zeros(len(weight)) if bias is None else bias.detach().float().contiguous()
        self._product = product(integers, scales[:, 0], bias, gelu, self._kernels)

    def forward(self, x: Tensor) -> Tensor:
        if x.shape[-1] != self.in_features:
            raise RuntimeError(f"An input of {x.shape[-1]} channels does not fit a layer of {self.in_features}.")
        y = self._product(*self._quantise(x.reshape(-1, self.in_features)))
        return y.view(*x.shape[:-1], self.out_features)

    def _quantise(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Bytes [rows, in], each an int8 plus the product's `zero`, and a scale for each row."""
        if self._kernels is None:
            integers, scales = quantise_rows(self._rotate(x))
            return integers.view(torch.uint8) ^ self._product.zero, scales[:, 0]
        integers = torch.empty(x.shape, dtype=torch.uint8)
        scales = torch.empty(len(x))
        self._kernels("quantise", x.float().contiguous(), integers, scales, *x.shape, self._product.zero)
        return integers, scales

    def _rotate(self, values: Tensor) -> Tensor:
        with torch.autocast("cpu", enabled=False):
            return (values.float().reshape(-1, len(self._rotation)) @ self._rotation).view(-1, self.in_features)


def _choose_product(*, compiled: bool) -> type["_Product"]:
    flags = processor_flags()
    if "avx512_vnni" not in flags:
        return _Avx2Product
    has_kernel = compiled and "amx_int8" not in flags and isinstance(_load_kernels("vnni.c"), Kernels)
    return _FusedProduct if has_kernel else _LibraryProduct


class _Product(ABC):
    """Multiplies quantised rows by int8 weights [out, in], and gives the layer's float32 result."""

    adds_pairs = False  # in 16 bits
    zero = 128

    def __init__(self, weight: Tensor, scales: Tensor, bias: Tensor, gelu: bool, kernels: Kernels | None) -> None:
        self.scales = scales
        self.bias = bias
        self.gelu = gelu
        self.kernels = kernels
        self.pack(weight)

    @abstractmethod
    def pack(self, weight: Tensor) -> None: ...

    @abstractmethod
    def __call__(self, integers: Tensor, row_scales: Tensor) -> Tensor: ...

    def finish(self, sums: Tensor, row_scales: Tensor) -> Tensor:
        if self.kernels:
            self.kernels("rescale", sums, row_scales, self.scales, self.bias, *sums.shape)
        else:
            torch.addcmul(self.bias, sums.mul_(row_scales[:, None]), self.scales, out=sums)
        return F.gelu(sums, approximate="tanh") if self.gelu else sums


class _FusedProduct(_Product):
    """Through vnni.c."""

    def pack(self, weight: Tensor) -> None:
        padding = -len(weight) % _COLUMNS
        weight = F.pad(weight, (0, 0, 0, padding))
        panels = weight.unflatten(1, (-1, 4)).unflatten(0, (-1, _COLUMNS)).transpose(1, 2).contiguous()
        offsets = -self.zero * weight.sum(1, dtype=torch.int32)
        self._packed = panels, offsets, F.pad(self.scales, (0, padding)), F.pad(self.bias, (0, padding))

    def __call__(self, integers: Tensor, row_scales: Tensor) -> Tensor:
        y = torch.empty(len(integers), len(self.bias))
        kernels = _load_vnni_kernels()
        kernels("multiply", integers, row_scales, *self._packed, y, *integers.shape, len(self.bias), self.gelu)
        return y


class _LibraryProduct(_Product):
    """Through PyTorch, which uses AMX or VNNI."""

    zero = 0

    def pack(self, weight: Tensor) -> None:
        self._columns = weight.T.contiguous()

    def __call__(self, integers: Tensor, row_scales: Tensor) -> Tensor:
        return self.finish(torch._int_mm(integers.view(torch.int8), self._columns).float(), row_scales)


class _Avx2Product(_Product):
    """Through oneDNN's kernel for unsigned inputs, the only fast one that AVX2 has."""

    adds_pairs = True

    def pack(self, weight: Tensor) -> None:
        unscaled = torch.ones(len(weight)), torch.zeros(len(weight), dtype=torch.long)
        self._weight = (_onednn.qlinear_prepack(weight.contiguous(), None), *unscaled)

    def __call__(self, integers: Tensor, row_scales: Tensor) -> Tensor:
        inputs = integers, 1.0, self.zero
        sums = _onednn.qlinear_pointwise(*inputs, *self._weight, None, 1.0, 0, torch.float32, "none", [], "")
        return self.finish(sums, row_scales)


@functools.cache
def _load_kernels(name: str) -> Kernels | str:
    return compile_kernels(Path(__file__).with_name(name))


def _load_vnni_kernels() -> Kernels:
    kernels = _load_kernels("vnni.c")
    assert isinstance(kernels, Kernels)
    return kernels


def _hadamard(size: int) -> Tensor:
    """Orthogonal, for a power of two."""
    matrix = torch.ones(1, 1)
    while len(matrix) < size:
        matrix = torch.kron(torch.tensor([[1.0, 1.0], [1.0, -1.0]]), matrix) / math.sqrt(2)
    return matrix
