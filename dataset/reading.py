"""The table of formats, and reading by it."""

import os
import posixpath
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..core.errors import CapError, require
from ..core.text.files import require_size
from .entries import Annotations, Columns, Part
from .formats import coco, karpathy, lines, lists, paragraphs, records, tables, tokens, workbook
from .formats.sample import Sample
from .merging import merge
from .names import split_in, split_of_folder


@dataclass(frozen=True)
class Format:
    name: str
    recognises: Callable[[Sample, Columns], bool]
    read: Callable[[Part, Columns], None]
    sure: bool = True  # whether a file that is recognised must be captions, rather than may be


# The first that recognises a file reads it.
FORMATS = (
    Format("karpathy", karpathy.recognises, karpathy.read),
    Format("coco", coco.recognises, coco.read),
    Format("paragraphs", paragraphs.recognises, paragraphs.read),
    Format("records", records.recognises, records.read),
    Format("workbook", workbook.recognises, workbook.read, sure=False),
    Format("tokens", tokens.recognises, tokens.read),
    Format("table", tables.recognises, tables.read),
    Format("list", lists.recognises, lists.read),
    Format("table without known names", tables.guesses, tables.read, sure=False),
    Format("lines", lines.recognises, lines.read, sure=False),
)


def read_annotations(paths: Sequence[Path], columns: Columns = Columns()) -> Annotations:  # noqa: B008
    """Reads caption files and split lists, in any mix of formats, into one entry a photograph."""
    paths = list(dict.fromkeys(map(Path, paths)))
    require(paths, "No annotation file was named. Name at least one.")
    base = _common_folder(paths)
    return merge([read_part(path, columns, base) for path in paths])


def _common_folder(paths: Sequence[Path]) -> Path:
    try:
        return Path(os.path.commonpath([os.path.abspath(path.parent) for path in paths]))
    except ValueError:  # on different drives
        return Path(os.path.abspath(paths[0].parent))


def below(path: Path, base: Path) -> str | None:
    """`path` relative to `base`, if it lies there. Links are not followed."""
    path = Path(os.path.abspath(path))
    return path.relative_to(base).as_posix() if path.is_relative_to(base) else None


def format_of(path: Path, columns: Columns) -> Format | None:
    """Tells a file's format from a sample of it."""
    sample = Sample(path)
    return next((format for format in FORMATS if format.recognises(sample, columns)), None)


def read_part(path: Path, columns: Columns, base: Path) -> Part:
    """Reads one file. Its name, and its folders below `base`, may say which split it holds."""
    part = Part(path)
    format = format_of(path, columns)
    require_size(path, path.stat().st_size)
    (format.read if format else _read_unrecognised)(part, columns)
    require(part.entries, f"{path}: names no images. Is it the right file?")
    place = below(path, base) or path.name
    if not any(entry.split for entry in part.entries):
        part.hint = split_in(path.stem) or split_of_folder(place) or part.hint
    if path.stem.lower() == "metadata" and "/" in place:
        # Hugging Face's names start from the metadata's own folder: `train/` and `test/` may each have a `1.jpg`.
        for entry in part.entries:
            entry.file = posixpath.normpath(f"{posixpath.dirname(place)}/{entry.file}")
    return part.finish()


def _read_unrecognised(part: Part, columns: Columns) -> None:
    """The nearest format's reader can say best what is wrong."""
    sample = Sample(part.path)
    require(sample.start, f"{part.path}: the file is empty. Check that it was saved or downloaded whole.")
    if sample.has("bbox", "segmentation", "keypoints"):
        raise CapError(f"{part.path}: holds objects, not captions. COCO's captions are in captions_*.json.")
    if tokens.is_reversed(sample):
        raise CapError(f"{part.path}: has `photo.jpg#0` after each caption. Swap the columns, so that it comes first.")
    if sample.is_json or sample.start.startswith("{"):
        (coco if sample.has("images") and sample.has("annotations") else records).read(part, columns)
    elif sample.is_text:
        tables.read(part, columns)
    else:
        raise CapError(f"{part.path}: not text, JSON or xlsx. Unpack it, or save it as CSV or xlsx.")
