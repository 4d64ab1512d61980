"""Picks, among all the files under a folder, the annotations that belong to its photographs."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterator

from ..core.errors import CapError, require, some
from .entries import Part
from .folders import Folder
from .formats import karpathy, lists
from .merging import words
from .names import coco_id, folded, is_photograph
from .parsing.file import AnnotationFile, Fit
from .reading import collect, format_of, read_part
from .settings import ReadSettings
from .sidecars import read_sidecars, subject

_USUAL_SUFFIXES = {".json", ".jsonl", ".ndjson", ".csv", ".tsv", ".tab", ".txt", ".token", ".lst", ".xlsx", ".xlsm"}
_SHEET_SUFFIXES = (".csv", ".tsv", ".xls", ".ods", ".numbers", ".parquet", ".jsonl")
_FEW = 20
# Annotations are looked for in this order. The first rank that names photographs that are here gives the captions.
_KARPATHY, _SURE, _SIDECARS, _UNSURE, _ODDLY_NAMED, _UNREAD = range(6)


def discover(folder: Folder, photographs: Folder | None, settings: ReadSettings) -> tuple[list[Part], list[str]]:
    """The captions and split lists to use, none if the folder has no captions; and what to tell the user."""
    pictured = photographs or folder
    subjects = set(map(subject, pictured.photographs))
    ranks = dict(_ranked(folder, subjects, settings))
    parts: list[Part] = []
    for rank in range(_UNREAD):
        read = [read_part(file, folder.root) for file in ranks if ranks[file] == rank]
        read = [photographs.locate(part) for part in read] if photographs else read
        if rank == _SIDECARS:
            sidecars = collect(pictured.root, "sidecars", read_sidecars(pictured.root, list(pictured.files)))
            read = [sidecars] if any(entry.captions for entry in sidecars.entries) else []
        parts += read
        if kept := _belonging([part for part in read if not part.is_list], photographs, folder):
            break
    else:
        kept = [part for part in parts if not part.is_list]  # the caller says which photographs they lack
    if not kept:
        return [], _explain_unread(folder, subjects, settings)
    _refuse_rivals(kept)
    kept += [part for part in parts if part.is_list]

    reasons = {file.path: f"{kept[0].path.name} comes first" for file in ranks if ranks[file] != _UNREAD}
    reasons |= {part.path: "the photographs named there are not here" for part in parts}
    unused = defaultdict(list)
    for path in sorted(reasons.keys() - {part.path for part in kept}):
        unused[reasons[path]].append(path.name)
    return kept, [f"Not using {some(names)}: {why}. --annotations chooses otherwise." for why, names in unused.items()]


def _ranked(folder: Folder, subjects: set[str], settings: ReadSettings) -> Iterator[tuple[AnnotationFile, int]]:
    """Samples every file that might hold annotations, but not the thousands that each belong to one photograph."""
    others = {file: posixpath.splitext(file)[1].lower() for file in folder.files if not is_photograph(file)}
    companions, suffixes = {file for file in others if subject(file) in subjects}, Counter(others.values())
    for name, suffix in others.items():
        usual = suffix in _USUAL_SUFFIXES
        many = (name in companions and len(companions) > _FEW) or (not usual and suffixes[suffix] > _FEW)
        if many or not (folder.root / name).is_file():
            continue
        file = AnnotationFile(folder.root / name, settings)
        fit, format = format_of(file)
        # Among few, `captions.txt` may merely happen to lie beside a `captions.jpg`.
        if fit < Fit.MAYBE or (name in companions and (fit < Fit.YES or format is lists)):
            yield file, _UNREAD
        elif not usual or ".lemma." in name.lower():  # a backup or a note; or Flickr8k's captions, reduced to lemmas
            yield file, _ODDLY_NAMED if format is not lists else _UNREAD
        else:
            yield file, _KARPATHY if format is karpathy else _SURE if fit == Fit.YES else _UNSURE


def _belonging(parts: list[Part], photographs: Folder | None, folder: Folder) -> list[Part]:
    """Drops files about photographs that are not here, as COCO's archives have for other years and splits."""
    if len(parts) > 1 and parts[0].format == karpathy.NAME:  # his archive holds three data sets
        if photographs:
            parts = [max(parts, key=photographs.count)]
        else:
            named = [part for part in parts if part.path.stem.removeprefix("dataset_") in folder.root.name.lower()]
            problem = f"{folder.root}: holds several data sets ({some(part.path.name for part in parts)})."
            require(len(named) == 1, f"{problem} Name one with --annotations.")
            parts = named
    if photographs is None:
        return [part for part in parts if any(entry.captions for entry in part.entries)]

    def same_year(part: Part) -> bool:
        return any(e.file in photographs.files and coco_id(e.file) == coco_id(e.written) for e in part.entries)

    return list(filter(same_year, parts)) or list(filter(photographs.count, parts))


def _refuse_rivals(parts: list[Part]) -> None:
    """Two files with different captions for the same photographs are versions, and merging them would hide that."""
    first: dict[str, tuple[Part, list[str]]] = {}
    for part in parts if len(parts) > 1 else ():
        captions: dict[str, list[str]] = defaultdict(list)
        for entry in filter(lambda entry: entry.captions, part.entries):
            captions[entry.file] += entry.captions
        # Files of different splits are left to the check for one image in two splits.
        shared = [file for file in captions if file in first and first[file][0].hint in (None, part.hint)]
        differing = [file for file in shared if set(map(words, captions[file])) != set(map(words, first[file][1]))]
        if len(differing) > len(shared) / 1000:  # published copies of one data set differ in a few captions
            raise CapError(
                f"{first[differing[0]][0].path} and {part.path.name} give different captions for "
                f"{some(differing, 3)}. Name the file to use with --annotations, or both to merge them."
            )
        first = {file: (part, given) for file, given in captions.items()} | first


def _explain_unread(folder: Folder, subjects: set[str], settings: ReadSettings) -> list[str]:
    """Says why a table was not taken for captions, and stops where one was surely meant to be."""
    notices = []
    for name in [file for file in folder.files if file.lower().endswith(_SHEET_SUFFIXES)][:_FEW]:
        file = AnnotationFile(folder.root / name, settings)
        try:
            read_part(file, folder.root)
        except CapError as error:
            if settings.names_columns or any(_describes(line, subjects) for line in file.first_lines):
                raise
            notices.append(str(error))
    problem = f"{folder.root}: no table has the columns that the flags name. Name one with --annotations."
    require(not settings.names_columns, problem)
    return notices


def _describes(line: str, subjects: set[str]) -> bool:
    """Whether a line holds both a photograph's name and a few words."""
    cells = [folded(cell.strip(' "')) for cell in re.split(r"[\t,;|]", line)]
    return any({cell, subject(cell)} & subjects for cell in cells) and any(cell.count(" ") > 1 for cell in cells)
