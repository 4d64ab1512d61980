"""Which column of a table, or key of a JSON record, holds what."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ...core.errors import CapError, some
from ..entries import Record
from ..names import is_photograph
from ..settings import ReadSettings

Row = Mapping[str, Any]

# Earlier names win. All are lower case, without spaces or punctuation.
_IMAGE = (
    *("filename", "imagefilename", "imagefile", "imagepath", "filepath", "imagename", "imgpath", "imgname", "imgfile"),
    *("image", "img", "file", "photofile", "photoname", "photo", "photograph", "picture", "pic", "path"),
    *("imageid", "imgid", "photoid", "imageurl", "url", "images", "photos", "name", "id"),
)
_CAPTION = (
    *("caption", "captiontext", "imagecaption", "paragraph", "sentence", "raw"),
    *("text", "description", "imagedescription", "alttext", "alt", "desc", "comment", "prompt"),
)
_SPLIT = ("split", "subset", "partition", "datasplit")
_ID = ("cocoid", "imageid")
_PROSE = re.compile(r"[^\W\d],?\s+[^\W\d]|[\u0e00-\ud7ff]{4}")  # two words, or four characters of an unspaced script


@dataclass(frozen=True)
class Columns:
    image: str
    captions: tuple[str, ...]
    id: str = ""
    split: str = ""
    group: str = ""

    def record(self, where: str, row: Row) -> Record:
        cells = [row.get(name) for name in self.captions]
        captions = [text for cell in cells for text in (cell if isinstance(cell, list) else [cell])]
        id, split, group = (row.get(name) if name else None for name in (self.id, self.split, self.group))
        return Record(where, row.get(self.image), captions, id, split or row.get("split"), group)


def choose_columns(place: object, header: Sequence[str], rows: Sequence[Row], settings: ReadSettings) -> Columns:
    """By the flags, else by the usual names. `rows` are the first few; `place` is for messages."""
    image = image_column(header, rows, settings)
    if not image:
        raise no_column(place, header, "--image-column", settings.image_column)
    captions = caption_columns(header, settings)
    if not captions:
        raise no_column(place, header, "--caption-column", settings.caption_column)
    for flag, given in (("--split-column", settings.split_column), ("--group-column", settings.group_column)):
        if given and not _named(header, given):
            raise no_column(place, header, flag, given)
    wanted = (_named(header, None, _ID), _named(header, settings.split_column, _SPLIT))
    return Columns(
        image, captions, *(next(iter(names), "") for names in (*wanted, _named(header, settings.group_column)))
    )


def image_column(header: Sequence[str], rows: Sequence[Row], settings: ReadSettings) -> str | None:
    """Under a header such as `name,picture,caption`, the cells show which column is meant."""
    header = [name for name in header if name not in caption_columns(header, settings)]
    named = _named(header, settings.image_column, _IMAGE)
    filled = [name for name in header if 2 * sum(is_photograph(str(row.get(name)).strip()) for row in rows) > len(rows)]
    if filled and not settings.image_column:
        named = [name for name in named if name in filled] or filled
    return next(iter(named), None)


def caption_columns(header: Sequence[str], settings: ReadSettings) -> tuple[str, ...]:
    """The column of captions, or several where they are numbered: `caption_1`, `caption_2`."""
    stems = {name: plain(name).rstrip("0123456789").removesuffix("s") for name in header}
    if given := settings.caption_column:
        for wanted in ([given], given.split(",")):
            if all(_named(header, name) for name in wanted):
                return tuple(name for name in header if plain(name) in map(plain, wanted))
    best = plain(given) if given else next((name for name in _CAPTION if name in stems.values()), None)
    return tuple(name for name, stem in stems.items() if stem == best)


def prose_columns(header: Sequence[str], rows: Sequence[Row]) -> list[str]:
    """The columns that mostly hold sentences."""
    cells = {name: [str(row[name]) for row in rows if row.get(name)] for name in header}
    return [name for name in header if 2 * sum(bool(_PROSE.search(cell)) for cell in cells[name]) > len(cells[name])]


def plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def _named(header: Sequence[str], given: str | None, usual: Sequence[str] = ()) -> list[str]:
    """The column that a flag names; without the flag, those of the usual names, the likeliest first."""
    names = {plain(name): name for name in reversed(header)}
    return [names[name] for name in ([plain(given)] if given else usual) if name in names]


def no_column(place: object, header: Sequence[str], flag: str, given: str | None) -> CapError:
    names = some([name[:40] for name in header], 20)
    if given:
        return CapError(f"{place}: no column {given!r} for {flag}. The columns are: {names}.")
    role = "file names" if flag == "--image-column" else "captions"
    return CapError(f"{place}: cannot tell which column holds the {role}. Name one with {flag}: {names}.")
