"""`cap export`: a run with all that it needs, for use elsewhere. A format is one module and one line in `FORMATS`."""

from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from ..core.errors import require, require_choice
from ..core.outputs import output_folder
from ..infer.pipeline import CaptionSettings
from ..trained.run import Run
from .source import Export


class ExportFormat(NamedTuple):
    module: str  # has `write(export: Export, folder: Path)`, which first refuses what it cannot write
    use: str
    next: str  # the command that tries the export


FORMATS = {
    "cap": ExportFormat(".folder", "serves wherever a run does.", "cap caption PHOTO --run {out}"),
    "peft": ExportFormat(".adapter", "is the adapter of a vlm run, for transformers.", "read {out}/README.md"),
    "onnx": ExportFormat(".onnx", "runs without PyTorch.", "python {out}/caption.py PHOTO"),
}


def export(
    folder: Path,
    out: Path,
    *,
    format: str = "cap",
    split: str | None = None,
    features: Path | None = None,
    overwrite: bool = False,
    **options: Any,
) -> None:
    """`options` are those of `cap caption` that say where the run's code and weights are."""
    require_choice("--format", format, FORMATS)
    run = Run(folder)
    settings = CaptionSettings.for_run(run.config.training, options)
    run.decoder_class(settings.decoder)
    run.weights_path()
    require(out.resolve() != folder.resolve(), f"{out}: is the run itself. Choose another --out.")
    with output_folder(out, overwrite) as draft:
        import_module(FORMATS[format].module, __name__).write(Export(run, settings, split, features), draft)
