"""Greedy search, sampling and beam search, for a whole batch at once and for any decoder or ensemble."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from ..core.text.tokenizers import END, SpecialTokens
from .decoder import Decoder, State
from .memory import Memory

_STEPS_BETWEEN_WAITS = 8  # on a GPU, asking whether all rows have ended stalls the queue


@dataclass(frozen=True)
class Hypothesis:
    tokens: list[int]  # without END
    score: float  # the log-probability, over the length to the power of the length penalty
    finished: bool


@dataclass(frozen=True)
class SearchState:
    """Some rows of one or more decoders, part of the way through their captions."""

    decoders: Sequence[Decoder]
    memories: Sequence[Memory]
    states: Sequence[State]

    @classmethod
    def of(cls, decoders: Sequence[Decoder], memories: Sequence[Memory], per_image: int = 1) -> Self:
        memories = [Memory.of(memory.tensors, per_image) for memory in memories]
        return cls(decoders, memories, [each.start(memory) for each, memory in zip(decoders, memories, strict=True)])

    @property
    def places(self) -> Tensor:
        return self.memories[0].places

    @property
    def special(self) -> SpecialTokens:
        return self.decoders[0].shapes.special

    def step(self, words: Tensor) -> tuple[Tensor, Self]:
        """[rows, vocabulary] of log-probabilities. An ensemble averages its members' probabilities."""
        logs, states = [], []
        for decoder, memory, state in zip(self.decoders, self.memories, self.states, strict=True):
            hidden, state = decoder.step(memory, state, words)
            logs.append(decoder.output(hidden).float().log_softmax(dim=-1))
            states.append(state)
        mean = logs[0] if len(logs) == 1 else torch.stack(logs).logsumexp(dim=0) - math.log(len(logs))
        return mean, replace(self, states=states)

    def keep(self, rows: Tensor, places: Tensor, per_image: int) -> Self:
        """Goes on with the states of `rows`, at these places."""
        memories = [replace(memory, places=places, per_image=per_image) for memory in self.memories]
        states = [tuple(part.index_select(0, rows) for part in state) for state in self.states]
        return replace(self, memories=memories, states=states)


def _forbid(logs: Tensor, history: Tensor, no_repeat: int, special: SpecialTokens) -> None:
    """Rules out the banned tokens, an empty caption and, with `no_repeat`, any n-gram's second use."""
    for tokens in special.banned:
        logs[:, tokens.start : tokens.stop] = -math.inf
    written = history.shape[1]
    if written == 0:
        logs[:, special.end] = -math.inf
    if 0 < no_repeat <= written:
        grams = history.unfold(1, no_repeat, 1)
        again = (grams[..., :-1] == history[:, None, written - no_repeat + 1 :]).all(dim=-1)
        logs.scatter_add_(1, grams[..., -1], torch.where(again, -math.inf, 0.0))


@dataclass(frozen=True, kw_only=True)
class Sampler:
    temperature: float = 1.0
    top_k: int = 0
    top_p: float = 1.0

    def __call__(self, logs: Tensor) -> Tensor:
        """One word for each row, by one random number each: torch.multinomial would draw one for every word."""
        chances, words = (logs if self.temperature == 1 else logs / self.temperature).softmax(dim=-1), None
        if self.top_k or self.top_p < 1:
            chances, words = chances.topk(min(self.top_k or logs.shape[1], logs.shape[1]))
            before = chances.cumsum(dim=-1) - chances
            chances = chances * (before < self.top_p * chances.sum(dim=-1, keepdim=True))
        totals = chances.cumsum(dim=-1)
        points = torch.rand(len(logs), 1, device=logs.device) * (1 - 1e-6) * totals[:, -1:]
        chosen = torch.searchsorted(totals, points, right=True).clamp(max=totals.shape[1] - 1)
        return (chosen if words is None else words.gather(1, chosen))[:, 0]


