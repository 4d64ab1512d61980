"""The words that tutorials and tokenizers put around a caption: startseq, <start>, </s>, [CLS], <|endoftext|>."""

import re
from collections.abc import Sequence

_MARKER = (
    r"<[/|]?\w+\|?>|\[[A-Za-z]+\]"
    r"|\b(?i:(?:start|end)[_-]?(?:of[_-]?)?(?:seq|sen|sentence|token|caption)|[bes]os)\b"
)
_MARKED = re.compile(rf"^\s*({_MARKER})|({_MARKER})[\s.]*$|^\s*(?i:(start) .* end)[\s.]*$")


def common_markers(captions: Sequence[str]) -> list[str]:
    """The markers of the first caption that has any, if most captions start or end with one."""
    sample = captions[:: max(1, len(captions) // 200)]
    marked = [found for found in map(_MARKED.findall, sample) if found]
    return ["".join(groups) for groups in marked[0]] if len(marked) > len(sample) / 2 else []
