"""Picks, among all the files under a folder, the annotations that belong to its photographs."""

import posixpath
import re
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

from ..core.errors import CapError, require, some
from .entries import Columns, Part
from .formats.sample import Sample
from .formats.sidecars import pair_sidecars, read_sidecars, subject
from .merging import words
from .names import coco_id, folded, is_photograph, split_in
from .photographs import Photographs
from .reading import Format, format_of, read_part

_USUAL_SUFFIXES = {".json", ".jsonl", ".ndjson", ".csv", ".tsv", ".tab", ".txt", ".token", ".lst", ".xlsx", ".xlsm"}
_SHEET_SUFFIXES = (".csv", ".tsv", ".xls", ".ods", ".numbers", ".parquet", ".jsonl")
_FEW = 20


@dataclass
class AnnotationFile:
    """An annotation file, with the photograph that each of its entries means."""

    part: Part
    located: list[str | None]

    @classmethod
    def of(cls, part: Part, photographs: Photographs | None) -> "AnnotationFile":
        if photographs is None or part.lists:
            return cls(part, [entry.file for entry in part.entries])
        return cls(part, photographs.locate(part))

    @property
    def present(self) -> int:
        return len(self.located) - self.located.count(None)


def discover(
    folder: Path, files: list[str], photographs: Photographs | None, columns: Columns, notices: list[str]
) -> list[AnnotationFile]:
    """The captions and split lists to use; none if the folder has no captions."""
    pictured = photographs or Photographs(folder, files)
    subjects = {subject(file) for file in pictured.files if is_photograph(file)}
    formats = _formats(folder, files, subjects, columns)

    def read(paths: list[Path]) -> list[AnnotationFile]:
        return [AnnotationFile.of(read_part(path, columns, folder), photographs) for path in paths]

    def not_using(paths: list[Path], why: str) -> None:
        if paths:
            notices.append(f"Not using {some(path.name for path in paths)}: {why}. --annotations chooses otherwise.")

    karpathy = read(_karpathy_files(folder, formats, by_name=photographs is None))
    if any(source.present for source in karpathy):
        best = max(karpathy, key=lambda source: source.present)
        not_using([path for path in formats if path != best.part.path], f"{best.part.path.name} comes first")
        return [best]

    sure = [path for path, format in formats.items() if format.sure and format.name not in ("karpathy", "list")]
    # Flickr8k's archive holds its captions twice, once reduced to lemmas.
    sources = read([path for path in sure if ".lemma." not in path.name.lower()] or sure)
    if not any(source.present for source in sources):
        part = read_sidecars(pictured.root, pair_sidecars(pictured.files))
        if any(entry.captions for entry in part.entries):
            sources.append(AnnotationFile(part, [entry.file for entry in part.entries]))
    unsure = [path for path, format in formats.items() if not format.sure and format.name != "list"]
    if any(source.present for source in sources):
        not_using(unsure, "other files hold the captions")
    else:
        sources += read([path for path in unsure if path.suffix.lower() in _USUAL_SUFFIXES] or unsure)

    sources = karpathy + sources
    if not sources:
        _explain_unread(folder, files, subjects, columns, notices)
        return []
    kept = _matching(sources) if photographs else _captioned(sources)
    used = {source.part.path for source in kept}
    why = "the photographs named there are not here" if photographs else "no captions"
    not_using([source.part.path for source in sources if source.part.path not in used], why)
    _refuse_rivals(kept)
    return kept + read([path for path, format in formats.items() if format.name == "list" and format.sure])


