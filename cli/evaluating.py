"""`cap eval` and `cap compare`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from ..core.console import is_first_process
from ..core.errors import require, require_choice
from ..dataset import ReadSettings
from ..evaluate.comparison import compare_systems, summary
from ..evaluate.corpus import MetricSettings
from ..evaluate.runs import EvalSettings, evaluate
from ..evaluate.score_tables import comparison_text
from ..text.tables import FORMATS
from ..trained.run import Run
from .flags import Json, Overwrite, flags_of, given, show, show_json
from .scoring import METRICS_HELP, Metrics, PerImage, show_notes, show_scores

Runs = Annotated[
    list[Path] | None, typer.Option("--run", help="Default: the newest in runs/. Several make an ensemble.")
]
SPLIT_HELP = "train, val or test; karpathy-test and the like where the split is his."


@flags_of(EvalSettings, MetricSettings)
def eval_command(
    split: Annotated[str, typer.Option(help=SPLIT_HELP)],
    runs: Runs = None,
    predictions: Annotated[Path | None, typer.Option(help="Save the captions as a COCO results file.")] = None,
    metrics: Metrics = None,
    per_image: PerImage = None,
    overwrite: Overwrite = False,
    json: Json = False,
    **options: Any,
) -> None:
    """\b
    Examples:
      cap eval --split karpathy-test
      cap eval --run runs/han --run runs/cnn --split val --beam 5 --predictions val.json
    """
    outputs = {"predictions": predictions, "per_image": per_image, "overwrite": overwrite}
    if scores := evaluate(runs, split=split, metrics=metrics, **outputs, **given(options)):
        show_scores(scores, json)


@flags_of(EvalSettings, MetricSettings, ReadSettings, without=["captions"])
def compare_command(
    runs: Annotated[list[Path], typer.Argument(help="Runs and predictions files. All are tested against the first.")],
    references: Annotated[Path | None, typer.Option(help="Captions in any format. Default: the runs' own.")] = None,
    split: Annotated[str, typer.Option(help=f"For runs: {SPLIT_HELP}")] = "val",
    metrics: Annotated[str | None, typer.Option(help=f"{METRICS_HELP} Default: bleu,rouge,cider.")] = None,
    names: Annotated[str, typer.Option(help="The rows' names, with commas. Equal names are seeds of one method.")] = "",
    tokenizer: Annotated[str | None, typer.Option(metavar="ptb|chars", help="Default: by the script.")] = None,
    format: Annotated[str, typer.Option(metavar="|".join(FORMATS))] = "text",
    json: Json = False,
    **options: Any,
) -> None:
    """Gives 95% bootstrap intervals, paired tests and the settings that differ. Runs that differ only in seed become
    one row.

    \b
    Examples:
      cap compare runs/updown runs/han
      cap compare theirs.json runs/han --split test --names Theirs,HAN --format latex
      cap compare a.json b.json --references captions_val2014.json
    """
    require_choice("--format", format, FORMATS)
    for path in runs:
        require(path.exists(), f"{path}: no such run or file of predictions. Check the path.")
    comparison = compare_systems(
        [Run(path) if path.is_dir() else path for path in runs],
        split,
        given(options),
        references=references,
        metrics=metrics,
        tokenizer=tokenizer,
        names=[name.strip() for name in names.split(",")] if names else [],
    )
    if is_first_process():
        show_notes(comparison.notes, comparison.skipped)
        show_json(summary(comparison)) if json else show(comparison_text(comparison, format))
