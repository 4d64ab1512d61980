"""`photo.txt` beside `photo.jpg`, with one caption a line."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

from ...core.model_captions import ModelCaptions
from ...core.text_files import TextFile
from ..entries import Note, Record
from ..names import folded, is_image, without_suffix
from ..parsing.file import AnnotationFile

_BOX = re.compile(r"\d+(?: +[\d.e-]+){4,}")  # YOLO keeps its labels in files of the same names


def subject(file: str) -> str:
    """`photo` for `a/Photo.jpg`, `photo.txt` and `photo.jpg.txt`."""
    name = folded(file.rpartition("/")[2])
    return without_suffix(name.rpartition(".")[0] or name)


def _pairs(files: Sequence[str]) -> list[tuple[str, str]]:
    """Pairs images with their text files: beside them or, where the name is unique, in a folder of their own."""
    texts = [file for file in files if file.lower().endswith((".txt", ".caption"))]
    images = list(filter(is_image, files)) if texts else []
    beside = {folded(text.rpartition(".")[0]): text for text in texts}
    counts = Counter(map(subject, texts + images))
    apart = {subject(text): text for text in texts if counts[subject(text)] == 2}
    pairs = [(file, beside.get(folded(file)) or beside.get(folded(without_suffix(file)))) for file in images]
    if not any(text for _, text in pairs):
        pairs = [(file, apart.get(subject(file))) for file in images]
        if 2 * sum(text is not None for _, text in pairs) <= len(pairs):
            return []  # a coincidence, such as `train.txt` and `images/train.jpg`
    return [(file, text) for file, text in pairs if text]


def read_sidecars(folder: Path, files: Sequence[str], encoding: str | None) -> Iterator[Record | Note]:
    warned = False
    recorded = ModelCaptions()
    for image, name in _pairs(files):
        sidecar = TextFile(folder / name, encoding)
        sidecar.remedy = AnnotationFile.remedy
        lines = [line.strip() for _, line in sidecar.lines()]
        captions = [line for line in lines if line and not _BOX.fullmatch(line)]
        yield Record(name, PurePosixPath(image), [])
        for caption in captions:
            status = "unchecked" if recorded.wrote(folder / name, caption) else ""
            yield Record(name, PurePosixPath(image), [caption], status=status)
        if sidecar.warning and not warned:
            warned = True
            yield Note(f"{name} was {sidecar.warning}")
