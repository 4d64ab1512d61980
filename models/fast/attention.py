"""Attention on a CPU. The additive kind needs no [rows, slots, width] tensor, nor a tanh for each of its values."""

import math
from typing import Any

import torch
from torch import Tensor

from ...native.compiler import Kernels
from ..memory import Memory
from .kernels import MAX_ON_STACK
from .session import Collect, Session, apply

# With keys within 20, a query beyond 30 gives a tanh of ±1 in float32, so clamping it changes nothing.
# Larger keys take an exponential for each pair, which is slower.
_KEY_LIMIT = 20.0
_QUERY_LIMIT = 30.0


def _exponentials(kernels: Kernels, values: Tensor, limit: float) -> tuple[Tensor, int]:
    out = torch.empty(values.shape)
    return out, kernels("doubled_exponentials", values.contiguous(), out, out.numel(), limit)


class _Keys:
    def __init__(self, kernels: Kernels, keys: Tensor, weight: Tensor) -> None:
        self.kernels = kernels
        self.weight = weight.detach().float().contiguous()
        exponentials, beyond = _exponentials(kernels, keys.detach(), _KEY_LIMIT)
        self.raw = int(beyond > 0)
        self.values = keys.detach().float().contiguous() if self.raw else exponentials
        self.sums: tuple[Tensor, ...] = ()

    def gradients(self) -> tuple[Tensor, Tensor]:
        keys, weight = self.sums
        self.sums = ()
        return keys.mul_(self.weight), weight.sum(0)


class _Scores(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, queries: Tensor, token: Tensor, keys: _Keys, owner: Tensor) -> Tensor:
        queries = (
            queries.detach().float().contiguous() if keys.raw else _exponentials(keys.kernels, queries, _QUERY_LIMIT)[0]
        )
        shape = keys.values.shape
        rows = len(queries)
        scores = torch.empty(rows, shape[1])
        keys.kernels("scores_forward", keys.values, queries, keys.weight, owner, scores, keys.raw, *shape, rows)
        ctx.kept = keys, queries, owner
        return scores

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> tuple[Tensor, None, None, None]:
        keys, queries, owner = ctx.kept
        shape = keys.values.shape
        keys.sums = keys.sums or (torch.zeros(shape), torch.zeros(shape[0], shape[2]))
        grad = torch.zeros_like(queries)
        inputs = keys.values, queries, owner, grads[0].contiguous()
        keys.kernels("scores_backward", *inputs, keys.sums[0], grad, keys.sums[1], keys.raw, *shape, len(queries))
        return grad.mul_(keys.weight), None, None, None


def _fits(session: Session, rows: Tensor, slots: Tensor, memory: Memory) -> bool:
    """The kernels trust their sizes, so anything irregular is left to the plain function and its errors."""
    regular = rows.dim() == 2 and slots.dim() == 3 and len(rows) == len(memory) and len(slots) == memory.images
    return bool(session.kernels) and regular and max(len(rows), slots.shape[2]) <= MAX_ON_STACK


def additive_scores(session: Session, keys: Tensor, queries: Tensor, weight: Tensor, memory: Memory) -> Tensor | None:
    if not (_fits(session, queries, keys, memory) and keys.shape[2:] == queries.shape[1:] == weight.shape):
        return None

    def share() -> tuple[Tensor, _Keys]:
        assert session.kernels
        shared = _Keys(session.kernels, keys.to(session.dtype), weight)
        return apply(Collect, shared.gradients, keys, weight), shared

    token, shared = session.once(keys, f"keys {id(weight)}", share)
    return apply(_Scores, queries.to(session.dtype), token, shared, memory.owner)


class _Values:
    def __init__(self, kernels: Kernels, values: Tensor) -> None:
        self.kernels = kernels
        self.values = values.detach().contiguous()
        self.sum: Tensor | None = None

    def gradients(self) -> tuple[Tensor | None]:
        total = self.sum
        self.sum = None
        return (total,)


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, weights: Tensor, token: Tensor, shared: _Values, owner: Tensor) -> Tensor:
        out = torch.zeros(len(weights), shared.values.shape[2])
        shared.kernels("sum_forward", weights, shared.values, owner, out, *shared.values.shape, len(weights))
        ctx.kept = shared, owner
        ctx.save_for_backward(weights)
        return out

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> tuple[Tensor, None, None, None]:
        shared, owner = ctx.kept
        (weights,) = ctx.saved_tensors
        if shared.sum is None:
            shared.sum = torch.zeros(shared.values.shape)
        grad = torch.empty_like(weights)
        inputs = weights, shared.values, owner, grads[0].contiguous()
        shared.kernels("sum_backward", *inputs, grad, shared.sum, *shared.values.shape, len(weights))
        return grad, None, None, None


def weighted_sum(session: Session, weights: Tensor, values: Tensor, memory: Memory) -> Tensor | None:
    if not (_fits(session, weights, values, memory) and weights.shape[1] == values.shape[1]):
        return None

    def share() -> tuple[Tensor, _Values]:
        assert session.kernels
        shared = _Values(session.kernels, values.to(session.dtype))
        return apply(Collect, shared.gradients, values), shared

    token, shared = session.once(values, "values", share)
    return apply(_Sum, weights.float().contiguous(), token, shared, memory.owner).to(session.dtype)


def attend(
    session: Session, queries: Tensor, keys_values: Tensor, visible: Tensor | None = None, *, causal: bool = False
) -> Tensor | None:
    """As two products. In bfloat16, the backward pass of PyTorch's fused kernel takes three to seven times as long."""
    if not (queries.is_cpu and session.dtype == torch.bfloat16 and torch.is_grad_enabled()):
        return None
    keys, values = keys_values.unbind(1)
    scores = (queries.transpose(1, 2) / math.sqrt(queries.shape[-1])) @ keys.mT
    if causal:
        visible = torch.ones(scores.shape[-2:], dtype=torch.bool).tril()
    if visible is not None:
        scores = scores + torch.where(visible, 0, -math.inf).to(scores.dtype)
    return (scores.softmax(dim=-1) @ values).transpose(1, 2).flatten(2)
