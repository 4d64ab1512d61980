"""Withholding context in training, so that the model also learns to do without a value.

A caption that says "Rex" must never be learnt without "Rex" in its context, or the model would learn to invent names.
So a value stays if a caption takes a name from it. Where that leaves hardly any image without a value, it is withheld
after all, and the caption has a gap such as `[name]` in the name's place.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from ..core.console import notice
from ..models.context_text import as_read
from ..text.stop_words import STOP_WORDS
from ..trained.context import WORD, ContextEncoder, store_contexts
from .data import Corpus

_FEW_WITHOUT_NAMES = 0.05  # of the training images
_HIGHEST_RATE = 0.5
_STREAM = 7  # keeps these random numbers apart from those that shuffle the epoch


@dataclass(frozen=True)
class EpochContext:
    """What one epoch shows of the training images' context."""

    encoder: ContextEncoder
    contexts: dict[int, dict[str, str]]  # by the store's row
    rewritten: dict[int, list[int]]  # the tokens of the captions that have a gap, by their number in the corpus

    def __call__(self, rows: np.ndarray) -> Tensor:
        return self.encoder(self.contexts[row] for row in rows)


class ContextDropout:
    def __init__(self, corpus: Corpus, encoder: ContextEncoder, rate: float) -> None:
        self.corpus = corpus
        self.encoder = encoder
        self._contexts = store_contexts(corpus.store, corpus.rows, encoder.columns)
        # Each [images, columns].
        filled = np.array([[bool(value) for value in context.values()] for context in self._contexts])
        self._named = np.array(list(map(self._gives_names, corpus.rows, self._contexts)))
        unnamed = filled & ~self._named
        self._has_gaps = ((~self._named).mean(axis=0) < _FEW_WITHOUT_NAMES) & bool(rate)  # [columns]
        # The values that may be withheld make up for those that may not.
        raised = np.minimum(rate * filled.sum(axis=0) / unnamed.sum(axis=0).clip(min=1), max(rate, _HIGHEST_RATE))
        self._rates = np.where(self._has_gaps, rate * filled, raised * unnamed)

    def announce(self) -> None:
        for column in np.array(self.encoder.columns)[self._has_gaps].tolist():
            notice(
                f"Nearly every caption takes a name from {column}, so where that is empty the model learns to write "
                f"{gap_for(column)}. To teach it other words, add images whose captions do without it."
            )

    def draw(self, seed: Sequence[int], epoch: int, *, allow_gaps: bool) -> EpochContext:
        """The same for any batches and processes. A reward knows no gaps, so self-critical training allows none."""
        corpus = self.corpus
        withheld = np.random.default_rng([*seed, epoch, _STREAM]).random(self._rates.shape) < self._rates
        if not allow_gaps:
            withheld &= ~self._named
        contexts = dict(zip(corpus.rows.tolist(), self._contexts, strict=True))
        rewritten = {}
        for image in np.flatnonzero(withheld.any(axis=1)):
            row = int(corpus.rows[image])
            whole = contexts[row]
            hidden = {name: whole[name] for name, is_hidden in zip(whole, withheld[image], strict=True) if is_hidden}
            contexts[row] = whole | dict.fromkeys(hidden, "")
            if (withheld[image] & self._named[image]).any():
                for number, caption in enumerate(corpus.store.captions(row), int(corpus.first[image])):
                    for name, value in hidden.items():
                        caption = replace_names(caption, value, gap_for(name))
                    rewritten[number] = corpus.tokenizer.encode(caption)
        return EpochContext(self.encoder, contexts, rewritten)

    def _gives_names(self, row: int, context: dict[str, str]) -> list[bool]:
        captions = self.corpus.store.captions(row)
        return [any(replace_names(text, value, "\0") != text for text in captions) for value in context.values()]


def gap_for(column: str) -> str:
    return f"[{column}]"


def replace_names(caption: str, value: str, gap: str) -> str:
    """Puts `gap` where the caption has words of the value that are not in lower case: names, brands and numbers.

    A class such as "forest" can be told from the image, so it is no name. In a caption that has no capitals at all,
    the value's own case decides.
    """
    offered = {word.casefold(): word for word in WORD.findall(as_read(value))}
    has_no_capitals = caption.islower()

    def mark(match: re.Match[str]) -> str:
        key = match[0].casefold()
        if key not in offered or key in STOP_WORDS:
            return match[0]
        return match[0] if (offered[key] if has_no_capitals else match[0]).islower() else "\0"

    return re.sub(r"\0(?:[ '.-]?\0)*", lambda _: gap, WORD.sub(mark, caption)) if offered else caption
