"""A pretrained model's own tokenizer, in the form that a run saves."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, Self

import tokenizers

from ...text.tokenizers.base import SpecialTokens, tidy
from ...text.tokenizers.subword import Subwords


@dataclass(frozen=True)
class PretrainedTokens(Subwords):
    name = "pretrained"

    lead: str = ""  # what the model's template puts in front of a caption

    @classmethod
    def of(cls, definition: str, size: int, *, start: int, end: int, lead: str) -> Self:
        """The model has `size` logits. All markup but the end is banned, as are logits without a token."""
        model: Any = tokenizers.Tokenizer.from_str(definition)
        model.no_padding()
        model.no_truncation()
        tokens = [model.id_to_token(number) or "" for number in range(size)]
        markup = {number for number, token in model.get_added_tokens_decoder().items() if token.special} - {end}
        runs = groupby(range(size), lambda number: number in markup or not tokens[number])
        banned_runs = [list(numbers) for is_banned, numbers in runs if is_banned]
        special = SpecialTokens(start, end, tuple(range(run[0], run[-1] + 1) for run in banned_runs))
        return cls(tokens, special=special, definition=json.dumps(json.loads(model.to_str())), lead=lead)

    def encode(self, caption: str) -> list[int]:
        return self.encode_verbatim(self.lead + tidy(caption))

    def encode_verbatim(self, text: str) -> list[int]:
        """With its own spaces and line breaks. Markup stays text."""
        return self._model.encode(text, add_special_tokens=False).ids

    def decode(self, ids: Sequence[int]) -> str:
        return " ".join(super().decode(ids).split())

    def to_json(self) -> dict[str, Any]:
        markup = {"start": self.special.start, "end": self.special.end, "lead": self.lead}
        return super().to_json() | {"markup": markup}

    @classmethod
    def from_json(cls, value: Mapping[str, Any]) -> Self:
        return cls.of(json.dumps(value["subwords"]), len(value["tokens"]), **value["markup"])
