"""A split's file names or ids, one a line or as a JSON list. The list's own name says which split."""

import re

from ...core.errors import CapError
from ...core.files import digest
from ...core.text.files import parse_json, read_text, split_lines
from ..entries import Columns, Part
from ..names import is_photograph, split_in
from .sample import Sample

_FLICKR8K_NAME = re.compile(r"(?i)flickr_?8k\W(train|dev|test)images")
_FLICKR8K_DIGESTS = {"7da0a3a6093b", "cd71d17d0c06", "c5287ca59d6e"}  # of the sorted names, for renamed copies
_HEADERS = ("image", "images", "file", "filename", "file_name", "id", "image_id", "name")


def recognises(sample: Sample, columns: Columns) -> bool:
    if sample.is_json:
        return bool(re.match(r'\[\s*[\d"]', sample.start)) and not sample.keys
    names = [_name(line) for line in sample.lines]
    return bool(names) and all(
        not re.search(r"[\t,;|]", name) and (is_photograph(name) or " " not in name) for name in names
    )


def read(part: Part, columns: Columns) -> None:
    part.lists = split_in(part.path.stem)
    if part.lists is None:
        raise CapError(
            f"{part.path}: holds names but no captions. If it lists a split, put train, val or test in its name."
        )
    text = read_text(part.path)
    if text.lstrip().startswith("["):
        for number, name in enumerate(parse_json(text, part.path), 1):
            part.add(f"item {number}", name, ())
    else:
        for number, name in enumerate(map(_name, split_lines(text)), 1):
            if name and (part.entries or name.lower() not in _HEADERS):
                part.add(f"line {number}", name, ())
    names = sorted(entry.file for entry in part.entries)
    part.karpathy = bool(_FLICKR8K_NAME.search(part.path.name)) or digest(names) in _FLICKR8K_DIGESTS


def _name(line: str) -> str:
    return line.strip().strip('\t,;"')
