"""Which column of a table, or key of a JSON record, holds what."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from ...core.errors import CapError, short_list
from ...core.settings import flag
from ..entries import Columns, Record
from ..names import is_image, split_named
from ..settings import ReadSettings
from .cells import Row, captions_in, is_prose, names_in, plain
from .reviews import review_columns, review_status

# Earlier names win. All are lower case, without spaces or punctuation.
_IMAGE = (
    *("filename", "imagefilename", "imagefile", "imagepath", "filepath", "imagename", "imgpath", "imgname", "imgfile"),
    *("image", "img", "file", "photofile", "photoname", "photo", "photograph", "picture", "pic", "path", "captioning"),
    *("imageid", "imgid", "photoid", "imageurl", "url", "images", "photos", "name", "id"),
)
_SURE_CAPTION = ("caption", "captiontext", "imagecaption", "paragraph", "sentence", "raw")
_CAPTION = (*_SURE_CAPTION, "text", "description", "imagedescription", "alttext", "alt", "desc", "report")
_CAPTION += ("comment", "prompt")
_QUESTION = re.compile("prompt|question|instruction|query")
_ANSWER = ("answer", "response", "output", "completion", "target")
_SPLIT = ("split", "subset", "partition", "datasplit")
_ID = ("cocoid", "imageid")
_OTHER_ID = ("imgid", "photoid", "id")


class MissingColumn(CapError):
    """A flag names a column that this file lacks, or is needed because no column has a usual name."""

    def __init__(self, place: object, header: Sequence[str], setting: str, name: str | None = None) -> None:
        self.setting, self.name = setting, name
        names = short_list([each[:40] for each in header], 20) or "none"
        role = "file names" if setting == "image_column" else "captions"
        lacking = f"no column {name!r} for {flag(setting)}. The columns are"
        unclear = f"cannot tell which column holds the {role}. Name one with {flag(setting)}"
        super().__init__(f"{place}: {lacking if name else unclear}: {names}.")


def choose_columns(
    place: object, header: Sequence[str], rows: Sequence[Row], settings: ReadSettings, *, named_split: bool = False
) -> Columns:
    """By the flags, else by the usual names. `rows` are the first few; `place` is for messages.

    Without captions, but with a split in a column or in the file's name, the columns are those of a split list.
    """
    review = review_columns(header, rows)
    header = [name for name in header if name not in (review or {}).values()]
    is_list = lists_splits(header, rows, settings, named_split)
    for setting, given in settings.column_flags.items():
        if is_list and setting == "caption_column":
            continue
        for name in [given] if _named(header, given) else given.split(","):
            if not _named(header, name) and not (setting == "caption_column" and plain(name) in map(_stem, header)):
                raise MissingColumn(place, header, setting, name)
    image, captions = image_column(header, rows, settings), caption_columns(header, settings)
    if not image:
        raise MissingColumn(place, header, "image_column")
    if "caption" in captions and any(isinstance(row.get("captions"), list) for row in rows):
        captions = ("caption",)  # `cap caption` writes the runners-up beside its choice
    unused = tuple(name for name in prose_columns(header, rows) if name not in (image, *captions))
    if not is_list and not settings.caption_column and (not captions or _in_doubt(header, rows, captions, unused)):
        raise MissingColumn(place, header, "caption_column")
    others = [name for name in header if name != image]
    return Columns(
        image=image,
        captions=captions,
        id=_first(header, None, _ID),
        alias=_first(others, None, _OTHER_ID),
        split=_first(header, settings.split_column, _SPLIT),
        group=_first(header, settings.group_column),
        unused=unused,
        review=review,
        like_split=next((name for name in others if rows and all(split_named(str(row.get(name))) for row in rows)), ""),
    )


def records_of(columns: Columns, where: str, row: Row) -> Iterator[Record]:
    """A row's record, or one for each of its images."""
    captions = [caption for name in columns.captions for caption in captions_in(row.get(name))]
    optional = (columns.id, columns.alias, columns.split or "split", columns.group)
    id, alias, split, group = (row.get(name) if name else None for name in optional)
    names = names_in(row.get(columns.image))
    if len(names) > 1:  # views of one thing must stay in one split
        id, alias, group = None, None, group or names[0]
    status = review_status(columns.review, row, captions) if columns.review else ""
    for name in names:
        yield Record(where, name, captions if columns.captions else None, id, split, group, alias, row, status)


