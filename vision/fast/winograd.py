"""3×3 convolutions in a quarter of the multiplications: Winograd's F(4×4, 3×3), after Lavin and Gray (2016).

oneDNN has no such kernel for x86. The transforms magnify rounding errors, so this is for float32 alone.
"""

import functools
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from ...native.compiler import Kernels, compile_kernels

_onednn: Any = torch.ops.mkldnn
_TILE = 4  # the side of a tile of the output
_POINTS = 36  # the values that a tile is computed from
_BLOCK = 64  # channels, as in winograd.c
_FILTER_TRANSFORM = [  # the paper's G
    [1 / 4, 0, 0],
    [-1 / 6, -1 / 6, -1 / 6],
    [-1 / 6, 1 / 6, -1 / 6],
    [1 / 24, 1 / 12, 1 / 6],
    [1 / 24, -1 / 12, 1 / 6],
    [0, 0, 1],
]


@functools.cache
def _load_kernels() -> Kernels | str:
    return compile_kernels(Path(__file__).with_name("winograd.c"))


def _product_with(filters: Tensor) -> Callable[[Tensor], Tensor]:
    """`torch.bmm` with these filters. That takes MKL, which leaves AVX-512 unused on AMD processors."""
    if torch.backends.cpu.get_cpu_capability() != "AVX512" or not hasattr(_onednn, "_linear_pointwise"):
        return functools.partial(torch.bmm, mat2=filters)
    packed = [_onednn._reorder_linear_weight(matrix.T.contiguous(), 2 * len(matrix)) for matrix in filters]

    def multiply(windows: Tensor) -> Tensor:
        pairs = zip(windows, packed, strict=True)
        return torch.stack([_onednn._linear_pointwise(rows, matrix, None, "none", [], "") for rows, matrix in pairs])

    return multiply


class Winograd:
    def __init__(self, kernels: Kernels, weight: Tensor, bias: Tensor, *, relu: bool) -> None:
        self.outputs, self.inputs = weight.shape[:2]
        one_axis = torch.tensor(_FILTER_TRANSFORM)
        taps = weight.permute(2, 3, 1, 0).reshape(9, -1)
        filters = torch.kron(one_axis, one_axis) @ taps
        self.multiply = _product_with(filters.view(_POINTS, self.inputs, self.outputs))
        self.kernels = kernels
        self.bias = bias
        self.floor = 0.0 if relu else -math.inf

    @classmethod
    def of(cls, weight: Tensor, bias: Tensor, geometry: Any, *, relu: bool) -> Self | None:
        """None for a convolution that it cannot do. `geometry` is the padding, stride, dilation and groups."""
        outputs, inputs, *window = weight.shape
        usual = window == [3, 3] and geometry == ((1, 1), (1, 1), (1, 1), 1)
        if not usual or inputs % _BLOCK or outputs % _BLOCK or not weight.is_cpu or weight.dtype != torch.float32:
            return None
        kernels = _load_kernels()
        return cls(kernels, weight, bias, relu=relu) if isinstance(kernels, Kernels) else None

    def __call__(self, x: Tensor) -> Tensor:
        """Takes and returns [images, channels, height, width]."""
        images, channels, height, width = x.shape
        inputs, outputs = self.inputs, self.outputs
        assert channels == inputs
        assert x.dtype == torch.float32
        x = x.permute(0, 2, 3, 1).contiguous()
        y = x.new_empty(images, height, width, outputs)
        total = images * math.ceil(height / _TILE) * math.ceil(width / _TILE)
        # Few tiles at a time stay in the cache, but wide filters need many to repay their reading.
        share = math.ceil(total / math.ceil(total / (2 * inputs)))
        for first in range(0, total, share):
            tiles = min(share, total - first)
            windows = x.new_empty(_POINTS, tiles, inputs)
            self.kernels("transform_windows", x, windows, height, width, inputs, first, tiles)
            products = self.multiply(windows)
            self.kernels("restore_tiles", products, self.bias, self.floor, y, height, width, outputs, first, tiles)
        return y.permute(0, 3, 1, 2)
