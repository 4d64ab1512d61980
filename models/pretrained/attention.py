"""Attention in which all of an image's captions, beams and samples share the keys and values of one prefix.

The prefix is the chat template, the image's tokens and the prompt. Its keys and values are each [images, key heads,
prefix, size] in a layer. With context the prompts differ in length, and the shorter prefixes end in padding.
Queries arrive already scaled.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from ..captions import Captions
from ..fast.kernels import MAX_ON_STACK
from ..fast.session import Session, with_fast_path
from ..memory import Memory

# Takes a layer's number, and its queries, keys and values, each [batch, tokens, heads, size].
Attend = Callable[[int, Tensor, Tensor, Tensor], Tensor]
KeysAndValues = tuple[Tensor, Tensor]

_GROUP_TOKENS = 256  # a group's cost is the square of its tokens
_KERNEL_HEAD = 64  # the one size of head that the kernel takes, which is SmolVLM's


def delegate_attention(language: Any) -> None:
    """Makes each layer of a transformers model call the `attend` that the model is given."""
    from transformers import AttentionInterface

    AttentionInterface.register("cap", _call_attend)
    language.config._attn_implementation = "cap"


def _call_attend(
    layer: Any, queries: Tensor, keys: Tensor, values: Tensor, mask: None, *, scaling: float, attend: Attend, **_: Any
) -> tuple[Tensor, None]:
    # These products are a hundredth of the work, and in bfloat16 they would be most of the rounding.
    with torch.autocast(queries.device.type, enabled=False):
        queries, keys, values = (part.transpose(1, 2).float() for part in (queries, keys, values))
        return attend(layer.layer_idx, queries * scaling, keys, values), None


def attend_within_prefix(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """Plain causal attention, over [images, tokens, heads, size]."""
    # On MPS, PyTorch 2.10 and 2.11 give wrong results for inputs that are not contiguous.
    queries, keys, values = (part.transpose(1, 2).contiguous() for part in (queries, keys, values))
    attended = F.scaled_dot_product_attention(queries, keys, values, is_causal=True, scale=1.0, enable_gqa=True)
    return attended.transpose(1, 2)


@dataclass(frozen=True)
class CaptionGroup:
    """Consecutive captions of one image, which attend in one call. No caption is padded to another's length."""

    image: int
    prefix_length: int  # without padding
    mask: Tensor  # [tokens, prefix + tokens]: 0 for the prefix and the caption's own tokens so far, else -inf


def group_captions(captions: Captions, memory: Memory, prefix_lengths: list[int]) -> list[CaptionGroup]:
    """Covers the tokens in their order. A caption longer than `_GROUP_TOKENS` is a group of its own."""
    row_of_token = captions.places // captions.steps
    lengths = row_of_token.bincount(minlength=captions.rows).tolist()
    images: list[int] = []
    sizes: list[int] = []
    for image, length in zip(memory.owner.tolist(), lengths, strict=True):
        if images and images[-1] == image and sizes[-1] + length <= _GROUP_TOKENS:
            sizes[-1] += length
        elif length:
            images.append(image)
            sizes.append(length)
    return [
        CaptionGroup(image, prefix_lengths[image], _causal_mask(rows, prefix_lengths[image]))
        for image, rows in zip(images, row_of_token.split(sizes), strict=True)
    ]


def _causal_mask(row_of_token: Tensor, prefix_length: int) -> Tensor:
    visible = (row_of_token[:, None] == row_of_token).tril()
    return F.pad(torch.where(visible, 0.0, -math.inf), (prefix_length, 0))


def attend_in_captions(
    queries: Tensor, keys: Tensor, values: Tensor, prefix: KeysAndValues, groups: list[CaptionGroup]
) -> Tensor:
    """Each token of whole captions attends to its image's prefix, and causally to its own caption.

    Takes [tokens, heads, size] of queries and [tokens, key heads, size] of keys and of values. Returns the first shape.
    """
    sizes = [len(group.mask) for group in groups]
    queries_by_group = queries.transpose(0, 1).split(sizes, dim=1)
    own_by_group = torch.stack([keys, values]).transpose(1, 2).split(sizes, dim=2)
    prefix_by_image = torch.stack(prefix, dim=1).unbind()
    heads_per_key = queries.shape[1] // keys.shape[1]
    attended = []
    for group, group_queries, own in zip(groups, queries_by_group, own_by_group, strict=True):
        group_prefix = prefix_by_image[group.image][:, :, : group.prefix_length]
        # With a mask, CUDA's fused kernel does not let heads share their keys.
        seen = torch.cat([group_prefix, own], dim=2).repeat_interleave(heads_per_key, dim=1)
        inputs = (group_queries[None].contiguous(), *seen.split(1))
        attended.append(F.scaled_dot_product_attention(*inputs, attn_mask=group.mask, scale=1.0)[0])
    return torch.cat(attended, dim=1).transpose(0, 1)


def _attend_with_kernel(
    session: Session, queries: Tensor, own: KeysAndValues, prefix: KeysAndValues, lengths: Tensor, memory: Memory
) -> tuple[Tensor, Tensor] | None:
    """The products are so small that PyTorch spends most of its time on arranging them. It gives no gradients."""
    rows, heads, size = queries.shape
    _, key_heads, written, _ = own[0].shape
    slots = prefix[0].shape[2]
    if not session.kernels or torch.is_grad_enabled() or size != _KERNEL_HEAD or slots + written > MAX_ON_STACK:
        return None
    inputs = [part.float().contiguous() for part in (queries, *own, *prefix)]
    outputs = torch.zeros(rows, heads, size), torch.zeros(rows, heads, slots)
    sizes = (rows, heads, key_heads, written, slots)
    session.kernels("attend_in_step", *inputs, lengths, memory.owner, *outputs, *sizes)
    return outputs


@with_fast_path(_attend_with_kernel)
def attend_in_step(
    queries: Tensor, own: KeysAndValues, prefix: KeysAndValues, lengths: Tensor, memory: Memory
) -> tuple[Tensor, Tensor]:
    """Each row's newest token attends to its image's prefix and to its own row.

    Takes [rows, heads, size] of queries, and the rows' keys and values as [rows, key heads, written, size].
    `lengths` has the length of each row's prefix without padding.
    Returns the shape of the queries, and [rows, heads, prefix] of weights.
    """
    keys, values = own
    prefix_keys, prefix_values = prefix
    # Images, rows, keys, key heads, the query heads that share one, and size: i, r, k, h, g, s.
    queries = queries.unflatten(1, (keys.shape[1], -1))
    prefix_scores = memory.ungroup(torch.einsum("irhgs,ihks->irhgk", memory.group(queries), prefix_keys))
    padding = torch.arange(prefix_keys.shape[2], device=lengths.device) >= lengths[:, None]
    prefix_scores = prefix_scores.masked_fill(padding[:, None, None], -math.inf)
    own_scores = torch.einsum("rhgs,rhks->rhgk", queries, keys)
    weights = torch.cat([prefix_scores, own_scores], dim=-1).softmax(dim=-1)
    prefix_weights, own_weights = weights.split([prefix_scores.shape[-1], own_scores.shape[-1]], dim=-1)
    from_prefix = memory.ungroup(torch.einsum("irhgk,ihks->irhgs", memory.group(prefix_weights), prefix_values))
    from_own = torch.einsum("rhgk,rhks->rhgs", own_weights, values)
    return (from_prefix + from_own).flatten(1, 2), prefix_weights.flatten(1, 2)
