"""The ways to join HAN's attended levels (its Table 4). Each takes the levels from low to high."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ...layers import Linear
from ...memory import Memory

FUSIONS = ("add", "concat", "projection", "relation", "mrm", "pmrm")


class ResidualProjection(nn.Module):
    """Brings the other levels into the objects' space, and adds them to the objects (eq. 13-15)."""

    def __init__(self, width: int, others: int) -> None:
        super().__init__()
        self.residuals = nn.ModuleList(Linear(width, width) for _ in range(others))

    def forward(self, objects: Tensor, *others: Tensor) -> Tensor:
        for residual, level in zip(self.residuals, others, strict=True):
            objects = objects + level + residual(level).relu()
        return objects


class Relation(nn.Module):
    """Widens each level, multiplies them, and averages neighbouring pairs (eq. 18-20)."""

    def __init__(self, width: int, others: int) -> None:
        super().__init__()
        self.objects = Linear(width, 2 * width)
        self.others = nn.ModuleList(Linear(width, 2 * width) for _ in range(others))

    def forward(self, objects: Tensor, *others: Tensor) -> Tensor:
        product = self.objects(objects)
        for widen, level in zip(self.others, others, strict=True):
            product = product * widen(level)
        first, second = product.unflatten(-1, (-1, 2)).unbind(-1)
        return (first + second) / 2


class MultivariateResidual(nn.Module):
    """The MRM (eq. 21)."""

    def __init__(self, width: int, others: int) -> None:
        super().__init__()
        self.projection = ResidualProjection(width, others)
        self.relation = Relation(width, others)

    def forward(self, objects: Tensor, *others: Tensor) -> Tensor:
        return self.projection(objects, *others) + self.relation(objects, *others)


class ContextGate(nn.Module):
    """Balances low-level against high-level context, channel by channel (eq. 22-25)."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.low = Linear(width, width)
        self.high = Linear(width, width)
        self.gate = Linear(3 * width, width)

    def forward(self, low: Tensor, high: Tensor, visual: Tensor) -> tuple[Tensor, Tensor]:
        """Takes three [rows, width] tensors; returns [rows, 2 * width] and the gate."""
        evidence = torch.cat([self.low(low).tanh(), self.high(high).tanh(), visual], dim=-1)
        gate = self.gate(evidence).sigmoid()
        return torch.cat([(1 - gate) * low, gate * high], dim=-1), gate


class Fusion(nn.Module):
    """From the attended levels to M, of `self.width` values (eq. 4)."""

    def __init__(self, kind: str, width: int, levels: int) -> None:
        super().__init__()
        self.kind = kind
        self.width = width * {"concat": levels, "pmrm": 2}.get(kind, 1)
        if kind == "pmrm":
            self.low = MultivariateResidual(width, 1)
            self.high = MultivariateResidual(width, 1)
            self.gate = ContextGate(width)
        elif kind not in ("add", "concat"):
            joins = {"projection": ResidualProjection, "relation": Relation, "mrm": MultivariateResidual}
            self.join = joins[kind](width, 2)

    def forward(self, levels: Sequence[Tensor], visual: Tensor, memory: Memory) -> Tensor:
        if self.kind == "add":
            return sum(levels[1:], levels[0])
        if self.kind == "concat":
            return torch.cat(list(levels), dim=-1)
        patches, objects, text = levels
        if self.kind != "pmrm":
            return self.join(objects, patches, text)
        fused, gate = self.gate(self.low(objects, patches), self.high(objects, text), visual)
        memory.show("gate", gate)
        return fused
