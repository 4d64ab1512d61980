"""The files that belong to one image, in a folder or in a tar: `photo.txt`, `photo.caption` and `photo.json`."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice

from ...core.errors import CapError
from ..entries import Item
from ..settings import ReadSettings
from .columns import OWN_IMAGE
from .records import FIRST_ROWS, Placed, read_objects

TEXT_KINDS = ("txt", "caption")
_BOX = re.compile(r"\d+(?: +[\d.e-]+){4,}")  # YOLO keeps its labels in files of the same names
_PARAGRAPHS = re.compile(r"\n\s*\n|:[ \t]*\n|\n[ \t]*[-*•] ")  # a blank line, a heading or a bullet
_ANY_TEXT = "(text)"


def text_captions(place: object, text: str, settings: ReadSettings) -> tuple[str, ...]:
    """The captions in one image's text file: one a line, unless the flag says that it is one in all."""
    text = text.replace("\r\n", "\n").strip()
    lines = tuple(line for line in map(str.strip, text.split("\n")) if line and not _BOX.fullmatch(line))
    if len(lines) < 2 or settings.sidecar_captions == "lines":
        return lines
    if settings.sidecar_captions == "whole":
        return (text,)
    if _PARAGRAPHS.search(text):
        raise CapError(
            f"{place}: has paragraphs, which may be one caption or several. Give --sidecar-captions whole for one "
            "caption in each file, or --sidecar-captions lines for one on each line."
        )
    return lines


def read_companions(place: object, samples: Iterable[Placed], settings: ReadSettings) -> Iterator[Item]:
    """Each sample is a row of an image, its JSON's keys, and its text files' captions under `.txt` and `.caption`."""
    rows = ((where, _with_text(place, where, dict(row), settings)) for where, row in samples)
    first = list(islice(rows, FIRST_ROWS))
    has_only_text = first and all(row.keys() == {OWN_IMAGE, _ANY_TEXT} for _, row in first)
    # Beside a text file, a JSON file's own "caption" is only what the text was made from.
    has_text = has_only_text or any(row.get(_ANY_TEXT) for _, row in first)
    return read_objects(place, chain(first, rows), settings.naming(caption_column=_ANY_TEXT) if has_text else settings)


def _with_text(place: object, where: str, row: dict[str, object], settings: ReadSettings) -> dict[str, object]:
    """Without a flag, an image's captions are those of whichever text file it has."""
    texts = {kind: row.pop(f".{kind}") for kind in TEXT_KINDS if f".{kind}" in row}
    if settings.caption_column or not texts:
        return row | texts
    written = set(filter(None, texts.values()))
    if len(written) > 1:
        raise CapError(
            f"{place}: {where} has both a .txt and a .caption file, and they differ. Choose with "
            "--caption-column caption or --caption-column txt, or read both with --caption-column caption,txt."
        )
    return row | {_ANY_TEXT: next(iter(written), ())}
