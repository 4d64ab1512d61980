"""`cap eval`: captioning a store's split with trained runs, and scoring the result."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..core.console import notice
from ..core.device import choose_device
from ..core.errors import require, some
from ..core.files import write_json
from ..core.ranks import Ranks, join
from ..core.settings import refuse_unknown, setting
from ..core.store import FeatureStore
from ..core.text.vocabulary import lacks_spaces
from ..trained.decoding import Caption
from ..trained.loading import RunSettings, ensemble_of, load_for_store
from ..trained.run import Run, open_runs
from .metrics import choose_metrics
from .scoring import Scores, score


@dataclass(frozen=True, kw_only=True)
class EvalSettings(RunSettings):
    features: Path | None = setting(None, "A store of the same recipes. Default: the run's own.")
    images: Path | None = setting(None, "The photographs' folder, if it moved; for tuned runs and reports.")


@dataclass(frozen=True)
class Decoded:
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
    return "chars" if lacks_spaces([captions[0] for captions in references.values()]) else "ptb"


def decode_split(runs: Sequence[Run], split: str, settings: EvalSettings) -> Decoded:
    store = FeatureStore(settings.features or runs[0].store_path())
    rows, name = store.rows(split), store.split_name(split)
    require(len(rows), f"{store.path}: has no {name} images. Its splits are: {some(store.describe()['splits'])}.")
    device = choose_device(settings.device)
    ranks = join(device)
    loaded = [load_for_store(run, store, settings, device, settings.images) for run in runs]
    members, loaders = zip(*loaded, strict=True)
    notice(f"Captioning the {len(rows):,} {name} images of {store.path} with {some(run.folder for run in runs)}.")
    ensemble = ensemble_of(runs, members, settings, device)
    rewards = sorted({reward_of(run, settings.phase) for run in runs})
    signature = [
        settings.signature(),
        f"split:{'karpathy-' * store.index.karpathy}{name}",
        f"reward:{'/'.join(rewards)}",
    ]
    signature += [f"ensemble:{len(runs)}"] * (len(runs) > 1)
    return Decoded(store, name, rows, ensemble.decode_rows(loaders, rows, settings, ranks), "|".join(signature), ranks)


def reward_of(run: Run, phase: str | None) -> str:
    """What self-critical training, if any, lies behind the weights."""
    kept, reward = run.log.kept, run.config.training.reward
    if (phase or (kept and kept.phase)) != "scst":
        return "none"
    return "cider-d+end" if reward == "cider" else Path(reward).name


def evaluate(
    runs: str | Path | Sequence[str | Path] | None = None,
    *,
    split: str,
    metrics: str | Sequence[str] | None = None,
    predictions: str | Path | None = None,
    **options: Any,
) -> Scores | None:
    """Scores a run, by default the newest, or the ensemble of several. `options` are the flags of `cap eval`.

    Under torchrun, only the first process gets the scores.
    """
    refuse_unknown(options, EvalSettings.names(), "evaluate")
    chosen, opened = choose_metrics(metrics), open_runs(runs)
    decoded = decode_split(opened, split, EvalSettings.for_run(opened[0].config.training, options))
    if not decoded.ranks.first:
        return None
    if predictions:
        write_json(Path(predictions), decoded.results())
    store, references = decoded.store, references_of(decoded.store, decoded.rows)
    if not references:
        reason = f"{store.path}: its {decoded.split} images have no captions to score against."
        require(predictions, f"{reason} Save the captions with --predictions FILE.json.")
        skipped = dict.fromkeys(chosen, "no references")
        return Scores(images=len(decoded.rows), scores={}, skipped=skipped, notes=[reason], signature=decoded.signature)
    found = {key: text for key, text in decoded.predictions.items() if key in references}
    scores = score(found, references, metrics=chosen, tokenizer=scoring_tokenizer(references))
    if lost := [image.file for image in store.index.skipped if image.split == decoded.split]:
        scores.missing += len(lost)
        scores.notes.append(f"Scored without the {len(lost):,} of this split that extraction skipped: {some(lost)}.")
    scores.signature += "|" + decoded.signature
    return scores
