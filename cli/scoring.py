"""`cap score`."""

from pathlib import Path
from typing import Annotated

import typer

from ..core.console import notice
from ..core.tables import render
from ..evaluate import Scores, score
from .flags import Json, Metrics, show, show_json


def score_command(
    predictions: Annotated[Path, typer.Argument(help="A COCO results file, or the .jsonl of `cap caption`.")],
    references: Annotated[Path, typer.Option(help="Captions in any annotation format.")],
    metrics: Metrics = None,
    tokenizer: Annotated[str, typer.Option(metavar="ptb|chars", help="chars is for scripts without spaces.")] = "ptb",
    json: Json = False,
) -> None:
    """Only METEOR and SPICE need Java.

    \b
    Example:
      cap score results.json --references captions_val2014.json
    """
    show_scores(score(predictions, references, metrics=metrics, tokenizer=tokenizer), json)


def show_scores(scores: Scores, json: bool) -> None:
    for note in scores.notes:
        notice(note)
    for name, reason in scores.skipped.items():
        notice(f"No {name}: {reason}")
    if json:
        show_json(scores.to_json())
    elif scores.scores:
        show(f"{scores.images:,} images, scores ×100")
        show(render([list(scores.scores), [f"{100 * value:.1f}" for value in scores.scores.values()]]))
        show(f"Signature: {scores.signature}")
