"""The little of a file that is read to tell its format."""

import re
from functools import cached_property
from pathlib import Path
from typing import Any

from ...core.text.files import read_sample, split_lines
from ..entries import Part

_JSON = re.compile(r"""(?:(?:```|//|#)[^\n]*+\s++)*+(\{\s*["'}]|\[\s*(?:[\[{\]"]|\d+\s*[,\]]|\d+\.|$))""")


class Sample:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._pieces = read_sample(path)
        start = self._pieces[0][: 1 << 16].lstrip()
        # JSON below a comment or a code fence is still JSON: its parser then names the line that is in the way.
        json = _JSON.match(start)
        self.start = start[json.start(1) :] if json else start
        self.is_json = bool(json)
        self.is_text = not json and not re.search(r"[\x01-\x08]|\A[^\n]*\x00", start[:4096])

    @cached_property
    def keys(self) -> list[str]:
        """The keys of JSON objects, at any depth."""
        text = "\n".join(self._pieces) if self.is_json else ""
        keys = dict.fromkeys(re.findall(r'[{,]\s*"([^"\n]{1,256})"\s*:', text))
        return [re.sub(r"\\u([0-9a-fA-F]{4})", lambda match: chr(int(match[1], 16)), key) for key in keys]

    def has(self, *keys: str) -> bool:
        """Whether any of these keys was seen."""
        return any(key in self.keys for key in keys)

    @cached_property
    def lines(self) -> list[str]:
        """The first whole lines that are not blank."""
        lines = split_lines(self.start) if self.is_text else []
        if len(self.start) > 60_000 and len(lines) > 1:
            lines.pop()
        return [line for line in lines if line.strip()][:200]


def objects(part: Part, holder: Any, key: str) -> list[dict[str, Any]]:
    """`holder[key]`, which has to be a list of objects."""
    value = holder.get(key) if isinstance(holder, dict) else None
    if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
        raise part.error(f'key "{key}"', "missing, or not a list of objects. Is it the right file?")
    return value
