"""Files of tensors, with a note in JSON."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
from torch import Tensor

from ..core.errors import CapError
from ..core.files import write_bytes


def save_tensors(path: Path, tensors: Mapping[str, Tensor], note: Any = None) -> None:
    copies = {name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}
    write_bytes(path, safetensors.torch.save(copies, {"note": json.dumps(note)}))


def load_tensors(path: Path) -> tuple[dict[str, Tensor], Any]:
    """The tensors and the note that `save_tensors` wrote."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            # Copied out of the mapped file, which training may replace.
            tensors = {name: file.get_tensor(name).clone() for name in file.offset_keys()}
            return tensors, json.loads((file.metadata() or {}).get("note", "null"))
    except (OSError, safetensors.SafetensorError, ValueError) as error:
        raise CapError(f"{path}: cannot be read ({error}). Restore the file, or train again.") from error
