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
Tokenizer = Annotated[
    str | None, typer.Option(metavar="ptb|chars", help="Default: chars for scripts without spaces, otherwise ptb.")
]
NOT_FOR_SCORING = ("group_column", "sidecar_captions")  # of `ReadSettings`


@flags_of(MetricSettings, ReadSettings, without=NOT_FOR_SCORING)
def score_command(
    predictions: Annotated[Path, typer.Argument(help="A COCO results file, or one caption an image in any format.")],
    references: Annotated[Path | None, typer.Option(help="Captions in any annotation format.")] = None,
    metrics: Metrics = None,
    tokenizer: Tokenizer = None,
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
    scores = score(
        predictions,
        references,
        metrics=metrics,
        tokenizer=tokenizer,
        per_image=per_image,
        overwrite=overwrite,
        **given(options),
    )
    show_scores(scores, json)


def show_notes(notes: Sequence[str], skipped: Mapping[str, str]) -> None:
    for note in notes:
        notice(note)
    for name, reason in skipped.items():
        notice(f"No {name}: {reason}")


def show_scores(scores: Scores, json: bool) -> None:
    show_notes(scores.notes, scores.skipped)
    if json:
        show_json(scores.to_json())
        return
    if not scores.scores:
        return
    heading = f"{scores.images:,} images"
    if scores.trained_on:
        heading += f", without {scores.trained_on:,} that were trained on"
    heading += ", scores ×100"
    rows = [list(scores.scores), [_points(value) for value in scores.scores.values()]]
    if scores.intervals:
        heading += ", with 95% intervals"
        rows.append([_interval(scores.intervals.get(name)) for name in scores.scores])
    show(heading)
    show(render(rows))
    show(f"Signature: {scores.signature}")
    if scores.groups:
        groups = {f"{value or '(none)'} ({group['images']:,})": group for value, group in scores.groups.items()}
        show("\n" + _table("group (images)", groups))
    if scores.baselines:
        show("\n" + _table("baseline", scores.baselines))
    if scores.verdict:
        show(scores.verdict)


def _table(title: str, results: Mapping[str, Mapping[str, Any]]) -> str:
    """A row for each result, with CIDEr's interval."""
    names = list(next(iter(results.values()))["scores"])
    rows = [[title, *names]]
    for label, result in results.items():
        cells = {name: _points(result["scores"][name]) for name in names}
        if "CIDEr" in cells:
            cells["CIDEr"] += f" {_interval(result['intervals'].get('CIDEr'))}"
        rows.append([label, *cells.values()])
    return render(rows)


def _points(value: float) -> str:
    return str(value) if isinstance(value, int) else f"{100 * value:.1f}"


def _interval(bounds: tuple[float, float] | None) -> str:
    return f"({100 * bounds[0]:.1f}–{100 * bounds[1]:.1f})" if bounds else ""
