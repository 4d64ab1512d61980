"""Scoring predictions against references."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from .corpus import ImageSource, pair
from .metrics import choose_metrics
from .predictions import Predictions
from .references import References


@dataclass
class Scores:
    """Scores on pycocoevalcap's scale, with what a reader needs to judge them."""

    images: int
    scores: dict[str, float]
    skipped: dict[str, str] = field(default_factory=dict)  # a score's name, and why it could not be computed
    missing: int = 0  # images with references but no prediction
    notes: list[str] = field(default_factory=list)
    signature: str = ""  # `key:value` fields joined by `|`; scores are comparable where these are equal

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


def score(
    predictions: Predictions,
    references: References,
    *,
    metrics: str | Sequence[str] | None = None,
    tokenizer: str = "ptb",
    source: ImageSource | None = None,
) -> Scores:
    """Scores one caption an image.

    `predictions` is a COCO results file, its list of objects, or a mapping from image to caption. `references` is an
    annotation file in any format, or a mapping from image to captions. `tokenizer` is "ptb" or "chars".
    """
    from .metrics.base import measure_all  # NumPy is loaded only once there is something to score

    chosen = choose_metrics(metrics)
    corpus = pair(predictions, references, tokenizer, source)
    measured, skipped = measure_all(corpus, chosen)
    scores = {name: each.value for name, each in measured.scores.items()}
    return Scores(len(corpus.ids), scores, skipped, corpus.missing, measured.notes, measured.signature)
