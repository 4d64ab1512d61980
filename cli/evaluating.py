"""`cap eval` and `cap compare`."""

from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Any

import typer

from ..core.console import is_first_process
from ..core.errors import require, require_choice, short_list
from ..core.settings import flag
from ..dataset import ReadSettings
from ..evaluate.comparison import METRICS, ComparisonSettings, ConfiguredRun, compare
from ..evaluate.corpus import MetricSettings
from ..evaluate.metrics import choose_metrics
from ..evaluate.runs import EvalSettings, evaluate
from ..evaluate.score_tables import comparison_text
from ..text.tables import FORMATS
from ..trained.hub import locate_run
from ..trained.run import Run
from .flags import Json, Overwrite, flags_of, given, show, show_json
from .scoring import METRICS_HELP, NOT_FOR_SCORING, Metrics, PerImage, Tokenizer, show_notes, show_scores

Runs = Annotated[
    list[Path] | None,
    typer.Option("--run", help="A folder or hf:USER/NAME. Default: the newest in runs/. Several make an ensemble."),
]
Format = Annotated[str, typer.Option(metavar="|".join(FORMATS), help="Of the table.")]
SPLIT_HELP = "train, val or test; karpathy-test and the like where the split is Karpathy's."


@flags_of(EvalSettings, MetricSettings)
def eval_command(
    split: Annotated[str, typer.Option(help=SPLIT_HELP)],
    runs: Runs = None,
    predictions: Annotated[Path | None, typer.Option(help="Save the captions as a COCO results file.")] = None,
    metrics: Metrics = None,
    baselines: Annotated[bool, typer.Option("--baselines", help="Also score captions that take no training.")] = False,
    by: Annotated[str | None, typer.Option(metavar="COLUMN", help="Also score each value of this column.")] = None,
    per_image: PerImage = None,
    overwrite: Overwrite = False,
    json: Json = False,
    **options: Any,
) -> None:
    """Images that the run or its parents trained on are left out of val and test.

    \b
    Examples:
      cap eval --split karpathy-test
      cap eval --split val --baselines --by category
      cap eval --run runs/han --run runs/cnn --split val --beam 5 --predictions val.json
    """
    scores = evaluate(
        runs,
        split=split,
        metrics=metrics,
        baselines=baselines,
        by=by,
        predictions=predictions,
        per_image=per_image,
        overwrite=overwrite,
        **given(options),
    )
    if scores:
        show_scores(scores, json)


@flags_of(EvalSettings, MetricSettings, ReadSettings, without=["captions", *NOT_FOR_SCORING])
def compare_command(
    runs: Annotated[list[Path], typer.Argument(help="Runs and predictions files. All are tested against the first.")],
    references: Annotated[Path | None, typer.Option(help="Captions in any format. Default: the runs' own.")] = None,
    split: Annotated[str | None, typer.Option(help=f"For runs: {SPLIT_HELP} Default: val.")] = None,
    metrics: Annotated[str | None, typer.Option(help=f"{METRICS_HELP} Default: {','.join(METRICS)}.")] = None,
    names: Annotated[str, typer.Option(help="The rows' names, with commas. Equal names are seeds of one method.")] = "",
    tokenizer: Tokenizer = None,
    format: Format = "text",
    json: Json = False,
    **options: Any,
) -> None:
    """Gives 95% bootstrap intervals, paired tests and the settings that differ. Only images that no run trained on
    count. Runs that differ only in seed become one row.

    \b
    Examples:
      cap compare runs/updown runs/han
      cap compare theirs.json runs/han --split test --names Theirs,HAN --format latex
      cap compare a.json b.json --references captions_val2014.json
    """
    require_choice("--format", format, FORMATS)
    require(format == "text" or not json, f"--format {format}: is for a table, not for --json. Give one.")
    runs = [locate_run(path) for path in runs]
    for path in runs:
        require(path.exists(), f"{path}: no such run or file of predictions. Check the path.")
    flags = given(options)
    if not any(path.is_dir() for path in runs):
        for_runs = {"split", *EvalSettings.names()} - set(MetricSettings.names())
        _refuse(given({"split": split}) | flags, for_runs, "only for runs, and these are files of predictions")
    if not references and all(path.is_dir() for path in runs):
        _refuse(flags, ReadSettings.names(), "only for reading files, and these are runs")

    sources = [ConfiguredRun.of(Run(path), flags) if path.is_dir() else path for path in runs]
    settings = ComparisonSettings(
        split=split or "val",
        references=references,
        metrics=choose_metrics(METRICS if metrics is None else metrics),
        tokenizer=tokenizer,
        names=split_names(names),
        scoring=MetricSettings.pick(flags),
        reading=ReadSettings.pick(flags),
    )
    comparison = compare(sources, settings)
    if not is_first_process():
        return
    show_notes(comparison.notes, comparison.skipped)
    if json:
        show_json(comparison.to_json())
    else:
        show(comparison_text(comparison, format))


def split_names(names: str) -> list[str]:
    return [name.strip() for name in names.split(",")] if names else []


def _refuse(flags: Collection[str], unused: Collection[str], reason: str) -> None:
    ignored = [flag(name) for name in flags if name in unused]
    require(not ignored, f"{short_list(ignored)}: {reason}. Leave that out.")
