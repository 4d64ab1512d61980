"""Scoring predictions against references."""

import csv
import io
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..core.errors import CapError, require
from ..core.outputs import check_output, write_output
from ..core.settings import refuse_unknown
from ..dataset import Reader, ReadSettings
from ..text.tables import spreadsheet_text
from .corpus import ImageId, MetricSettings
from .metrics import choose_metrics, load_metric
from .pairing import Pairing, pair
from .predictions import Predictions, read_predictions, source_name
from .references import References, images_of, read_references

if TYPE_CHECKING:  # NumPy is loaded only once there is something to score
    from .metrics.base import Measurement, Score


@dataclass
class Scores:
    """Scores on pycocoevalcap's scale, with what a reader needs to judge them."""

    images: int
    scores: dict[str, float]
    skipped: dict[str, str] = field(default_factory=dict)  # a metric's name, and why it could not be computed
    missing: int = 0  # images with references but no prediction
    notes: list[str] = field(default_factory=list)
    signature: str = ""  # `key:value` fields joined by `|`; scores are comparable where these are equal
    intervals: dict[str, tuple[float, float]] = field(default_factory=dict)  # 95%, over the choice of images
    per_image: dict[str, dict[ImageId, float]] = field(default_factory=dict, repr=False, compare=False)

    def to_json(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self) if each.name != "per_image"}


def score(
    predictions: Predictions,
    references: References | None = None,
    *,
    metrics: str | Sequence[str] | None = None,
    tokenizer: str = "ptb",
    per_image: str | Path | None = None,
    overwrite: bool = False,
    **options: Any,
) -> Scores:
    """Scores one caption an image. `options` are the other flags of `cap score`.

    `predictions` is a file, a list of objects as in COCO's results, or a mapping from image to caption. `references`
    is an annotation file in any format, or a mapping from image to captions. `tokenizer` is "ptb" or "chars".
    """
    refuse_unknown(options, [*MetricSettings.names(), *ReadSettings.names()], "score")
    settings, reader = MetricSettings.pick(options), Reader(ReadSettings.pick(options))
    chosen = check_metrics(metrics, settings)
    check_table(per_image, overwrite, predictions, references)
    system = read_predictions(predictions, reader, runners_up="diversity" in chosen)
    known = images_of(system) if references is None else read_references(references, reader)
    notices = reader.finish()
    origin = source_name(references, "the references")
    pairing = pair([system], replace(known, tokenizer=tokenizer, settings=settings), origin)
    require_references(pairing, chosen, None if references is None else origin)
    scores = score_pairing(pairing, chosen, per_image, overwrite)
    return replace(scores, notes=notices + scores.notes)


def check_metrics(metrics: str | Sequence[str] | None, settings: MetricSettings) -> list[str]:
    chosen = choose_metrics(metrics)
    for name in chosen:
        load_metric(name).check(settings)
    return chosen


def check_table(per_image: str | Path | None, overwrite: bool, *other_files: object) -> None:
    if per_image:
        others = [Path(other).resolve() for other in other_files if isinstance(other, str | Path)]
        require(Path(per_image).resolve() not in others, f"{per_image}: is named twice. Give --per-image another name.")
        check_output(Path(per_image), overwrite)


def require_references(pairing: Pairing, metrics: Sequence[str], origin: str | None) -> None:
    needy = [name for name in metrics if load_metric(name).needs_references]
    if needy and not pairing.references.images[0].captions:
        require(origin, f"No references for {', '.join(needy)}. Name a file of captions with --references.")
        raise CapError(f"{origin}: no captions for any of the predicted images. Give references that have some.")


def score_pairing(pairing: Pairing, metrics: Sequence[str], per_image: str | Path | None, overwrite: bool) -> Scores:
    from .significance import intervals

    [measured], skipped = measure(pairing, metrics)
    ids, found = pairing.ids, measured.scores
    scores = Scores(
        images=len(ids),
        scores={name: each.value for name, each in found.items()},
        skipped=skipped,
        missing=pairing.missing,
        notes=pairing.notes + measured.notes,
        signature=measured.signature,
        intervals=intervals(found, len(ids)),
        per_image={name: by_image(each, ids) for name, each in found.items() if each.per_image is not None},
    )
    if per_image:
        write_output(Path(per_image), _per_image_table(pairing, scores), overwrite)
    return scores


def by_image(score: "Score", ids: Sequence[ImageId]) -> dict[ImageId, float]:
    return {} if score.per_image is None else dict(zip(ids, score.per_image.tolist(), strict=True))


def measure(pairing: Pairing, metrics: Sequence[str]) -> tuple[list["Measurement"], dict[str, str]]:
    """Each system's scores, and the reason for each metric that was unavailable."""
    from .metrics.base import Measurement, Unavailable

    references, skipped = pairing.references, {}
    totals = [Measurement(f"tokenizer:{references.tokenizer}", {}) for _ in pairing.systems]
    for name in metrics:
        try:
            metric = load_metric(name)(references)
            measured = [metric.measure(candidates) for candidates in pairing.systems]
        except Unavailable as reason:
            skipped[name.upper()] = str(reason)
            continue
        for total, each in zip(totals, measured, strict=True):
            total.signature += f"|{name}:{each.signature}"
            total.scores |= each.scores
            total.notes += each.notes
    ending = f"|images:{len(references.images)}|references:{references.fingerprint()}"
    return [replace(total, signature=total.signature + ending) for total in totals], skipped


def _per_image_table(pairing: Pairing, scores: Scores) -> bytes:
    text = io.StringIO()
    table = csv.writer(text)
    table.writerow(["image_id", "file_name", "caption", *scores.per_image])
    for image, caption in zip(pairing.references.images, pairing.systems[0].texts, strict=True):
        names = map(spreadsheet_text, [str(image.id), image.file, caption])
        table.writerow([*names, *(values[image.id] for values in scores.per_image.values())])
    return text.getvalue().encode(errors="replace")
