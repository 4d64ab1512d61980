"""Lower-case words without punctuation, as the metrics see them."""

import re
from collections.abc import Sequence

from ..vocabulary import split_words
from .base import Tokenizer

_SENTENCE_END = re.compile(r"[.!?]+(?:\s+|$)")
_ATTACHED = re.compile(r" (?=(?:'s|'re|'ve|'ll|'d|'m|n't|\.)(?: |$))")


class Words(Tokenizer):
    name = "words"

    def split(self, caption: str) -> list[str]:
        if not self.sentences:
            return split_words(caption)
        sentences = map(split_words, _SENTENCE_END.split(caption))
        return [word for words in sentences if words for word in (*words, ".")]

    def decode(self, ids: Sequence[int]) -> str:
        return _ATTACHED.sub("", " ".join(self.tokens[number] for number in ids))
