"""Picks, among all the files under a folder, the annotations that belong to its photographs."""

import posixpath
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from ..core.annotations.entries import Columns, Part
from ..core.annotations.merging import words
from ..core.annotations.names import folded, is_photograph, split_in, without_suffix
from ..core.annotations.reading import Format, format_of, read_part
from ..core.annotations.sidecars import read_sidecars
from ..core.errors import CapError, some
from .photographs import Photographs

_SUFFIXES = {"", ".json", ".jsonl", ".ndjson", ".csv", ".tsv", ".tab", ".txt", ".token", ".lst", ".xlsx", ".xlsm"}
_SIDECAR_SUFFIXES = (".txt", ".caption")
_SHEET_SUFFIXES = (".csv", ".tsv", ".xlsx", ".xls", ".ods", ".numbers", ".parquet", ".jsonl")
_FEW = 20


@dataclass
class Source:
    """An annotation file, with the photograph that each of its entries means."""

    part: Part
    located: list[str | None]

    @classmethod
    def of(cls, part: Part, photographs: Photographs | None) -> "Source":
        if photographs is None or part.lists:
            return cls(part, [entry.file for entry in part.entries])
        return cls(part, photographs.locate(part))

    @property
    def present(self) -> int:
        return len(self.located) - self.located.count(None)


def discover(
    folder: Path, files: list[str], photographs: Photographs | None, columns: Columns, notices: list[str]
) -> list[Source]:
    """The captions and split lists to use; none if the folder has no captions."""
    sidecars = _sidecars(photographs.files if photographs else files)
    formats = _formats(folder, files, {text for _, text in sidecars}, columns)
    sidecars = [pair for pair in sidecars if folder / pair[1] not in formats]

    def read(paths: list[Path]) -> list[Source]:
        return [Source.of(read_part(path, columns, folder), photographs) for path in paths]

    karpathy = read([path for path, format in formats.items() if format.name == "karpathy"])
    if any(source.present for source in karpathy):
        best = _best_karpathy(karpathy, folder, photographs)
        if others := [path.name for path in formats if path != best.part.path]:
            notices.append(f"Using {best.part.path.name}, and not {some(others)}. --annotations chooses otherwise.")
        return [best]

    sure = [path for path, format in formats.items() if format.sure and format.name not in ("karpathy", "list")]
    # Flickr8k's archive holds its captions twice, once reduced to lemmas.
    sources = read([path for path in sure if ".lemma." not in path.name.lower()] or sure)
    unsure = [path for path, format in formats.items() if not format.sure]
    if not any(source.present for source in sources) and sidecars:
        part = read_sidecars(photographs.root if photographs else folder, sidecars)
        if any(entry.captions for entry in part.entries):
            sources.append(Source(part, [photograph for photograph in dict(sidecars)]))
    if not any(source.present for source in sources):
        sources += read(unsure)
    elif unsure:
        notices.append(f"Not using {some(path.name for path in unsure)}. --annotations chooses otherwise.")
    sources = _matching(karpathy + sources, notices)
    if not sources:
        _explain_unread(folder, files, columns, notices)
        return []
    if photographs:
        _refuse_rivals(sources)
    return sources + read([path for path, format in formats.items() if format.name == "list"])


def _sidecars(files: list[str]) -> list[tuple[str, str]]:
    """Pairs each photograph with `photo.txt`, `photo.jpg.txt` or `photo.caption` beside it."""
    texts = {folded(file.rpartition(".")[0]): file for file in files if file.lower().endswith(_SIDECAR_SUFFIXES)}
    pairs = []
    for file in filter(is_photograph, files if texts else ()):
        if text := texts.get(folded(file)) or texts.get(folded(without_suffix(file))):
            pairs.append((file, text))
    return pairs


def _formats(folder: Path, files: list[str], sidecars: set[str], columns: Columns) -> dict[Path, Format]:
    # Among few, `captions.txt` may merely happen to lie beside a `captions.jpg`.
    passed = sidecars if len(sidecars) > _FEW else set()
    formats = {}
    for file in files:
        if posixpath.splitext(file)[1].lower() not in _SUFFIXES or file in passed:
            continue
        path = folder / file
        format = format_of(path, columns) if path.is_file() else None
        if format is None or (format.name == "list" and (file in sidecars or not split_in(path.stem))):
            continue
        if format.sure or file not in sidecars:
            formats[path] = format
    return formats


def _best_karpathy(sources: list[Source], folder: Path, photographs: Photographs | None) -> Source:
    if photographs is None and len(sources) > 1:
        names = some(source.part.path.name for source in sources)
        raise CapError(f"{folder}: holds several data sets' annotations ({names}). Name one with --annotations.")
    return max(sources, key=lambda source: source.present)


def _matching(sources: list[Source], notices: list[str]) -> list[Source]:
    """Drops files about photographs that are not here, as COCO's archive has for other years and splits."""

    def by_name(source: Source) -> bool:
        pairs = zip(source.part.entries, source.located, strict=True)
        return any(file and folded(posixpath.basename(entry.file)) in folded(file) for entry, file in pairs)

    def by_name_only(source: Source) -> bool:
        pairs = zip(source.part.entries, source.located, strict=True)
        return by_name(source) and not any(
            file and "/coco_" in folded(f"/{file}") and "coco_" not in folded(entry.file) for entry, file in pairs
        )

    kept = [source for source in sources if by_name_only(source)]
    kept = kept or [source for source in sources if source.present] or sources
    if dropped := [source.part.path.name for source in sources if all(source is not other for other in kept)]:
        notices.append(f"Not using {some(dropped)}: no photograph here has a name given there.")
    return kept


def _refuse_rivals(sources: list[Source]) -> None:
    """Two files with different captions for the same photographs are versions, and merging them would hide that."""
    first: dict[str, tuple[Part, list[str]]] = {}
    for source in sources if len(sources) > 1 else ():
        captions: dict[str, list[str]] = defaultdict(list)
        for entry, file in zip(source.part.entries, source.located, strict=True):
            if file and entry.captions:
                captions[file] += entry.captions
        shared = [file for file in captions if file in first and first[file][0].hint in (None, source.part.hint)]
        differing = [file for file in shared if set(map(words, captions[file])) != set(map(words, first[file][1]))]
        if len(differing) > len(shared) / 1000:
            raise CapError(
                f"{first[differing[0]][0].path} and {source.part.path.name} give different captions for "
                f"{some(differing, 3)}. Name the file to use with --annotations, or both to merge them."
            )
        first = {file: (source.part, given) for file, given in captions.items()} | first


def _explain_unread(folder: Path, files: list[str], columns: Columns, notices: list[str]) -> None:
    """Says why a table was not taken for captions; with column flags, one was surely meant to be."""
    flagged = columns != Columns()
    for file in [file for file in files if file.lower().endswith(_SHEET_SUFFIXES)][:3]:
        try:
            read_part(folder / file, columns, folder)
        except CapError as error:
            if flagged:
                raise
            notices.append(str(error))
    if flagged:
        raise CapError(f"{folder}: no table has the columns that the flags name. Name the table with --annotations.")
