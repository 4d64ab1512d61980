"""Byte-pair encoding, which keeps case and punctuation."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import tokenizers
from tokenizers import decoders, models, pre_tokenizers, trainers

from .base import SPECIAL, UNKNOWN, Tokenizer, tidy

_DEFAULT_SIZE = 8000


@dataclass(frozen=True)
class Subwords(Tokenizer):
    name = "subword"

    definition: str = ""  # the tokenizers library's own JSON

    @classmethod
    def fit(
        cls, captions: Sequence[str], *, min_count: int = 1, size: int | None = None, sentences: bool = False
    ) -> Self:
        size = size or _DEFAULT_SIZE
        model: Any = tokenizers.Tokenizer(models.BPE(unk_token=SPECIAL[UNKNOWN]))
        model.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.Metaspace(), pre_tokenizers.Punctuation()])
        model.decoder = decoders.Metaspace()
        trainer = trainers.BpeTrainer(
            vocab_size=size,
            min_frequency=min_count,
            special_tokens=SPECIAL,
            limit_alphabet=size - len(SPECIAL),
            show_progress=False,
        )
        model.train_from_iterator(map(tidy, captions), trainer)
        ids = model.get_vocab()
        return cls(sorted(ids, key=ids.__getitem__), definition=model.to_str())

    def encode(self, caption: str) -> list[int]:
        return self._model.encode(tidy(caption), add_special_tokens=False).ids

    def decode(self, ids: Sequence[int]) -> str:
        return self._model.decode(list(ids)).strip()

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {"subwords": json.loads(self.definition)}

    @classmethod
    def from_json(cls, value: Mapping[str, Any]) -> Self:
        return cls(value["tokens"], definition=json.dumps(value["subwords"]))

    @cached_property
    def _model(self) -> Any:
        model = tokenizers.Tokenizer.from_str(self.definition)
        model.encode_special_tokens = True  # a caption that spells "<end>" is only text
        return model
