"""Beam search, and diverse beam search (Vijayakumar et al., 2018), of which it is the case with one group."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from ..fast.graphs import Stages, finish
from .rules import NO_RULES, Rules
from .state import STEPS_IN_A_STAGE, Hypothesis, SearchState


@dataclass(frozen=True, kw_only=True)
class Beams:
    width: int  # of each group
    count: int = 1  # captions to give
    length_penalty: float = 0.0
    groups: int = 1
    diversity: float = 0.0  # what a word costs a group for each beam of an earlier group that took it at this step


def beam_search(search: SearchState, max_words: int, beams: Beams, rules: Rules = NO_RULES) -> list[list[Hypothesis]]:
    """Each image's best captions, best first. `search` has one row an image.

    A caption ends when its END is among its group's best continuations. An image leaves the batch once no open
    caption could beat its ended ones. If none ever ends, the best open ones are given.
    """
    return best_of_beams(finish(beam_stages(search, max_words, beams, rules)), beams, search.special.end)


@torch.no_grad()
def beam_stages(search: SearchState, max_words: int, beams: Beams, rules: Rules, *, fixed: bool = False) -> Stages:
    """Gives what `best_of_beams` takes. If shapes are to be `fixed`, as graphs need, no image leaves the batch."""
    live, special, end = search.places, search.special, search.special.end
    images, groups, device = len(live), beams.groups, live.device
    ended = live.new_full((images, groups, beams.count, max_words), end)
    ended_scores = torch.full((images, groups, beams.count), -math.inf, device=device)
    history, scores = live.new_zeros(images, groups, 1, 0), torch.zeros(images, groups, 1, device=device)
    # [images, groups, width]: each beam's row. At first, an image's groups share one.
    rows, words = live[:, None, None].expand(-1, groups, 1), torch.full_like(live, special.start)
    for step in range(max_words + 1):
        logs, search = search.step(words)
        rules.forbid(logs, history.flatten(0, 2)[: len(logs)], special)
        ending = scores + logs[:, end][rows]
        logs[:, end] = -math.inf
        # An image's best continuations are among each row's own best, so the vocabulary is never sorted.
        own_scores, own_words = logs.topk(min(groups * beams.width, logs.shape[1]))
        candidates, words = (scores[..., None] + own_scores[rows]).flatten(2), own_words[rows].flatten(2)
        chosen, bar = _choose(candidates, words, ending, beams)

        ending = torch.where(ending >= bar, ending / (step + 1) ** beams.length_penalty, -math.inf)
        ended_scores[live], best = torch.cat([ended_scores[live], ending], dim=2).topk(beams.count)
        padded = F.pad(history, (0, max_words - step), value=end)
        ended[live] = torch.cat([ended[live], padded], dim=2).take_along_dim(best[..., None], dim=2)
        if step == max_words:
            break

        parents, words, scores = chosen // own_words.shape[1], words.gather(2, chosen), candidates.gather(2, chosen)
        history = torch.cat([history.take_along_dim(parents[..., None], dim=2), words[..., None]], dim=3)
        parent_rows = rows.gather(2, parents)
        hope = scores.amax(dim=2) / (max_words + 1) ** beams.length_penalty
        going = (hope > ended_scores[live, :, -1]).any(dim=1)
        if not fixed:
            kept = going.nonzero()[:, 0]
            live, history, scores, words, parent_rows = (x[kept] for x in (live, history, scores, words, parent_rows))
            if not len(live):
                break
        elif (step + 1) % STEPS_IN_A_STAGE == 0:
            yield going.any(), (ended, ended_scores, live, history, scores)
        per_image = groups * scores.shape[2]
        places = live[:, None] * per_image + torch.arange(per_image, device=device)
        search = search.keep(parent_rows.flatten(), places.flatten(), per_image)
        rows, words = torch.arange(scores.numel(), device=device).view_as(scores), words.flatten()
    yield None, (ended, ended_scores, live, history, scores)


def _choose(candidates: Tensor, words: Tensor, ending: Tensor, beams: Beams) -> tuple[Tensor, Tensor]:
    """Takes [images, groups, ...]. Returns the candidates that each group goes on with, and the bar for an ending."""
    chosen, bars, taken = [], [], words[:, 0, :0]
    for group in range(beams.groups):
        ranked, own = candidates[:, group], words[:, group]
        if group:
            ranked = ranked - beams.diversity * (own[:, :, None] == taken[:, None]).sum(dim=2)
        best, places = ranked.topk(min(beams.width, ranked.shape[1]))
        both = torch.cat([best, ending[:, group]], dim=1)
        bars.append(both.topk(min(beams.width, both.shape[1])).values[:, -1:])
        chosen.append(places)
        if group + 1 < beams.groups:
            taken = torch.cat([taken, own.gather(1, places).masked_fill(best == -math.inf, -1)], dim=1)
    return torch.stack(chosen, dim=1), torch.stack(bars, dim=1)


def best_of_beams(result: tuple[Tensor, ...], beams: Beams, end: int) -> list[list[Hypothesis]]:
    ended, ended_scores, live, history, scores = result
    found = [_merged(*pair, True, end) for pair in zip(ended.tolist(), ended_scores.tolist(), strict=True)]
    if not all(found):
        penalty = history.shape[3] ** beams.length_penalty
        for image, tokens, values in zip(live.tolist(), history.tolist(), (scores / penalty).tolist(), strict=True):
            found[image] = found[image] or _merged(tokens, values, False, end)
    return [sorted(each[: beams.count], key=lambda one: -one.score) for each in found]


def _merged(groups: list[list[list[int]]], scores: list[list[float]], finished: bool, end: int) -> list[Hypothesis]:
    """Every group's best caption, then every group's second best, and so on, without doubles."""
    ranked = [
        (rank, -score, tuple(token for token in row if token != end))
        for rows, values in zip(groups, scores, strict=True)
        for rank, (score, row) in enumerate(sorted(zip(values, rows, strict=True), key=lambda pair: -pair[0]))
        if score > -math.inf
    ]
    distinct: dict[tuple[int, ...], Hypothesis] = {}
    for _, loss, tokens in sorted(ranked):
        distinct.setdefault(tokens, Hypothesis(list(tokens), -loss, finished))
    return list(distinct.values())
