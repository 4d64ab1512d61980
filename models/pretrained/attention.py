"""Attention in which all of an image's captions, beams and samples share the keys and values of one prefix."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from ..memory import Memory

# Takes a layer's number, its scaled queries and its keys and values, each [batch, tokens, heads, size].
Attend = Callable[[int, Tensor, Tensor, Tensor], Tensor]


def delegate_attention(language: Any) -> None:
    """Makes each layer of a transformers model call the `attend` that the model is given."""
    from transformers import AttentionInterface

    AttentionInterface.register("cap", _delegated)
    language.config._attn_implementation = "cap"


def _delegated(
    layer: Any, queries: Tensor, keys: Tensor, values: Tensor, mask: None, *, scaling: float, attend: Attend, **_: Any
) -> tuple[Tensor, None]:
    # These products are a hundredth of the work, and in bfloat16 they would be most of the rounding.
    with torch.autocast(queries.device.type, enabled=False):
        queries, keys, values = (each.transpose(1, 2).float() for each in (queries, keys, values))
        return attend(layer.layer_idx, queries * scaling, keys, values), None


def within_prefix(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """Plain causal attention, over [images, tokens, heads, size]."""
    queries, keys, values = (each.transpose(1, 2) for each in (queries, keys, values))
    attended = F.scaled_dot_product_attention(queries, keys, values, is_causal=True, scale=1.0, enable_gqa=True)
    return attended.transpose(1, 2)


def after_prefix(
    queries: Tensor, keys: Tensor, values: Tensor, prefix: Tensor, memory: Memory
) -> tuple[Tensor, Tensor]:
    """Each row's last tokens attend to their image's prefix, and causally to their own row.

    Takes [rows, new, heads, size] of queries, [rows, written, key heads, size] of keys and of values, and the prefix's
    as [images, 2, key heads, prefix, size]. Returns the shape of the queries, and [rows, ..., prefix] of weights.
    """
    new, written = queries.shape[1], keys.shape[1]
    prefix_keys, prefix_values = prefix.unbind(1)
    # Images, rows, queries, keys, key heads, the query heads that share one, and size: i, r, q, k, h, g, s.
    queries = queries.unflatten(2, (keys.shape[2], -1))
    to_prefix = memory.ungroup(torch.einsum("irqhgs,ihks->irqhgk", memory.group(queries), prefix_keys))
    to_own = torch.einsum("rqhgs,rkhs->rqhgk", queries, keys)
    later = torch.ones(new, written, dtype=torch.bool, device=keys.device).triu(written - new + 1)
    scores = torch.cat([to_prefix, to_own.masked_fill(later[:, None, None], -math.inf)], dim=-1)
    on_prefix, on_own = scores.softmax(dim=-1).split([to_prefix.shape[-1], written], dim=-1)
    from_prefix = memory.ungroup(torch.einsum("irqhgk,ihks->irqhgs", memory.group(on_prefix), prefix_values))
    from_own = torch.einsum("rqhgk,rkhs->rqhgs", on_own, values)
    return (from_prefix + from_own).flatten(2, 3), on_prefix
