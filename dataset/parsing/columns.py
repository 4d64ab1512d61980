"""Which column of a table, or key of a JSON record, holds what."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from ...core.errors import CapError, shell_command, short_list
from ...core.settings import flag
from ..entries import Columns, Record, cell_text
from ..names import split_named
from ..settings import ReadSettings
from .cells import Row, captions_in, is_prose, is_sentence, names_an_image, names_in, plain
from .reviews import review_columns, review_status

# Earlier names win. All are lower case, without spaces or punctuation.
_IMAGE = (
    *("filename", "imagefilename", "imagefile", "imagepath", "filepath", "imagename", "imgpath", "imgname", "imgfile"),
    *("image", "img", "file", "photofile", "photoname", "photo", "photograph", "picture", "pic", "path", "captioning"),
    *("imageid", "imgid", "photoid", "imageurl", "url", "images", "photos", "name", "id"),
)
_SURE_CAPTION = ("caption", "captiontext", "imagecaption", "paragraph", "sentence", "raw")
_OTHER_CAPTION = ("text", "description", "imagedescription", "alttext", "alt", "desc", "report", "comment", "prompt")
_SPLIT = ("split", "subset", "partition", "datasplit")
_ID = ("cocoid", "imageid")
_OTHER_ID = ("imgid", "photoid", "id")
_QUESTION = re.compile("prompt|question|instruction|query")
_ANSWER = re.compile("(answer|response|output|completion|target)s?")
_ALSO_CAPTION = re.compile("caption|correct|revised|edited|predict|generated")
_NO_CAPTION = re.compile(r".*(name|title|note|author|credit|licen[cs]e|copyright|categor(y|ie)|tag|keyword)s?\d*")
_JUDGED_ROWS = 100
OWN_IMAGE = "(image)"  # the column of an image that comes with its row, and is not named by it


class MissingColumn(CapError):
    """A flag names a column that this file lacks, or a flag is needed to choose one."""

    def __init__(
        self, place: object, header: Sequence[str], setting: str, name: str | None = None, rows: Sequence[Row] = ()
    ) -> None:
        self.setting = setting
        self.name = name  # as the flag gave it; None where the flag is needed
        self.rows = rows  # the file's first, from which a search tells whether it is about its images
        self.header = [column for column in header if column != OWN_IMAGE]
        names = short_list([shell_command(column[:60]) for column in self.header], 20) or "none"
        if name:
            problem = f"no column {name!r} for {flag(setting)}. The columns are"
        else:
            role = "file names" if setting == "image_column" else "captions"
            problem = f"cannot tell which column holds the {role}. Name one with {flag(setting)}"
        super().__init__(f"{place}: {problem}: {names}.")


def choose_columns(
    place: object,
    header: Sequence[str],
    rows: Sequence[Row],
    settings: ReadSettings,
    *,
    named_split: bool = False,
    default_captions: str = "",
) -> Columns:
    """Chooses by the flags, else by the usual names. `rows` are the first few, and `place` is for messages.

    `default_captions` is the column that the format itself takes for the captions. Without captions, but with a split
    in a column or in the file's name, the columns are those of a split list.
    """
    review = review_columns(header, rows)
    header = [name for name in header if name not in (review or {}).values()]
    is_list = not default_captions and lists_splits(header, rows, settings, named_split)
    _require_flagged_columns(place, header, settings.without("caption_column") if is_list else settings)
    if review and not settings.image_column and find_column(header, "image"):
        settings = settings.naming(image_column="image")
    image = image_column([name for name in header if name != default_captions], rows, settings)
    if not image:
        raise MissingColumn(place, header, "image_column", rows=rows)
    captions = caption_columns(header, settings)
    if not settings.caption_column:
        if default_captions in header:
            captions = (default_captions,)
        elif "caption" in captions and any(isinstance(row.get("captions"), list) for row in rows):
            captions = ("caption",)  # `cap caption` writes the runners-up beside its choice
        elif review and find_column(header, "caption"):
            captions = (find_column(header, "caption"),)
    chosen = (image, *captions)
    others = [name for name in header if name not in chosen and name.partition(".")[0] not in chosen]
    unused = tuple(prose_columns(others, rows))
    if not is_list and not settings.caption_column:
        if not captions:
            raise MissingColumn(place, header, "caption_column", rows=rows)
        rivals = [] if review else _rivals(captions, others, unused, rows, sure=bool(default_captions))
        if rivals:
            raise MissingColumn(place, [*captions, *rivals], "caption_column", rows=rows)
    return Columns(
        image=image,
        captions=captions,
        id=_choose(header, None, _ID),
        alias=_choose(others, None, _OTHER_ID),
        split=_choose(header, settings.split_column, _SPLIT),
        group=_choose(header, settings.group_column),
        unused=unused,
        like_split=next((name for name in others if rows and all(split_named(str(row.get(name))) for row in rows)), ""),
        review=review,
    )


def _require_flagged_columns(place: object, header: Sequence[str], settings: ReadSettings) -> None:
    for setting, given in settings.column_flags.items():
        is_captions = setting == "caption_column"
        for name in _flagged_names(header, given) if is_captions else [given]:
            if not find_column(header, name) and not (is_captions and plain(name) in map(_stem, header)):
                raise MissingColumn(place, header, setting, name)


def _rivals(
    captions: Sequence[str], others: Sequence[str], prose: Sequence[str], rows: Sequence[Row], *, sure: bool
) -> list[str]:
    """The other columns that could as well be the captions.

    Beside a column called `caption`, those with a name of that kind, such as `corrected_caption`, and those that are
    much better filled. Beside a vaguer name, such as `text` or `comment`, any column of sentences that vary.
    """

    def filled(name: str) -> list[str]:
        return [text for row in rows[:_JUDGED_ROWS] if (text := _first_text(row.get(name)))]

    def could_be_captions(name: str) -> bool:
        texts = filled(name)
        is_one_text = len(texts) > 2 and max(Counter(texts).values()) >= 0.9 * len(texts)
        is_something_else = is_question(name) or _NO_CAPTION.fullmatch(plain(name))
        return not is_one_text and not is_something_else and 2 * sum(map(is_sentence, texts)) >= len(texts)

    named_alike = [name for name in prose if _ALSO_CAPTION.search(plain(name)) and not name.startswith("captions")]
    varied = [name for name in prose if could_be_captions(name)]
    if sure or _stem(captions[0]) in _SURE_CAPTION:
        written = max(len(filled(name)) for name in captions)
        rivals = named_alike + [name for name in varied if len(filled(name)) > 2 * written and rows[2:]]
    else:
        rivals = named_alike + varied + [name for name in others if _ANSWER.fullmatch(plain(name))]
    return list(dict.fromkeys(rivals))


def records_of(columns: Columns, where: str, row: Row) -> Iterator[Record]:
    """A row's record, or one for each of its images."""
    captions = [caption for name in columns.captions for caption in captions_in(row.get(name))]
    optional = (columns.id, columns.alias, columns.split or "split", columns.group)
    id, alias, split, group = (row.get(name) if name else None for name in optional)
    status = review_status(columns.review, row, captions) if columns.review else ""
    names = names_in(row.get(columns.image))
    if len(names) > 1:  # views of one thing must stay in one split
        id = alias = None
        group = group or names[0]
    for name in names:
        yield Record(where, name, captions if columns.captions else None, id, split, group, alias, row, status, columns)


