"""The files of a folder that may hold annotations, each judged by its name and its start."""

import posixpath
from collections import Counter
from collections.abc import Container, Iterator
from dataclasses import dataclass
from pathlib import Path

from ..folders import Folder
from ..formats import karpathy, lists
from ..names import is_image
from ..packed import is_packed
from ..parsing.file import AnnotationFile, Fit
from ..reading import format_of
from ..settings import ReadSettings
from .sidecars import subject

_TEXT_SUFFIXES = (".json", ".jsonl", ".jsonlines", ".ndjson", ".csv", ".tsv", ".tab", ".txt", ".token", ".lst")
_BINARY_SUFFIXES = (".xlsx", ".xlsm", ".parquet", ".tar")
USUAL_SUFFIXES = _TEXT_SUFFIXES + _BINARY_SUFFIXES
_UNREAD_SUFFIXES = (
    *(".xls", ".ods", ".numbers", ".arrow", ".pkl", ".pickle", ".mat", ".xml", ".yaml", ".yml"),
    *(".zip", ".gz", ".tgz", ".zst", ".bz2", ".xz", ".tfrecord"),
)
_IGNORED_SUFFIXES = (".html", ".md", ".py", ".ipynb", ".log")  # these may quote captions, as a review page does
_FEW = 20


@dataclass(frozen=True)
class Candidate:
    path: Path
    fit: Fit  # NO for a file that cannot be read, but that the user may have expected to be
    is_labelled: bool = False  # whether its format or its header says that it holds captions or a split
    is_karpathys: bool = False
    is_list: bool = False

    @property
    def is_binary(self) -> bool:
        """Such a file's header shows only once it is read."""
        return self.fit != Fit.NO and self.path.suffix.lower() in _BINARY_SUFFIXES


def find_candidates(
    folder: Folder, images: list[str], sidecars: Container[str], settings: ReadSettings
) -> Iterator[Candidate]:
    """Samples every file that may hold annotations, but not the thousands that each belong to one image."""
    subjects = set(map(subject, images))
    suffixes = {file: posixpath.splitext(file)[1].lower() for file in folder.files if not is_image(file)}
    counts = Counter(suffixes.values())
    for file, suffix in suffixes.items():
        path = folder.root / file
        if is_packed(file):
            yield Candidate(path, Fit.MAYBE)
        elif counts[suffix] > _FEW and (suffix not in USUAL_SUFFIXES or subject(file) in subjects):
            if suffix in _UNREAD_SUFFIXES:
                yield Candidate(path, Fit.NO)
        elif path.is_file() and suffix not in _IGNORED_SUFFIXES:
            candidate = _judge(AnnotationFile(path, settings), is_sidecar=file in sidecars)
            if candidate:
                yield candidate


def _judge(file: AnnotationFile, *, is_sidecar: bool) -> Candidate | None:
    path = file.path
    fit, format = format_of(file)
    if is_sidecar:  # unless it is of many images: `captions.txt` may merely happen to lie beside a `captions.jpg`
        is_one_object = file.sample.startswith("{") and not file.has("images")
        if fit < Fit.YES or format is lists or is_one_object:
            return None
    if path.suffix.lower() in USUAL_SUFFIXES:
        # Flickr8k's archive also has its captions reduced to lemmas.
        is_labelled = fit == Fit.YES and ".lemma." not in path.name.lower()
        is_karpathys = is_labelled and format is karpathy
        return Candidate(path, fit, is_labelled=is_labelled, is_karpathys=is_karpathys, is_list=format is lists)
    if fit >= Fit.MAYBE and format is not lists:  # such as a backup
        return Candidate(path, fit)
    return Candidate(path, Fit.NO) if path.suffix.lower() in _UNREAD_SUFFIXES else None
