"""`cap score`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from ..core.console import notice
from ..dataset import ReadSettings
from ..evaluate import Scores, score
from ..evaluate.corpus import MetricSettings
from ..evaluate.metrics import DEFAULT_METRICS, METRICS
from ..text.tables import render
from .flags import Json, Overwrite, flags_of, given, show, show_json

METRICS_HELP = f"With commas, any of {', '.join(METRICS)}."
Metrics = Annotated[str | None, typer.Option(help=f"{METRICS_HELP} Default: {','.join(DEFAULT_METRICS)}.")]
PerImage = Annotated[Path | None, typer.Option(metavar="FILE.csv", help="Save each image's caption and scores.")]


@flags_of(MetricSettings, ReadSettings)
def score_command(
    predictions: Annotated[Path, typer.Argument(help="A COCO results file, or one caption an image in any format.")],
    references: Annotated[Path | None, typer.Option(help="Captions in any annotation format.")] = None,
    metrics: Metrics = None,
    tokenizer: Annotated[str, typer.Option(metavar="ptb|chars", help="chars is for scripts without spaces.")] = "ptb",
    per_image: PerImage = None,
    overwrite: Overwrite = False,
    json: Json = False,
    **options: Any,
) -> None:
    """Only SPICE needs Java. clipscore, chair and diversity also work without references.

    \b
    Examples:
      cap score results.json --references captions_val2014.json
      cap score captions.csv --metrics clipscore --images photos --per-image scores.csv
    """
    outputs = {"per_image": per_image, "overwrite": overwrite}
    show_scores(score(predictions, references, metrics=metrics, tokenizer=tokenizer, **outputs, **given(options)), json)


def show_notes(notes: Sequence[str], skipped: Mapping[str, str]) -> None:
    for note in notes:
        notice(note)
    for name, reason in skipped.items():
        notice(f"No {name}: {reason}")


def show_scores(scores: Scores, json: bool) -> None:
    show_notes(scores.notes, scores.skipped)
    if json:
        show_json(scores.to_json())
    elif scores.scores:
        values = [str(value) if isinstance(value, int) else f"{100 * value:.1f}" for value in scores.scores.values()]
        ranges = {name: f"({100 * low:.1f}–{100 * high:.1f})" for name, (low, high) in scores.intervals.items()}
        rows = [list(scores.scores), values]
        if ranges:
            rows.append([ranges.get(name, "") for name in scores.scores])
        show(f"{scores.images:,} images, scores ×100{', with 95% intervals' if ranges else ''}")
        show(render(rows))
        show(f"Signature: {scores.signature}")
