"""Checks the flags that a message advises against those that the commands have."""

import inspect
import re
from functools import cache
from typing import get_args

from cap.cli.app import COMMANDS, load_command
from cap.core.settings import flag

FLAG = re.compile(r"(?<![\w-])--[a-z][a-z0-9-]*[a-z0-9]")
# Another command, up to the end of its quotation or sentence; or anything else in backticks.
_QUOTED = re.compile(rf"\bcap ({'|'.join(COMMANDS)})\b(.*?)(?:`|\. |$)|`(?!cap |--)\w[^`]*`", re.MULTILINE)
_FIRST_ARGUMENTS = {"train": "han", "ablate": "han-levels"}


@cache
def options_of(name, first=None):
    """Each flag of a command, with its type. Those of `train` and `ablate` depend on their first argument."""
    found = {"--help": bool}
    command = load_command(name, [first or _FIRST_ARGUMENTS.get(name, "")])
    for parameter in inspect.signature(command).parameters.values():
        kind, option = get_args(parameter.annotation)
        if type(option).__name__ == "OptionInfo":
            names = option.default if isinstance(option.default, str) else flag(parameter.name)
            found |= dict.fromkeys(names.split("/"), kind)
    return found


def flags_of_other_commands(text):
    """The flags that `text` gives to a command that it names, and that this command lacks."""
    quoted = [(name, FLAG.findall(rest)) for name, rest in _QUOTED.findall(text) if name]
    return [f"cap {name} {each}" for name, flags in quoted for each in flags if each not in options_of(name)]


def absent_flags(arguments, said):
    """What a command run with `arguments` advised in `said`, though there is no such flag."""
    name, advised = arguments[0], set(FLAG.findall(_QUOTED.sub("", said))) - set(FLAG.findall(" ".join(arguments)))
    if name not in COMMANDS:
        return []
    absent = advised - options_of(name).keys() if advised else set()
    if absent and name in _FIRST_ARGUMENTS and arguments[1:]:
        absent -= options_of(name, arguments[1]).keys()
    return sorted(absent) + flags_of_other_commands(said)
