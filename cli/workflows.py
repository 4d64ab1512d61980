"""`cap demo` and `cap report`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from ..core.errors import shell_command
from ..evaluate.comparison import ConfiguredRun
from ..evaluate.runs import EvalSettings
from ..trained.run import Run
from ..workflows.demo.walkthrough import demo
from .app import load_command
from .evaluating import SPLIT_HELP, split_names
from .flags import Overwrite, flags_of, given, show


def demo_command(
    out: Annotated[Path, typer.Option(help="Where its files go.")] = Path("demo"), overwrite: Overwrite = False
) -> None:
    """It draws captioned scenes, extracts, trains, scores unseen scenes and saves an image of the attention, printing
    each command that it runs. The first run downloads about 50 MB of weights.

    \b
    Example:
      cap demo --out demo
    """
    demo(out, _run_command, show, overwrite=overwrite)


def _run_command(arguments: list[str]) -> None:
    show(f"\n$ {shell_command('cap', *arguments)}")
    status = load_command(arguments[0]).main(arguments[1:], f"cap {arguments[0]}", standalone_mode=False)
    if status:  # such as training that was stopped by a signal
        raise typer.Exit(status)


@flags_of(EvalSettings, without=["captions"])
def report_command(
    runs: Annotated[list[Path], typer.Argument(help="The gallery shows the first one's attention.")],
    out: Annotated[Path, typer.Option(help="The HTML file.")] = Path("report.html"),
    split: Annotated[str, typer.Option(help=SPLIT_HELP)] = "val",
    names: Annotated[str, typer.Option(help="What the page calls the runs, with commas.")] = "",
    overwrite: Overwrite = False,
    **options: Any,
) -> None:
    """The page needs no other file. In its gallery, pointing at a word shows what the model attended to.

    \b
    Example:
      cap report runs/han runs/cnn --out report.html
    """
    from ..pages.report.reporting import write_report  # matplotlib would slow the demo's start

    configured = [ConfiguredRun.of(Run(folder), given(options)) for folder in runs]
    write_report(configured, out, split=split, names=split_names(names), overwrite=overwrite)
    show(str(out))
