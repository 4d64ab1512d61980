"""Reading images, and the command line of `caption.py`."""

import argparse
import re
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import IO, Any

from PIL import Image

from ...models.context_text import MAX_CHARACTERS, instruction, is_overlong, parse_pairs, pick_values, unknown_names
from ...vision.pixels import readable_formats, upright_rgb

ImageSource = str | Path | IO[bytes] | Image.Image


def read_image(source: ImageSource) -> Image.Image:
    """The pixels that cap would give the model: upright 8-bit RGB, with anything transparent laid on white."""
    if isinstance(source, Image.Image):
        return upright_rgb(source)
    with Image.open(source, formats=readable_formats()) as image:
        return upright_rgb(image)


def read_context(columns: Sequence[str], context: Mapping[str, object] | None) -> dict[str, str]:
    """Each column's value. Raises a ValueError for a name that the model was not trained with."""
    given = {name: "" if value is None or value != value else str(value) for name, value in (context or {}).items()}
    if unknown := unknown_names(given, columns):
        raise ValueError(f"There is no context called {unknown[0]}. The model reads: {', '.join(columns) or 'none'}.")
    if any(map(is_overlong, given.values())):
        warnings.warn(f"A value of the context is cut to {MAX_CHARACTERS} characters.", stacklevel=2)
    return pick_values(given, columns)


def write_instruction(prompt: str, columns: Sequence[str], context: Mapping[str, object] | None) -> str:
    """The text that follows the image."""
    return instruction(prompt, read_context(columns, context))


def new_parser(*, context: bool = False) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description="Prints a path, a tab and a caption for each image.")
    parser.add_argument("images", nargs="+", metavar="IMAGE")
    if context:
        parser.add_argument(
            "--context", action="append", default=[], metavar="NAME=VALUE", help="for a model that reads context"
        )
    return parser


def caption_with_context(load: Callable[[], Any]) -> int | str:
    """The whole command line of a captioner that takes context. Returns what to exit with."""
    arguments = new_parser(context=True).parse_args()
    try:
        context = parse_pairs(arguments.context)
        return print_captions(arguments.images, partial(load().caption, context=context))
    except ValueError as error:
        return f"Error: {error}"


def print_captions(paths: list[str], caption: Callable[[Image.Image], str]) -> int:
    """Returns the exit status, which is 1 if an image could not be read."""
    status = 0
    for path in paths:
        try:
            image = read_image(path)
        except Exception as error:  # Pillow's decoders raise nearly every kind
            print(_printable(f"Skipped {path}: {error}"), file=sys.stderr)
            status = 1
        else:
            print(_printable(path), _printable(caption(image)), sep="\t", flush=True)
    return status


def _printable(text: str) -> str:
    """Spells out control characters, so that a file's name cannot drive the terminal or forge a line."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", lambda match: ascii(match[0])[1:-1], text)
