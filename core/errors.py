"""The one error that users see, and helpers for wording it."""

import shlex
import subprocess
import sys
from collections.abc import Iterable


class CapError(Exception):
    """A problem that the user can fix. Its message gives the file, the cause and the remedy."""


def short_list(names: Iterable[object], most: int = 5) -> str:
    """Lists the first few names and counts the rest: `a, b, c and 12 more`."""
    listed = [str(name) for name in names]
    rest = f" and {len(listed) - most:,} more" if len(listed) > most else ""
    return ", ".join(listed[:most]) + rest


def shell_command(*words: object) -> str:
    """A command for a message, quoted so that it works when pasted into this system's shell."""
    join = subprocess.list2cmdline if sys.platform == "win32" else shlex.join
    return join([str(word) for word in words])


def is_out_of_memory(error: BaseException) -> bool:
    """PyTorch has a class for it only on CUDA."""
    return isinstance(error, MemoryError) or any(sign in str(error) for sign in ("out of memory", "allocate memory"))


def require(condition: object, message: str) -> None:
    if not condition:
        raise CapError(message)


def require_choice(flag: str, value: object, choices: Iterable[object]) -> None:
    choices = list(choices)
    require(value in choices, f"{flag} {value}: unknown. Choose from {short_list(choices, len(choices))}.")
