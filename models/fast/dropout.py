"""Dropout that draws 16 random bits for each value, which on a CPU is several times as fast as PyTorch's own mask."""

import math

import torch
from torch import Tensor

from .session import Session

_LEVELS = 1 << 16


def dropout(session: Session, x: Tensor, rate: float) -> Tensor | None:
    """Only beside the kernels, so that the other fast paths keep the masks that PyTorch draws from a seed."""
    dropped = round(rate * _LEVELS)
    if not (session.kernels and 0 < dropped < _LEVELS):
        return None
    bits = torch.empty(math.ceil(x.numel() / 4), dtype=torch.int64).random_(-(1 << 63), None)
    levels = bits.view(torch.int16)[: x.numel()].view(x.shape)
    is_kept = levels >= dropped - _LEVELS // 2
    return x * is_kept.to(x.dtype).mul_(1 / (1 - rate))
