"""Which column of a table, or key of a record, holds what."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from ...core.errors import CapError, some
from ..entries import Columns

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


@dataclass(frozen=True)
class Roles:
    """Positions within a row."""

    image: int
    captions: tuple[int, ...]
    split: int | None = None
    group: int | None = None
    id: int | None = None


def plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def image_columns(header: Sequence[str], columns: Columns) -> list[int]:
    """The columns whose names suggest file names, the likeliest first."""
    names = [plain(name) for name in header]
    wanted = [plain(columns.image)] if columns.image else _IMAGE
    return [names.index(name) for name in wanted if name and name in names]


def caption_columns(header: Sequence[str], columns: Columns) -> tuple[int, ...]:
    """The column of captions, or several where they are numbered: `caption_1`, `caption_2`."""
    names = [plain(name) for name in header]
    stems = [name.rstrip("0123456789").removesuffix("s") for name in names]
    if columns.caption:
        wanted = [plain(columns.caption)]
        if wanted[0] not in names:
            wanted = [plain(name) for name in columns.caption.split(",")]
        if all(name in names for name in wanted):
            return tuple(index for index, name in enumerate(names) if name in wanted)
        return tuple(index for index, stem in enumerate(stems) if [stem] == wanted)
    best = next((name for name in _CAPTION if name in stems), None)
    return tuple(index for index, stem in enumerate(stems) if stem == best)


def roles_of(place: object, header: Sequence[str], image: int, captions: tuple[int, ...], columns: Columns) -> Roles:
    """Adds the optional columns to those of file names and captions."""
    names = [plain(name) for name in header]

    def find(flag: str, given: str | None, usual: Sequence[str] = ()) -> int | None:
        if given and plain(given) not in names:
            raise no_column(place, header, flag, given)
        return next((names.index(name) for name in ([plain(given)] if given else usual) if name in names), None)

    split = find("--split-column", columns.split, _SPLIT)
    return Roles(image, captions, split, find("--group-column", columns.group), find("", None, _ID))


def no_column(place: object, header: Sequence[str], flag: str, given: str | None) -> CapError:
    names = some([name.strip()[:40] for name in header if name.strip()], 20)
    if given:
        return CapError(f"{place}: no column {given!r} for {flag}. The columns are: {names}.")
    role = "file names" if flag == "--image-column" else "captions"
    return CapError(f"{place}: cannot tell which column holds the {role}. Name one with {flag}: {names}.")
