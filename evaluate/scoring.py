"""Scoring predictions against references."""

import csv
import io
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from ..core.errors import CapError, require
from ..core.outputs import check_output, write_output
from ..core.settings import refuse_unknown
from ..dataset import Reader, ReadSettings
from ..text.tables import spreadsheet_text
from .corpus import CLIP, Image, ImageId, MetricSettings, ReferenceSet, fitting_tokenizer, in_latin_script
from .metrics import choose_metrics, load_metric
from .pairing import Pairing, pair
from .predictions import Predictions, System, read_predictions, source_name
from .public_names import without_folders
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
    scored_captions: list[tuple[Image, str]] = field(default_factory=list, repr=False, compare=False)
    # The rest is None unless a run was scored, and the last three unless they were asked for.
    trained_on: int | None = None  # images that were left out, because the run or its parents trained on them
    detector_saw_images: bool | None = None  # see `signature.COCO_NOTE`
    groups: dict[str, dict[str, Any]] | None = None  # for each value of a column: images, scores and intervals
    baselines: dict[str, dict[str, Any]] | None = None  # for each: scores, intervals, and p-values against the run
    verdict: str | None = None  # in words: whether the run beats the baselines, and how varied its captions are

    def to_json(self) -> dict[str, Any]:
        values = {member.name: getattr(self, member.name) for member in fields(self) if member.repr}
        return {name: value for name, value in values.items() if value is not None}

    def without_folders(self, paths: Sequence[object]) -> Self:
        notes = [without_folders(note, paths) for note in self.notes]
        skipped = {name: without_folders(reason, paths) for name, reason in self.skipped.items()}
        return replace(self, notes=notes, skipped=skipped)


def score(
    predictions: Predictions,
    references: References | None = None,
    *,
    metrics: str | Sequence[str] | None = None,
    tokenizer: str | None = None,
    per_image: str | Path | None = None,
    overwrite: bool = False,
    **options: Any,
) -> Scores:
    """Scores one caption an image. `options` are the other flags of `cap score`.

    `predictions` is a file, a list of objects as in COCO's results, or a mapping from image to caption. `references`
    is an annotation file in any format, or a mapping from image to captions. `tokenizer` is "ptb" or "chars", and by
    default follows the captions' script.
    """
    refuse_unknown(options, [*MetricSettings.names(), *ReadSettings.names()], "score")
    settings = MetricSettings.pick(options)
    chosen = choose_metrics(metrics)
    require("clipscore" in chosen or not settings.images, _unused("--images", "clipscore"))
    check_per_image(per_image, overwrite, predictions, references)

    reader = Reader(ReadSettings.pick(options))
    system = read_predictions(predictions, reader, runners_up="diversity" in chosen)
    reference_set = images_of(system) if references is None else read_references(references, reader)
    reading_notes = reader.finish()
    reference_set = configure(reference_set, system, tokenizer, settings)
    check_metrics(chosen, reference_set)
    origin = source_name(references, "the references")
    pairing = pair([system], reference_set, origin)
    require_references(pairing, chosen, None if references is None else origin)

    [measurement], skipped = measure(pairing, chosen)
    scores = summarise(pairing, measurement, skipped)
    scores.notes = reading_notes + scores.notes
    if per_image:
        write_per_image(Path(per_image), scores, overwrite)
    return scores.without_folders([predictions, references, *settings.paths()])


def configure(
    references: ReferenceSet, system: System, tokenizer: str | None, settings: MetricSettings
) -> ReferenceSet:
    """Without `tokenizer`, takes the one for the references' script or, if there are none, for the predictions'."""
    if tokenizer is None:
        captioned = references.images if references.has_captions else system.predictions
        tokenizer = fitting_tokenizer(image.captions for image in captioned)
    return replace(references, tokenizer=tokenizer, settings=settings)


