"""Running a decoder's linear layers in int8. Only `forward` is replaced, since other code reads their weights."""

from collections.abc import Callable, Generator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from ..native.int8 import Int8Linear, is_worth_quantising
from .decoder import Decoder


@torch.no_grad()
def quantise(decoder: Decoder) -> dict[nn.Module, Callable[..., Tensor]]:
    """Takes the weights as they are at present. Returns each replaced layer's earlier `forward`."""
    earlier = {}
    for layer, weight, bias in decoder.linear_layers():
        if is_worth_quantising(weight):
            earlier[layer] = layer.forward
            layer.forward = Int8Linear(weight, bias).forward
    return earlier


@contextmanager
def quantised(decoder: Decoder) -> Generator[None]:
    """For a decoder that goes on training afterwards."""
    earlier = quantise(decoder)
    try:
        yield
    finally:
        for layer, forward in earlier.items():
            layer.forward = forward