def image_column(header: Sequence[str], rows: Sequence[Row], settings: ReadSettings) -> str | None:
    """Under a header such as `name,picture,caption`, the cells show which column is meant."""
    captions = caption_columns(header, settings)
    header = [name for name in header if name not in captions]
    if settings.image_column:
        return find_column(header, settings.image_column) or None
    usual = _usual_columns(header, _IMAGE)
    counts = {name: _count_images(name, rows[:_JUDGED_ROWS]) for name in header}
    most = max(counts.values(), default=0)
    with_images = [name for name in header if 2 * counts[name] > most]
    usual_with_images = [name for name in usual if name in with_images]
    # A column of ids with a usual name beats another that names a file only now and then.
    is_sparse = 2 * most <= len(rows[:_JUDGED_ROWS]) and any(plain(name) not in ("name", "id") for name in usual)
    return next(iter(usual_with_images or (usual if is_sparse else with_images) or usual), None)


def _count_images(column: str, rows: Sequence[Row]) -> int:
    """How many cells name an image, if most of those that are filled do."""
    cells = [row[column] for row in rows if row.get(column)]
    count = sum(map(names_an_image, cells))
    return count if 2 * count > len(cells) else 0


def caption_columns(header: Sequence[str], settings: ReadSettings) -> tuple[str, ...]:
    """The column of captions, or several where they are numbered: `caption_1`, `caption_2`."""
    stems = {name: _stem(name) for name in header}
    if not settings.caption_column:
        best = next((name for name in (*_SURE_CAPTION, *_OTHER_CAPTION) if name in stems.values()), None)
        return tuple(name for name in header if stems[name] == best)
    columns = []
    for wanted in _flagged_names(header, settings.caption_column):
        exact = find_column(header, wanted)
        columns += [exact] if exact else [name for name in header if stems[name] == plain(wanted)]
    return tuple(dict.fromkeys(columns))


def prose_columns(header: Sequence[str], rows: Sequence[Row]) -> list[str]:
    """The columns whose filled cells mostly hold several words, other than file names."""

    def mostly_prose(name: str) -> bool:
        texts = [text for row in rows[:_JUDGED_ROWS] if (text := _first_text(row.get(name)))]
        return 2 * sum(is_prose(text[:200]) and not names_an_image(text) for text in texts) > len(texts)

    found = list(filter(mostly_prose, header))
    return [name for name in found if "." not in name or name.partition(".")[0] not in found]


def lists_splits(header: Sequence[str], rows: Sequence[Row], settings: ReadSettings, named_split: bool = False) -> bool:
    """Whether the table gives splits and nothing that could be a caption."""
    if not (named_split or _choose(header, settings.split_column, _SPLIT)) or caption_columns(header, settings):
        return False
    image = image_column(header, rows, settings)
    return bool(image) and not set(prose_columns(header, rows)) - {image}


def is_question(name: str) -> bool:
    return bool(_QUESTION.search(plain(name)))


def find_column(header: Sequence[str], name: str) -> str:
    """The column of that name, exactly or else apart from case and punctuation; "" if there is none."""
    return name if name in header else next((column for column in header if plain(column) == plain(name)), "")


def _first_text(cell: object) -> str:
    first = next(iter(captions_in(cell)), None)
    return cell_text(first) if isinstance(first, str) else ""


def _flagged_names(header: Sequence[str], given: str) -> list[str]:
    """A flag may give several names with commas, unless a column's own name has one."""
    return [given] if find_column(header, given) else given.split(",")


def _stem(name: str) -> str:
    return plain(name).rstrip("0123456789").removesuffix("s")


def _usual_columns(header: Sequence[str], usual: Sequence[str]) -> list[str]:
    """Those that have one of the usual names, the likeliest first."""
    names = {plain(name): name for name in reversed(header)}
    return [names[name] for name in usual if name in names]


def _choose(header: Sequence[str], given: str | None, usual: Sequence[str] = ()) -> str:
    return find_column(header, given) if given else next(iter(_usual_columns(header, usual)), "")