@torch.no_grad()
def sample(
    search: SearchState, max_words: int, *, sampler: Sampler | None = None, no_repeat: int = 0
) -> tuple[Tensor, Tensor, Tensor]:
    """Samples each row's caption or, without a sampler, takes the likeliest word at each step.

    Returns [rows, max_words + 1] of tokens padded with END, each row's length (with its END, if it reached one), and
    its log-probability.
    """
    live, per_image = search.places, search.memories[0].per_image
    special, end = search.special, search.special.end
    tokens = live.new_full((len(live), max_words + 1), end)
    lengths, scores = torch.zeros_like(live), torch.zeros(len(live), device=live.device)
    words, going = torch.full_like(live, special.start), torch.ones_like(live, dtype=torch.bool)
    for step in range(max_words + 1):
        logs, search = search.step(words)
        _forbid(logs, tokens[live, :step] if no_repeat else tokens[:, :step], no_repeat, special)
        words = sampler(logs) if sampler else logs.max(dim=-1).indices
        if step == max_words:  # there is room only for END
            going = going & (words == end)
        words = torch.where(going, words, end)
        tokens[live, step] = words
        lengths[live] += going
        scores[live] += torch.where(going, logs.gather(1, words[:, None])[:, 0], 0)
        going = going & (words != end)
        if live.is_cpu or (step + 1) % _STEPS_BETWEEN_WAITS == 0:
            rows = going.nonzero()[:, 0]
            if not len(rows):
                break
            if len(rows) < len(live):
                live, words, going = live[rows], words[rows], going[rows]
                search = search.keep(rows, live, per_image)
    return tokens, lengths, scores


def hypotheses(
    tokens: Tensor, lengths: Tensor, scores: Tensor, length_penalty: float, end: int = END
) -> list[Hypothesis]:
    """The rows that `sample` gave."""
    found = []
    for row, length, score in zip(tokens.tolist(), lengths.tolist(), scores.tolist(), strict=True):
        finished = row[length - 1] == end
        found.append(Hypothesis(row[: length - finished], score / length**length_penalty, finished))
    return found


@torch.no_grad()
def beam_search(
    search: SearchState, max_words: int, beam: int, *, count: int = 1, length_penalty: float = 0.0, no_repeat: int = 0
) -> list[list[Hypothesis]]:
    """Each image's best `count` captions, best first. `search` has one row an image.

    A caption ends when its END is among the step's best `beam` continuations. An image leaves the batch once no open
    caption could beat its ended ones. If none ever ends, the best open ones are given.
    """
    live, special, end = search.places, search.special, search.special.end
    images, device = len(live), live.device
    history, scores = live.new_zeros(images, 1, 0), torch.zeros(images, 1, device=device)
    ended = live.new_full((images, count, max_words), end)
    ended_scores = torch.full((images, count), -math.inf, device=device)
    words = torch.full_like(live, special.start)
    for step in range(max_words + 1):
        logs, search = search.step(words)
        _forbid(logs, history.flatten(0, 1), no_repeat, special)
        width = scores.shape[1]
        ending = scores + logs[:, end].view(-1, width)
        logs[:, end] = -math.inf
        # An image's best continuations are among each row's own best, so the vocabulary is never sorted.
        own_scores, own_words = logs.topk(min(beam, logs.shape[1]))
        candidates = (scores[..., None] + own_scores.unflatten(0, (-1, width))).flatten(1)
        open_scores, chosen = candidates.topk(min(beam, candidates.shape[1]))

        both = torch.cat([open_scores, ending], dim=1)
        bar = both.topk(min(beam, both.shape[1])).values[:, -1:]
        ending = torch.where(ending >= bar, ending / (step + 1) ** length_penalty, -math.inf)
        ended_scores[live], best = torch.cat([ended_scores[live], ending], dim=1).topk(count)
        padded = torch.nn.functional.pad(history, (0, max_words - step), value=end)
        ended[live] = torch.cat([ended[live], padded], dim=1).take_along_dim(best[..., None], dim=1)
        if step == max_words:
            break

        hope = open_scores[:, 0] / (max_words + 1) ** length_penalty
        going = (hope > ended_scores[live, -1]).nonzero()[:, 0]
        parents, words = (chosen // own_words.shape[1])[going], own_words.view(len(live), -1).gather(1, chosen)[going]
        history = torch.cat([history[going].take_along_dim(parents[..., None], dim=1), words[..., None]], dim=2)
        live, scores, words = live[going], open_scores[going], words.flatten()
        if not len(live):
            break
        places = live[:, None] * scores.shape[1] + torch.arange(scores.shape[1], device=device)
        search = search.keep((going[:, None] * width + parents).flatten(), places.flatten(), scores.shape[1])

    found = [_listed(*pair, True, end) for pair in zip(ended.tolist(), ended_scores.tolist(), strict=True)]
    open_scores = (scores / max_words**length_penalty).tolist()
    for image, tokens, values in zip(live.tolist(), history.tolist(), open_scores, strict=True):
        found[image] = found[image] or _listed(tokens, values, False, end)[:count]
    return found


def _listed(rows: list[list[int]], scores: list[float], finished: bool, end: int) -> list[Hypothesis]:
    pairs = zip(rows, scores, strict=True)
    return [
        Hypothesis([word for word in row if word != end], score, finished) for row, score in pairs if score > -math.inf
    ]
