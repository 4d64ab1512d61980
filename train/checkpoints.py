"""What training leaves in the run's folder, in an order that a kill at any moment cannot spoil.

`resume.safetensors` alone says how far training has come, and is written last. If a kill leaves the other files
ahead of it, resuming takes the same steps again and writes the same files.
"""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from torch import Tensor

from ..core.files import write_bytes
from ..trained.run import (
    BEST,
    CONCEPTS,
    CONFIG,
    LAST,
    LOG,
    PHASES,
    REFERENCES,
    VOCABULARY,
    load_tensors,
    phase_file,
    save_tensors,
)

RESUME, BOARD, LOCK = "resume.safetensors", "tensorboard", "train.lock"
RUN_FILES = (RESUME, BEST, LAST, *map(phase_file, PHASES), LOG, CONFIG, VOCABULARY, CONCEPTS, REFERENCES)


@dataclass
class Position:
    """How far training has come. Order and random numbers follow from this and the seed."""

    phase: str = "xe"
    epoch: int = 0  # finished in this phase
    batch: int = 0  # finished in this epoch
    total: float = 0.0  # of their figures
    seconds: float = 0.0  # that they took
    log: list[dict[str, Any]] = field(default_factory=list)

    def records(self, phase: str) -> list[dict[str, Any]]:
        return [record for record in self.log if record["phase"] == phase]


def save(folder: Path, position: Position, weights: dict[str, Tensor], optimiser: dict[str, Tensor]) -> None:
    save_tensors(folder / LAST, weights)
    write_bytes(folder / LOG, "".join(json.dumps(record) + "\n" for record in position.log).encode())
    state = {f"weights/{name}": tensor for name, tensor in weights.items()} | optimiser
    save_tensors(folder / RESUME, state, asdict(position))


def load(folder: Path) -> tuple[Position, dict[str, Tensor], dict[str, Tensor]] | None:
    """The position, the weights and the optimiser's state, if training has saved any."""
    if not (folder / RESUME).exists():
        return None
    state, position = load_tensors(folder / RESUME)
    weights = {name.removeprefix("weights/"): state.pop(name) for name in list(state) if name.startswith("weights/")}
    return Position(**position), weights, state


def write_tensorboard(folder: Path, record: dict[str, Any]) -> None:
    try:
        from tensorboard.summary import Writer
    except ImportError:
        return
    writer = Writer(str(folder / BOARD))
    for name, value in record.items():
        if isinstance(value, float):
            writer.add_scalar(f"{record['phase']}/{name}", value, record["epoch"])
    writer.close()
