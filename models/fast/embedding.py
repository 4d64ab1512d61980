"""Embeddings that build their gradient once a batch, where each time step would fill a whole table with zeros, and
products of embeddings that are taken once for each distinct word.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from .session import Collect, Session, apply

_Uses = list[tuple[Tensor, Tensor]]  # some words, and the gradient of their vectors


class _Lookup(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, words: Tensor, token: Tensor, weight: Tensor, uses: _Uses) -> Tensor:
        ctx.uses = uses
        ctx.save_for_backward(words)
        return F.embedding(words, weight)

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> tuple[None, None, None, None]:
        ctx.uses.append((ctx.saved_tensors[0].flatten(), grads[0].reshape(-1, grads[0].shape[-1])))
        return None, None, None, None


def embedding(session: Session, words: Tensor, weight: Tensor) -> Tensor | None:
    if not (weight.is_cpu and weight.requires_grad and torch.is_grad_enabled()):
        return None

    def share() -> tuple[Tensor, _Uses]:
        uses: _Uses = []

        def gradient() -> tuple[Tensor]:
            all_words, grads = map(torch.cat, zip(*uses, strict=True))
            uses.clear()
            return (torch.zeros_like(weight).index_add_(0, all_words, grads),)

        return apply(Collect, gradient, weight), uses

    token, uses = session.once(weight, "embedding", share)
    return apply(_Lookup, words, token, weight.detach(), uses)


def of_each_word(session: Session, function: Callable[[Tensor], Tensor], words: Tensor) -> Tensor | None:
    """Most of a step's words are the same few. In bfloat16, each new number of rows would compile a product."""
    if not words.is_cpu or session.dtype != torch.float32:
        return None
    distinct, places = words.unique(return_inverse=True)
    return function(distinct).index_select(0, places)
