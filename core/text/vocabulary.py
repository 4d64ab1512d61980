"""Captions to token ids and back."""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any, Self

import numpy as np

from .ptb import tokenize

END, UNKNOWN = 0, 1  # END also starts a caption
SPECIAL = ["<end>", "<unknown>"]
TOKENIZERS = ("words", "chars", "subword")

_BRACKETS = {"-lrb-", "-rrb-", "-lsb-", "-rsb-", "-lcb-", "-rcb-"}
_SENTENCE_END = re.compile(r"[.!?]+(?:\s+|$)")
_ATTACHED = re.compile(r" (?=(?:'s|'re|'ve|'ll|'d|'m|n't|\.)(?: |$))")
# Thai, Lao, Tibetan, Burmese, Khmer, kana and Han
_UNSPACED = re.compile("[\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]")
_DEFAULT_SUBWORDS = 8000


def lacks_spaces(captions: Sequence[str]) -> bool:
    """Whether the captions are mostly in a script that does not separate its words."""
    text = "".join(captions[:: max(1, len(captions) // 1000)])
    return len(_UNSPACED.findall(text)) > len(text) / 2


def split_words(caption: str) -> list[str]:
    """Lower-case words without punctuation, as the metrics see them."""
    words = tokenize(caption if caption.isascii() else unicodedata.normalize("NFC", caption))
    return words if _BRACKETS.isdisjoint(words) else [word for word in words if word not in _BRACKETS]


def _tidy(caption: str) -> str:
    return " ".join(unicodedata.normalize("NFC", caption.encode(errors="replace").decode()).split())


def _split(caption: str, tokenizer: str, sentences: bool) -> list[str]:
    if tokenizer == "chars":
        return list(_tidy(caption))
    if not sentences:
        return split_words(caption)
    parts = map(split_words, _SENTENCE_END.split(caption))
    return [word for words in parts if words for word in (*words, ".")]


@dataclass(frozen=True)
class Encoded:
    """Many captions in two flat arrays."""

    tokens: np.ndarray
    offsets: np.ndarray  # caption i is tokens[offsets[i] : offsets[i + 1]]

    @classmethod
    def of(cls, captions: Iterable[Sequence[int]]) -> Self:
        lengths = [0]
        tokens = np.fromiter(chain.from_iterable(lengths.append(len(ids)) or ids for ids in captions), np.int32)
        return cls(tokens, np.cumsum(lengths))


@dataclass(frozen=True)
class Vocabulary:
    tokens: list[str]
    tokenizer: str = "words"
    sentences: bool = False  # whether `words` keeps the ends of sentences
    subwords: str | None = None  # the tokenizers library's own JSON

    @classmethod
    def fit(
        cls,
        captions: Sequence[str],
        *,
        tokenizer: str = "words",
        min_count: int = 1,
        size: int | None = None,
        sentences: bool = False,
    ) -> Self:
        """The commonest tokens, at most `size` with the two special ones."""
        if tokenizer == "subword":
            return cls._fit_subwords(captions, min_count, size or _DEFAULT_SUBWORDS)
        counts = Counter(chain.from_iterable(_split(caption, tokenizer, sentences) for caption in captions))
        kept = [token for token, count in counts.items() if count >= min_count and token not in SPECIAL]
        kept.sort(key=lambda token: (-counts[token], token))
        return cls((SPECIAL + kept)[:size], tokenizer, sentences)

    @classmethod
    def _fit_subwords(cls, captions: Sequence[str], min_count: int, size: int) -> Self:
        from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

        model = Tokenizer(models.BPE(unk_token=SPECIAL[UNKNOWN]))
        model.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.Metaspace(), pre_tokenizers.Punctuation()])
        model.decoder = decoders.Metaspace()
        trainer = trainers.BpeTrainer(
            vocab_size=size,
            min_frequency=min_count,
            special_tokens=SPECIAL,
            limit_alphabet=size - len(SPECIAL),
            show_progress=False,
        )
        model.train_from_iterator(map(_tidy, captions), trainer)
        ids = model.get_vocab()
        return cls(sorted(ids, key=ids.__getitem__), "subword", subwords=model.to_str())

    def __len__(self) -> int:
        return len(self.tokens)

    def encode(self, caption: str) -> list[int]:
        """The caption's ids, without END."""
        if self.subwords:
            return self._subword_model.encode(_tidy(caption)).ids
        return [self._ids.get(token, UNKNOWN) for token in _split(caption, self.tokenizer, self.sentences)]

    def decode(self, ids: Sequence[int]) -> str:
        if self.subwords:
            return self._subword_model.decode(list(ids)).strip()
        tokens = [self.tokens[number] for number in ids]
        return "".join(tokens).strip() if self.tokenizer == "chars" else _ATTACHED.sub("", " ".join(tokens))

    def to_json(self) -> dict[str, Any]:
        subwords = self.subwords and json.loads(self.subwords)
        return {"tokenizer": self.tokenizer, "sentences": self.sentences, "tokens": self.tokens, "subwords": subwords}

    @classmethod
    def from_json(cls, value: dict[str, Any]) -> Self:
        subwords = value["subwords"] and json.dumps(value["subwords"])
        return cls(value["tokens"], value["tokenizer"], value["sentences"], subwords)

    @cached_property
    def _ids(self) -> dict[str, int]:
        return {token: number for number, token in enumerate(self.tokens) if number > UNKNOWN}

    @cached_property
    def _subword_model(self) -> Any:
        from tokenizers import Tokenizer

        model = Tokenizer.from_str(self.subwords or "")
        model.encode_special_tokens = True  # a caption that spells "<end>" is only text
        return model
