"""Tuning on a CPU with the frozen weights in int8, in the forward and the backward pass. The adapter stays float32."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from ...native.int8 import Int8Linear, is_worth_quantising
from ..fast.products import product


def quantise_adapted_layer(layer: Any) -> None:
    """Takes one of peft's LoRA layers, and replaces its `forward`."""
    if not is_worth_quantising(layer.weight):
        return
    frozen = Int8Linear(layer.weight, layer.bias), Int8Linear(layer.weight.T.contiguous())
    down = layer.lora_A["default"].weight
    up = layer.lora_B["default"].weight
    layer.forward = partial(_AdaptedLinear.apply, *frozen, layer.scaling["default"], down, up)


def quantise_output_layer(layer: nn.Linear) -> None:
    """Its backward pass stays in floats, as int8 would round away the gradients of unlikely words."""
    if is_worth_quantising(layer.weight):
        layer.forward = partial(_OutputLinear.apply, Int8Linear(layer.weight, layer.bias), layer.weight)


class _AdaptedLinear(torch.autograd.Function):
    """frozen(x) + scale · x · downᵀ · upᵀ"""

    @staticmethod
    def forward(
        ctx: Any, frozen: Int8Linear, transposed: Int8Linear, scale: float, down: Tensor, up: Tensor, x: Tensor
    ) -> Tensor:
        rows = x.flatten(0, -2)
        narrow = product(rows, down) * scale
        ctx.transposed = transposed
        ctx.scale = scale
        ctx.save_for_backward(down, up, rows, narrow)
        y = frozen.forward(x)
        y.flatten(0, -2).addmm_(narrow, up.T)
        return y

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> tuple[Tensor | None, ...]:
        down, up, rows, narrow = ctx.saved_tensors
        grad = grads[0].flatten(0, -2)
        narrow_grad = product(grad, up.T) * ctx.scale
        x_grad = None
        if ctx.needs_input_grad[-1]:
            x_grad = ctx.transposed.forward(grad).addmm_(narrow_grad, down).unflatten(0, grads[0].shape[:-1])
        return None, None, None, product(narrow_grad.T, rows.T), product(narrow.T, grad.T).T, x_grad


class _OutputLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, frozen: Int8Linear, weight: Tensor, x: Tensor) -> Tensor:
        ctx.weight = weight
        return frozen.forward(x)

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> tuple[Tensor | None, ...]:
        return None, None, product(grads[0], ctx.weight.T)
