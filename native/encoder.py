"""A frozen transformer encoder in int8, as one kernel."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ..core.device import processor_flags
from .attention import HEAD_SIZE
from .compiler import Kernels, compile_kernels
from .int8 import Int8Linear, choose_product
from .products import VnniProduct


class EncoderLayer(NamedTuple):
    norms: Sequence[nn.LayerNorm]  # before attention, and before the MLP
    linears: Sequence[nn.Linear]  # query, key, value, output, and the two around the MLP's tanh GELU


def can_encode(width: int, mlp_width: int, heads: int) -> bool:
    """Whether the kernel takes these sizes, and is the fastest way on this processor."""
    if width != heads * HEAD_SIZE or "avx512_bf16" not in processor_flags():
        return False
    takes_vnni = all(choose_product(inputs)[0] is VnniProduct for inputs in (width, mlp_width))
    return takes_vnni and isinstance(_load_kernels(), Kernels)


class Int8Encoder:
    """Equals the layers with `Int8Linear` and `fused_attention`, up to rounding."""

    def __init__(self, layers: Sequence[EncoderLayer]) -> None:
        self._depth = len(layers)
        self._width, self._mlp_width = layers[0].linears[-1].weight.shape
        self._epsilon = float(layers[0].norms[0].eps)
        self._weights: list[Tensor] = []
        for layer in layers:
            for norm in layer.norms:
                self._weights += [norm.weight.detach().contiguous(), norm.bias.detach().contiguous()]
            for linear in layer.linears:
                product = Int8Linear(linear.weight, linear.bias).product
                assert isinstance(product, VnniProduct)
                self._weights += product.packed

    def __call__(self, tokens: Tensor) -> Tensor:
        """Takes and returns [images, tokens, width]."""
        kernels = _load_kernels()
        assert isinstance(kernels, Kernels)
        assert tokens.shape[2:] == (self._width,)
        x = tokens.to(torch.float32, copy=True, memory_format=torch.contiguous_format)
        addresses = torch.tensor([weight.data_ptr() for weight in self._weights])
        if kernels("encode", x, addresses, *x.shape[:2], self._depth, self._width, self._mlp_width, self._epsilon):
            raise MemoryError
        return x


@functools.cache
def _load_kernels() -> Kernels | str:
    return compile_kernels(Path(__file__).with_name("encoder.c"))
