"""Captions to token ids and back. A tokenizer that cap fits is one file and one line in `TOKENIZERS`."""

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
]

TOKENIZERS: dict[str, type[Tokenizer]] = {kind.name: kind for kind in (Words, Chars, Subwords)}
