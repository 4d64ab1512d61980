"""Objects to records, wherever they come from: JSON, Parquet, a tar or files beside the images."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice

from ..entries import Item
from ..settings import ReadSettings
from .cells import Row, flatten, names_in
from .columns import OWN_IMAGE, caption_columns, choose_columns, prose_columns, records_of
from .conversations import ANSWER, Conversations

Placed = tuple[str, Row]  # a row, after its place in the file
_NESTED = {dict, list}
FIRST_ROWS = 1000  # those by which the keys are judged


def read_objects(
    place: object,
    objects: Iterable[Placed],
    settings: ReadSettings,
    *,
    named_split: bool = False,
    default_captions: str = "",
    first_rows: int = FIRST_ROWS,
) -> Iterator[Item]:
    """Chooses the columns by the first objects, and makes records of all.

    Images that come with their rows need no captions: where such rows hold no text, nothing is yielded.
    """
    conversations = Conversations(settings.caption_column)

    def rows() -> Iterator[tuple[str, Row, bool]]:
        for where, row in objects:
            if _NESTED.isdisjoint(map(type, row.values())):
                yield where, row, False
            else:
                simple = conversations.simplify(row)
                yield where, flatten(simple), simple is not row

    rest = rows()
    first = list(islice(rest, first_rows))
    judged = [row for _, row, _ in first]
    header = list(dict.fromkeys(chain(*judged)))
    if OWN_IMAGE in header:
        settings = settings.naming(image_column=OWN_IMAGE)
        if not (settings.caption_column or caption_columns(header, settings) or prose_columns(header, judged)):
            return
    if not first:
        return
    default_captions = default_captions or (ANSWER if ANSWER in header else "")
    columns = choose_columns(
        place, header, judged, settings, named_split=named_split, default_captions=default_captions
    )
    if OWN_IMAGE in header and "coco" not in columns.id.lower():  # other ids often start again in each file
        columns = columns._replace(id="", alias=columns.id or columns.alias)
    yield columns
    for where, row, is_conversation in chain(first, rest):
        names = names_in(row.get(columns.image)) if is_conversation else []
        if is_conversation and (len(names) > 1 or not names[0]):
            conversations.passed_over += 1
        else:
            yield from records_of(columns, where, row)
    yield from conversations.notes()
