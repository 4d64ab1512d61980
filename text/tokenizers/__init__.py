"""Captions to token ids and back. A tokenizer that cap fits is one file and one line in `TOKENIZERS`."""

from collections.abc import Mapping
from typing import Any

from .base import END, SPECIAL, UNKNOWN, SpecialTokens, Tokenizer
from .chars import Chars
from .subword import Subwords
from .words import Words

__all__ = [
    "END",
    "SPECIAL",
    "TOKENIZERS",
    "UNKNOWN",
    "SpecialTokens",
    "Subwords",
    "Tokenizer",
    "Words",
    "tokenizer_from_json",
]

TOKENIZERS: dict[str, type[Tokenizer]] = {kind.name: kind for kind in (Words, Chars, Subwords)}


def tokenizer_from_json(value: Mapping[str, Any]) -> Tokenizer:
    return TOKENIZERS[value["tokenizer"]].from_json(value)
