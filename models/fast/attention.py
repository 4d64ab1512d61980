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


def _doubled_exponentials(kernels: Kernels, values: Tensor, limit: float) -> tuple[Tensor, int]:
    """e^2x with x clamped to `limit`, and how many values were beyond it."""
    exponentials = torch.empty(values.shape)
    beyond = kernels("doubled_exponentials", values.contiguous(), exponentials, exponentials.numel(), limit)
    return exponentials, beyond


class _SharedKeys:
    """The images' keys as the kernel reads them, and the sums of their gradients over all time steps."""

    def __init__(self, kernels: Kernels, keys: Tensor, weight: Tensor) -> None:
        self.kernels = kernels
        self.weight = weight.detach().float().contiguous()
        exponentials, beyond = _doubled_exponentials(kernels, keys.detach(), _KEY_LIMIT)
        self.raw = int(beyond > 0)
        self.values = keys.detach().float().contiguous() if self.raw else exponentials
        self.grad_sums: tuple[Tensor, ...] = ()

    def gradients(self) -> tuple[Tensor, Tensor]:
        keys_grad, weight_grad = self.grad_sums
        self.grad_sums = ()
        return keys_grad.mul_(self.weight), weight_grad.sum(0)


class _AdditiveScores(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, queries: Tensor, token: Tensor, keys: _SharedKeys, owner: Tensor) -> Tensor:
        if keys.raw:
            queries = queries.detach().float().contiguous()
        else:
            queries, _ = _doubled_exponentials(keys.kernels, queries, _QUERY_LIMIT)
        images, slots, width = keys.values.shape
        scores = torch.empty(len(queries), slots)
        inputs = (keys.values, queries, keys.weight, owner)
        keys.kernels("scores_forward", *inputs, scores, keys.raw, images, slots, width, len(queries))
        ctx.kept = (keys, queries, owner)
        return scores

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> tuple[Tensor, None, None, None]:
        keys, queries, owner = ctx.kept
        images, slots, width = keys.values.shape
        keys.grad_sums = keys.grad_sums or (torch.zeros(images, slots, width), torch.zeros(images, width))
        keys_grad, weight_grad = keys.grad_sums
        queries_grad = torch.zeros_like(queries)
        inputs = (keys.values, queries, owner, grads[0].contiguous())
        outputs = (keys_grad, queries_grad, weight_grad)
        keys.kernels("scores_backward", *inputs, *outputs, keys.raw, images, slots, width, len(queries))
        return queries_grad.mul_(keys.weight), None, None, None


def _fits_kernel(keys: Tensor, queries: Tensor, weight: Tensor, memory: Memory) -> bool:
    """The kernel trusts its sizes, so anything irregular is left to the plain function and its errors."""
    return (
        keys.dim() == 3
        and len(keys) == memory.images
        and queries.shape == (len(memory), keys.shape[2])
        and weight.shape == keys.shape[2:]
        and max(queries.shape) <= MAX_ON_STACK
    )


def additive_scores(session: Session, keys: Tensor, queries: Tensor, weight: Tensor, memory: Memory) -> Tensor | None:
    kernels = session.kernels
    if not kernels or not _fits_kernel(keys, queries, weight, memory):
        return None

    def share() -> tuple[Tensor, _SharedKeys]:
        shared = _SharedKeys(kernels, keys.to(session.dtype), weight)
        return apply(Collect, shared.gradients, keys, weight), shared

    token, shared = session.once(keys, f"keys {id(weight)}", share)
    return apply(_AdditiveScores, queries.to(session.dtype), token, shared, memory.owner)


class _SharedValues:
    """The images' values, whose gradient is one product for all time steps."""

    def __init__(self, values: Tensor) -> None:
        self.values = values.detach().contiguous()
        self.uses: list[tuple[Tensor, Tensor]] = []  # some weights, and the gradient of their sums

    def gradients(self) -> tuple[Tensor]:
        weights, grads = (torch.cat(parts, dim=1) for parts in zip(*self.uses, strict=True))
        self.uses.clear()
        return (weights.mT @ grads,)


class _WeightedSum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, weights: Tensor, token: Tensor, shared: _SharedValues) -> Tensor:
        ctx.shared = shared
        ctx.save_for_backward(weights)
        return weights @ shared.values

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> tuple[Tensor, None, None]:
        (weights,) = ctx.saved_tensors
        if ctx.needs_input_grad[1]:
            ctx.shared.uses.append((weights.detach(), grads[0]))
        return grads[0] @ ctx.shared.values.mT, None, None


def weighted_sum(session: Session, weights: Tensor, values: Tensor, memory: Memory) -> Tensor | None:
    if not values.is_cpu:
        return None

    def share() -> tuple[Tensor, _SharedValues]:
        shared = _SharedValues(values.to(session.dtype))
        return apply(Collect, shared.gradients, values), shared

    token, shared = session.once(values, "values", share)
    return memory.ungroup(apply(_WeightedSum, memory.group(weights.to(session.dtype)), token, shared))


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
