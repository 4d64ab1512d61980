"""Scoring predictions against references."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from ..core.errors import require, require_choice, some
from .corpus import PairedCaptions, pair
from .predictions import Predictions
from .references import References

# Each metric's implementation, as the signature names it.
METRICS = {
    "bleu": "pycocoevalcap-1.2",
    "meteor": "1.5",
    "rouge": "pycocoevalcap-1.2",
    "cider": "cider-d",
    "spice": "1.0",
}
DEFAULT_METRICS = ("bleu", "meteor", "rouge", "cider")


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


def choose_metrics(metrics: str | Sequence[str] | None) -> list[str]:
    """Checks metric names, given as a sequence or with commas, and puts them in the order of reporting."""
    if metrics is None:
        metrics = DEFAULT_METRICS
    elif isinstance(metrics, str):
        metrics = metrics.split(",")
    names = [name.strip().lower() for name in metrics if name.strip()]
    require(names, f"--metrics: none given. Choose from {some(METRICS)}.")
    for name in names:
        require_choice("--metrics", name, METRICS)
    return [name for name in METRICS if name in names]


def score(
    predictions: Predictions,
    references: References,
    *,
    metrics: str | Sequence[str] | None = None,
    tokenizer: str = "ptb",
) -> Scores:
    """Scores one caption an image.

    `predictions` is a COCO results file, its list of objects, or a mapping from image to caption. `references` is an
    annotation file in any format, or a mapping from image to captions. `tokenizer` is "ptb" or "chars".
    """
    chosen = choose_metrics(metrics)
    corpus = pair(predictions, references, tokenizer)

    from .java import JavaError

    result = Scores(len(corpus.ids), {}, missing=corpus.missing, notes=list(corpus.notes))
    signature = [f"tokenizer:{tokenizer}"]
    for metric in chosen:
        try:
            result.scores |= _compute(metric, corpus)
            signature.append(f"{metric}:{METRICS[metric]}")
        except JavaError as error:
            result.skipped[metric.upper()] = str(error)
    if "cider" in chosen and result.images == 1:
        result.notes.append(
            "CIDEr is 0 for a single image: it weights each phrase by how few of the scored images have it in their "
            "references, and with one image every weight is 0. Score more images together."
        )
    result.signature = "|".join([*signature, f"images:{result.images}", f"references:{corpus.fingerprint()}"])
    return result


def _compute(metric: str, corpus: PairedCaptions) -> dict[str, float]:
    from . import java, metrics  # NumPy is loaded only once there is something to score

    match metric:
        case "bleu":
            return metrics.bleu(corpus)[0]
        case "rouge":
            return {"ROUGE_L": float(metrics.rouge(corpus).mean())}
        case "cider":
            return {"CIDEr": float(metrics.cider(corpus).mean())}
        case "meteor":
            return {"METEOR": java.meteor(corpus.candidates, corpus.references)}
        case _:
            return {"SPICE": java.spice(corpus.candidates, corpus.references)}
