"""Captions as words, and many captions as flat arrays of ids."""

import re
import unicodedata
from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from .ptb import tokenize

_BRACKETS = {"-lrb-", "-rrb-", "-lsb-", "-rsb-", "-lcb-", "-rcb-"}
# Thai, Lao, Tibetan, Burmese, Khmer, kana and Han
_UNSPACED = re.compile("[\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]")


def lacks_spaces(captions: Sequence[str]) -> bool:
    """Whether the captions are mostly in a script that does not separate its words."""
    text = "".join(captions[:: max(1, len(captions) // 1000)])
    return len(_UNSPACED.findall(text)) > len(text) / 2


def split_words(caption: str) -> list[str]:
    """Lower-case words without punctuation, as the metrics see them."""
    words = tokenize(caption if caption.isascii() else unicodedata.normalize("NFC", caption))
    return words if _BRACKETS.isdisjoint(words) else [word for word in words if word not in _BRACKETS]


@dataclass(frozen=True)
class Encoded:
    """Many captions in two flat arrays."""

    tokens: np.ndarray
    offsets: np.ndarray  # caption i is tokens[offsets[i] : offsets[i + 1]]

    @classmethod
    def of(cls, captions: Iterable[Sequence[int]]) -> Self:
        tokens = array("i")
        offsets = [0]
        for ids in captions:
            tokens.extend(ids)
            offsets.append(len(tokens))
        return cls(np.array(tokens, np.int32), np.array(offsets))
