"""Picks, among all the files under a folder, the annotations that belong to its photographs."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path

from ..core.errors import CapError, require, some
from .entries import Part, counted
from .folders import Folder
from .formats import karpathy, lists
from .merging import words
from .names import coco_id, folded, is_photograph, split_in
from .packed import is_packed
from .parsing.cells import is_sentence
from .parsing.checks import collect
from .parsing.columns import MissingColumn
from .parsing.file import AnnotationFile, Fit
from .reading import Reader, format_of
from .sidecars import read_sidecars, subject

_USUAL_SUFFIXES = {".json", ".jsonl", ".ndjson", ".csv", ".tsv", ".tab", ".txt", ".token", ".lst", ".xlsx", ".xlsm"}
_USUAL_SUFFIXES |= {".parquet", ".tar"}
_UNREAD_SUFFIXES = {".xls", ".ods", ".numbers", ".arrow", ".pkl", ".pickle", ".mat", ".xml", ".yaml", ".yml"}
_UNREAD_SUFFIXES |= {".zip", ".gz", ".tgz", ".zst", ".bz2", ".xz", ".tfrecord"}
_FEW = 20


class Rank(IntEnum):
    """Annotations are looked for in this order. The first rank that names photographs that are here is used."""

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


def discover(folder: Folder, photographs: Folder | None, reader: Reader) -> tuple[list[Part], list[str]]:
    """The captions and split lists to use, none if the folder has no captions; and the files passed over, with why."""
    pictured = photographs or folder
    candidates = list(_candidates(folder, pictured, reader))
    parts: dict[Path, Part] = {}
    errors: dict[Path, CapError] = {}

    def read(chosen: list[Candidate]) -> list[Part]:
        for each in chosen:
            try:
                if each.path not in parts:
                    parts[each.path] = reader.part(each.path, folder.root, searching=True)
            except CapError as error:
                # A flag may mean another file. Any other fault in a sure file must be mended.
                if each.rank <= Rank.SURE and not (isinstance(error, MissingColumn) and error.name):
                    raise
                errors[each.path] = error
        found = [parts[each.path] for each in chosen if each.path in parts]
        return [photographs.locate(part) for part in found] if photographs else found

    kept: list[Part] = []
    for rank in list(Rank)[: Rank.UNREAD]:
        ranked = [each for each in candidates if each.rank == rank]
        found = _sidecars(pictured, reader) if rank == Rank.SIDECARS else read(ranked)
        if kept := _belonging([part for part in found if not part.is_list], photographs, folder):
            break
    for each in candidates:
        if each.path in errors and each.has_captions and (not kept or is_packed(each.path)):
            raise errors[each.path]
    if not kept:  # the caller says which photographs these lack
        sure = {each.path for each in candidates if each.rank <= Rank.SURE}
        kept = [part for part in parts.values() if _names_photographs(part, part.path in sure)]
    if kept and kept[0].format != karpathy.NAME:
        _refuse_rivals(kept)
        listing = [each for each in candidates if each.has_splits and each.path not in errors]
        kept += [part for part in read(listing) if part.is_list]
    if not kept and reader.settings.column_flags:
        lacking = (error for error in errors.values() if isinstance(error, MissingColumn))
        raise next(lacking, CapError(f"{folder.root}: no file has the columns that the flags name. Check them."))

    used = {part.path for part in kept}
    unused = defaultdict(list)
    for each in candidates:
        if each.path not in used:
            reason = _reason(each, parts.get(each.path), errors.get(each.path), kept)
            unused[reason].append(each.path.relative_to(folder.root).as_posix())
    notices = [f"Passed over {some(names, 10)}: {reason}" for reason, names in unused.items()]
    return kept, notices + _unread_companions(pictured, pictured.root in used)


def _candidates(folder: Folder, pictured: Folder, reader: Reader) -> Iterator[Candidate]:
    """Samples every file that might hold annotations, but not the thousands that each belong to one photograph."""
    subjects = set(map(subject, pictured.photographs))
    others = {file: posixpath.splitext(file)[1].lower() for file in folder.files if not is_photograph(file)}
    companions = {file for file in others if subject(file) in subjects and not is_packed(file)}
    suffixes = Counter(others.values())
    holders = {match[0] for file in pictured.photographs if (match := re.match(r"(?i).*?\.(tar|parquet)(?=/)", file))}
    for name, suffix in others.items():
        path, usual = folder.root / name, suffix in _USUAL_SUFFIXES
        many = (name in companions and len(companions) > _FEW) or (not usual and suffixes[suffix] > _FEW)
        if (many and suffix not in _UNREAD_SUFFIXES) or not path.is_file():
            continue
        if many or is_packed(name):
            rank = Rank.UNREAD if many else Rank.SURE if path.stem == "metadata" else Rank.UNSURE
            yield Candidate(path, rank, name in holders, False)
            continue
        file = AnnotationFile(path, reader.settings)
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
    """How many photographs the file's start names, and how many sentences stand beside them."""
    if file.is_json:
        cells = set(re.findall(r'"((?:[^"\\]|\\.)*+)"', file.sample))
        names = {cell for cell in cells if not cell.isdecimal() and _is_subject(cell, subjects)}
        return len(names), sum(map(is_sentence, cells - names))
    rows = [[cell.strip(' "') for cell in re.split(r"[\t,;|]", line)] for line in file.first_lines]
    rows = [row for row in rows if any(_is_subject(cell, subjects) for cell in row)]
    return len(rows), sum(any(is_sentence(cell) and not is_photograph(cell) for cell in row) for row in rows)


