"""The table of commands, and what becomes of errors."""

import inspect
import sys
from collections.abc import Callable, Collection, Sequence
from importlib import import_module
from typing import Annotated, NoReturn

import typer

from ..core.console import printable, show_notices
from ..core.errors import CapError, is_out_of_memory
from ..core.settings import flag
from .flags import add_command, new_app
from .process import tune_process

# A command's module, and its line in `cap --help`. Only the one that runs is imported, since torch takes seconds.
COMMANDS = {
    "demo": ("workflows", "Try the whole pipeline on drawn scenes."),
    "download": ("stores", "Fetch COCO or Flickr8k with its split."),
    "extract": ("extracting", "Compute features for a data set, once."),
    "import": ("extracting", "Add object features computed elsewhere."),
    "info": ("stores", "Describe a store or a run."),
    "drop": ("extracting", "Remove a feature set and free its disk."),
    "train": ("training", "Train a decoder from a store."),
    "eval": ("evaluating", "Caption a split and score it."),
    "score": ("scoring", "Score anyone's captions."),
    "caption": ("captioning", "Caption photographs or folders."),
    "review": ("reviewing", "Make one HTML page to check and correct captions."),
    "export": ("captioning", "Pack a run with all its weights, for use offline."),
    "compare": ("evaluating", "Set runs side by side, with significance."),
    "ablate": ("training", "Redo a table from the papers on your data."),
    "report": ("workflows", "Make one HTML page of curves, scores and captions."),
}
_WITH_MODEL_FLAGS = ("train", "ablate")  # their flags depend on their first argument
_COSTLY = ("batch_size", "beam", "image_size", "detector_size")  # settings that take memory


def _version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"cap {version('cap-captioning')}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Train image captioners from cached features.

    \b
    Example:
      cap extract data/flickr8k --preset laptop
      cap train han --features data/flickr8k.h5
      cap eval --split test
    """


def load_command(name: str, arguments: list[str]) -> Callable[..., None]:
    command = getattr(import_module(f".{COMMANDS[name][0]}", __package__), f"{name}_command")
    return command(arguments) if name in _WITH_MODEL_FLAGS else command


def _run(arguments: list[str]) -> None:
    app, asked = new_app(), arguments[0] if arguments else ""
    app.callback()(_root)
    command = load_command(asked, arguments[1:]) if asked in COMMANDS else None
    for name, (_, summary) in COMMANDS.items():
        add_command(app, name, command if command and name == asked else lambda: None, summary)
    try:
        app(arguments, prog_name="cap")
    except (MemoryError, RuntimeError) as error:
        if not (command and is_out_of_memory(error)):
            raise
        raise CapError(_memory_advice(inspect.signature(command).parameters)) from error


def _memory_advice(own: Collection[str]) -> str:
    """Names only flags that the command has."""
    remedies = ["Close other programs"]
    if costly := [flag(name) for name in _COSTLY if name in own]:
        remedies.append(f"lower {' or '.join(costly)}")
    if "device" in own:
        remedies.append("use another --device")
    return f"Out of memory. {', or '.join(remedies)}."


def _fail(message: str) -> NoReturn:
    print(f"Error: {printable(message)}", file=sys.stderr)
    sys.exit(1)


def main(arguments: Sequence[str] | None = None) -> None:
    if reconfigure := getattr(sys.stdout, "reconfigure", None):
        reconfigure(errors="backslashreplace")  # a Windows pipe cannot spell every script
    tune_process()
    show_notices()
    try:
        _run(list(sys.argv[1:] if arguments is None else arguments))
    except CapError as error:
        _fail(str(error))
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}." if error.filename else str(error))
    except KeyboardInterrupt:
        sys.exit(130)
