"""Linear layers that cast their weights once a batch, and take one weight-gradient product for all time steps."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from .session import Collect, Session, apply

_ONEDNN: Any = getattr(torch.ops.mkldnn, "_linear_pointwise", None) if torch.backends.mkldnn.is_available() else None
_WIDE_VECTORS = torch.backends.cpu.get_cpu_capability() == "AVX512"


def _product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """x @ weight.T + bias. In float32 PyTorch would take MKL, which leaves AVX-512 unused on AMD processors."""
    if x.dtype == torch.float32 and x.is_cpu and _ONEDNN and _WIDE_VECTORS and x.numel() and weight.numel():
        return _ONEDNN(x, weight, bias, "none", [], "")
    return F.linear(x, weight, bias)


class _Layer:
    def __init__(self, weight: Tensor, bias: Tensor | None, dtype: torch.dtype) -> None:
        self.weight = weight.detach().to(dtype)
        self.bias = None if bias is None else bias.detach().to(dtype)
        self.uses: list[tuple[Tensor, Tensor]] = []  # an input, and the gradient of its output

    def gradients(self) -> tuple[Tensor | None, Tensor | None]:
        inputs, grads = self.uses[0] if len(self.uses) == 1 else map(torch.cat, zip(*self.uses, strict=True))
        self.uses.clear()
        return _product(grads.T, inputs.T), None if self.bias is None else grads.sum(0)


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, token: Tensor, layer: _Layer) -> Tensor:
        ctx.layer = layer
        ctx.save_for_backward(x)
        return _product(x, layer.weight, layer.bias)

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> tuple[Tensor | None, None, None]:
        grad = grads[0].contiguous()
        if ctx.needs_input_grad[1]:
            ctx.layer.uses.append((ctx.saved_tensors[0].detach(), grad))
        return _product(grad, ctx.layer.weight.T) if ctx.needs_input_grad[0] else None, None, None


def linear(session: Session, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor | None:
    if x.dim() < 2:
        return None

    def share() -> tuple[Tensor, _Layer]:
        layer = _Layer(weight, bias, session.dtype)
        return apply(Collect, layer.gradients, weight, bias), layer

    token, layer = session.once(weight, f"linear {id(bias)}", share)
    if x.dim() == 2:
        return apply(_Linear, x.to(session.dtype), token, layer)
    return apply(_Linear, x.flatten(0, -2).to(session.dtype), token, layer).unflatten(0, x.shape[:-1])
