"""Flags that follow from dataclasses of settings, and printing."""

import dataclasses
import inspect
import json
import typing
from collections.abc import Callable, Collection, Sequence
from typing import Annotated, Any, TypeVar

import typer

from ..core.console import printable
from ..core.settings import Settings, flag

Command = TypeVar("Command", bound=Callable[..., None])

Json = Annotated[bool, typer.Option("--json", help="Print one JSON value.")]
Overwrite = Annotated[
    bool, typer.Option("--overwrite", help="Replace files that cap did not write, or that were edited.")
]


def new_app() -> typer.Typer:
    return typer.Typer(
        add_completion=False,
        no_args_is_help=True,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
    )


def add_command(app: typer.Typer, name: str, command: Callable[..., None], summary: str) -> None:
    app.command(name, short_help=summary, help=f"{summary}\n\n{inspect.getdoc(command) or ''}")(command)


def flags_of(*classes: type[Settings], without: Collection[str] = ()) -> Callable[[Command], Command]:
    """Gives a command a flag for each setting. Its `**options` then hold them all, None where not given."""

    def decorate(command: Command) -> Command:
        signature = inspect.signature(command)
        parameters = [each for each in signature.parameters.values() if each.kind != each.VAR_KEYWORD]
        taken = {*without, *signature.parameters}
        for settings in classes:
            hints = typing.get_type_hints(settings)
            fields = [field for field in dataclasses.fields(settings) if field.name not in taken]
            parameters += [_parameter(field, hints[field.name]) for field in fields]
            taken.update(field.name for field in fields)
        command.__signature__ = signature.replace(parameters=parameters)  # pyright: ignore[reportFunctionMemberAccess]
        command.__annotations__ = {each.name: each.annotation for each in parameters}
        return command

    return decorate


def _parameter(field: dataclasses.Field[Any], hint: Any) -> inspect.Parameter:
    kind, name = (typing.get_args(hint) or (hint,))[0], flag(field.name)
    text, choices = field.metadata.get("help", ""), field.metadata.get("choices")
    if field.default not in (None, ()) and "Default:" not in text:
        text += f" Default: {('on' if field.default else 'off') if kind is bool else field.default}."
    if typing.get_origin(hint) is Sequence:
        kind = list[str]
    names = f"{name}/--no-{name[2:]}" if kind is bool else name
    option = typer.Option(names, help=text, metavar="|".join(choices) if choices else None, show_default=False)
    return inspect.Parameter(
        field.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind | None, option]
    )


def given(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value not in (None, [])}


def show(text: str) -> None:
    print(printable(text), flush=True)


def show_json(value: Any) -> None:
    print(json.dumps(value, indent=1))
