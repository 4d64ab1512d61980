"""WebDataset's tars: `0001.jpg` with `0001.txt`, one caption a line, or with `0001.json`."""

from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import PurePosixPath
from typing import Any

from ...core.text_files import parse_json
from ..entries import Item
from ..names import without_suffix
from ..packed import list_packed, tar_index, tar_member
from ..parsing.columns import caption_columns, choose_columns, prose_columns, records_of
from ..parsing.file import AnnotationFile, Fit

NAME: str = "WebDataset"
_TEXTS = ("txt", "caption", "caption.txt", "text")
_FIRST_SAMPLES = 100
_IMAGE = "(image)"


def fit(file: AnnotationFile) -> Fit:
    return Fit.MAYBE if file.head[257:262] == b"ustar" and file.path.suffix.lower() == ".tar" else Fit.NO


def read(file: AnnotationFile) -> Iterator[Item]:
    settings, samples = file.settings, _samples(file)
    first = list(islice(samples, _FIRST_SAMPLES))
    header = list(dict.fromkeys(chain(*first)))
    if "txt" in header and not settings.caption_column:
        settings = settings.naming(caption_column="txt")
    has_text = settings.caption_column or caption_columns(header, settings) or prose_columns(header[1:], first)
    if not first or not has_text:
        return
    columns = choose_columns(file.path, header, first, settings.naming(image_column=_IMAGE))
    yield (columns := columns._replace(id="", alias=columns.id or columns.alias))
    for sample in chain(first, samples):
        yield from records_of(columns, sample[_IMAGE].name, sample)


def _samples(file: AnnotationFile) -> Iterator[dict[str, Any]]:
    """Each image that has text or JSON of the same name, as one row."""
    members, images = tar_index(file.path), list_packed(file.path)
    keys = Counter(map(_key, images))
    for image in images:
        stems = [without_suffix(image), image] + [_key(image)] * (keys[_key(image)] == 1)
        sample: dict[str, Any] = {}
        for ending in ("json", *_TEXTS):
            name = next((f"{stem}.{ending}" for stem in stems if f"{stem}.{ending}" in members), None)
            if name and ending == "json":
                value = parse_json(_text(file, name), file.path / name)
                sample |= value if isinstance(value, dict) else {"caption": value}
            elif name:
                sample["txt"] = [line.strip() for line in _text(file, name).split("\n") if line.strip()]
        if sample:
            yield {_IMAGE: PurePosixPath(file.path.name, image)} | sample


def _key(name: str) -> str:
    """WebDataset's own rule: a sample's files agree up to the first dot of their names."""
    folder, slash, base = name.rpartition("/")
    return folder + slash + base.partition(".")[0]


def _text(file: AnnotationFile, name: str) -> str:
    try:
        return tar_member(file.path, name).decode(file.settings.encoding or "utf-8-sig")
    except UnicodeDecodeError:
        raise file.error(name, f"not {file.settings.encoding or 'UTF-8'} text. {file.remedy}") from None
