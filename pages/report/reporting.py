"""`cap report`: captions a split with each run, and gathers what the page shows."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ...core.console import Progress, notice
from ...core.device import choose_device
from ...core.errors import require
from ...core.outputs import check_output, write_output
from ...core.store import FeatureStore
from ...evaluate.baselines import DESCRIPTIONS, baseline_captions, measure_baselines, verdict
from ...evaluate.comparison import METRICS, Comparison, ComparisonSettings, ConfiguredRun, compare
from ...evaluate.split import EvalSplit
from ...evaluate.split_captions import SplitCaptions
from ...evaluate.statistics import caption_statistics
from ...infer.context import context_columns
from ...infer.explain.attention_trace import trace
from ...infer.explain.explanation import Explanation
from ...models.context_text import as_read, pick_values
from ...trained.loading import load_ensemble
from ...trained.run import Run
from .gallery import GalleryImage, choose_ranks
from .page import ReportData, RunResults, render


def write_report(
    runs: Sequence[ConfiguredRun], out: Path, *, split: str = "val", names: Sequence[str] = (), overwrite: bool = False
) -> None:
    """Writes one HTML page that needs no other file."""
    require(runs, "Nothing to report on. Name at least one run.")
    check_output(out, overwrite)
    comparison = compare(runs, ComparisonSettings(split=split, names=names, shows_images=True))
    if comparison.runs[0].captions.ranks.first:
        for note in comparison.notes:
            notice(note)
        write_output(out, render(_gather(comparison, names)), overwrite)


def _gather(comparison: Comparison, names: Sequence[str]) -> ReportData:
    split = comparison.split
    assert split
    references = comparison.pairing.references
    context = list(dict.fromkeys(name for scored in comparison.runs for name in scored.run.config.training.context))
    baselines = baseline_captions(split.store, split.rows[split.places_of(comparison.pairing.ids)], context=context)
    runs = [
        RunResults(
            name=names[place] if names else scored.name,
            model=scored.run.config.model,
            parameters=scored.run.config.parameters,
            log=scored.run.log,
            estimate=scored.estimate,
            signature=scored.signature,
            statistics=scored.captions.statistics(),
            verdict=verdict(references, comparison.pairing.systems[place].texts, baselines),
        )
        for place, scored in enumerate(comparison.runs)
    ]
    baseline_scores = {
        DESCRIPTIONS[name]: {metric: score.value for metric, score in scores.items()}
        for name, scores in measure_baselines(references, baselines, METRICS).items()
    }
    first_references = [image.captions[0] for image in references.images]  # more captions would use more words
    return ReportData(
        split=split.name,
        images=comparison.images,
        notes=list(comparison.notes),
        runs=runs,
        baselines=baseline_scores,
        differences=comparison.differences(),
        references=caption_statistics(first_references, references.training_captions()),
        entries=_gallery_images(comparison, split),
    )


def _gallery_images(comparison: Comparison, split: EvalSplit) -> list[GalleryImage]:
    """From best to worst by the first run's CIDEr."""
    pairing = comparison.pairing
    ciders = np.array([scored.scores["CIDEr"].per_image for scored in comparison.runs])  # [runs, scored images]
    best_first = np.argsort(-ciders[0], kind="stable")
    shown = {rank: int(best_first[rank - 1]) for rank in choose_ranks(comparison.images)}
    places = split.places_of(pairing.ids)  # the split may also have images without references
    first = comparison.runs[0].captions
    explanations = _explain(first, sorted(places[image] for image in shown.values()))
    columns = context_columns([scored.run for scored in comparison.runs])
    return [
        GalleryImage(
            rank=rank,
            file=pairing.references.images[image].file,
            path=split.store.image_path(split.rows[places[image]], first.settings.images),
            context=_context_read(split.store, split.rows[places[image]], columns),
            references=list(pairing.references.images[image].captions),
            captions=[system.texts[image] for system in pairing.systems],
            ciders=ciders[:, image].tolist(),
            explanation=explanations[places[image]],
        )
        for rank, image in shown.items()
    ]


def _context_read(store: FeatureStore, row: int, columns: Sequence[str]) -> dict[str, str]:
    return {name: as_read(value) for name, value in pick_values(store.columns(row), columns).items()}


def _explain(captioned: SplitCaptions, places: list[int]) -> dict[int, Explanation]:
    """Traces the attention behind the captions at these places in the split."""
    [run] = captioned.runs
    settings = captioned.settings
    store = captioned.split.store
    device = choose_device(settings.device)
    ensemble, (loader,) = load_ensemble([run], store, settings, device, settings.images)
    size = ensemble.batch_size(settings)
    batches = [places[start : start + size] for start in range(0, len(places), size)]
    batch_rows = [captioned.split.rows[batch] for batch in batches]
    explanations = {}
    with Progress("tracing", len(places)) as progress:
        for batch, rows, features in zip(batches, batch_rows, loader.batches(batch_rows), strict=True):
            captions = [captioned.captions[place][0] for place in batch]
            traced = trace(ensemble, run, features, captions, _read_objects(run, store, rows))
            explanations |= zip(batch, map(_with_mean_gate, traced), strict=True)
            progress.advance(len(batch))
    return explanations


def _with_mean_gate(explanation: Explanation) -> Explanation:
    """The page shows only the gate's mean, and all its channels would outweigh everything else in memory."""
    if explanation.gate is None:
        return explanation
    return replace(explanation, gate=explanation.gate.mean(-1, keepdims=True))


def _read_objects(run: Run, store: FeatureStore, rows: np.ndarray) -> dict[str, np.ndarray]:
    if "objects" not in run.config.networks:
        return {}
    objects = store.set_with(run.config.networks["objects"])
    return {name: store.read(objects.name, name, rows) for name in ("count", "boxes", "labels")}
