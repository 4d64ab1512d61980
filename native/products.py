"""The ways to multiply 8-bit integers on x86. Each suits other instructions."""

from abc import ABC, abstractmethod
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from .compiler import Kernels
from .rounding import CHANNELS_MIXED, GROUP_PAIRS

_onednn: Any = torch.ops.onednn


class Product(ABC):
    """Multiplies quantised rows by int8 weights [out, in], and gives the layer's float32 result."""

    source = "int8.c"  # of its kernels
    inputs_multiple = CHANNELS_MIXED  # that those kernels need
    zero = 128  # is added to each input
    limit_pairs = False  # how `quantise_rows` must round the weights
    group_norm: int | None = None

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


class _LibraryProduct(Product):
    """A library adds up the integers. It works without our kernels too."""

    @abstractmethod
    def sums(self, integers: Tensor) -> Tensor: ...

    def __call__(self, integers: Tensor, row_scales: Tensor) -> Tensor:
        sums = self.sums(integers)
        if self.kernels:
            self.kernels("rescale", sums, row_scales, self.scales, self.bias, *sums.shape)
        else:
            torch.addcmul(self.bias, sums.mul_(row_scales[:, None]), self.scales, out=sums)
        return F.gelu(sums, approximate="tanh") if self.gelu else sums


class TorchProduct(_LibraryProduct):
    """PyTorch's, which uses AMX or AVX-512 VNNI."""

    zero = 0

    def pack(self, weight: Tensor) -> None:
        self._columns = weight.T.contiguous()

    def sums(self, integers: Tensor) -> Tensor:
        return torch._int_mm(integers.view(torch.int8), self._columns).float()


class OnednnProduct(_LibraryProduct):
    """oneDNN's for unsigned inputs, the only fast one that PyTorch has without AVX-512 VNNI."""

    limit_pairs = True

    def pack(self, weight: Tensor) -> None:
        unscaled = torch.ones(len(weight)), torch.zeros(len(weight), dtype=torch.long)
        self._weight = (_onednn.qlinear_prepack(weight.contiguous(), None), *unscaled)

    def sums(self, integers: Tensor) -> Tensor:
        inputs = integers, 1.0, self.zero
        return _onednn.qlinear_pointwise(*inputs, *self._weight, None, 1.0, 0, torch.float32, "none", [], "")


class _FusedProduct(Product):
    """One kernel of ours multiplies, rescales and activates."""

    columns: int  # of a tile

    @abstractmethod
    def arrange(self, weight: Tensor) -> tuple[Tensor, ...]:
        """What the kernel takes for weights [panels, columns, in]."""

    def pack(self, weight: Tensor) -> None:
        padding = -len(weight) % self.columns
        panels = F.pad(weight, (0, 0, 0, padding)).unflatten(0, (-1, self.columns))
        self.packed = *self.arrange(panels), F.pad(self.scales, (0, padding)), F.pad(self.bias, (0, padding))

    def __call__(self, integers: Tensor, row_scales: Tensor) -> Tensor:
        assert self.kernels
        y = torch.empty(len(integers), len(self.bias))
        self.kernels("multiply", integers, row_scales, *self.packed, y, *integers.shape, len(self.bias), self.gelu)
        return y


class VnniProduct(_FusedProduct):
    source = "vnni.c"
    columns = 64

    def arrange(self, weight: Tensor) -> tuple[Tensor, ...]:
        return weight.unflatten(2, (-1, 4)).transpose(1, 2).contiguous(), -self.zero * weight.sum(2, dtype=torch.int32)


class AmxProduct(_FusedProduct):
    source = "amx.c"
    columns = 32
    inputs_multiple = 64
    zero = 0

    def arrange(self, weight: Tensor) -> tuple[Tensor, ...]:
        tiles = weight.view(torch.int32).unflatten(2, (-1, 16)).unflatten(1, (2, 16))
        return (tiles.permute(0, 3, 1, 4, 2).contiguous(),)


class Avx2Product(_FusedProduct):
    source = "avx2.c"
    columns = 16
    inputs_multiple = 4 * GROUP_PAIRS
    limit_pairs = True
    group_norm = 158

    def arrange(self, weight: Tensor) -> tuple[Tensor, ...]:
        steps = weight.unflatten(2, (GROUP_PAIRS, -1, 4))  # [panels, columns, steps, places, 4]
        totals = steps.sum(2, dtype=torch.int16)
        offsets = -self.zero * (totals[..., ::2] + totals[..., 1::2])  # may wrap around, as the kernel's sums do
        both = torch.cat([offsets.view(torch.int8)[:, :, None], steps], 2)
        return (both.view(torch.int32).transpose(1, 3).contiguous(),)
