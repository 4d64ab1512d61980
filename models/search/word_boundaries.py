"""Where words begin and end among any tokenizer's tokens, found by decoding each of them."""

import re
import unicodedata
from functools import cache, cached_property

from ...text.tokenizers import Tokenizer
from ...text.vocabulary import lacks_spaces

_FRAGMENT = "\ufffd"  # what a token decodes to that holds only some bytes of a character
_WRITTEN_ALONE = re.compile(r"[^\x00-\u0dff]")  # the characters that may belong to a script without spaces


@cache
def joins(character: str) -> bool:
    """Whether the character makes one word with its neighbours. In a script without spaces, each stands alone."""
    return (unicodedata.category(character)[0] in "LMN" or character == _FRAGMENT) and not lacks_spaces([character])


def spaced(text: str, *, punctuation: bool = False) -> str:
    """The text without case, and with spaces wherever a word ends. Punctuation goes, or counts as words."""
    return "".join(_spaced(character, punctuation) for character in text.casefold())


@cache
def _spaced(character: str, punctuation: bool) -> str:
    if joins(character):
        return character
    return f" {character} " if punctuation or lacks_spaces([character]) else " "


def count_words(text: str) -> int:
    """As a reader would count: "t-shirt" and "dog's" are one word each, and a full stop is none."""
    parts = _WRITTEN_ALONE.sub(lambda found: f" {found[0]} " if lacks_spaces([found[0]]) else found[0], text).split()
    return sum(any(map(str.isalnum, part)) for part in parts)


class WordBoundaries:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokenizer = tokenizer

    def is_written(self, token: int) -> bool:
        special = self.tokenizer.special
        return token not in (special.start, special.end) and not any(token in span for span in special.banned)

    @cached_property
    def pieces(self) -> list[str]:
        """What each token adds to a caption, with the space before it. One that is never written adds a space."""
        decode = self.tokenizer.decode
        written = list(filter(self.is_written, range(len(self.tokenizer))))
        # Decoding trims spaces, so each token stands between two that have letters.
        beside = next((token for token in written if decode([token]).isalnum()), written[0])
        before = len(decode([beside]))
        after = len(decode([beside, beside])) - before
        pieces = [" "] * len(self.tokenizer)
        for token in written:
            piece = decode([beside, token, beside])[before:-after]
            pieces[token] = piece.replace(_FRAGMENT, f"{_FRAGMENT}{token}{_FRAGMENT}") or " "
        return pieces

    @cached_property
    def continues(self) -> list[bool]:
        """For each token, whether it would lengthen a word before it."""
        return [joins(piece[0]) for piece in self.pieces]

    @cached_property
    def by_letter(self) -> bool:
        """Whether tokens are single characters."""
        return all(len(piece) == 1 for piece in self.pieces)
