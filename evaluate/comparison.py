"""`cap compare`: runs and predictions side by side, with intervals, paired tests and what sets them apart."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from ..core.errors import require
from ..core.files import digest
from ..dataset import Reader, ReadSettings
from ..trained.run import Run
from .corpus import MetricSettings, ReferenceSet
from .differences import differences, settings_of
from .metrics.base import Score
from .pairing import Pairing, pair
from .predictions import System, read_predictions
from .public_names import public_names, without_folders
from .references import find_images, images_of, read_references
from .scoring import check_metrics, configure, measure, require_references
from .signature import COCO_NOTE, detector_saw_images
from .significance import ScoreEstimate, bootstrap
from .split import EvalSplit, select_shared_split
from .split_captions import EvalSettings, SplitCaptions, caption_split

METRICS = ("bleu", "rouge", "cider")  # unless others are asked for


@dataclass(frozen=True)
class ConfiguredRun:
    """A run, with how it is to write its captions."""

    run: Run
    settings: EvalSettings

    @classmethod
    def of(cls, run: Run, flags: Mapping[str, Any]) -> Self:
        """Those of the flags that belong to `EvalSettings`, over the run's own defaults."""
        own = {name: value for name, value in flags.items() if name in EvalSettings.names()}
        return cls(run, EvalSettings.for_run(run.config.training, own))


@dataclass(frozen=True, kw_only=True)
class ComparisonSettings:
    split: str = "val"
    references: Path | None = None  # by default, the store's
    metrics: Sequence[str] = METRICS
    tokenizer: str | None = None  # by default, by the script
    names: Sequence[str] = ()  # of the rows; equal names are seeds of one method
    scoring: MetricSettings = field(default_factory=MetricSettings)
    reading: ReadSettings = field(default_factory=ReadSettings)


@dataclass(frozen=True)
class ScoredSystem:
    """A run or a file of predictions."""

    name: str
    scores: dict[str, Score]
    estimate: ScoreEstimate  # its paired tests are against the first run or file
    signature: str


@dataclass(frozen=True)
class ScoredRun(ScoredSystem):
    run: Run
    captions: SplitCaptions


@dataclass(frozen=True)
class Method:
    """A row of the table: one run or file, or several that differ only in seed."""

    name: str
    members: list[ScoredSystem]
    estimate: ScoreEstimate  # its paired tests are against the first method


@dataclass(frozen=True)
class Comparison:
    systems: Sequence[ScoredSystem]
    methods: Sequence[Method]
    pairing: Pairing  # the scored images, with each system's captions
    split: EvalSplit | None  # if there are runs
    notes: Sequence[str]
    skipped: Mapping[str, str]

    @property
    def runs(self) -> list[ScoredRun]:
        return [system for system in self.systems if isinstance(system, ScoredRun)]

    @property
    def images(self) -> int:
        return len(self.pairing.references.images)

    @property
    def trained_on(self) -> int:
        """Images that were left out, because one of the runs or of their parents trained on them."""
        return self.split.trained_on if self.split else 0

    def differences(self) -> dict[str, list[Any]]:
        return differences([system.run for system in self.runs])

    def to_json(self) -> dict[str, Any]:
        runs = [
            {"run": system.name, **system.estimate.to_json(), "signature": system.signature} for system in self.systems
        ]
        methods = [
            {
                "name": method.name,
                "runs": [member.name for member in method.members],
                **method.estimate.to_json(),
                "deviations": method.estimate.deviations,
            }
            for method in self.methods
        ]
        return {
            "images": self.images,
            "trained_on": self.trained_on,
            "runs": runs,
            "methods": methods,
            "differences": self.differences(),
            "skipped": self.skipped,
            "notes": self.notes,
        }