def _formats(folder: Path, files: list[str], subjects: set[str], columns: Columns) -> dict[Path, Format]:
    """Samples every file that might hold annotations, but not the thousands that each belong to one photograph."""
    others = [file for file in files if not is_photograph(file)]
    companions = {file for file in others if subject(file) in subjects}
    suffixes = Counter(posixpath.splitext(file)[1].lower() for file in others)
    formats = {}
    for file in others:
        suffix = posixpath.splitext(file)[1].lower()
        usual = suffix in _USUAL_SUFFIXES
        # Among few, `captions.txt` may merely happen to lie beside a `captions.jpg`.
        if (file in companions and len(companions) > _FEW) or (not usual and suffixes[suffix] > _FEW):
            continue
        path = folder / file
        format = format_of(path, columns) if path.is_file() else None
        if format is None or (file in companions and (format.name == "list" or not format.sure)):
            continue
        if format.name != "list" or split_in(path.stem):
            # Under another extension, it is more likely a backup or a note.
            formats[path] = format if usual else replace(format, sure=False)
    return formats


def _karpathy_files(folder: Path, formats: dict[Path, Format], *, by_name: bool) -> list[Path]:
    """His archive holds three data sets. Without photographs to choose by, the folder's name has to do."""
    paths = [path for path, format in formats.items() if format.name == "karpathy" and format.sure]
    if not by_name or len(paths) < 2:
        return paths
    named = [path for path in paths if path.stem.lower().removeprefix("dataset_") in folder.name.lower()]
    require(
        len(named) == 1,
        f"{folder}: holds several data sets ({some(path.name for path in paths)}). Name one with --annotations.",
    )
    return named


def _matching(sources: list[AnnotationFile]) -> list[AnnotationFile]:
    """Drops files about photographs that are not here, as COCO's archives have for other years and splits."""

    def same_year(source: AnnotationFile) -> bool:
        pairs = zip(source.part.entries, source.located, strict=True)
        return any(file and coco_id(file) == coco_id(entry.file) for entry, file in pairs)

    return list(filter(same_year, sources)) or [source for source in sources if source.present] or sources


def _captioned(sources: list[AnnotationFile]) -> list[AnnotationFile]:
    return [source for source in sources if any(entry.captions for entry in source.part.entries)] or sources


def _refuse_rivals(sources: list[AnnotationFile]) -> None:
    """Two files with different captions for the same photographs are versions, and merging them would hide that."""
    first: dict[str, tuple[Part, list[str]]] = {}
    for source in sources if len(sources) > 1 else ():
        captions: dict[str, list[str]] = defaultdict(list)
        for entry, file in zip(source.part.entries, source.located, strict=True):
            if file and entry.captions:
                captions[file] += entry.captions
        # Files of different splits are left to the check for one image in two splits.
        shared = [file for file in captions if file in first and first[file][0].hint in (None, source.part.hint)]
        differing = [file for file in shared if set(map(words, captions[file])) != set(map(words, first[file][1]))]
        if len(differing) > len(shared) / 1000:  # published copies of one data set differ in a few captions
            raise CapError(
                f"{first[differing[0]][0].path} and {source.part.path.name} give different captions for "
                f"{some(differing, 3)}. Name the file to use with --annotations, or both to merge them."
            )
        for file, given in captions.items():
            first.setdefault(file, (source.part, given))


def _explain_unread(folder: Path, files: list[str], subjects: set[str], columns: Columns, notices: list[str]) -> None:
    """Says why a table was not taken for captions, and stops where one was surely meant to be."""
    flagged = columns != Columns()
    for file in [file for file in files if file.lower().endswith(_SHEET_SUFFIXES)][:_FEW]:
        try:
            read_part(folder / file, columns, folder)
        except CapError as error:
            if flagged or ((folder / file).is_file() and _describes(folder / file, subjects)):
                raise
            notices.append(str(error))
    require(not flagged, f"{folder}: no table has the columns that the flags name. Name one with --annotations.")


def _describes(path: Path, subjects: set[str]) -> bool:
    """Whether a line holds both a photograph's name and a few words."""
    for line in Sample(path).lines:
        cells = [folded(cell.strip(' "')) for cell in re.split(r"[\t,;|]", line)]
        if any(cell in subjects or subject(cell) in subjects for cell in cells) and any(
            cell.count(" ") > 1 for cell in cells
        ):
            return True
    return False
