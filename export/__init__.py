"""`cap export`: a run with all that it needs, for use elsewhere. A format is one module and one line in `FORMATS`."""

from importlib import import_module
from pathlib import Path

from ..core.outputs import output_folder
from ..trained.run import Run
from .destination import check_destination, unlisted_files
from .privacy import check_captions
from .settings import FORMATS, ExportSettings
from .source import Export

__all__ = ["FORMATS", "ExportSettings", "export"]


def export(run: Run, out: Path, settings: ExportSettings, *, overwrite: bool = False) -> None:
    """Writes the folder `out`. Whatever can be refused is refused before the slow work."""
    source = Export(run, settings)
    writer = import_module(FORMATS[settings.format].module, __name__)
    check_destination(out, run)
    writer.check(source)
    check_captions(source)
    with output_folder(out, overwrite, unlisted=unlisted_files(out)) as draft:
        writer.write(source, draft)
