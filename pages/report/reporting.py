"""`cap report`: decodes a split with each run, and gathers what the page shows."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ...core.console import Progress
from ...core.device import choose_device
from ...core.errors import CapError, require
from ...core.outputs import check_output, write_output
from ...core.settings import refuse_unknown
from ...core.store import FeatureStore
from ...evaluate.comparison import ScoredRun, compare, differences
from ...evaluate.runs import EvalSettings, references_of
from ...evaluate.statistics import caption_statistics
from ...infer.explain.attention_trace import trace
from ...infer.explain.explanation import Explanation
from ...trained.loading import ensemble_of, load_for_store
from ...trained.run import Run
from ..common.thumbnails import evenly
from .gallery import MOST_IMAGES, GalleryImage
from .page import ReportData, RunResults, render


def write_report(
    runs: Sequence[Run], out: Path, split: str, options: Mapping[str, Any], overwrite: bool = False
) -> None:
    """Writes one HTML page that needs no other file. `options` are the flags of `cap eval`."""
    refuse_unknown(options, EvalSettings.names(), "write_report")
    require(runs, "Nothing to report on. Name at least one run.")
    check_output(out, overwrite)
    images = options.get("images")
    require(not images or Path(images).exists(), f"{images}: no such folder. Give --images the photographs' folder.")
    compared = compare(runs, split, options)
    if compared[0].decoded.ranks.first:
        write_output(out, render(gather(compared, options)), overwrite)


def gather(compared: Sequence[ScoredRun], options: Mapping[str, Any]) -> ReportData:
    first = compared[0]
    store, settings = first.decoded.store, EvalSettings.for_run(first.run.config.training, options)
    references = references_of(store, first.decoded.rows)
    folder = settings.images or store.index.photographs
    return ReportData(
        store=store.path.name,
        split=first.decoded.split,
        runs=[_run_findings(each) for each in compared],
        differences=differences([each.run for each in compared]),
        # One for each image, since more captions use more words.
        references=_statistics([captions[0] for captions in references.values()], first),
        entries=_entries(compared, settings),
        photographs=Path(folder) if folder else None,
    )


def _run_findings(compared: ScoredRun) -> RunResults:
    run, predictions = compared.run, compared.decoded.predictions
    return RunResults(
        name=str(run.folder),
        model=run.config.model,
        parameters=run.config.parameters,
        log=run.log,
        estimate=compared.estimate,
        signature=compared.signature,
        statistics=_statistics([predictions[key] for key in compared.estimate.cider], compared),
    )


def _statistics(captions: Sequence[str], compared: ScoredRun) -> dict[str, float]:
    """Copies are counted against the store that the run was trained on, and left out if that is gone."""
    store = compared.decoded.store
    try:
        if (own := compared.run.store_path()) != store.path.resolve():
            store = FeatureStore(own)
    except CapError:
        return {name: value for name, value in caption_statistics(captions, ()).items() if name != "copied"}
    return caption_statistics(captions, (text for row in store.rows("train") for text in store.captions(row)))


def _entries(compared: Sequence[ScoredRun], settings: EvalSettings) -> list[GalleryImage]:
    """From best to worst by the first run's CIDEr."""
    decoded, cider = compared[0].decoded, compared[0].estimate.cider
    store, ids = decoded.store, decoded.store.index.ids
    places = {ids[row]: place for place, row in enumerate(decoded.rows)}
    ranked = evenly(list(enumerate(sorted(cider, key=lambda key: -cider[key]), 1)), MOST_IMAGES)
    explanations = _explain(compared[0], sorted(places[key] for _, key in ranked), settings)
    systems = [each.decoded.predictions for each in compared]
    return [
        GalleryImage(
            rank=rank,
            file=store.index.files[decoded.rows[places[key]]],
            references=store.captions(decoded.rows[places[key]]),
            captions=[system[key] for system in systems],
            ciders=[each.estimate.cider[key] for each in compared],
            explanation=explanations[places[key]],
        )
        for rank, key in ranked
    ]


def _explain(compared: ScoredRun, places: Sequence[int], settings: EvalSettings) -> dict[int, Explanation]:
    """Traces the captions at these places in the split."""
    run, decoded, device = compared.run, compared.decoded, choose_device(settings.device)
    trained, loader = load_for_store(run, decoded.store, settings, device, settings.images)
    ensemble = ensemble_of([run], [trained], settings, device)
    size = ensemble.batch_size(settings)
    batches = [list(places[start : start + size]) for start in range(0, len(places), size)]
    found = {}
    with Progress("tracing", len(places)) as progress:
        for batch, features in zip(batches, loader.batches(decoded.rows[batch] for batch in batches), strict=True):
            captions = [decoded.captions[place][0] for place in batch]
            traced = trace(ensemble, run, features, captions, _objects(run, decoded.store, decoded.rows[batch]))
            for place, each in zip(batch, traced, strict=True):
                # The page shows only the gate's mean, and all its channels would outweigh everything else.
                found[place] = replace(each, gate=None if each.gate is None else each.gate.mean(-1, keepdims=True))
            progress.advance(len(batch))
    return found


def _objects(run: Run, store: FeatureStore, rows: np.ndarray) -> dict[str, np.ndarray]:
    if "objects" not in run.config.networks:
        return {}
    found = store.set_with(run.config.networks["objects"])
    return {name: store.read(found.name, name, rows) for name in ("count", "boxes", "labels")}
