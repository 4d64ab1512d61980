"""`--prefix`, `--ban` and `--min-words`: what the user says in words, as rules on any tokenizer's tokens."""

import math
import re
import unicodedata
from collections import defaultdict
from functools import cached_property

import torch
from torch import Tensor

from ...core.errors import require, short_list
from .word_boundaries import WordBoundaries, count_words, joins, spaced


def prefix_tokens(spelling: WordBoundaries, text: str) -> list[int]:
    encode = spelling.tokenizer.encode
    tokens = encode(text)
    unknown = [word for word in text.split() if not all(map(spelling.is_written, encode(word)))]
    require(
        all(map(spelling.is_written, tokens)),
        f"--prefix: this run cannot write {short_list(unknown or [text])}, which its vocabulary lacks. "
        "Use other words.",
    )
    if tokens and spelling.pieces[tokens[-1]] == "." and not text.rstrip().endswith(tuple(".!?")):
        tokens.pop()  # with --sentences, every text is encoded as a whole sentence
    require(tokens, f"--prefix {text}: holds no words, and this run writes no punctuation. Give some words.")
    return tokens


def banned_words(text: str) -> list[str]:
    words = re.findall(r"[^\s,，、;]+", unicodedata.normalize("NFC", text))
    marks = [word for word in words if not spaced(word).strip()]
    require(not marks, f"--ban: {short_list(marks)} is no word, and only words can be banned. Take it out.")
    return words


class Ban:
    """Keeps whole words out of a caption, in any case and however they are split into tokens.

    The token that would complete one is ruled out: were it written, the model could only escape into nonsense. But
    single characters may spell it on the way to a longer word, or banning "a" would ban "and".
    """

    def __init__(self, spelling: WordBoundaries, words: list[str], device: torch.device) -> None:
        self.spelling, self.device = spelling, device
        texts = {spaced(word) for word in words} | {text for word in words for text in self._as_encoded(word)}
        phrases = {" " + " ".join(text.split()) + " " for text in texts if text.strip()}
        self._pattern = re.compile("|".join(" +".join(map(re.escape, each.split(" "))) for each in sorted(phrases)))
        self._beginnings = {phrase[:length] for phrase in phrases for length in range(len(phrase))}
        self._longest = max(map(len, phrases))
        self._ruled_out: dict[str, Tensor] = {}

    def _as_encoded(self, word: str) -> list[str]:
        """Tokens that hold only some bytes of a character decode to no letters, so they are matched by number."""
        forms = [form for each in (word, word.lower(), word.title(), word.upper()) for form in (each, f"1 {each}")]
        encoded = [(form, self.spelling.tokenizer.encode(form)) for form in forms if not word.isascii()]
        texts = [(form, self._text(ids)) for form, ids in encoded if all(map(self.spelling.is_written, ids))]
        return [text.strip().removeprefix("1" * form.startswith("1 ")) for form, text in texts if "\ufffd" in text]

    @cached_property
    def _pieces(self) -> list[str]:
        return [spaced(piece) for piece in self.spelling.pieces]

    def _text(self, tokens: list[int]) -> str:
        return re.sub(" +", " ", " " + "".join(self._pieces[token] for token in tokens))

    def found_in(self, tokens: list[int]) -> list[str]:
        return [each.strip() for each in self._pattern.findall(self._text(tokens) + " ")]

    def forbid(self, logs: Tensor, history: Tensor) -> None:
        rows: dict[str, list[int]] = defaultdict(list)  # by as much of a banned word as they have just written
        for row, tokens in enumerate(history.tolist()):
            text = self._text(tokens)
            tails = (text[start:] for start in range(max(0, len(text) - self._longest), len(text) + 1))
            rows[next(tail for tail in tails if tail in self._beginnings)].append(row)
        for tail, members in rows.items():
            logs[torch.tensor(members, device=self.device)[:, None], self._completing(tail)] = -math.inf

    def _completing(self, tail: str) -> Tensor:
        if tail not in self._ruled_out:
            closing, search = "" if self.spelling.by_letter else " ", self._pattern.search
            tokens = [token for token, piece in enumerate(self._pieces) if search(tail + piece + closing)]
            self._ruled_out[tail] = torch.tensor(tokens, dtype=torch.long, device=self.device)
        return self._ruled_out[tail]


class Shortest:
    """Lets no caption end before it has so many words."""

    def __init__(self, spelling: WordBoundaries, words: int) -> None:
        self.tokenizer, self.words = spelling.tokenizer, words

    def forbid(self, logs: Tensor, history: Tensor) -> None:
        short = [count_words(self.tokenizer.decode(tokens)) < self.words for tokens in history.tolist()]
        logs[:, self.tokenizer.special.end].masked_fill_(torch.tensor(short, device=logs.device), -math.inf)


def lengthening(spelling: WordBoundaries, prefix: list[int], device: torch.device) -> Tensor | None:
    """[vocabulary]: the tokens that would turn the prefix's last word into another."""
    return torch.tensor(spelling.continues, device=device) if joins(spelling.pieces[prefix[-1]][-1]) else None
