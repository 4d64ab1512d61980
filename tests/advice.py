"""Checks the flags that a message advises against those that the commands have."""

import re
from functools import cache

import typer

from cap.cli.app import COMMANDS, load_command
from cap.models.registry import DECODERS

FLAG = re.compile(r"(?<![\w-])--[a-z][a-z0-9-]*[a-z0-9]")
# Another command, up to the end of its quotation or sentence; or anything else in backticks.
_QUOTED = re.compile(rf"\bcap ({'|'.join(COMMANDS)})\b(.*?)(?:`|\. |$)|`(?!cap |--)\w[^`]*`", re.MULTILINE)
_FIRST_ARGUMENTS = {"train": "han", "ablate": "han-levels"}


@cache
def command_of(name, first=None):
    """The flags of `train` and `ablate` depend on their first argument."""
    command = load_command(name)
    if hasattr(command, "list_commands"):
        context = typer.Context(command)
        known = first in command.list_commands(context)
        return command.get_command(context, first if known else _FIRST_ARGUMENTS[name])
    return command


def options_of(name, first=None):
    """Each flag of a command, with its parameter."""
    options = [parameter for parameter in command_of(name, first).params if parameter.param_type_name == "option"]
    return {"--help": None} | {flag: option for option in options for flag in (*option.opts, *option.secondary_opts)}


def _model_in(arguments):
    return next((word for word in arguments.split()[:1] if word in DECODERS), None)


def flags_of_other_commands(text):
    """The flags that `text` gives to a command that it names, and that this command lacks."""
    quoted = [(name, _model_in(rest), FLAG.findall(rest)) for name, rest in _QUOTED.findall(text) if name]
    return [
        f"cap {name} {flag}" for name, model, flags in quoted for flag in flags if flag not in options_of(name, model)
    ]


def absent_flags(arguments, said):
    """What a command run with `arguments` advised in `said`, though there is no such flag."""
    name, advised = arguments[0], set(FLAG.findall(_QUOTED.sub("", said))) - set(FLAG.findall(" ".join(arguments)))
    if name not in COMMANDS:
        return []
    absent = advised - options_of(name).keys() if advised else set()
    if absent and name == "train":
        absent = absent.difference(*(options_of(name, model) for model in DECODERS))
    return sorted(absent) + flags_of_other_commands(said)
