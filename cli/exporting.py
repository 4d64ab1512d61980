"""`cap export`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from ..core.console import notice
from ..export import ExportSettings, export
from ..export.hints import trial_command
from ..trained.run import Run
from .flags import Overwrite, flags_of, given, show


@flags_of(ExportSettings)
def export_command(
    run: Annotated[Path, typer.Argument(help="The run's folder.")],
    out: Annotated[Path, typer.Option(help="A new folder, or an earlier export's.")],
    overwrite: Overwrite = False,
    **options: Any,
) -> None:
    """The folder's README.md is a model card, which says how to use it.

    \b
    Examples:
      cap export runs/han --out my-captioner
      cap export runs/han --out my-onnx --format onnx
    """
    opened = Run(run)
    settings = ExportSettings(**given(options))
    export(opened, out, settings, overwrite=overwrite)
    show(str(out))
    notice(f"Next: {trial_command(opened, out, settings)}")
