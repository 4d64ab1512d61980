"""Single characters, for scripts without spaces."""

from collections.abc import Sequence

from .base import Tokenizer, tidy


class Chars(Tokenizer):
    name = "chars"

    def split(self, caption: str) -> list[str]:
        return list(tidy(caption))

    def decode(self, ids: Sequence[int]) -> str:
        return "".join(self.tokens[number] for number in ids).strip()
