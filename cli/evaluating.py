"""`cap eval` and `cap compare`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from ..core.console import is_first_process
from ..core.errors import require_choice
from ..core.tables import FORMATS, render
from ..evaluate.comparison import SHOWN, Compared, compare, p_value, summary, with_interval
from ..evaluate.runs import EvalSettings, evaluate
from ..trained.run import open_runs
from .flags import Json, Metrics, flags_of, given, show, show_json
from .scoring import show_scores

Runs = Annotated[
    list[Path] | None, typer.Option("--run", help="Default: the newest in runs/. Several make an ensemble.")
]
SPLIT_HELP = "train, val or test; karpathy-test and the like where the split is his."


@flags_of(EvalSettings)
def eval_command(
    split: Annotated[str, typer.Option(help=SPLIT_HELP)],
    runs: Runs = None,
    predictions: Annotated[Path | None, typer.Option(help="Save the captions as a COCO results file.")] = None,
    metrics: Metrics = None,
    json: Json = False,
    **options: Any,
) -> None:
    """\b
    Examples:
      cap eval --split karpathy-test
      cap eval --run runs/han --run runs/cnn --split val --beam 5 --predictions val.json
    """
    if scores := evaluate(runs, split=split, metrics=metrics, predictions=predictions, **given(options)):
        show_scores(scores, json)


@flags_of(EvalSettings, without=["captions"])
def compare_command(
    runs: Annotated[list[Path], typer.Argument(help="The first is the one that the others are tested against.")],
    split: Annotated[str, typer.Option(help=SPLIT_HELP)] = "val",
    format: Annotated[str, typer.Option(metavar="|".join(FORMATS))] = "text",
    json: Json = False,
    **options: Any,
) -> None:
    """Gives 95% bootstrap intervals, paired tests, the settings that differ, and the spread between seeds.

    \b
    Example:
      cap compare runs/updown runs/han
    """
    require_choice("--format", format, FORMATS)
    compared = compare(open_runs(runs), split, given(options))
    if is_first_process():
        show_json(summary(compared)) if json else show(_comparison_text(compared, format))


def _comparison_text(compared: list[Compared], format: str) -> str:
    found, names = summary(compared), [str(each.run.folder) for each in compared]
    rows = [["run", *SHOWN, "p (Bleu_4)", "p (CIDEr)"]]
    for name, estimate in zip(names, (each.estimate for each in compared), strict=True):
        rows.append(
            [name, *(with_interval(estimate, key) for key in SHOWN), p_value(estimate, "Bleu_4"), p_value(estimate)]
        )
    if format == "csv":
        return render(rows, format)
    parts = [f"{found['images']:,} images; scores ×100 with 95% intervals; p against {names[0]}", render(rows, format)]
    if found["differences"]:
        rows = [
            [key, *("" if value is None else str(value) for value in values)]
            for key, values in found["differences"].items()
        ]
        parts.append(render([["setting", *names], *rows], format))
    for spread in found["seeds"]:
        figures = (f"{key} {100 * spread['mean'][key]:.1f} ± {100 * spread['deviation'][key]:.1f}" for key in SHOWN)
        parts.append(
            f"Mean and standard deviation over the seeds of {', '.join(spread['runs'])}:\n{', '.join(figures)}"
        )
    signatures = [f"Signature of {name}: {each.signature}" for name, each in zip(names, compared, strict=True)]
    return "\n\n".join([*parts, "\n".join(signatures)])
