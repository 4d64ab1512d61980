"""The text of `--reward`: a weighted sum such as `cider + 0.5*bleu - mine.py:length`."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import PureWindowsPath

from ..core.errors import CapError, short_list

REWARD_METRICS = ("cider", "bleu", "meteor", "rouge", "clipscore")
_TERM = re.compile(
    rf"""\s* (?P<sign>^[+-]?|[+-]) \s* (?: (?P<weight>(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d\d?)?) \s*\*\s* )?
    (?: (?P<metric>{"|".join(REWARD_METRICS)}) | (?P<file>[^*]+?\.py):(?P<function>\w+) ) \s* (?=[+-]|$)""",
    re.VERBOSE | re.IGNORECASE,
)


@dataclass(frozen=True)
class RewardTerm:
    weight: float
    name: str  # of a metric, or of a function in `file`
    file: str | None = None


def parse_reward(text: str) -> list[RewardTerm]:
    """Imports nothing."""
    terms: list[RewardTerm] = []
    position = 0
    while position < len(text) or not terms:
        match = _TERM.match(text, position)
        if not match:
            raise CapError(
                f"--reward {text}: unknown. Choose from {short_list(REWARD_METRICS)}, or FILE.py:FUNCTION, "
                "or add some up, as in 'cider+0.5*bleu'."
            )
        weight = float(match["sign"] + (match["weight"] or "1"))
        terms.append(RewardTerm(weight, match["function"] or match["metric"].lower(), match["file"]))
        position = match.end()
    return terms


def rename_files(text: str, rename: Callable[[str], str]) -> str:
    """The same sum, with each file's path passed through `rename`."""

    def rewrite(match: re.Match[str]) -> str:
        return match[0].replace(match["file"], rename(match["file"]), 1) if match["file"] else match[0]

    return _TERM.sub(rewrite, text)


def without_folders(text: str) -> str:
    """The sum as a run records it."""
    return rename_files(text, lambda file: PureWindowsPath(file).name)  # which knows both kinds of separator
