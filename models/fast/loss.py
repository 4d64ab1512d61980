"""The cross-entropy and its gradient, in one pass over the logits."""

from typing import Any

import torch
from torch import Tensor

from ...native.compiler import Kernels
from .kernels import MAX_ON_STACK
from .session import Session, apply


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
    logits = logits.to(session.dtype).contiguous()
    targets = targets.long().contiguous()
    weights = weights.float().contiguous()
    return apply(_CrossEntropy, logits, targets, weights, session.kernels, float(smoothing))
