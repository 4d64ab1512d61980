"""`cap compare`: runs side by side, with intervals, paired tests and what sets them apart."""

import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from ..core.errors import require
from ..core.files import digest
from ..trained.run import Run
from .runs import Decoded, EvalSettings, decode_split, references_of, scoring_tokenizer
from .scoring import score
from .significance import Estimate, bootstrap

SHOWN = ("Bleu_1", "Bleu_4", "ROUGE_L", "CIDEr")
_NOT_COMPARED = ("backbone", "detector", "device")


@dataclass(frozen=True)
class Compared:
    run: Run
    decoded: Decoded
    estimate: Estimate  # its paired tests are against the first run
    signature: str


def compare(runs: Sequence[Run], split: str, options: Mapping[str, Any]) -> list[Compared]:
    """Decodes the split with each run, at its own defaults unless `options` (the flags of `cap eval`) say otherwise."""
    decoded = [decode_split([run], split, EvalSettings.for_run(run.config.training, options)) for run in runs]
    references = references_of(decoded[0].store, decoded[0].rows)
    require(references, f"{decoded[0].store.path}: its {decoded[0].split} images have no captions to score against.")
    for run, each in zip(runs, decoded, strict=True):
        require(
            references_of(each.store, each.rows) == references,
            f"{run.folder}: its {each.split} images or captions differ from those of {runs[0].folder}, so the scores "
            "cannot be compared. Name one store for all with --features.",
        )
    systems = [{key: text for key, text in each.predictions.items() if key in references} for each in decoded]
    tokenizer = scoring_tokenizer(references)
    signature = score(systems[0], references, metrics="bleu,rouge,cider", tokenizer=tokenizer).signature
    estimates = bootstrap(systems, references, tokenizer=tokenizer)
    return [
        Compared(*three, f"{signature}|{three[1].signature}") for three in zip(runs, decoded, estimates, strict=True)
    ]


def settings_of(run: Run) -> dict[str, Any]:
    config = run.config
    features = {kind: f"{each.model} ({each.fingerprint(4)})" for kind, each in config.networks.items()}
    training = {name: value for name, value in asdict(config.training).items() if name not in _NOT_COMPARED}
    data = {"data": config.store.content, "from": config.parent}
    return {"model": config.model, **features, **data, **config.options, **training}


def differences(runs: Sequence[Run]) -> dict[str, list[Any]]:
    """Each run's value of every setting on which they disagree. None stands for a setting that a model lacks."""
    settings = [settings_of(run) for run in runs]
    values = {name: [each.get(name) for each in settings] for every in settings for name in every}
    return {name: found for name, found in values.items() if any(value != found[0] for value in found)}


def seed_spreads(compared: Sequence[Compared]) -> list[dict[str, Any]]:
    """For each group of runs that differ only in seed, each score's mean and standard deviation."""
    groups: dict[str, dict[int, Compared]] = defaultdict(dict)
    for each in compared:
        settings = settings_of(each.run)
        groups[digest(settings | {"seed": None})][settings["seed"]] = each
    spreads = []
    for group in (list(group.values()) for group in groups.values() if len(group) > 1):
        scores = {name: [each.estimate.scores[name] for each in group] for name in group[0].estimate.scores}
        spreads.append(
            {
                "runs": [str(each.run.folder) for each in group],
                "mean": {name: statistics.fmean(values) for name, values in scores.items()},
                "deviation": {name: statistics.stdev(values) for name, values in scores.items()},
            }
        )
    return spreads


def with_interval(estimate: Estimate, name: str) -> str:
    low, high = estimate.intervals[name]
    return f"{100 * estimate.scores[name]:.1f} ({100 * low:.1f}–{100 * high:.1f})"


def p_value(estimate: Estimate, name: str = "CIDEr") -> str:
    return f"{estimate.p_values[name]:.3f}" if estimate.p_values else ""


def summary(compared: Sequence[Compared]) -> dict[str, Any]:
    """What `cap compare --json` prints."""
    return {
        "images": len(compared[0].estimate.cider),
        "runs": [
            {
                "run": str(each.run.folder),
                "scores": each.estimate.scores,
                "intervals": each.estimate.intervals,
                "p_values": each.estimate.p_values,
                "signature": each.signature,
            }
            for each in compared
        ],
        "differences": differences([each.run for each in compared]),
        "seeds": seed_spreads(compared),
    }
