"""`cap compare`: runs and predictions side by side, with intervals, paired tests and what sets them apart."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from ..core.errors import require
from ..core.files import digest
from ..dataset import Reader, ReadSettings
from ..trained.run import Run
from .corpus import MetricSettings, ReferenceSet, fitting_tokenizer
from .metrics.base import Score
from .pairing import pair
from .predictions import read_predictions
from .references import images_of, read_references
from .runs import EvalSettings, SplitCaptions, decode_split, open_store, references_of
from .scoring import by_image, check_metrics, measure, require_references
from .significance import ScoreEstimate, bootstrap

METRICS = ("bleu", "rouge", "cider")  # unless others are asked for
SHOWN = ("Bleu_1", "Bleu_4", "ROUGE_L", "CIDEr")
_NOT_COMPARED = ("backbone", "detector", "device")


@dataclass(frozen=True)
class ScoredSystem:
    """A run or a file of predictions."""

    name: str
    images: int
    scores: dict[str, Score]
    estimate: ScoreEstimate  # its paired tests are against the first run or file
    signature: str


@dataclass(frozen=True)
class ScoredRun(ScoredSystem):
    run: Run
    decoded: SplitCaptions


@dataclass(frozen=True)
class Method:
    """A row of the table: one run or file, or several that differ only in seed."""

    name: str
    members: list[ScoredSystem]
    estimate: ScoreEstimate  # its paired tests are against the first method


@dataclass(frozen=True)
class Comparison:
    systems: Sequence[ScoredSystem]
    methods: Sequence[Method] = ()
    notes: Sequence[str] = ()
    skipped: Mapping[str, str] = field(default_factory=dict)

    @property
    def runs(self) -> list[ScoredRun]:
        return [each for each in self.systems if isinstance(each, ScoredRun)]


def compare(runs: Sequence[Run], split: str, options: Mapping[str, Any]) -> list[ScoredRun]:
    """Decodes the split with each run, at its own defaults unless `options` (the flags of `cap eval`) say otherwise."""
    return compare_systems(runs, split, options).runs


def compare_systems(
    sources: Sequence[Run | Path],
    split: str,
    options: Mapping[str, Any],
    *,
    references: Path | None = None,
    metrics: str | Sequence[str] | None = None,
    tokenizer: str | None = None,
    names: Sequence[str] = (),
) -> Comparison:
    """Scores runs and files of predictions on the images that all of them captioned."""
    require(
        not names or (len(names) == len(sources) and all(names)),
        f"--names: give one for each of the {len(sources)} runs and files, in their order and with commas between.",
    )
    runs = [source for source in sources if isinstance(source, Run)]
    run_options = {name: value for name, value in options.items() if name in EvalSettings.names()}
    settings = MetricSettings.pick(options)
    if runs:
        settings = settings.for_store(open_store(runs[0], options.get("features")))
    chosen = check_metrics(METRICS if metrics is None else metrics, settings)

    # Files come first, so that a mistake in one is heard of before the slow part.
    reader, files = Reader(ReadSettings.pick(options)), [source for source in sources if isinstance(source, Path)]
    predicted = {path: read_predictions(path, reader, runners_up="diversity" in chosen) for path in files}
    given = read_references(references, reader) if references else None
    notices = reader.finish()
    decoded = {
        run.folder: decode_split([run], split, EvalSettings.for_run(run.config.training, run_options)) for run in runs
    }
    predicted |= {folder: each.system(str(folder)) for folder, each in decoded.items()}
    systems = [predicted[source.folder if isinstance(source, Run) else source] for source in sources]
    if given:
        known, origin = given, str(references)
    elif decoded:
        known, origin = _shared_references(decoded)
    else:
        known, origin = images_of(systems[0]), None
    tokenizer = tokenizer or fitting_tokenizer(image.captions for image in known.images)
    pairing = pair(systems, replace(known, tokenizer=tokenizer, settings=settings), origin or systems[0].name)
    require_references(pairing, chosen, origin)

    measured, skipped = measure(pairing, chosen)
    images, scored = len(pairing.ids), []
    estimates = bootstrap([[each.scores] for each in measured], images)
    for source, system, each, estimate in zip(sources, systems, measured, estimates, strict=True):
        if "CIDEr" in each.scores:
            estimate = replace(estimate, cider=by_image(each.scores["CIDEr"], pairing.ids))
        if isinstance(source, Run):
            own = decoded[source.folder]
            signature = f"{each.signature}|{own.signature}"
            scored.append(ScoredRun(system.name, images, each.scores, estimate, signature, source, own))
        else:
            scored.append(ScoredSystem(system.name, images, each.scores, estimate, each.signature))
    notes = [*notices, *pairing.notes, *dict.fromkeys(note for each in measured for note in each.notes)]
    return Comparison(scored, _methods(scored, names), notes, skipped)


def _shared_references(decoded: Mapping[Path, SplitCaptions]) -> tuple[ReferenceSet, str]:
    """The runs' images and captions, and what messages call them."""
    first_run, first = next(iter(decoded.items()))
    captions = references_of(first.store, first.rows)
    for run, each in decoded.items():
        require(
            references_of(each.store, each.rows) == captions,
            f"{run}: its {each.split} images or captions differ from those of {first_run}, so the scores "
            "cannot be compared. Name one store for all with --features.",
        )
    return ReferenceSet.of_store(first.store, first.rows), f"the {first.split} split of {first.store.path}"


def _methods(systems: Sequence[ScoredSystem], names: Sequence[str]) -> list[Method]:
    """Systems of one name are seeds of one method. Without names, so are runs that differ only in seed."""
    groups: dict[object, list[ScoredSystem]] = defaultdict(list)
    seen = set()
    for place, system in enumerate(systems):
        key = names[place] if names else place
        if not names and isinstance(system, ScoredRun):
            settings = settings_of(system.run)
            if digest(settings) not in seen:  # a run with the same seed too is a repeat, and gets its own row
                key = digest(settings | {"seed": None})
            seen.add(digest(settings))
        groups[key].append(system)
    estimates = bootstrap([[each.scores for each in group] for group in groups.values()], systems[0].images)
    methods = []
    for (key, group), estimate in zip(groups.items(), estimates, strict=True):
        seeds = f" ({len(group)} seeds)" if len(group) > 1 else ""
        methods.append(Method(str(key) if names else group[0].name + seeds, group, estimate))
    return methods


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


def summary(comparison: Comparison) -> dict[str, Any]:
    """What `cap compare --json` prints."""

    def figures(estimate: ScoreEstimate) -> dict[str, Any]:
        return {"scores": estimate.scores, "intervals": estimate.intervals, "p_values": estimate.p_values}

    def members(method: Method) -> list[str]:
        return [each.name for each in method.members]

    return {
        "images": comparison.systems[0].images,
        "runs": [
            {"run": each.name, **figures(each.estimate), "signature": each.signature} for each in comparison.systems
        ],
        "methods": [
            {"name": each.name, "runs": members(each), **figures(each.estimate), "deviations": each.estimate.deviations}
            for each in comparison.methods
        ],
        "differences": differences([each.run for each in comparison.runs]),
        "seeds": [
            {"runs": members(each), "mean": each.estimate.scores, "deviation": each.estimate.deviations}
            for each in comparison.methods
            if len(each.members) > 1
        ],
        "skipped": comparison.skipped,
        "notes": comparison.notes,
    }
