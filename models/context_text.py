"""An image's context as text: what its owner knows about it, by the name of a column.

Exports ship this file, so it imports only the standard library.
"""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence

Context = Mapping[str, str]

MAX_CHARACTERS = 300  # of a value; the rest is cut off

# Names that mean something else in a file of captions or of their review.
_TAKEN = re.compile("image|imageid|captions?|score|confidence|skipped|split|status|checksum|fingerprint")
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
_TAG_START = re.compile(r"<(?=[^\s<>]+>)")


def column_key(name: str) -> str:
    """Equal for names that differ only in case, spaces or punctuation."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFC", name).casefold()) or name


def saved_name(name: str) -> str:
    """What a file of captions calls the column, and so a store that the file was added to."""
    return f"input_{name}" if _TAKEN.fullmatch(column_key(name)) else name


def one_line(value: str) -> str:
    return " ".join(unicodedata.normalize("NFC", _CONTROL.sub(" ", value)).split())


def is_overlong(value: str) -> bool:
    return len(one_line(value)) > MAX_CHARACTERS


def as_read(value: str) -> str:
    """What a decoder reads of a value."""
    return one_line(value)[:MAX_CHARACTERS].rstrip()


def pick_values(row: Mapping[str, str], columns: Sequence[str]) -> dict[str, str]:
    """The row's value for each of `columns`, in their order, and "" where it has none."""
    filled = {column_key(name): value for name, value in row.items() if value}
    values = {}
    for name in columns:
        saved = saved_name(name)
        values[name] = row.get(saved) or filled.get(column_key(saved)) or filled.get(column_key(name), "")
    return values


def unknown_names(names: Iterable[str], columns: Iterable[str]) -> list[str]:
    known = set(map(column_key, columns))
    return [name for name in names if known.isdisjoint((column_key(name), column_key(saved_name(name))))]


def parse_pairs(pairs: Iterable[str]) -> dict[str, str]:
    """The values of `--context NAME=VALUE`. Raises a ValueError that says what is wrong."""
    values: dict[str, str] = {}
    for pair in pairs:
        name, equals, value = (part.strip() for part in pair.partition("="))
        if not (name and equals):
            raise ValueError(f"--context {pair[:60]!r}: expected NAME=VALUE, such as --context 'place=New York'.")
        if not unknown_names([name], values):
            raise ValueError(f"--context: {name} is given twice. Give one value for each name.")
        values[name] = value
    return values


def instruction(prompt: str, context: Context) -> str:
    """What a language model reads after the image: a line for each value that is there, and then the prompt.

    `<image>` becomes `< image>`, so that no program's tokenizer takes a value for the model's markup.
    """
    values = {one_line(name): as_read(value) for name, value in context.items()}
    lines = "".join(f"{name}: {value}\n" for name, value in values.items() if value)
    return _TAG_START.sub("< ", lines) + prompt
