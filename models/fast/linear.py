"""Linear layers that cast their weights once a batch, and take one weight-gradient product for all time steps."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from .products import product, repeated_product
from .session import Collect, Session, apply


class _SharedLayer:
    def __init__(self, weight: Tensor, bias: Tensor | None, session: Session) -> None:
        self.weight = weight.detach().to(session.dtype)
        self.bias = None if bias is None else bias.detach().to(session.dtype)
        self.pack = weight.requires_grad  # a pretrained model's are too many to copy
        self.forward = repeated_product(self.weight, self.bias, pack=self.pack)
        self.uses: list[tuple[Tensor, Tensor]] = []  # an input, and the gradient of its output

    @cached_property
    def backward(self) -> Callable[[Tensor], Tensor]:
        return repeated_product(self.weight.T, None, pack=self.pack)

    def gradients(self) -> tuple[Tensor | None, Tensor | None]:
        inputs, grads = self.uses[0] if len(self.uses) == 1 else map(torch.cat, zip(*self.uses, strict=True))
        self.uses.clear()
        return product(grads.T, inputs.T), None if self.bias is None else grads.sum(0)


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, token: Tensor, layer: _SharedLayer) -> Tensor:
        ctx.layer = layer
        ctx.save_for_backward(x)
        return layer.forward(x)

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> tuple[Tensor | None, None, None]:
        grad = grads[0].contiguous()
        if ctx.needs_input_grad[1]:
            ctx.layer.uses.append((ctx.saved_tensors[0].detach(), grad))
        return ctx.layer.backward(grad) if ctx.needs_input_grad[0] else None, None, None


def linear(session: Session, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor | None:
    if x.dim() < 2:
        return None

    def share() -> tuple[Tensor, _SharedLayer]:
        layer = _SharedLayer(weight, bias, session)
        return apply(Collect, layer.gradients, weight, bias), layer

    token, layer = session.once(weight, f"linear {id(bias)}", share)
    if x.dim() == 2:
        return apply(_Linear, x.to(session.dtype), token, layer)
    return apply(_Linear, x.flatten(0, -2).to(session.dtype), token, layer).unflatten(0, x.shape[:-1])
