"""`cap eval`: captioning a store's split with trained runs, and scoring the result."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..core.console import notice
from ..core.device import choose_device, device_name
from ..core.errors import require, short_list
from ..core.outputs import check_output, write_output
from ..core.ranks import Ranks, join
from ..core.settings import refuse_unknown, setting
from ..core.store import FeatureStore
from ..trained.decoding import Caption
from ..trained.loading import RunSettings, ensemble_of, load_for_store
from ..trained.run import Run, open_runs
from .corpus import MetricSettings, ReferenceSet, fitting_tokenizer
from .metrics import load_metric
from .pairing import pair
from .predictions import Prediction, System
from .scoring import Scores, check_metrics, check_table, score_pairing


@dataclass(frozen=True, kw_only=True)
class EvalSettings(RunSettings):
    features: Path | None = setting(None, "A store of the same recipes. Default: the run's own.")
    images: Path | None = setting(None, "The photographs' folder, if it moved; for tuned runs, reports and clipscore.")


@dataclass(frozen=True)
class SplitCaptions:
    """A split of a store, captioned."""

    store: FeatureStore
    split: str
    rows: np.ndarray
    captions: list[list[Caption]]
    signature: str
    ranks: Ranks

    @property
    def predictions(self) -> dict[int | str, str]:
        return {self.store.index.ids[row]: found[0].text for row, found in zip(self.rows, self.captions, strict=True)}

    def system(self, name: str) -> System:
        pairs = zip(self.predictions, self.captions, strict=True)
        return System(name, [Prediction(key, [each.text for each in found]) for key, found in pairs])

    def results(self) -> list[dict[str, Any]]:
        """In COCO's format."""
        pairs = zip(self.predictions, self.captions, strict=True)
        return [{"image_id": key, **caption_record(found)} for key, found in pairs]


def caption_record(found: Sequence[Caption]) -> dict[str, Any]:
    several = {"captions": [{"caption": each.text, "score": each.score} for each in found]} if len(found) > 1 else {}
    return {"caption": found[0].text, **several}


def references_of(store: FeatureStore, rows: np.ndarray) -> dict[int | str, list[str]]:
    return {store.index.ids[row]: captions for row in rows if (captions := store.captions(row))}


def scoring_tokenizer(references: dict[int | str, list[str]]) -> str:
    return fitting_tokenizer(references.values())


def open_store(run: Run, features: str | Path | None) -> FeatureStore:
    return FeatureStore(features or run.store_path())


def decode_split(runs: Sequence[Run], split: str, settings: EvalSettings) -> SplitCaptions:
    store = open_store(runs[0], settings.features)
    rows, name = store.rows(split), store.split_name(split)
    require(len(rows), f"{store.path}: has no {name} images. Its splits are: {short_list(store.describe()['splits'])}.")
    device = choose_device(settings.device)
    ranks = join(device)
    loaded = [load_for_store(run, store, settings, device, settings.images) for run in runs]
    members, loaders = zip(*loaded, strict=True)
    models = f"{short_list(run.folder for run in runs)}, on {device_name(device)}"
    notice(f"Captioning the {len(rows):,} {name} images of {store.path} with {models}.")
    ensemble = ensemble_of(runs, members, settings, device)
    rewards = sorted({reward_of(run, settings.phase) for run in runs})
    signature = [
        settings.signature(),
        f"split:{'karpathy-' * store.index.karpathy}{name}",
        f"reward:{'/'.join(rewards)}",
    ]
    signature += ["precision:int8"] * (settings.precision == "int8")
    signature += [f"ensemble:{len(runs)}"] * (len(runs) > 1)
    return SplitCaptions(
        store, name, rows, ensemble.decode_rows(loaders, rows, settings, ranks), "|".join(signature), ranks
    )


def reward_of(run: Run, phase: str | None) -> str:
    """What self-critical training, if any, lies behind the weights."""
    kept, reward = run.log.kept, run.config.training.reward
    if (phase or (kept and kept.phase)) != "scst":
        return "none"
    # A signature is shown to others, so it leaves out the folders of the user's own functions.
    terms = re.sub(r"[^+*]*[/\\]", "", reward).replace(" ", "")
    terms = terms.replace("clipscore", f"clipscore[{Path(run.config.training.clip_model).name}]")
    return "cider-d+end" if reward == "cider" else terms


def evaluate(
    runs: str | Path | Sequence[str | Path] | None = None,
    *,
    split: str,
    metrics: str | Sequence[str] | None = None,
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
    metric_settings = MetricSettings.pick(options).for_store(open_store(opened[0], settings.features))
    chosen = check_metrics(metrics, metric_settings)
    check_table(per_image, overwrite, predictions)
    if predictions:
        check_output(Path(predictions), overwrite)

    decoded = decode_split(opened, split, settings)
    if not decoded.ranks.first:
        return None
    if predictions:
        write_output(Path(predictions), (json.dumps(decoded.results(), indent=1) + "\n").encode(), overwrite)

    store = decoded.store
    references = ReferenceSet.of_store(store, decoded.rows, metric_settings)
    has_captions = any(image.captions for image in references.images)
    possible = [name for name in chosen if has_captions or not load_metric(name).needs_references]
    reason = f"{store.path}: its {decoded.split} images have no captions to score against."
    require(possible or predictions, f"{reason} Save the captions with --predictions FILE.json.")
    pairing = pair([decoded.system(short_list(run.folder for run in opened))], references, str(store.path))
    scores = score_pairing(pairing, possible, per_image, overwrite)
    if possible != chosen:
        scores.skipped |= {name: "no references" for name in chosen if name not in possible}
        scores.notes.append(reason)
    if lost := [image.file for image in store.index.skipped if image.split == decoded.split]:
        scores.missing += len(lost)
        scores.notes.append(
            f"Scored without the {len(lost):,} of this split that extraction skipped: {short_list(lost)}."
        )
    scores.signature += "|" + decoded.signature
    return scores
