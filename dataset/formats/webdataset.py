"""WebDataset's tars: `0001.jpg` with `0001.txt` or `0001.json`."""

from collections import Counter
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Any

from ...core.text_files import parse_json
from ..entries import Item
from ..names import without_suffix
from ..packed import list_packed, tar_index, tar_member
from ..parsing.columns import OWN_IMAGE
from ..parsing.companions import read_companions, text_captions
from ..parsing.file import AnnotationFile, Fit
from ..parsing.records import Placed

NAME: str = "WebDataset"
_TEXT_COLUMNS = {"text": ".txt", "txt": ".txt", "caption.txt": ".caption", "caption": ".caption"}  # by ending


def fit(file: AnnotationFile) -> Fit:
    return Fit.MAYBE if file.head[257:262] == b"ustar" and file.path.suffix.lower() == ".tar" else Fit.NO


def read(file: AnnotationFile) -> Iterator[Item]:
    return read_companions(file.path, _samples(file), file.settings)


def _samples(file: AnnotationFile) -> Iterator[Placed]:
    """Each image that has text or JSON of the same name, as one row."""
    members = tar_index(file.path)
    images = list_packed(file.path)
    keys = Counter(map(_key, images))
    for image in images:
        stems = [without_suffix(image), image]
        if keys[_key(image)] == 1:
            stems.append(_key(image))
        sample: dict[str, Any] = {}
        for ending in ("json", *_TEXT_COLUMNS):
            name = next((f"{stem}.{ending}" for stem in stems if f"{stem}.{ending}" in members), None)
            if name and ending == "json":
                value = parse_json(_text(file, name), file.path / name)
                sample |= value if isinstance(value, dict) else {"caption": value}
            elif name:
                sample[_TEXT_COLUMNS[ending]] = text_captions(file.path / name, _text(file, name), file.settings)
        if sample:
            yield image, {OWN_IMAGE: PurePosixPath(file.path.name, image)} | sample


def _key(name: str) -> str:
    """WebDataset's own rule: a sample's files agree up to the first dot of their names."""
    folder, slash, base = name.rpartition("/")
    return folder + slash + base.partition(".")[0]


def _text(file: AnnotationFile, name: str) -> str:
    try:
        return tar_member(file.path, name).decode(file.settings.encoding or "utf-8-sig")
    except UnicodeDecodeError:
        raise file.error(name, f"not {file.settings.encoding or 'UTF-8'} text. {file.remedy}") from None
