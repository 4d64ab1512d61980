"""Choosing a two-stage detector's best distinct regions from its proposals."""

import torch
from torch import Tensor
from torchvision.ops import batched_nms

from ..regions import Regions


def best_regions(
    features: Tensor, boxes: Tensor, scores: Tensor, *, size: tuple[int, int], overlap: float, most: int
) -> Regions:
    """Suppresses overlaps class by class as the libraries do, with no threshold, and keeps each proposal once.

    Takes features [proposals, channels], boxes [proposals, classes or 1, 4] in the pixels of an image of `size`
    (width, height), and scores [proposals, classes] without the background. A label is a column of `scores`.
    """
    classes = scores.shape[1]
    extent = boxes.new_tensor([*size, *size])
    boxes = boxes.clamp(min=0).minimum(extent).expand(-1, classes, -1).reshape(-1, 4)
    scores = scores.flatten()
    usable = ((boxes[:, 2:] - boxes[:, :2] >= 0.01).all(1) & scores.isfinite()).nonzero()[:, 0]
    ranked = usable[scores[usable].argsort(descending=True, stable=True)]
    # A box is suppressed only by better ones, so the head of the ranking can be settled without its long tail.
    head = 64 * most
    while True:
        candidates = ranked[:head]
        ranks = -torch.arange(len(candidates), dtype=boxes.dtype, device=boxes.device)  # Unlike scores, no ties.
        survivors = candidates[batched_nms(boxes[candidates], ranks, candidates % classes, overlap)]
        best_of: dict[int, int] = {}
        for candidate in survivors.tolist():
            best_of.setdefault(candidate // classes, candidate)
        if len(best_of) >= most or head >= len(ranked):
            break
        head *= 4
    best = ranked.new_tensor(list(best_of.values())[:most])
    return Regions(features[best // classes], boxes[best] / extent, scores[best], best % classes)
