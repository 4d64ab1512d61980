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
from .metrics.base import Measurement, Score
from .pairing import Pairing, pair
from .predictions import System, read_predictions
from .public_names import public_names, without_folders
from .references import find_images, images_of, read_references
from .scoring import check_metrics, configure, measure, require_references
from .signature import COCO_NOTE, detector_saw_images
from .significance import ScoreEstimate, bootstrap
from .split import EvalSplit, select_shared_split
from .split_captions import EvalSettings, SplitCaptions, caption_split, refuse_unused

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
    shows_images: bool = False  # whether the caller needs the images, as the report does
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
    # Files come first, so that a mistake in one is heard of before the slow part.
    inputs = _read_files(sources, settings)
    if runs := {place: source for place, source in enumerate(sources) if isinstance(source, ConfiguredRun)}:
        _add_runs(inputs, runs, settings)

    systems = [inputs.systems[place] for place in range(len(sources))]
    references = configure(inputs.references or images_of(systems[0]), systems[0], settings.tokenizer, settings.scoring)
    check_metrics(settings.metrics, references)
    pairing = pair(systems, references, inputs.origin or systems[0].name)
    require_references(pairing, settings.metrics, inputs.origin)
    measurements, skipped = measure(pairing, settings.metrics)

    paths = [source if isinstance(source, Path) else source.run.folder for source in sources]
    order = pairing.references.resampling_order()
    scored = _score_systems(public_names(paths), measurements, inputs.captions, order)
    metric_notes = dict.fromkeys(note for measurement in measurements for note in measurement.notes)
    private = [*paths, settings.references, inputs.split and inputs.split.store.path, *settings.scoring.paths()]
    return Comparison(
        systems=scored,
        methods=_group_seeds(scored, settings.names, order),
        pairing=pairing,
        split=inputs.split,
        notes=[without_folders(note, private) for note in (*inputs.notes, *pairing.notes, *metric_notes)],
        skipped={name: without_folders(reason, private) for name, reason in skipped.items()},
    )


@dataclass
class _Inputs:
    """What there is to score. Systems and captions stand under their source's place."""

    systems: dict[int, System]
    references: ReferenceSet | None
    origin: str | None  # what messages call the references
    notes: list[str]
    split: EvalSplit | None = None
    captions: dict[int, SplitCaptions] = field(default_factory=dict)


def _read_files(sources: Sequence[ConfiguredRun | Path], settings: ComparisonSettings) -> _Inputs:
    reader = Reader(settings.reading)
    systems = {
        place: read_predictions(source, reader, runners_up="diversity" in settings.metrics)
        for place, source in enumerate(sources)
        if isinstance(source, Path)
    }
    if not settings.references:
        return _Inputs(systems, None, None, reader.finish())
    references = read_references(settings.references, reader)
    return _Inputs(systems, references, str(settings.references), reader.finish())


def _add_runs(inputs: _Inputs, sources: Mapping[int, ConfiguredRun], settings: ComparisonSettings) -> None:
    """Captions the runs' shared split, whose references serve unless a file of them was given."""
    runs = [source.run for source in sources.values()]
    common = next(iter(sources.values())).settings  # the runs' settings differ only in their decoding defaults
    refuse_unused(runs, common, shows_images=settings.shows_images or "clipscore" in settings.metrics)
    split, run_splits = select_shared_split(runs, settings.split, common.features)
    inputs.split = split
    inputs.notes += split.notes
    if detector_saw_images(runs, split):
        inputs.notes.append(COCO_NOTE)
    if inputs.references is None:
        inputs.references = ReferenceSet.of_store(split.store, split.rows)
        inputs.origin = f"the store's {split.name} split"
        inputs.systems = {place: _without_left_out(system, split) for place, system in inputs.systems.items()}
    check_metrics(settings.metrics, replace(inputs.references, settings=settings.scoring))
    for (place, source), run_split in zip(sources.items(), run_splits, strict=True):
        inputs.captions[place] = caption_split([source.run], run_split, source.settings)
        inputs.systems[place] = inputs.captions[place].system(str(source.run.folder), split.ids)


def _score_systems(
    names: Sequence[str],
    measurements: Sequence[Measurement],
    captions: Mapping[int, SplitCaptions],
    order: Sequence[int],
) -> list[ScoredSystem]:
    estimates = bootstrap([[measurement.scores] for measurement in measurements], order)
    scored = []
    for place, (name, measurement, estimate) in enumerate(zip(names, measurements, estimates, strict=True)):
        if written := captions.get(place):
            signature = f"{measurement.signature}|{written.signature}"
            scored.append(ScoredRun(name, measurement.scores, estimate, signature, written.runs[0], written))
        else:
            scored.append(ScoredSystem(name, measurement.scores, estimate, measurement.signature))
    return scored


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
