"""Flags that follow from dataclasses of settings, and printing."""

import dataclasses
import inspect
import json
import typing
from collections.abc import Callable, Collection, Mapping
from typing import Annotated, Any, TypeVar

import typer

from ..core.console import printable
from ..core.settings import Settings, flag, is_repeatable, types_of

Command = TypeVar("Command", bound=Callable[..., None])

Json = Annotated[bool, typer.Option("--json", help="Print one JSON value.")]
Overwrite = Annotated[
    bool, typer.Option("--overwrite", help="Replace files that cap did not write, or that were edited.")
]


def flags_of(
    *classes: type[Settings], without: Collection[str] = (), defaults: Mapping[str, Any] | None = None
) -> Callable[[Command], Command]:
    """Gives a command a flag for each setting. Its `**options` then hold them all, None where not given.

    `defaults` are values, or descriptions of them, that the help shows in place of the dataclass's.
    """

    def decorate(command: Command) -> Command:
        signature = inspect.signature(command)
        parameters = {name: own for name, own in signature.parameters.items() if own.kind != own.VAR_KEYWORD}
        for settings in classes:
            hints = typing.get_type_hints(settings)
            for field in dataclasses.fields(settings):
                if field.name in parameters or field.name in without or field.metadata.get("hidden"):
                    continue
                default = (defaults or {}).get(field.name, field.default)
                parameters[field.name] = _parameter(field, hints[field.name], default)
        vars(command)["__signature__"] = signature.replace(parameters=list(parameters.values()))
        command.__annotations__ = {name: parameter.annotation for name, parameter in parameters.items()}
        return command

    return decorate


def _parameter(field: dataclasses.Field[Any], hint: Any, default: Any) -> inspect.Parameter:
    value_type = list[str] if is_repeatable(hint) else types_of(hint)[0]
    name = flag(field.name)
    choices = field.metadata.get("choices")
    option = typer.Option(
        f"{name}/--no-{name[2:]}" if value_type is bool else name,
        help=_help_with_default(field.metadata.get("help", ""), default),
        metavar="|".join(choices) if choices else None,
        rich_help_panel=field.metadata.get("panel"),
        show_default=False,
    )
    annotation = Annotated[value_type | None, option]
    return inspect.Parameter(field.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def _help_with_default(text: str, default: Any) -> str:
    if default in (None, (), "") or "Default:" in text:
        return text
    if isinstance(default, bool):
        default = "on" if default else "off"
    return f"{text} Default: {default}".removesuffix(".") + "."


def given(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value not in (None, [])}


def show(text: str) -> None:
    print(printable(text), flush=True)


def show_json(value: Any) -> None:
    print(json.dumps(value, indent=1))
