"""Penn Treebank tokens as pycocoevalcap's Java tokenizer gives them: lower case, without punctuation."""

import re

_MAX_CACHED_CHUNKS = 200_000
_MAX_CACHED_CHARACTERS = 64
_ALPHANUMERIC = re.compile(r"[^\W_]")
_SPACE = re.compile(r"[^\S \xa0]")
# The few places where a token, or what decides it, reaches across a space: "1 1/2", "(555) 123 4567", "no. 5",
# "plan B. The", ". . .5" and tags. Starting with one class lets the search skip ahead quickly.
_REACHES_ACROSS = re.compile(
    r"[0-9).<\xa0](?:(?<=[<\xa0])|\s[0-9]|(?<=\.)\s\.|(?<=[A-Za-z]\.)(?<![a-z]{2}\.)(?:\s+[A-Z]|\s*$))"
)


class _Chunks(dict[str, tuple[str, ...]]):
    """Remembers the tokens of each run of characters between spaces."""

    def __missing__(self, chunk: str) -> tuple[str, ...]:
        tokens = tuple(_lex(chunk))
        if len(self) >= _MAX_CACHED_CHUNKS:
            self.clear()
        if len(chunk) <= _MAX_CACHED_CHARACTERS:
            self[chunk] = tokens
        return tokens


_chunks = _Chunks()


def tokenize(caption: str) -> list[str]:
    """`"A dog's (red) ball."` gives `["a", "dog", "'s", "-lrb-", "red", "-rrb-", "ball"]`."""
    if _REACHES_ACROSS.search(caption):
        # Java looks into the next caption to see if the stop of "Wii U." ends a sentence. Most begin with "A".
        return _lex(_SPACE.sub(" ", caption).rstrip() + " A")[:-1]
    tokens: list[str] = []
    for chunk in caption.split():
        tokens += _chunks[chunk]
    return tokens


def has_words(caption: str) -> bool:
    """Whether a caption holds a letter or a digit, in any script."""
    return _ALPHANUMERIC.search(caption) is not None


def _lex(text: str) -> list[str]:
    from .ptb_rules import lex  # compiling its patterns would slow every command's start

    return lex(text)
