"""What training leaves in the run's folder, in an order that a kill at any moment cannot spoil.

`resume.safetensors` alone says how far training has come, and is written last. If a kill leaves the other files
ahead of it, resuming takes the same steps again and writes the same files.
"""

import io
import json
import time
from dataclasses import dataclass, field
from pathlib import Path

from torch import Tensor

from ..core.files import write_bytes
from ..trained.log import EpochRecord, Log
from ..trained.run import LAST, LOG
from ..trained.tensors import load_tensors, save_tensors

RESUME, BOARD = "resume.safetensors", "tensorboard"


@dataclass
class Position:
    """How far training has come. Order and random numbers follow from this and the seed."""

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

    def save(self, folder: Path) -> None:
        records = [record.to_json() for record in self.position.log]
        save_tensors(folder / LAST, self.weights)
        write_bytes(folder / LOG, "".join(json.dumps(record) + "\n" for record in records).encode())
        state = {f"weights/{name}": tensor for name, tensor in self.weights.items()} | self.optimiser
        save_tensors(folder / RESUME, state, vars(self.position) | {"log": records})


def load(folder: Path) -> Checkpoint | None:
    if not (folder / RESUME).exists():
        return None
    state, note = load_tensors(folder / RESUME)
    weights = {name.removeprefix("weights/"): state.pop(name) for name in list(state) if name.startswith("weights/")}
    return Checkpoint(Position(**note | {"log": Log(map(EpochRecord.from_json, note["log"]))}), weights, state)


def write_tensorboard(folder: Path, log: Log) -> None:
    """Gives the last epoch a file of its own. TensorBoard's writer works in a thread, where a full disk is a crash."""
    try:
        from tensorboard.compat.proto import event_pb2
        from tensorboard.plugins.scalar.summary_v2 import scalar_pb
        from tensorboard.summary.writer.record_writer import RecordWriter
    except ImportError:
        return
    record, content, event = log[-1], io.BytesIO(), vars(event_pb2)["Event"]
    extras = {f"extra_losses/{name}": value for name, value in (record.extra_losses or {}).items()}
    for name, value in (record.to_json() | extras).items():
        if isinstance(value, float):
            summary = scalar_pb(f"{record.phase}/{name}", value)
            RecordWriter(content).write(
                event(wall_time=time.time(), step=record.epoch, summary=summary).SerializeToString()
            )
    write_bytes(folder / BOARD / f"events.out.tfevents.cap-{len(log):05}", content.getvalue())
