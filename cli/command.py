"""Commands whose help is grouped into panels, and that turn a lack of memory into advice."""

import inspect
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import typer
from typer.core import TyperCommand

from ..core.errors import CapError, is_out_of_memory
from ..core.settings import flag

CONTEXT_SETTINGS = {"help_option_names": ["-h", "--help"], "max_content_width": 120}
_SETTINGS_THAT_TAKE_MEMORY = ("batch_size", "beam", "image_size", "detector_size")


class PanelCommand(TyperCommand):
    def panels(self, ctx: Any) -> dict[str, list[tuple[str, str]]]:
        """Each panel's flags with their help. Arguments and the common flags come first."""
        panels = defaultdict(list, Arguments=[], Options=[])
        for parameter in self.get_params(ctx):
            if record := parameter.get_help_record(ctx):
                usual_title = "Arguments" if parameter.param_type_name == "argument" else "Options"
                panels[getattr(parameter, "rich_help_panel", None) or usual_title].append(record)
        return {title: records for title, records in panels.items() if records}

    def format_options(self, ctx: Any, formatter: Any) -> None:
        for title, records in self.panels(ctx).items():
            with formatter.section(title):
                formatter.write_dl(records)

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except (MemoryError, RuntimeError) as error:
            if not is_out_of_memory(error):
                raise
            raise CapError(self._memory_advice()) from error

    def _memory_advice(self) -> str:
        """Names only flags that this command has."""
        names = {parameter.name for parameter in self.params}
        remedies = ["Close other programs"]
        if costly_flags := [flag(name) for name in _SETTINGS_THAT_TAKE_MEMORY if name in names]:
            remedies.append(f"lower {' or '.join(costly_flags)}")
        if "device" in names:
            remedies.append("use another --device")
        return f"Out of memory. {', or '.join(remedies)}."


def new_app(**options: Any) -> typer.Typer:
    """A Typer with plain-text help. `options` are Typer's."""
    defaults: dict[str, Any] = {
        "add_completion": False,
        "no_args_is_help": True,
        "rich_markup_mode": None,
        "pretty_exceptions_enable": False,
        "context_settings": CONTEXT_SETTINGS,
    }
    return typer.Typer(**defaults | options)


def add_command(app: typer.Typer, name: str, function: Callable[..., None], summary: str) -> None:
    """The help is the summary, followed by the function's docstring."""
    description = f"{summary}\n\n{inspect.getdoc(function) or ''}"
    register = app.command(
        name, cls=PanelCommand, short_help=summary, help=description, context_settings=CONTEXT_SETTINGS
    )
    register(function)


def build_command(name: str, function: Callable[..., None], summary: str) -> Any:
    """The function as one command, for a group that makes its commands when they are asked for."""
    app = new_app()
    add_command(app, name, function, summary)
    return typer.main.get_command(app)
