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


def prefix_tokens(boundaries: WordBoundaries, text: str) -> list[int]:
    encode = boundaries.tokenizer.encode
    tokens = encode(text)
    unknown = [word for word in text.split() if not all(map(boundaries.is_written, encode(word)))]
    require(
        all(map(boundaries.is_written, tokens)),
        f"--prefix: this run cannot write {short_list(unknown or [text])}, which its vocabulary lacks. "
        "Use other words.",
    )
    if tokens and boundaries.pieces[tokens[-1]] == "." and not text.rstrip().endswith(tuple(".!?")):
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

    def __init__(self, boundaries: WordBoundaries, words: list[str], device: torch.device) -> None:
        self.boundaries = boundaries
        self.device = device
        texts = {spaced(word) for word in words} | {text for word in words for text in self._as_encoded(word)}
        phrases = {" " + " ".join(text.split()) + " " for text in texts if text.strip()}
        patterns = [" +".join(map(re.escape, phrase.split(" "))) for phrase in sorted(phrases)]
        self._pattern = re.compile("|".join(patterns))
        self._beginnings = {phrase[:length] for phrase in phrases for length in range(len(phrase))}
        self._longest = max(map(len, phrases))
        self._ruled_out: dict[str, Tensor] = {}

    def _as_encoded(self, word: str) -> list[str]:
        """Tokens that hold only some bytes of a character decode to no letters, so they are matched by number."""
        if word.isascii():
            return []
        texts = []
        for form in (word, word.lower(), word.title(), word.upper()):
            for before in ("", "1 "):  # a word has other tokens at the start of a caption than after a space
                tokens = self.boundaries.tokenizer.encode(before + form)
                text = self._text(tokens)
                if "\ufffd" in text and all(map(self.boundaries.is_written, tokens)):
                    texts.append(text.strip().removeprefix(before.strip()))
        return texts

    @cached_property
    def _pieces(self) -> list[str]:
        return [spaced(piece) for piece in self.boundaries.pieces]

    def _text(self, tokens: list[int]) -> str:
        return re.sub(" +", " ", " " + "".join(self._pieces[token] for token in tokens))

    def found_in(self, tokens: list[int]) -> list[str]:
        return [word.strip() for word in self._pattern.findall(self._text(tokens) + " ")]

    def forbid(self, log_probs: Tensor, history: Tensor) -> None:
        rows: dict[str, list[int]] = defaultdict(list)  # by as much of a banned word as they have just written
        for row, tokens in enumerate(history.tolist()):
            text = self._text(tokens)
            tails = (text[start:] for start in range(max(0, len(text) - self._longest), len(text) + 1))
            rows[next(tail for tail in tails if tail in self._beginnings)].append(row)
        for tail, members in rows.items():
            log_probs[torch.tensor(members, device=self.device)[:, None], self._completing(tail)] = -math.inf

    def _completing(self, tail: str) -> Tensor:
        if tail not in self._ruled_out:
            closing = "" if self.boundaries.by_letter else " "
            search = self._pattern.search
            tokens = [token for token, piece in enumerate(self._pieces) if search(tail + piece + closing)]
            self._ruled_out[tail] = torch.tensor(tokens, dtype=torch.long, device=self.device)
        return self._ruled_out[tail]


class MinWords:
    """Lets no caption end before it has so many words."""

    def __init__(self, boundaries: WordBoundaries, words: int) -> None:
        self.tokenizer = boundaries.tokenizer
        self.words = words

    def forbid(self, log_probs: Tensor, history: Tensor) -> None:
        short = [count_words(self.tokenizer.decode(tokens)) < self.words for tokens in history.tolist()]
        log_probs[:, self.tokenizer.special.end].masked_fill_(torch.tensor(short, device=log_probs.device), -math.inf)


def tokens_that_lengthen(boundaries: WordBoundaries, prefix: list[int], device: torch.device) -> Tensor | None:
    """[vocabulary]: the tokens that would turn the prefix's last word into another."""
    return torch.tensor(boundaries.continues, device=device) if joins(boundaries.pieces[prefix[-1]][-1]) else None
