"""A run's context: reading it from a store, and refusing or reporting what is wrong with it."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from ..core.console import warn
from ..core.errors import CapError, require, short_list
from ..core.files import digest
from ..core.store import FeatureStore
from ..core.store.index import FeatureSet
from ..models.context_text import MAX_CHARACTERS, Context, as_read, is_overlong, pick_values, unknown_names
from ..models.decoder import Decoder
from ..text.tokenizers import UNKNOWN, Tokenizer

_UNSPACED = "\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
WORD = re.compile(rf"[{_UNSPACED}]|[^\W_{_UNSPACED}]+")  # in a script without spaces, each character is one

_COPIED = 0.75  # of a caption's words
_FEWEST_COPIES = 5  # fewer are chance, unless they are all the images
_JUDGED_IMAGES = 1000


@dataclass(frozen=True)
class ContextEncoder:
    """Turns images' values into the `context` of `Features`, as one decoder reads it."""

    columns: Sequence[str]
    decoder: Decoder
    tokenizer: Tokenizer

    def __call__(self, contexts: Iterable[Context]) -> Tensor:
        own = [pick_values(context, self.columns) for context in contexts]
        return self.decoder.encode_context(own, self.tokenizer)

    def of_rows(self, store: FeatureStore, rows: Iterable[int]) -> Tensor:
        return self(map(store.columns, rows))

    def notes(self, contexts: Iterable[Context]) -> list[str]:
        """What the decoder will not read of these values."""
        cut: Counter[str] = Counter()
        unknown: dict[str, None] = {}
        given = Counter(pair for context in contexts for pair in pick_values(context, self.columns).items())
        for (name, value), images in given.items():
            if is_overlong(value):
                cut[name] += images
            if not self.decoder.pretrained and set(self.tokenizer.encode(as_read(value))) == {UNKNOWN}:
                unknown[repr(as_read(value)[:40])] = None
        notes = [
            f"The context {name} is cut to {MAX_CHARACTERS} characters for {images:,} of the images."
            for name, images in cut.items()
        ]
        if unknown:
            notes.append(f"The model does not know the context {short_list(unknown)}, and reads it as missing.")
        return notes

    def warn_of_losses(self, store: FeatureStore, rows: Iterable[int]) -> None:
        for note in self.notes(map(store.columns, rows)):
            warn(note)


def store_contexts(store: FeatureStore, rows: Iterable[int], columns: Sequence[str]) -> list[dict[str, str]]:
    return [pick_values(store.columns(row), columns) for row in rows]


def content_hash(store: FeatureStore, sets: Mapping[str, FeatureSet], columns: Sequence[str]) -> str:
    """A hash that changes with anything that training reads, the context included."""
    content = store.content_hash(sets)
    if not columns:
        return content
    return digest([content, store_contexts(store, [*store.rows("train"), *store.rows("val")], columns)])


def require_columns(store: FeatureStore, columns: Sequence[str]) -> None:
    unknown = unknown_names(columns, store.column_names)
    others = f"Its columns are: {short_list(store.column_names, 20)}." if store.column_names else "It has no columns."
    require(
        not unknown,
        f"{store.path}: has no column {short_list(unknown)} to read as context. {others} A store keeps the other "
        "columns of its table of captions, so name one of those, or add it there and extract again.",
    )


def refuse_copies(store: FeatureStore, rows: np.ndarray, columns: Sequence[str]) -> None:
    """Refuses a column that, where it is filled, mostly holds the words of one of the image's captions."""
    captioned = [row for row in rows if store.captions(row)] if columns else []
    contexts = store_contexts(store, captioned, columns)
    for name in columns:
        filled = [(row, context[name]) for row, context in zip(captioned, contexts, strict=True) if context[name]]
        judged = filled[:: max(1, math.ceil(len(filled) / _JUDGED_IMAGES))]
        copies = [row for row, value in judged if _holds_a_caption(as_read(value), store.captions(row))]
        if 2 * len(copies) > len(judged) and len(copies) >= min(_FEWEST_COPIES, len(captioned)):
            raise CapError(
                f"{store.path}: the column {name} is mostly a copy of the caption, as for "
                f"{store.index.files[copies[0]]} and {len(copies) / len(judged):.0%} of the "
                f"{store.index.splits[copies[0]]} images that have it. It would give the answer away and flatter "
                "every score. Choose a column with what you know of an image before it has a caption.",
            )


def _holds_a_caption(value: str, captions: Sequence[str]) -> bool:
    offered = Counter(WORD.findall(value.casefold()))
    counted = (Counter(WORD.findall(caption.casefold())) for caption in captions)
    return any(words and (words & offered).total() >= _COPIED * words.total() for words in counted)
