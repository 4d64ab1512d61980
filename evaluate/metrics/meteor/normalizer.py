"""METEOR's own tokens, as its `-norm` option makes them from text that is already in lower case."""

import re

# The jar joins only Latin and Cyrillic letters into words. A character of any other script is a token by itself.
_LETTERS = "a-zA-Z\xc0-\xd6\xd8-\xf6\xf8-\u017e\u0400-\u0527\u1d00-\u1d7f\ua640-\ua66e\ua67e-\ua697"
_LETTER = f"[{_LETTERS}]"
_OTHER = f"[^{_LETTERS}]"
_ALPHANUMERIC = f"[0-9{_LETTERS}]"
_PLAIN = re.compile("[a-z0-9 ]*")
_SPACES = re.compile("[ \t\n\r\f\v\xa0\u2000-\u200a\u202f\u205f\u3000]+")
# Applied in turn. A rule's matches do not overlap, so "a-b-c" keeps its second hyphen, as it does in the jar.
_RULES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (f"[^0-9{_LETTERS} .,'`‘’-]", r" \g<0> "),
        (r"\.{2,}", r" \g<0> "),
        ("([^0-9]),([^0-9])", r"\1 , \2"),
        ("([0-9]),([^0-9])", r"\1 , \2"),
        ("([^0-9]),([0-9])", r"\1 , \2"),
        ("[`‘’]", "'"),
        ("[“”]|''", ' " '),
        ("–", "-"),
        ("--", "-"),
        (f"([0-9.{_LETTERS}])-({_ALPHANUMERIC})", r"\1 \2"),
        (f"({_OTHER})'({_OTHER})", r"\1 ' \2"),
        (f"([^0-9{_LETTERS}])'({_LETTER})", r"\1 ' \2"),
        (f"({_LETTER})'({_OTHER})", r"\1 ' \2"),
        (f"({_LETTER})'({_LETTER})", r"\1 '\2"),
        ("([0-9])'s", r"\1 's"),
    )
]


def normalize(caption: str) -> list[str]:
    """`"a t-shirt from the u.s."` gives `["a", "t", "shirt", "from", "the", "us"]`."""
    if _PLAIN.fullmatch(caption):
        return caption.split()
    text = f" {caption} "
    for pattern, replacement in _RULES:
        text = pattern.sub(replacement, text)
    words = [word for word in text.split(" ") if word]
    text = " ".join(map(_place_full_stop, words, [*words[1:], ""]))
    return [word for word in _SPACES.split(text) if word]


def _place_full_stop(word: str, following: str) -> str:
    """An acronym loses its stops, an abbreviation keeps its own, and a sentence's becomes a token."""
    body = word.removesuffix(".")
    if body == word or not body.strip("."):
        return word
    if "." in body and re.search(_LETTER, body):
        return body.replace(".", "")
    before_number = body == "pp" and re.match("[0-9]", following)
    if body in ("v", "vs", "rev") or before_number or re.match("[a-z]", following):
        return word
    return f"{body} ."
