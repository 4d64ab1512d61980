"""`photo.txt` beside `photo.jpg`, with one caption a line."""

import re
from collections.abc import Iterable
from pathlib import Path

from .entries import Part
from .text import read_text, split_lines

_BOX = re.compile(r"\d+(?: +[\d.e-]+){4,}")  # YOLO keeps its labels in files of the same names


def read_sidecars(folder: Path, pairs: Iterable[tuple[str, str]]) -> Part:
    """Reads each (photograph, text file), both relative to `folder`."""
    part = Part(folder)
    for photograph, sidecar in pairs:
        lines = [line.strip() for line in split_lines(read_text(folder / sidecar))]
        part.add(sidecar, photograph, [line for line in lines if line and not _BOX.fullmatch(line)] or [""])
    return part.finish()
