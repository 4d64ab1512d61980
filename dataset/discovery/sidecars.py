"""`photo.txt`, `photo.caption` or `photo.json` beside `photo.jpg`."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from ...core.model_captions import ModelCaptions
from ...core.text_files import TextFile, check_western, parse_json
from ..entries import Item, Note, Record
from ..names import SUFFIX_PATTERN, folded, is_image, without_suffix
from ..parsing.cells import plain
from ..parsing.columns import OWN_IMAGE
from ..parsing.companions import TEXT_KINDS, read_companions, text_captions
from ..parsing.file import AnnotationFile
from ..parsing.records import Placed
from ..settings import ReadSettings

Sidecars = dict[str, dict[str, str]]  # each image's files, by their kind: txt, caption or json

# Google Photos calls the file of `photo(1).jpg` `photo.jpg.supplemental-metadata(1).json`.
_AFTER_IMAGE = re.compile(rf"(.+?)({SUFFIX_PATTERN})(?:\.[a-z-]*)?(\(\d+\))?")


def subject(file: str) -> str:
    """`photo` for `a/Photo.jpg`, `photo.txt` and `photo.jpg.txt`."""
    return without_suffix(_described(posixpath.basename(file)))


def _described(file: str) -> str:
    """The image that a sidecar's path names, with its extension or without."""
    stem = folded(file.rpartition(".")[0] or file)
    match = _AFTER_IMAGE.fullmatch(stem)
    return f"{match[1]}{match[3] or ''}{match[2]}" if match else stem


def find_sidecars(files: Sequence[str]) -> Sidecars:
    """Pairs images with their files: beside them or, where the names are unique, in a folder of their own."""
    images = list(filter(is_image, files))
    sidecars: Sidecars = {}
    for kind in (*TEXT_KINDS, "json"):
        of_kind = [file for file in files if file.lower().endswith(f".{kind}")]
        for image, file in _pair(images, of_kind).items() if of_kind else ():
            sidecars.setdefault(image, {})[kind] = file
    return dict(sorted(sidecars.items()))


def _pair(images: list[str], files: list[str]) -> dict[str, str]:
    beside = {_described(file): file for file in files}
    pairs = {
        image: file
        for image in images
        if (file := beside.get(folded(image)) or beside.get(folded(without_suffix(image))))
    }
    if pairs or 2 * len(files) <= len(images):
        return pairs
    uses = Counter(map(subject, files + images))
    apart = {subject(file): file for file in files if uses[subject(file)] == 2}
    pairs = {image: apart[subject(image)] for image in images if subject(image) in apart}
    return pairs if 2 * len(pairs) > len(images) else {}  # or a coincidence: `train.txt` and `images/train.jpg`


class SidecarReader:
    """Reads the sidecars of a folder as one table, whose columns are `txt`, `caption` and the keys of the JSON."""

    def __init__(self, root: Path, sidecars: Sidecars) -> None:
        self._root = root
        self._sidecars = sidecars
        self._recorded = ModelCaptions()
        self._western: dict[str, bytes] = {}  # the accented words of each file that is not Unicode

    def read(self, settings: ReadSettings) -> Iterator[Item]:
        for item in read_companions(self._root, self._samples(settings), settings):
            if isinstance(item, Record):
                yield from self._by_author(item)
            else:
                yield item
        if self._western:  # one short file says too little about its code page
            first = next(iter(self._western))
            words = b" ".join(self._western.values())
            yield Note(f"{first} was {check_western(self._root / first, words, AnnotationFile.remedy)}")

    def _samples(self, settings: ReadSettings) -> Iterator[Placed]:
        has_text = any(files.keys() - {"json"} for files in self._sidecars.values())
        needs_json = not has_text or settings.column_flags
        for image, files in self._sidecars.items():
            if not needs_json and files.keys() == {"json"}:
                continue
            row: dict[str, Any] = {OWN_IMAGE: PurePosixPath(image)}
            if needs_json and "json" in files:
                value = parse_json(self._text(files["json"], settings) or "{}", self._root / files["json"])
                row |= value if isinstance(value, dict) else {"caption": value} if _is_text(value) else {}
            yield image, row | self._texts(image, files, settings)

    def _texts(self, image: str, files: Mapping[str, str], settings: ReadSettings) -> dict[str, tuple[str, ...]]:
        named = settings.caption_column.split(",") if settings.caption_column else TEXT_KINDS
        texts = {
            f".{kind}": text_captions(self._root / file, self._text(file, settings), settings)
            for kind, file in files.items()
            if kind in TEXT_KINDS and kind in map(plain, named)
        }
        # What `cap caption` wrote into `photo.txt` is no rival to a person's `photo.caption`.
        if texts.get(".caption") and "txt" in files and not settings.caption_column:
            statuses = {text: self._status(image, files["txt"], text) for text in texts[".txt"]}
            texts[".txt"] = tuple(text for text in texts[".txt"] if statuses[text] != "unchecked")
        return texts

    def _text(self, name: str, settings: ReadSettings) -> str:
        file = TextFile(self._root / name, settings.encoding, check=False)
        file.remedy = AnnotationFile.remedy
        text = file.text()
        if file.western_words:
            self._western[name] = file.western_words
        return text.strip()

    def _by_author(self, record: Record) -> Iterator[Record]:
        """One record for each caption, since a person may have added a line to a model's."""
        file = self._sidecars[record.where].get("txt")
        if not file or not record.captions:
            yield record
            return
        for caption in record.captions:
            status = self._status(record.where, file, caption) if isinstance(caption, str) else ""
            yield record._replace(where=file, captions=[caption], status=status)

    def _status(self, image: str, file: str, caption: str) -> str:
        if self._recorded.wrote_beside(self._root / image, self._root / file, caption):
            return "unchecked"
        return self._recorded.status(self._root / file, caption)


def _is_text(value: Any) -> bool:
    return isinstance(value, str) or (isinstance(value, list) and all(isinstance(item, str) for item in value))