def check_metrics(metrics: Sequence[str], references: ReferenceSet) -> None:
    """Refuses a metric that lacks its settings, and a setting that lacks its metric."""
    settings = references.settings
    require("clipscore" in metrics or settings.clip_model == CLIP, _unused("--clip-model", "clipscore"))
    require("chair" in metrics or not settings.instances, _unused("--instances", "chair"))
    for name in metrics:
        load_metric(name).check(references)


def _unused(flag: str, metric: str) -> str:
    return f"{flag}: only {metric} reads it. Add {metric} to --metrics, or leave the flag out."


def check_per_image(per_image: str | Path | None, overwrite: bool, *other_files: object) -> None:
    if per_image:
        others = [Path(other).resolve() for other in other_files if isinstance(other, str | Path)]
        require(Path(per_image).resolve() not in others, f"{per_image}: is named twice. Give --per-image another name.")
        check_output(Path(per_image), overwrite)


def require_references(pairing: Pairing, metrics: Sequence[str], origin: str | None) -> None:
    needy = [name for name in metrics if load_metric(name).needs_references]
    if needy and not pairing.references.has_captions:
        require(origin, f"No references for {', '.join(needy)}. Name a file of captions with --references.")
        raise CapError(f"{origin}: no captions for any of the predicted images. Give references that have some.")


def measure(pairing: Pairing, metrics: Sequence[str]) -> tuple[list["Measurement"], dict[str, str]]:
    """Each system's scores, and the reason for each metric that was unavailable."""
    from .metrics.base import Measurement, Unavailable

    references = pairing.references
    totals = [Measurement(f"tokenizer:{references.tokenizer}", {}) for _ in pairing.systems]
    skipped = {}
    for name in metrics:
        metric_class = load_metric(name)
        if metric_class.english_only and not _may_be_english(pairing):
            skipped[name.upper()] = "it is for English words, and these captions are in another script or by character."
            continue
        try:
            metric = metric_class(references)
            measurements = [metric.measure(candidates) for candidates in pairing.systems]
        except Unavailable as reason:
            skipped[name.upper()] = str(reason)
            continue
        for total, measurement in zip(totals, measurements, strict=True):
            total.signature += f"|{name}:{measurement.signature}"
            total.scores |= measurement.scores
            total.notes += measurement.notes
    ending = f"|images:{len(references.images)}|references:{references.fingerprint()}"
    return [replace(total, signature=total.signature + ending) for total in totals], skipped


def _may_be_english(pairing: Pairing) -> bool:
    references = pairing.references
    captions = [image.captions[0] for image in references.images if image.captions] or pairing.systems[0].texts
    return references.tokenizer == "ptb" and in_latin_script(captions)


def summarise(pairing: Pairing, measurement: "Measurement", skipped: dict[str, str]) -> Scores:
    """The measurement of the pairing's only system, with its intervals and notes."""
    from .significance import intervals

    ids = pairing.ids
    measured = measurement.scores
    return Scores(
        images=len(ids),
        scores={name: result.value for name, result in measured.items()},
        skipped=skipped,
        missing=pairing.missing,
        notes=pairing.notes + measurement.notes,
        signature=measurement.signature,
        intervals=intervals(measured, pairing.references.resampling_order()),
        per_image={name: by_image(result, ids) for name, result in measured.items() if result.per_image is not None},
        scored_captions=list(zip(pairing.references.images, pairing.systems[0].texts, strict=True)),
    )


def by_image(score: "Score", ids: Sequence[ImageId]) -> dict[ImageId, float]:
    return {} if score.per_image is None else dict(zip(ids, score.per_image.tolist(), strict=True))


def write_per_image(path: Path, scores: Scores, overwrite: bool) -> None:
    text = io.StringIO()
    table = csv.writer(text)
    table.writerow(["image_id", "file_name", "caption", *scores.per_image])
    for image, caption in scores.scored_captions:
        names = map(spreadsheet_text, [str(image.id), image.file, caption])
        table.writerow([*names, *(values[image.id] for values in scores.per_image.values())])
    write_output(path, text.getvalue().encode(errors="replace"), overwrite)
