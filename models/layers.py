"""The layers that decoders are made of, in their plain form. Inside `precision_scope`, fast paths take over."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .captions import Captions
from .fast import attention, loss
from .fast import dropout as fast_dropout
from .fast import embedding as fast_embedding
from .fast import linear as fast_linear
from .fast.session import with_fast_path
from .memory import Memory


@with_fast_path(fast_linear.linear)
def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return F.linear(x.to(weight.dtype) if x.dtype == torch.float16 else x, weight, bias)


@with_fast_path(fast_embedding.embedding)
def embedding(words: Tensor, weight: Tensor) -> Tensor:
    return F.embedding(words, weight)


@with_fast_path(fast_embedding.of_each_word)
def of_each_word(function: Callable[[Tensor], Tensor], words: Tensor) -> Tensor:
    """From [rows] to [rows, ...], for a `function` that always gives the same for the same word."""
    return function(words)


@with_fast_path(fast_dropout.dropout)
def dropout(x: Tensor, rate: float) -> Tensor:
    return F.dropout(x, rate)


def lstm_cell(gates: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
    """Takes the gates before squashing, [rows, 4 * width] in PyTorch's order; returns the new state and cell."""
    enter, forget, new, out = gates.to(cell.dtype).chunk(4, dim=-1)
    cell = forget.sigmoid() * cell + enter.sigmoid() * new.tanh()
    return (out.sigmoid() * cell.tanh()).to(gates.dtype), cell


@with_fast_path(attention.additive_scores)
def additive_scores(keys: Tensor, queries: Tensor, weight: Tensor, memory: Memory) -> Tensor:
    """weight · tanh(key + query), from [images, slots, width] and [rows, width] to [rows, slots]."""
    return memory.ungroup((keys[:, None] + memory.group(queries)[:, :, None]).tanh() @ weight).to(weight.dtype)


@with_fast_path(attention.weighted_sum)
def weighted_sum(weights: Tensor, values: Tensor, memory: Memory) -> Tensor:
    """From [rows, slots] and [images, slots, width] to [rows, width]."""
    return memory.ungroup(memory.group(weights.to(values.dtype)) @ values)


@with_fast_path(loss.cross_entropy)
def cross_entropy(logits: Tensor, targets: Tensor, weights: Tensor, smoothing: float = 0.0) -> Tensor:
    """The weighted sum over tokens."""
    return (F.cross_entropy(logits.float(), targets, reduction="none", label_smoothing=smoothing) * weights).sum()


class Linear(nn.Linear):
    """A linear layer that also takes the store's float16."""

    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


class Dropout(nn.Dropout):
    def forward(self, input: Tensor) -> Tensor:
        return dropout(input, self.p) if self.training else input


class Embedding(nn.Embedding):
    """With `scaled`, weights are kept small and multiplied up: Adam would hardly move large ones."""

    def __init__(self, words: int, width: int, *, scaled: bool) -> None:
        super().__init__(words, width)
        self.scale = math.sqrt(width) if scaled else 1.0
        self.weight.data /= self.scale

    def forward(self, input: Tensor) -> Tensor:
        return embedding(input, self.weight) * self.scale


def word_output(width: int, words: int, rate: float, *, normalise: bool, bias: bool = True) -> nn.Module:
    """From a decoder's state to a logit for each word."""
    return nn.Sequential(nn.LayerNorm(width) if normalise else nn.Identity(), Dropout(rate), Linear(width, words, bias))


class AdditiveAttention(nn.Module):
    """Soft attention over one level's slots (HAN, eq. 10-12)."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.key = Linear(width, width)
        self.query = Linear(width, width, bias=False)
        self.weight = nn.Parameter(torch.empty(width).uniform_(-1, 1) / math.sqrt(width))

    def forward(
        self,
        state: Tensor,
        keys: Tensor,
        values: Tensor,
        memory: Memory,
        *,
        missing: Tensor | None = None,
        extra: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """Returns [rows, width] and the slots' weights. `keys` is `self.key(values)`, computed once for an image.

        `missing`, [rows, slots], masks slots. `extra`, [rows, width], is one more slot that each row has to itself.
        """
        query = self.query(state)
        scores = additive_scores(keys, query, self.weight, memory)
        if missing is not None:
            scores = scores.masked_fill(missing, -math.inf)
        if extra is None:
            weights = scores.softmax(dim=-1)
            return weighted_sum(weights, values, memory), weights
        own = ((self.key(extra) + query).tanh() * self.weight).sum(dim=-1, keepdim=True)
        weights, own = torch.cat([scores, own], dim=-1).softmax(dim=-1).split([scores.shape[1], 1], dim=-1)
        return weighted_sum(weights, values, memory) + own.to(extra.dtype) * extra, weights


def keys_and_values(projected: Tensor, heads: int) -> Tensor:
    """From [batch, slots, 2 * width] to [batch, 2, heads, slots, size], as `attend` takes them."""
    return projected.unflatten(-1, (2, heads, -1)).permute(0, 2, 3, 1, 4).contiguous()


@with_fast_path(attention.attend)
def attend(queries: Tensor, keys_values: Tensor, visible: Tensor | None = None, *, causal: bool = False) -> Tensor:
    """From [batch, queries, heads, size] and [batch, 2, heads, slots, size] to [batch, queries, width]."""
    keys, values = keys_values.unbind(1)
    queries = queries.transpose(1, 2)
    if queries.is_mps:  # where PyTorch 2.10 and 2.11 give wrong results for inputs that are not contiguous
        queries, keys, values = (part.contiguous() for part in (queries, keys, values))
    attended = F.scaled_dot_product_attention(queries, keys, values, visible, is_causal=causal)
    return attended.transpose(1, 2).flatten(2)


def attention_weights(queries: Tensor, keys_values: Tensor, visible: Tensor | None) -> Tensor:
    """[batch, queries, slots]: the weights that `attend` uses, averaged over the heads."""
    scores = queries.transpose(1, 2) @ keys_values[:, 0].mT / math.sqrt(queries.shape[-1])
    if visible is not None:
        scores = scores.masked_fill(~visible, -math.inf)
    return scores.softmax(dim=-1).mean(dim=1)


def attend_to_earlier(own: Tensor, captions: Captions) -> Tensor:
    """Masked self-attention in whole captions, from each token's query, key and value, [tokens, 3, heads, size]."""
    queries, keys_values = captions.pad(own).split([1, 2], dim=2)
    return captions.pack(attend(queries.squeeze(2), keys_values.permute(0, 2, 3, 1, 4), causal=True))


def attend_to_cache(own: Tensor, cache: Tensor) -> tuple[Tensor, Tensor]:
    """The same for one more word of each row. Returns [rows, width], and the cache, [rows, 2, heads, words, size]."""
    cache = torch.cat([cache, own[:, 1:, :, None]], dim=3)
    return attend(own[:, :1], cache)[:, 0], cache


def sinusoids(positions: Tensor, width: int) -> Tensor:
    """[rows, width]: the transformer's encoding of each position, sines first."""
    half = width // 2
    angles = positions[:, None] * (-math.log(10_000) / half * torch.arange(half, device=positions.device)).exp()
    return torch.cat([angles.sin(), angles.cos()], dim=-1)
