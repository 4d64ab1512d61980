"""Writes `docs/reference.md` from the commands' help and the Python signatures. `make reference` runs it."""

import inspect
import pkgutil
import re
from pathlib import Path
from typing import Any

import typer

from cap.cli.app import COMMANDS, load_command

PAGE = Path(__file__).with_name("reference.md")
INTRODUCTION = """# Reference

Every flag and every public Python signature. `make reference` generates this page from the code, and
`cap COMMAND --help` prints the same flags with examples.
"""
PYTHON_NAMES = [
    "cap.extract:extract",
    "cap.extract:add",
    "cap.extract:import_features",
    "cap.extract:drop",
    "cap.train:train",
    "cap.evaluate.runs:evaluate",
    "cap.evaluate:score",
    "cap.infer:Captioner.load",
    "cap.infer:Captioner.caption",
    "cap.infer:Captioner.caption_with_confidence",
    "cap.infer:Captioner.candidates",
    "cap.infer:Captioner.explain",
    "cap.core.store:FeatureStore",
    "cap.core.store:FeatureStore.rows",
    "cap.core.store:FeatureStore.captions",
    "cap.core.store:FeatureStore.columns",
    "cap.core.store:FeatureStore.image_path",
    "cap.core.store:FeatureStore.read",
    "cap.core.store:FeatureStore.describe",
    "cap.models:check_decoder",
]

Flags = dict[str, str]  # each flag's help


def flags_of(command: Any) -> Flags:
    """Read from the parameters, since Typer's own formatting changes between its versions."""
    flags = {}
    for parameter in command.params:
        if getattr(parameter, "hidden", False):
            continue
        if parameter.param_type_name == "argument":
            name = parameter.name.upper()
        else:
            name = " / ".join([*parameter.opts, *parameter.secondary_opts])
        text = parameter.help or ""
        if "|" in (parameter.metavar or ""):
            text += f" One of {parameter.metavar.replace('|', ', ')}."
        if parameter.default and not callable(parameter.default):
            text += f" Default: {parameter.default}."
        flags[name] = text.strip()
    return flags


def table(flags: Flags) -> str:
    lines = ["| flag | meaning |", "| --- | --- |"]
    for name, text in flags.items():
        escaped = re.sub(r"([|*<])", r"\\\1", text)
        lines.append(f"| `{name}` | {escaped} |")
    return "\n".join(lines) + "\n"


def command_sections(name: str) -> list[str]:
    command = load_command(name)
    heading = f"## cap {name}\n\n{COMMANDS[name].summary}\n"
    if not hasattr(command, "list_commands"):
        return [heading, table(flags_of(command))]
    context = typer.Context(command)
    members = {member: flags_of(command.get_command(context, member)) for member in command.list_commands(context)}
    (first_name, first_flags), *others = members.items()
    sections = [heading, f"### cap {name} {first_name}\n", table(first_flags)]
    for member, flags in others:
        different = {flag: text for flag, text in flags.items() if first_flags.get(flag) != text}
        absent = ", ".join(f"`{flag.partition(' ')[0]}`" for flag in first_flags if flag not in flags)
        without = f", without {absent}" if absent else ""
        sections += [f"### cap {name} {member}\n\nAs `{first_name}`{without}.\n"]
        sections += [table(different)] if different else []
    return sections


def python_section(name: str) -> str:
    member = pkgutil.resolve_name(name)
    signature = inspect.signature(member)
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in signature.parameters.values()
        if parameter.name != "self" and not parameter.name.startswith("_")
    ]
    call = signature.replace(parameters=parameters, return_annotation=signature.empty)
    summary = " ".join((inspect.getdoc(member) or "").partition("\n\n")[0].split())
    return f"`{name.replace(':', '.')}{call}`\n\n{summary}\n"


def reference() -> str:
    commands = [section for name in COMMANDS for section in command_sections(name)]
    return "\n".join([INTRODUCTION, *commands, "## Python\n", *map(python_section, PYTHON_NAMES)])


if __name__ == "__main__":
    PAGE.write_text(reference(), "utf-8")
