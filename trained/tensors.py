"""Files of tensors, with a checksum and a note in JSON."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from ..core.errors import CapError, require
from ..core.files import write_bytes


def save_tensors(path: Path, tensors: Mapping[str, Tensor], note: Any = None) -> None:
    copies = {name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}
    metadata = {"sha256": _checksum(copies)}
    if note is not None:
        metadata["note"] = json.dumps(note)
    write_bytes(path, safetensors.torch.save(copies, metadata))


def load_tensors(path: Path, *, needs_checksum: bool = True) -> tuple[dict[str, Tensor], Any]:
    """The tensors and the note that `save_tensors` wrote."""
    remedy = "Restore the file, or train again."
    try:
        with safetensors.safe_open(path, "pt") as file:
            # Copied out of the mapped file, which training may replace.
            tensors = {name: file.get_tensor(name).clone() for name in file.offset_keys()}
            metadata = file.metadata() or {}
            note = json.loads(metadata.get("note", "null"))
    except (OSError, safetensors.SafetensorError, ValueError) as error:
        raise CapError(f"{path}: cannot be read ({error}). {remedy}") from error
    if needs_checksum or "sha256" in metadata:
        require(metadata.get("sha256") == _checksum(tensors), f"{path}: was altered: its checksum is wrong. {remedy}")
    return tensors, note


def _checksum(tensors: Mapping[str, Tensor]) -> str:
    """Of the tensors' bytes, in the order of their names."""
    total = hashlib.sha256()
    for name in sorted(tensors):
        total.update(tensors[name].flatten().view(torch.uint8).numpy().data)
    return total.hexdigest()