def image_column(header: Sequence[str], rows: Sequence[Row], settings: ReadSettings) -> str | None:
    """Under a header such as `name,picture,caption`, the cells show which column is meant."""
    captions = caption_columns(header, settings)
    header = [name for name in header if name not in captions]
    named = _named(header, settings.image_column, _IMAGE)
    if not settings.image_column:
        counts = {name: sum(is_image(str(names_in(row.get(name))[0]).strip()) for row in rows) for name in header}
        filled = [name for name in header if 2 * counts[name] > len(rows)]
        named = [name for name in named if name in filled] or filled or named
    return next(iter(named), None)


def caption_columns(header: Sequence[str], settings: ReadSettings) -> tuple[str, ...]:
    """The column of captions, or several where they are numbered: `caption_1`, `caption_2`."""
    stems = {name: _stem(name) for name in header}
    if not (given := settings.caption_column):
        best = next((name for name in _CAPTION if name in stems.values()), None)
        return tuple(name for name in header if stems[name] == best)
    wanted = [plain(name) for name in ([given] if _named(header, given) else given.split(","))]
    exact = tuple(name for name in header if plain(name) in wanted)
    return exact or tuple(name for name in header if stems[name] in wanted)


def prose_columns(header: Sequence[str], rows: Sequence[Row]) -> list[str]:
    """The columns that mostly hold sentences."""

    def mostly_prose(name: str) -> bool:
        cells = [str(captions_in(row[name])[:1])[:200] for row in rows[:100] if row.get(name)]
        return 2 * sum(map(is_prose, cells)) > len(cells)

    return list(filter(mostly_prose, header))


def lists_splits(header: Sequence[str], rows: Sequence[Row], settings: ReadSettings, named_split: bool = False) -> bool:
    """Whether the table gives splits and nothing that could be a caption."""
    if not (named_split or _first(header, settings.split_column, _SPLIT)) or caption_columns(header, settings):
        return False
    image = image_column(header, rows, settings)
    return bool(image) and not set(prose_columns(header, rows)) - {image}


def is_question(name: str) -> bool:
    return bool(_QUESTION.search(plain(name)))


def _in_doubt(header: Sequence[str], rows: Sequence[Row], captions: Sequence[str], unused: Sequence[str]) -> bool:
    """Whether the column with a usual name may be a model's instruction, and another one the caption."""

    def is_one_text(name: str) -> bool:
        counts = Counter(str(row.get(name)) for row in rows)
        return len(rows) > 2 and max(counts.values()) >= 0.9 * len(rows)

    rivals = [name for name in unused if not is_question(name) and not is_one_text(name)]
    if _stem(captions[0]) in _SURE_CAPTION:
        return False
    if any(_stem(name) in _ANSWER for name in header):
        return True
    return bool(rivals) and (is_question(captions[0]) or is_one_text(captions[0]))


def _stem(name: str) -> str:
    return plain(name).rstrip("0123456789").removesuffix("s")


def _named(header: Sequence[str], given: str | None, usual: Sequence[str] = ()) -> list[str]:
    """The column that a flag names; without the flag, those of the usual names, the likeliest first."""
    names = {plain(name): name for name in reversed(header)}
    return [names[name] for name in ([plain(given)] if given else usual) if name in names]


def _first(header: Sequence[str], given: str | None, usual: Sequence[str] = ()) -> str:
    return next(iter(_named(header, given, usual)), "")