def _is_subject(cell: str, subjects: set[str]) -> bool:
    return folded(cell) in subjects or (is_photograph(cell) and subject(cell.replace("\\", "/")) in subjects)


def _sidecars(photographs: Folder, reader: Reader) -> list[Part]:
    if reader.settings.caption_column:
        return []
    records = read_sidecars(photographs.root, list(photographs.files), reader.settings.encoding)
    part = collect(photographs.root, "a text file for each photograph", records)
    return [part] if any(entry.captions for entry in part.entries) else []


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

    def belongs(part: Part) -> bool:
        # In any prose, a line's first word may happen to be a photograph's name.
        by_chance = 0 if part.columns or _names_photographs(part, False) else min(len(part.entries) // 2, 3)
        return photographs.count(part) > by_chance

    def same_year(part: Part) -> bool:
        return any(e.file in photographs.files and coco_id(e.file) == coco_id(e.written) for e in part.entries)

    parts = list(filter(belongs, parts))
    return list(filter(same_year, parts)) or parts


def _names_photographs(part: Part, sure: bool) -> bool:
    return bool(part.entries) and not part.is_list and (sure or is_photograph(part.entries[0].written))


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
        for file, given in captions.items():
            first.setdefault(file, (part, given))


def _reason(candidate: Candidate, part: Part | None, error: CapError | None, kept: list[Part]) -> str:
    if error:
        return str(error).removeprefix(str(candidate.path)).lstrip(":, ")
    if candidate.rank == Rank.UNREAD:
        return "not in a format that is read. Unpack it, or save it as CSV."
    if part is None:
        return f"{kept[0].path.name} comes first. --annotations chooses otherwise."
    if part.is_list:
        return "a split list, but there are no captions." if not kept else f"{kept[0].path.name} has its own split."
    return "the photographs named there are not here." if part.entries else "no captions there."


def _unread_companions(photographs: Folder, sidecars_used: bool) -> list[str]:
    """Files that each belong to one photograph, and may hold its caption."""
    subjects = set(map(subject, photographs.photographs))
    endings = (".json", ".xml") if sidecars_used else (".json", ".xml", ".txt", ".caption")
    files = [file for file in photographs.files if file.lower().endswith(endings) and subject(file) in subjects]
    if len(files) < 2:
        return []
    why = "only text files with words are read so, and only where no other file has the captions."
    return [f"Passed over {counted(len(files), 'file')} named after photographs ({some(files, 2)}): {why}"]
