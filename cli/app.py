"""The table of commands, and what becomes of errors."""

import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Annotated, NoReturn

import typer

from ..core.console import printable
from ..core.errors import CapError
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
    "export": ("captioning", "Pack a run with all its weights, for use offline."),
    "compare": ("evaluating", "Set runs side by side, with significance."),
    "ablate": ("training", "Redo a table from the papers on your data."),
    "report": ("workflows", "Make one HTML page of curves, scores and captions."),
}
_WITH_MODEL_FLAGS = ("train", "ablate")  # their flags depend on their first argument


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


def _run(arguments: list[str]) -> None:
    app, asked = new_app(), arguments[0] if arguments else None
    app.callback()(_root)
    for name, (module, summary) in COMMANDS.items():
        command = lambda: None  # noqa: E731
        if name == asked:
            command = getattr(import_module(f".{module}", __package__), f"{name}_command")
            command = command(arguments[1:]) if name in _WITH_MODEL_FLAGS else command
        add_command(app, name, command, summary)
    app(arguments, prog_name="cap")


def _fail(message: str) -> NoReturn:
    print(f"Error: {printable(message)}", file=sys.stderr)
    sys.exit(1)


def main(arguments: Sequence[str] | None = None) -> None:
    if reconfigure := getattr(sys.stdout, "reconfigure", None):
        reconfigure(errors="backslashreplace")  # a Windows pipe cannot spell every script
    tune_process()
    try:
        _run(list(sys.argv[1:] if arguments is None else arguments))
    except CapError as error:
        _fail(str(error))
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}." if error.filename else str(error))
    except KeyboardInterrupt:
        sys.exit(130)
    except (MemoryError, RuntimeError) as error:
        if not isinstance(error, MemoryError) and not any(
            sign in str(error) for sign in ("out of memory", "allocate memory")
        ):
            raise
        _fail("Out of memory. Lower --batch-size, --beam or --image-size, or use another --device.")
