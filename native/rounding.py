"""Rounding floats to 8-bit integers, with a scale for each row."""

import functools
import math

import torch
from torch import Tensor

CHANNELS_MIXED = 16  # as in rounding.h
GROUP_PAIRS = 8  # STEPS in avx2.c


@functools.cache
@torch.inference_mode(False)
def rotation(width: int) -> Tensor:
    """The orthogonal Hadamard matrix that turns each run of neighbouring channels, in a row of this width."""
    matrix = torch.ones(1, 1)
    while len(matrix) < math.gcd(width, CHANNELS_MIXED):
        matrix = torch.kron(torch.tensor([[1.0, 1.0], [1.0, -1.0]]), matrix) / math.sqrt(2)
    return matrix


def rotate(rows: Tensor) -> Tensor:
    """Turning both inputs and weights leaves their product alone, and spreads each outlier over 16 channels."""
    matrix = rotation(rows.shape[1])
    with torch.autocast("cpu", enabled=False):
        return (rows.float().reshape(-1, len(matrix)) @ matrix).view(rows.shape)


def quantise_rows(values: Tensor, *, limit_pairs: bool = False, group_norm: int | None = None) -> tuple[Tensor, Tensor]:
    """int8 [rows, columns], and scales [rows, 1], whose product is close to `values`.

    Without VNNI, x86 adds each pair of neighbouring products in 16 bits. That holds 255 × 128, so weights need
    `limit_pairs`, which keeps the sum of each pair within 128. `group_norm` limits the groups that avx2.c describes.
    """
    limited = torch.hstack([values, values[:, :-1:2] + values[:, 1::2]]) if limit_pairs else values
    largest = torch.maximum(limited.amax(1, keepdim=True), -limited.amin(1, keepdim=True))
    scales = largest.clamp(min=1e-30) / 127
    if group_norm:
        squares = (values / scales).square_().unflatten(1, (GROUP_PAIRS, -1)).sum(1)
        norms = (squares[:, ::2] + squares[:, 1::2]).amax(1, keepdim=True).sqrt()
        scales = scales * (norms / group_norm).clamp(min=1)
    return (values * scales.reciprocal()).round_().to(torch.int8), scales
