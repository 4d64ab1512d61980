"""The LSTM's gates, dropout and the loss, each in one pass over memory."""

from typing import Any

import torch
from torch import Tensor

from ...native.compiler import Kernels
from .kernels import MAX_ON_STACK
from .session import Session, apply


class _Lstm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, gates: Tensor, cell: Tensor, kernels: Kernels) -> tuple[Tensor, Tensor]:
        hidden = torch.empty_like(cell, dtype=gates.dtype)
        next_cell = torch.empty_like(cell)
        kernels("lstm_forward", gates, cell, hidden, next_cell, *cell.shape)
        ctx.kernels = kernels
        ctx.save_for_backward(gates, cell)
        return hidden, next_cell

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> tuple[Tensor, Tensor, None]:
        gates, cell = ctx.saved_tensors
        out = torch.empty_like(gates), torch.empty_like(cell)
        ctx.kernels("lstm_backward", gates, cell, grads[0].contiguous(), grads[1].contiguous(), *out, *cell.shape)
        return *out, None


def lstm_cell(session: Session, gates: Tensor, cell: Tensor) -> tuple[Tensor, Tensor] | None:
    if not session.kernels or cell.dim() != 2 or gates.shape != (len(cell), 4 * cell.shape[1]):
        return None
    return apply(_Lstm, gates.to(session.dtype).contiguous(), cell.float().contiguous(), session.kernels)


class _Dropout(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, kernels: Kernels, seed: int, rate: float) -> Tensor:
        ctx.kept = kernels, seed, rate
        return _dropped(x, kernels, seed, rate)

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> tuple[Tensor, None, None, None]:
        return _dropped(grads[0], *ctx.kept), None, None, None


def _dropped(x: Tensor, kernels: Kernels, seed: int, rate: float) -> Tensor:
    out = torch.empty(x.shape, dtype=x.dtype)
    kernels("dropout", x.contiguous(), out, x.numel(), seed, rate)
    return out


def dropout(session: Session, x: Tensor, rate: float) -> Tensor | None:
    if not session.kernels:
        return None
    return apply(_Dropout, x.to(session.dtype), session.kernels, int(torch.randint(1 << 62, ())), float(rate))


class _CrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, logits: Tensor, targets: Tensor, weights: Tensor, kernels: Kernels, smoothing: float
    ) -> Tensor:
        losses = torch.empty(len(logits))
        ctx.gradient = torch.empty_like(logits)
        kernels("cross_entropy", logits, targets, weights, losses, ctx.gradient, *logits.shape, smoothing)
        return losses.sum()

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> tuple[Tensor, None, None, None, None]:
        return ctx.gradient if grads[0] == 1 else ctx.gradient * grads[0], None, None, None, None


def cross_entropy(
    session: Session, logits: Tensor, targets: Tensor, weights: Tensor, smoothing: float = 0.0
) -> Tensor | None:
    if not session.kernels or logits.dim() != 2 or not targets.shape == weights.shape == (len(logits),):
        return None
    if not len(logits) or not 0 <= targets.min() <= targets.max() < logits.shape[1] <= MAX_ON_STACK:
        return None
    tensors = logits.to(session.dtype).contiguous(), targets.long().contiguous(), weights.float().contiguous()
    return apply(_CrossEntropy, *tensors, session.kernels, float(smoothing))
