"""`cap export`."""

from pathlib import Path
from typing import Annotated

import typer

from ..core.console import notice
from ..export import FORMATS, export
from .flags import Overwrite, given, show


def export_command(
    run: Annotated[Path, typer.Argument(help="The run's folder.")],
    out: Annotated[Path, typer.Option(help="A new folder, or an earlier export's.")],
    format: Annotated[
        str,
        typer.Option(metavar="|".join(FORMATS), help=" ".join(f"{name}: {each.use}" for name, each in FORMATS.items())),
    ] = "cap",
    split: Annotated[str | None, typer.Option(help="The model card's scores. Default: test, or else val.")] = None,
    features: Annotated[Path | None, typer.Option(help="The store for those scores, if it moved.")] = None,
    decoder: Annotated[str | None, typer.Option(help="FILE.py:CLASS, for a run of your own decoder.")] = None,
    weights: Annotated[Path | None, typer.Option(help="The backbone's weights, if they moved.")] = None,
    detector_weights: Annotated[Path | None, typer.Option(help="The detector's weights, if they moved.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """The folder's README.md is a model card, which says how to use it.

    \b
    Examples:
      cap export runs/han --out my-captioner
      cap export runs/han --out my-onnx --format onnx
    """
    options = {"decoder": decoder and [decoder], "weights": weights, "detector_weights": detector_weights}
    export(run, out, format=format, split=split, features=features, overwrite=overwrite, **given(options))
    show(str(out))
    notice("Next: " + FORMATS[format].next.format(out=out))
