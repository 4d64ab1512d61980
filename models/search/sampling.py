"""Sampling and greedy search."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ...text.tokenizers import END
from ..fast.graphs import StagedWork, finish
from .rules import NO_RULES, Rules
from .state import STEPS_IN_A_STAGE, Hypothesis, SearchState


@dataclass(frozen=True, kw_only=True)
class Sampler:
    temperature: float = 1.0
    top_k: int = 0
    top_p: float = 1.0
    generator: torch.Generator | None = None  # by default, PyTorch's global one

    def __call__(self, log_probs: Tensor) -> Tensor:
        """One word for each row, by one random number each: torch.multinomial would draw one for every word."""
        tempered = log_probs if self.temperature == 1 else log_probs / self.temperature
        probs = tempered.softmax(dim=-1)
        words = None
        if self.top_k or self.top_p < 1:
            probs, words = probs.topk(min(self.top_k or log_probs.shape[1], log_probs.shape[1]))
            before = probs.cumsum(dim=-1) - probs
            probs = probs * (before < self.top_p * probs.sum(dim=-1, keepdim=True))
        totals = probs.cumsum(dim=-1)
        uniform = torch.rand(len(log_probs), 1, device=log_probs.device, generator=self.generator)
        points = uniform * (1 - 1e-6) * totals[:, -1:]
        chosen = torch.searchsorted(totals, points, right=True).clamp(max=totals.shape[1] - 1)
        return (chosen if words is None else words.gather(1, chosen))[:, 0]


def sample(
    search: SearchState, max_words: int, *, sampler: Sampler | None = None, rules: Rules = NO_RULES
) -> tuple[Tensor, ...]:
    """Samples each row's caption or, without a sampler, takes the likeliest word at each step.

    Returns [rows, max_words + 1] of tokens padded with END, each row's length (with its END, if it reached one), and
    its log-probability.
    """
    return finish(sampling_stages(search, max_words, sampler=sampler, rules=rules))


@torch.no_grad()
def sampling_stages(
    search: SearchState, max_words: int, *, sampler: Sampler | None, rules: Rules = NO_RULES, fixed: bool = False
) -> StagedWork:
    """`sample`, in stages. Rows leave the batch as they end, unless shapes are to be `fixed`, as graphs need."""
    live = search.places  # the rows that are still in the batch
    per_image = search.memories[0].per_image
    special = search.special
    end = special.end
    tokens = live.new_full((len(live), max_words + 1), end)
    lengths = torch.zeros_like(live)
    scores = torch.zeros(len(live), device=live.device)
    words = torch.full_like(live, special.start)
    going = torch.ones_like(live, dtype=torch.bool)
    for step in range(max_words + 1):
        log_probs, search = search.step(words)
        rules.forbid(log_probs, tokens[live, :step], special)
        words = sampler(log_probs) if sampler else log_probs.max(dim=-1).indices
        if step == max_words:  # there is room only for END
            going = going & (words == end)
        words = torch.where(going, words, end)
        tokens[live, step] = words
        lengths[live] += going
        scores[live] += torch.where(going, log_probs.gather(1, words[:, None])[:, 0], 0)
        going = going & (words != end)
        if fixed:
            if (step + 1) % STEPS_IN_A_STAGE == 0 and step < max_words:
                yield going.any(), (tokens, lengths, scores)
            continue
        rows = going.nonzero()[:, 0]
        if not len(rows):
            break
        if len(rows) < len(live):
            live = live[rows]
            words = words[rows]
            going = going[rows]
            search = search.keep(rows, live, per_image)
    yield None, (tokens, lengths, scores)


def hypotheses(
    tokens: Tensor, lengths: Tensor, scores: Tensor, length_penalty: float, end: int = END
) -> list[Hypothesis]:
    """The rows that `sample` gave."""
    found = []
    for row, length, score in zip(tokens.tolist(), lengths.tolist(), scores.tolist(), strict=True):
        finished = row[length - 1] == end
        words = row[: length - 1] if finished else row[:length]
        found.append(Hypothesis(words, score / length**length_penalty, finished))
    return found
