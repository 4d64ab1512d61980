"""All that `--resume` needs to take the next step."""

from dataclasses import dataclass, field
from typing import Any, Self

from torch import Tensor

from .log import EpochRecord, Log

_WEIGHTS = "weights/"


@dataclass
class Position:
    """How far training has come. The order of batches and all random numbers follow from this and the seed."""

    phase: str = "xe"
    epoch: int = 0  # finished in this phase
    batch: int = 0  # finished in this epoch
    total: float = 0.0  # of their losses or rewards
    extra_totals: dict[str, float] = field(default_factory=dict)  # of the decoder's extra losses
    seconds: float = 0.0  # that they took
    log: Log = field(default_factory=Log)


@dataclass(frozen=True)
class Checkpoint:
    position: Position
    weights: dict[str, Tensor]
    optimiser: dict[str, Tensor]

    def to_tensors(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """The tensors and the note of its file."""
        weights = {_WEIGHTS + name: tensor for name, tensor in self.weights.items()}
        note = vars(self.position) | {"log": [record.to_json() for record in self.position.log]}
        return weights | self.optimiser, note

    @classmethod
    def from_tensors(cls, tensors: dict[str, Tensor], note: dict[str, Any]) -> Self:
        weights = {name.removeprefix(_WEIGHTS): tensor for name, tensor in tensors.items() if name.startswith(_WEIGHTS)}
        optimiser = {name: tensor for name, tensor in tensors.items() if not name.startswith(_WEIGHTS)}
        position = Position(**note)
        position.log = Log(map(EpochRecord.from_json, note["log"]))
        return cls(position, weights, optimiser)
