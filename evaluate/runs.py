"""`cap eval`: captioning a store's split with trained runs, and scoring the result."""

import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..core.errors import require, short_list
from ..core.model_captions import record_model_table
from ..core.outputs import check_output, write_output
from ..core.settings import refuse_unknown
from ..core.store import FeatureStore
from ..trained.context import refuse_copies
from ..trained.run import open_runs
from .baselines import baseline_captions, measure_baselines, verdict
from .corpus import ImageId, MetricSettings, ReferenceSet
from .metrics import choose_metrics, load_metric
from .metrics.base import Score
from .pairing import Pairing, pair
from .scoring import Scores, check_metrics, check_per_image, measure, summarise, write_per_image
from .signature import COCO_NOTE, detector_saw_images
from .significance import bootstrap, intervals
from .split import EvalSplit, select_split
from .split_captions import EvalSettings, SplitCaptions, caption_split, refuse_unused

__all__ = ["EvalSettings", "SplitCaptions", "caption_split", "evaluate", "score_split"]


def evaluate(
    runs: str | Path | Sequence[str | Path] | None = None,
    *,
    split: str,
    metrics: str | Sequence[str] | None = None,
    baselines: bool = False,
    by: str | None = None,
    predictions: str | Path | None = None,
    per_image: str | Path | None = None,
    overwrite: bool = False,
    **options: Any,
) -> Scores | None:
    """Scores a run, by default the newest, or the ensemble of several. `options` are the flags of `cap eval`.

    Under torchrun, only the first process gets the scores.
    """
    refuse_unknown(options, [*EvalSettings.names(), *MetricSettings.names()], "evaluate")
    opened = open_runs(runs)
    run_options = {name: value for name, value in options.items() if name in EvalSettings.names()}
    settings = EvalSettings.for_run(opened[0].config.training, run_options)
    metric_settings = MetricSettings.pick(options)
    chosen = choose_metrics(metrics)

    # Every mistake is reported before the slow part.
    refuse_unused(opened, settings, shows_images="clipscore" in chosen)
    selected = select_split(opened, opened[0].open_store(settings.features), split)
    references = ReferenceSet.of_store(selected.store, selected.rows, metric_settings)
    check_metrics(chosen, references)
    require(
        _possible_metrics(chosen, references) or predictions,
        f"{_no_references(selected)} Save the captions with --predictions FILE.json.",
    )
    _check_extras(selected, baselines, by)
    check_per_image(per_image, overwrite, predictions)
    if predictions:
        check_output(Path(predictions), overwrite)

    captions = caption_split(opened, selected, settings)
    if not captions.ranks.first:
        return None
    if predictions:
        _write_predictions(Path(predictions), captions, overwrite)
    scores = score_split(captions, chosen, metric_settings, baselines=baselines, by=by)
    if per_image:
        write_per_image(Path(per_image), scores, overwrite)
    return scores


def score_split(
    captions: SplitCaptions,
    metrics: Sequence[str],
    settings: MetricSettings | None = None,
    *,
    baselines: bool = False,
    by: str | None = None,
) -> Scores:
    """Scores the captions against their store's references. `by` names a column of the store."""
    split = captions.split
    references = ReferenceSet.of_store(split.store, split.rows, settings)
    possible = _possible_metrics(metrics, references)
    system = captions.system(short_list(run.folder for run in captions.runs), split.ids)
    pairing = pair([system], references, str(split.store.path))
    [measurement], skipped = measure(pairing, possible)

    scores = summarise(pairing, measurement, skipped)
    scores.signature += f"|{captions.signature}"
    scores.trained_on = split.trained_on
    scores.missing += len(split.skipped_files)
    scores.notes += split.notes
    scores.detector_saw_images = detector_saw_images(captions.runs, split)
    if scores.detector_saw_images:
        scores.notes.append(COCO_NOTE)
    if impossible := [name for name in metrics if name not in possible]:
        scores.skipped |= dict.fromkeys(impossible, "no references")
        scores.notes.append(_no_references(split))

    rows = split.rows[split.places_of(pairing.ids)]
    if by:
        values = [split.store.columns(row).get(by, "") for row in rows]
        scores.groups = _score_groups(measurement.scores, values, pairing.references.resampling_order())
    if baselines and references.has_captions:
        texts = baseline_captions(split.store, rows, by, captions.runs[0].config.training.context)
        scores.baselines = _score_baselines(pairing, measurement.scores, texts, possible)
        scores.verdict = verdict(pairing.references, pairing.systems[0].texts, texts)
    folders = [run.folder for run in captions.runs]
    return scores.without_folders([split.store.path, *folders, *references.settings.paths()])


def references_of(store: FeatureStore, rows: np.ndarray) -> dict[ImageId, list[str]]:
    return {store.index.ids[row]: captions for row in rows if (captions := store.captions(row))}


def _write_predictions(path: Path, captions: SplitCaptions, overwrite: bool) -> None:
    """They are recorded as a model's, so that they are never read as a person's captions."""
    write_output(path, (json.dumps(captions.results(), indent=1) + "\n").encode(), overwrite)
    pairs = zip(captions.split.ids, captions.captions, strict=True)
    record_model_table(path, [(image, caption.text) for image, written in pairs for caption in written])


def _possible_metrics(metrics: Sequence[str], references: ReferenceSet) -> list[str]:
    return [name for name in metrics if references.has_captions or not load_metric(name).needs_references]


def _no_references(split: EvalSplit) -> str:
    return f"{split.store.path}: its {split.name} images have no captions to score against."


def _check_extras(split: EvalSplit, baselines: bool, by: str | None) -> None:
    store = split.store
    if baselines:
        require(len(store.captioned_rows(split.name)), f"{_no_references(split)} Leave out --baselines.")
        require(
            len(store.captioned_rows("train")),
            f"{store.path}: has no training captions to take baselines from. Leave out --baselines.",
        )
    if by is not None:
        columns = short_list(store.column_names, 20)
        remedy = f"Choose from {columns}." if columns else "Its annotations had no other columns. Leave out --by."
        require(by in store.column_names, f"--by {by}: {store.path} has no such column. {remedy}")
        if baselines:  # the column would choose each image's caption
            refuse_copies(store, split.rows, [by])


def _score_groups(scores: dict[str, Score], values: Sequence[str], order: Sequence[int]) -> dict[str, dict[str, Any]]:
    """The scores of the images of each value. CIDEr keeps the whole split's frequencies, so groups can be compared."""
    members = defaultdict(list)
    for place in order:
        members[values[place]].append(place)
    return {
        value: {
            "images": len(places),
            "scores": {name: score.pool.select(places).value() for name, score in scores.items() if score.pool},
            "intervals": intervals(scores, places),
        }
        for value, places in sorted(members.items())
    }


def _score_baselines(
    pairing: Pairing, model: dict[str, Score], baselines: dict[str, list[str]], metrics: Sequence[str]
) -> dict[str, dict[str, Any]]:
    """Each baseline's scores, with tests that are paired with the model's."""
    measured = measure_baselines(pairing.references, baselines, metrics)
    methods = [[model], *([scores] for scores in measured.values())]
    estimates = bootstrap(methods, pairing.references.resampling_order())[1:]
    return {name: estimate.to_json() for name, estimate in zip(measured, estimates, strict=True)}
