"""`--out .txt`: `cat.txt` beside `cat.jpg`, with a caption on each line, and their confidences in `cat.confidence`."""

import re
from pathlib import Path

from ..core.errors import require
from ..core.files import replacing, writing
from ..core.model_captions import record_model_sidecar
from .caption_files import Record, captions_in
from .targets import Target

SIDECARS = ("txt", ".txt", "*.txt")  # the ways to ask for them

_CONFIDENCES = re.compile(rb"([01]\.\d{1,4}\r?\n)*")


def sidecar_of(target: Target) -> Path:
    return Path(target.path).with_suffix(".txt")


def write_sidecar(target: Target, record: Record, overwrite: bool) -> None:
    sidecar = sidecar_of(target)
    captions = captions_in(record)
    numbers = sidecar.with_suffix(".confidence")
    if "confidence" in record:
        require(
            overwrite or not numbers.exists() or _holds_confidences(numbers),
            f"{numbers}: already exists, and holds no confidences. Move it, or replace it with --overwrite.",
        )
        _write_lines(numbers, [str(caption["confidence"]) for caption in captions])
    elif _holds_confidences(numbers):  # they were those of an earlier caption
        with writing(numbers):
            numbers.unlink()
    texts = [caption["caption"] for caption in captions]
    record_model_sidecar(sidecar, Path(target.path), texts)
    _write_lines(sidecar, texts)


def _holds_confidences(path: Path) -> bool:
    return path.is_file() and bool(_CONFIDENCES.fullmatch(path.read_bytes()))


def _write_lines(path: Path, lines: list[str]) -> None:
    with replacing(path, unique=True) as draft:
        draft.write_bytes("".join(f"{line}\n" for line in lines).encode())
