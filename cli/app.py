"""The table of commands, and what becomes of errors."""

import difflib
import sys
from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple, NoReturn

import typer
from typer.core import TyperGroup

from ..core.console import printable, show_notices
from ..core.errors import CapError
from .command import build_command, new_app
from .process import exit_on_sigterm, import_for_good, tune_process


class CommandEntry(NamedTuple):
    module: str  # has `<name>_command`: a function, or a Typer with subcommands
    panel: str
    summary: str


_LOOP = "From images to a model"
_SCORES = "Scores"
_DATA = "Data sets and stores"

COMMANDS = {
    "demo": CommandEntry("workflows", _LOOP, "Try the whole pipeline on drawn scenes."),
    "extract": CommandEntry("extracting", _LOOP, "Compute a data set's image features, once, into a store."),
    "train": CommandEntry("training", _LOOP, "Train a decoder from a store."),
    "caption": CommandEntry("captioning", _LOOP, "Caption images or folders."),
    "review": CommandEntry("reviewing", _LOOP, "Make one HTML page to check and correct captions."),
    "add": CommandEntry("extracting", _LOOP, "Add a batch of images or corrected captions to a store."),
    "distill": CommandEntry("distilling", _LOOP, "Train a small, fast model from a run and images without captions."),
    "export": CommandEntry("exporting", _LOOP, "Pack a run with all its weights, for use elsewhere."),
    "serve": CommandEntry("serving", _LOOP, "Serve a run over HTTP, with a page and OpenAI's API."),
    "eval": CommandEntry("evaluating", _SCORES, "Caption a split and score it."),
    "compare": CommandEntry("evaluating", _SCORES, "Set runs side by side, with significance tests."),
    "report": CommandEntry("workflows", _SCORES, "Make one HTML page of curves, scores and captions."),
    "score": CommandEntry("scoring", _SCORES, "Score anyone's captions."),
    "ablate": CommandEntry("ablating", _SCORES, "Redo a table from the papers on your data."),
    "download": CommandEntry("stores", _DATA, "Fetch COCO or Flickr8k with its split."),
    "import": CommandEntry("extracting", _DATA, "Add object features computed elsewhere."),
    "info": CommandEntry("stores", _DATA, "Describe a store or a run."),
    "drop": CommandEntry("extracting", _DATA, "Remove a feature set and free its disk space."),
}


def load_command(name: str) -> Any:
    entry = COMMANDS[name]
    definition = getattr(import_for_good(f"{__package__}.{entry.module}"), f"{name}_command")
    if isinstance(definition, typer.Typer):
        return typer.main.get_group(definition)
    return build_command(name, definition, entry.summary)


class _LazyGroup(TyperGroup):
    """Imports only the command that runs, since importing torch takes seconds."""

    def list_commands(self, ctx: Any) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        if cmd_name in COMMANDS:
            return load_command(cmd_name)
        if close := difflib.get_close_matches(cmd_name, COMMANDS, n=1):
            ctx.fail(f"No such command {cmd_name!r}. Did you mean {close[0]!r}?")
        return None

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        for panel in (_LOOP, _SCORES, _DATA):
            with formatter.section(panel):
                formatter.write_dl([(name, entry.summary) for name, entry in COMMANDS.items() if entry.panel == panel])


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"cap {version('cap-captioning')}")
        raise typer.Exit


app = new_app(cls=_LazyGroup)


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Train image captioners from cached features.

    \b
    Example:
      cap extract my-photos --preset vlm
      cap train vlm --features data/my-photos.h5
      cap caption cat.jpg
    """


def _fail(message: str) -> NoReturn:
    print(f"Error: {printable(message)}", file=sys.stderr)
    sys.exit(1)


def main(arguments: Sequence[str] | None = None) -> None:
    """Without `arguments`, Typer reads the process's own, and on Windows expands their wildcards."""
    if reconfigure := getattr(sys.stdout, "reconfigure", None):
        reconfigure(errors="backslashreplace")  # a Windows pipe cannot spell every script
    tune_process()
    show_notices()
    try:
        with exit_on_sigterm():
            app(arguments, prog_name="cap")
    except CapError as error:
        _fail(str(error))
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}." if error.filename else str(error))
    except KeyboardInterrupt:
        sys.exit(130)