def compare(sources: Sequence[ConfiguredRun | Path], settings: ComparisonSettings) -> Comparison:
    """Scores runs and files of predictions on the images that all of them captioned, and that no run trained on."""
    require(
        not settings.names or (len(settings.names) == len(sources) and all(settings.names)),
        f"--names: give one for each of the {len(sources)} runs and files, in their order and with commas between.",
    )
    paths = [source if isinstance(source, Path) else source.run.folder for source in sources]
    files = {place: source for place, source in enumerate(sources) if isinstance(source, Path)}
    runs = {place: source for place, source in enumerate(sources) if isinstance(source, ConfiguredRun)}

    # Files come first, so that a mistake in one is heard of before the slow part.
    reader = Reader(settings.reading)
    runners_up = "diversity" in settings.metrics
    systems = {place: read_predictions(path, reader, runners_up=runners_up) for place, path in files.items()}
    references = read_references(settings.references, reader) if settings.references else None
    origin = str(settings.references) if settings.references else None
    notes = reader.finish()

    split = None
    captions: dict[int, SplitCaptions] = {}
    if runs:
        features = next(iter(runs.values())).settings.features
        split, run_splits = select_shared_split([source.run for source in runs.values()], settings.split, features)
        notes += split.notes
        if references is None:
            references = ReferenceSet.of_store(split.store, split.rows)
            origin = f"the {split.name} split of {split.store.path}"
            systems = {place: _without_left_out(system, split) for place, system in systems.items()}
        check_metrics(settings.metrics, replace(references, settings=settings.scoring))
        for (place, source), run_split in zip(runs.items(), run_splits, strict=True):
            captions[place] = caption_split([source.run], run_split, source.settings)
            systems[place] = captions[place].system(str(source.run.folder), split.ids)
        if detector_saw_images([source.run for source in runs.values()], split):
            notes.append(COCO_NOTE)

    references = configure(references or images_of(systems[0]), systems[0], settings.tokenizer, settings.scoring)
    check_metrics(settings.metrics, references)
    pairing = pair([systems[place] for place in range(len(sources))], references, origin or systems[0].name)
    require_references(pairing, settings.metrics, origin)
    measurements, skipped = measure(pairing, settings.metrics)
    notes += pairing.notes
    notes += dict.fromkeys(note for measurement in measurements for note in measurement.notes)

    order = pairing.references.resampling_order()
    estimates = bootstrap([[measurement.scores] for measurement in measurements], order)
    scored = []
    for place, name in enumerate(public_names(paths)):
        measurement = measurements[place]
        if place in runs:
            signature = f"{measurement.signature}|{captions[place].signature}"
            scored.append(
                ScoredRun(name, measurement.scores, estimates[place], signature, runs[place].run, captions[place])
            )
        else:
            scored.append(ScoredSystem(name, measurement.scores, estimates[place], measurement.signature))

    private = [*paths, settings.references, split and split.store.path, *settings.scoring.paths()]
    notes = [without_folders(note, private) for note in notes]
    skipped = {name: without_folders(reason, private) for name, reason in skipped.items()}
    return Comparison(scored, _group_seeds(scored, settings.names, order), pairing, split, notes, skipped)


def _without_left_out(system: System, split: EvalSplit) -> System:
    """A file may caption the whole split, also the images that the runs cannot be scored on."""
    all_rows = split.store.rows(split.name)
    left_out = set(all_rows.tolist()) - set(split.rows.tolist())
    images = ReferenceSet.of_store(split.store, all_rows).images
    matches = find_images([prediction.image for prediction in system.predictions], images)
    kept = [
        prediction
        for prediction, places in zip(system.predictions, matches, strict=True)
        if len(places) != 1 or all_rows[places[0]] not in left_out
    ]
    require(kept, f"{system.name}: captions only images that a run trained on. Caption the rest of the split too.")
    return system._replace(predictions=kept)


def _group_seeds(systems: Sequence[ScoredSystem], names: Sequence[str], order: Sequence[int]) -> list[Method]:
    """Systems of one name are seeds of one method. Without names, so are runs that differ only in seed."""
    groups: dict[object, list[ScoredSystem]] = defaultdict(list)
    seen = set()
    for place, system in enumerate(systems):
        key = names[place] if names else place
        if not names and isinstance(system, ScoredRun):
            settings = {name: value.identity for name, value in settings_of(system.run).items()}
            if digest(settings) not in seen:  # a run with the same seed too is a repeat, and gets its own row
                key = digest(settings | {"seed": None})
            seen.add(digest(settings))
        groups[key].append(system)
    estimates = bootstrap([[system.scores for system in group] for group in groups.values()], order)
    methods = []
    for (key, group), estimate in zip(groups.items(), estimates, strict=True):
        seeds = f" ({len(group)} seeds)" if len(group) > 1 else ""
        methods.append(Method(str(key) if names else group[0].name + seeds, group, estimate))
    return methods


summary = Comparison.to_json
