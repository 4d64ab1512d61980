"""What every tokenizer offers. As it stands, it numbers the commonest pieces that `split` gives."""

import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

# The ids in a vocabulary that cap fits.
END = 0
UNKNOWN = 1
SPECIAL = ["<end>", "<unknown>"]


@dataclass(frozen=True)
class SpecialTokens:
    start: int = END  # comes before a caption's first token
    end: int = END  # follows its last, and pads
    banned: tuple[range, ...] = (range(UNKNOWN, UNKNOWN + 1),)  # are never written


@dataclass(frozen=True)
class Tokenizer:
    name: ClassVar[str]

    tokens: list[str]
    sentences: bool = False  # whether to keep the ends of sentences, where `split` drops punctuation
    special: SpecialTokens = SpecialTokens()

    def split(self, caption: str) -> list[str]:
        raise NotImplementedError

    def decode(self, ids: Sequence[int]) -> str:
        raise NotImplementedError

    def encode(self, caption: str) -> list[int]:
        """The caption's ids, without the start and the end."""
        return [self._ids.get(token, UNKNOWN) for token in self.split(caption)]

    @classmethod
    def fit(
        cls, captions: Sequence[str], *, min_count: int = 1, size: int | None = None, sentences: bool = False
    ) -> Self:
        """The commonest tokens, at most `size` with the two special ones."""
        empty = cls([], sentences)
        counts = Counter(token for caption in captions for token in empty.split(caption))
        kept = [token for token, count in counts.items() if count >= min_count and token not in SPECIAL]
        kept.sort(key=lambda token: (-counts[token], token))
        return replace(empty, tokens=(SPECIAL + kept)[:size])

    def __len__(self) -> int:
        return len(self.tokens)

    def to_json(self) -> dict[str, Any]:
        return {"tokenizer": self.name, "sentences": self.sentences, "tokens": self.tokens, "subwords": None}

    @classmethod
    def from_json(cls, value: Mapping[str, Any]) -> Self:
        return cls(value["tokens"], value["sentences"])

    @cached_property
    def _ids(self) -> dict[str, int]:
        return {token: number for number, token in enumerate(self.tokens) if number > UNKNOWN}


def tidy(caption: str) -> str:
    """The caption in composed form, with single spaces."""
    return " ".join(unicodedata.normalize("NFC", caption.encode(errors="replace").decode()).split())
