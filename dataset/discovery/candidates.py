"""Ranks the files of a folder by how likely their starts make them to hold its captions or splits."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path

from ..folders import Folder
from ..formats import karpathy, lists
from ..names import folded, is_image, split_in
from ..packed import is_packed
from ..parsing.cells import is_sentence
from ..parsing.file import AnnotationFile, Fit
from ..reading import format_of
from ..settings import ReadSettings
from .sidecars import subject

USUAL_SUFFIXES = {".json", ".jsonl", ".ndjson", ".csv", ".tsv", ".tab", ".txt", ".token", ".lst", ".xlsx", ".xlsm"}
USUAL_SUFFIXES |= {".parquet", ".tar"}
_UNREAD_SUFFIXES = {".xls", ".ods", ".numbers", ".arrow", ".pkl", ".pickle", ".mat", ".xml", ".yaml", ".yml"}
_UNREAD_SUFFIXES |= {".zip", ".gz", ".tgz", ".zst", ".bz2", ".xz", ".tfrecord"}
_OTHER_CODE_PAGE = re.compile(r"[\x80-\xff]{6}|\ufffd")
_FEW = 20


class Rank(IntEnum):
    """Annotations are looked for in this order. The first rank that names images that are here is used."""

    KARPATHY = 0
    SURE = 1
    SIDECARS = 2
    UNSURE = 3
    ODDLY_NAMED = 4
    UNREAD = 5


@dataclass(frozen=True)
class Candidate:
    path: Path
    rank: Rank
    has_captions: bool  # by the look of its start, so that failing to read it must not pass in silence
    has_splits: bool


def find_candidates(folder: Folder, pictured: Folder, settings: ReadSettings) -> Iterator[Candidate]:
    """Samples every file that might hold annotations, but not the thousands that each belong to one image."""
    subjects = set(map(subject, pictured.images))
    others = {file: posixpath.splitext(file)[1].lower() for file in folder.files if not is_image(file)}
    companions = {file for file in others if subject(file) in subjects and not is_packed(file)}
    suffixes = Counter(others.values())
    holders = {match[0] for file in pictured.images if (match := re.match(r"(?i).*?\.(tar|parquet)(?=/)", file))}
    for name, suffix in others.items():
        path, usual = folder.root / name, suffix in USUAL_SUFFIXES
        many = (name in companions and len(companions) > _FEW) or (not usual and suffixes[suffix] > _FEW)
        if (many and suffix not in _UNREAD_SUFFIXES) or not path.is_file():
            continue
        if many or is_packed(name):
            rank = Rank.UNREAD if many else Rank.SURE if path.stem == "metadata" else Rank.UNSURE
            yield Candidate(path, rank, name in holders, False)
            continue
        file = AnnotationFile(path, settings)
        fit, format = format_of(file)
        named, sentences = _mentions(file, subjects)
        # Among few, `captions.txt` may merely happen to lie beside a `captions.jpg`.
        if name in companions and (fit < Fit.YES or format is lists):
            continue
        if fit == Fit.NO or (format is lists and not usual):
            rank = Rank.UNREAD
        elif not usual or ".lemma." in name.lower():  # a backup or a note; or Flickr8k's captions, reduced to lemmas
            rank = Rank.ODDLY_NAMED if fit > Fit.NEAR else Rank.UNREAD
        elif fit == Fit.YES:
            rank = Rank.KARPATHY if format is karpathy else Rank.SURE
        else:
            rank = Rank.UNSURE
        if usual or named or suffix in _UNREAD_SUFFIXES or (rank == Rank.ODDLY_NAMED and fit == Fit.YES):
            about_splits = split_in(path.stem) or re.search(r"(?i)\b(train|split)", f"{name} {file.sample[:2000]}")
            has_captions = named and 2 * sentences >= named and not file.has("bbox", "segmentation", "shapes")
            has_splits = format is lists or (about_splits and not has_captions)
            yield Candidate(path, rank, bool(has_captions), bool(has_splits) and rank in (Rank.SURE, Rank.UNSURE))


def _mentions(file: AnnotationFile, subjects: set[str]) -> tuple[int, int]:
    """How many images the file's start names, and how many sentences stand beside them."""
    if file.is_json:
        cells = set(re.findall(r'"((?:[^"\\]|\\.)*+)"', file.sample))
        names = {cell for cell in cells if not cell.isdecimal() and _is_subject(cell, subjects)}
        return len(names), sum(map(is_sentence, cells - names))
    rows = [[cell.strip(' "') for cell in re.split(r"[\t,;|]", line)] for line in file.first_lines]
    rows = [row for row in rows if any(_is_subject(cell, subjects) for cell in row)]
    texts = ([cell for cell in row if is_sentence(cell) or _OTHER_CODE_PAGE.search(cell)] for row in rows)
    return len(rows), sum(not all(map(is_image, cells)) for cells in texts)


def _is_subject(cell: str, subjects: set[str]) -> bool:
    return folded(cell) in subjects or (is_image(cell) and subject(cell.replace("\\", "/")) in subjects)
