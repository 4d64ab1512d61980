"""Beam search, and diverse beam search (Vijayakumar et al., 2018), of which it is the case with one group."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from ..fast.graphs import StagedWork
from .rules import Rules
from .state import STEPS_IN_A_STAGE, Hypothesis, SearchState


@dataclass(frozen=True, kw_only=True)
class Beams:
    width: int  # of each group
    count: int = 1  # captions to give
    length_penalty: float = 0.0
    groups: int = 1
    diversity: float = 0.0  # what a word costs a group for each beam of an earlier group that took it at this step


@torch.no_grad()
def beam_stages(search: SearchState, max_words: int, beams: Beams, rules: Rules, *, fixed: bool = False) -> StagedWork:
    """Searches from one row an image, and gives what `best_of_beams` takes.

    A caption ends when its END is among its group's best continuations. An image leaves the batch once no open
    caption could beat its ended ones, unless shapes are to be `fixed`, as graphs need.
    """
    live = search.places  # the images that are still in the batch
    special = search.special
    end = special.end
    groups = beams.groups
    device = live.device
    ended = live.new_full((len(live), groups, beams.count, max_words), end)
    ended_scores = torch.full((len(live), groups, beams.count), -math.inf, device=device)
    # These three are [images, groups, width, ...]. At first, the width is 1 and an image's groups share one row.
    history = live.new_zeros(len(live), groups, 1, 0)
    scores = torch.zeros(len(live), groups, 1, device=device)
    rows = live[:, None, None].expand(-1, groups, 1)
    words = torch.full_like(live, special.start)
    for step in range(max_words + 1):
        log_probs, search = search.step(words)
        rules.forbid(log_probs, history.flatten(0, 2)[: len(log_probs)], special)
        ending = scores + log_probs[:, end][rows]
        log_probs[:, end] = -math.inf

        # An image's best continuations are among each row's own best, so the vocabulary is never sorted.
        own_scores, own_words = log_probs.topk(min(groups * beams.width, log_probs.shape[1]))
        candidates = (scores[..., None] + own_scores[rows]).flatten(2)
        words = own_words[rows].flatten(2)
        chosen, threshold = _choose(candidates, words, ending, beams)

        # Keep the best of the captions that end here and those that ended before.
        ending = torch.where(ending >= threshold, ending / (step + 1) ** beams.length_penalty, -math.inf)
        ended_scores[live], best = torch.cat([ended_scores[live], ending], dim=2).topk(beams.count)
        padded = F.pad(history, (0, max_words - step), value=end)
        ended[live] = torch.cat([ended[live], padded], dim=2).take_along_dim(best[..., None], dim=2)
        if step == max_words:
            break

        # Extend the chosen beams.
        parents = chosen // own_words.shape[1]
        parent_rows = rows.gather(2, parents)
        words = words.gather(2, chosen)
        scores = candidates.gather(2, chosen)
        history = torch.cat([history.take_along_dim(parents[..., None], dim=2), words[..., None]], dim=3)

        upper_bound = scores.amax(dim=2) / (max_words + 1) ** beams.length_penalty
        going = (upper_bound > ended_scores[live, :, -1]).any(dim=1)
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
        rows = torch.arange(scores.numel(), device=device).view_as(scores)
        words = words.flatten()
    yield None, (ended, ended_scores, live, history, scores)


def _choose(candidates: Tensor, words: Tensor, ending: Tensor, beams: Beams) -> tuple[Tensor, Tensor]:
    """Takes [images, groups, ...]. Returns the candidates that each group goes on with, and the score to end at."""
    chosen = []
    thresholds = []
    taken = words[:, 0, :0]  # by earlier groups
    for group in range(beams.groups):
        scores = candidates[:, group]
        own_words = words[:, group]
        if group:
            scores = scores - beams.diversity * (own_words[:, :, None] == taken[:, None]).sum(dim=2)
        best, places = scores.topk(min(beams.width, scores.shape[1]))
        both = torch.cat([best, ending[:, group]], dim=1)
        thresholds.append(both.topk(min(beams.width, both.shape[1])).values[:, -1:])
        chosen.append(places)
        if group + 1 < beams.groups:
            taken = torch.cat([taken, own_words.gather(1, places).masked_fill(best == -math.inf, -1)], dim=1)
    return torch.stack(chosen, dim=1), torch.stack(thresholds, dim=1)


def best_of_beams(result: tuple[Tensor, ...], beams: Beams, end: int) -> list[list[Hypothesis]]:
    """Each image's best captions, best first. An image none of whose captions ended gets its best open ones."""
    ended, ended_scores, live, history, scores = result
    pairs = zip(ended.tolist(), ended_scores.tolist(), strict=True)
    found = [_merge_groups(tokens, values, end, finished=True) for tokens, values in pairs]
    if not all(found):
        penalty = history.shape[3] ** beams.length_penalty
        for image, tokens, values in zip(live.tolist(), history.tolist(), (scores / penalty).tolist(), strict=True):
            found[image] = found[image] or _merge_groups(tokens, values, end, finished=False)
    return [sorted(captions[: beams.count], key=lambda caption: -caption.score) for captions in found]


def _merge_groups(
    groups: list[list[list[int]]], scores: list[list[float]], end: int, *, finished: bool
) -> list[Hypothesis]:
    """Every group's best caption, then every group's second best, and so on, without duplicates."""
    ranked = []
    for rows, values in zip(groups, scores, strict=True):
        best_first = sorted(zip(values, rows, strict=True), key=lambda pair: -pair[0])
        for rank, (score, row) in enumerate(best_first):
            if score > -math.inf:
                ranked.append((rank, -score, tuple(token for token in row if token != end)))
    distinct: dict[tuple[int, ...], Hypothesis] = {}
    for _, loss, tokens in sorted(ranked):
        distinct.setdefault(tokens, Hypothesis(list(tokens), -loss, finished))
    return list(distinct.values())
