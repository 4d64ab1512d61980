"""What a run takes from its store: feature sets, a tokenizer and derived inputs."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from ..core.console import notice
from ..core.device import DTYPES
from ..core.errors import CapError, require, short_list
from ..core.files import digest
from ..core.store import FeatureStore
from ..core.store.index import FeatureSet
from ..core.store.loader import SOURCES
from ..models.decoder import Decoder, PretrainedSource
from ..models.derived import DERIVED, DerivedInput
from ..text.tokenizers import SPECIAL, TOKENIZERS, Tokenizer
from ..text.vocabulary import lacks_spaces
from ..trained.config import FeatureRecord, StoreRecord
from ..trained.settings import TrainSettings

_FLAGS = {"grid": "--backbone", "objects": "--detector"}
_EXAMPLES = {"grid": "resnet101", "objects": "fasterrcnn"}


@dataclass(frozen=True)
class Inputs:
    store: FeatureStore
    reads: list[str]  # the fields of `Features`
    sets: dict[str, FeatureSet]  # by kind
    tokenizer: Tokenizer

    @classmethod
    def choose(
        cls,
        store: FeatureStore,
        decoder: type[Decoder],
        options: Any,
        settings: TrainSettings,
        weights: Path | None = None,
    ) -> Self:
        """`weights` are the backbone's, if they have moved."""
        reads = set(decoder.reads(options))
        if "mean" in reads and not store.sets_of("grid") and not settings.backbone:
            reads = reads - {"mean"} | {"objects", "count"}
        derived = sorted(reads & DERIVED.keys())
        kinds, sets = {SOURCES[name][0] for name in reads & SOURCES.keys()}, {}
        if "grid" in kinds or derived:
            sets["grid"] = _choose_set(store, "grid", settings.backbone, decoder)
        if "objects" in kinds:
            sets["objects"] = _choose_set(store, "objects", settings.detector, decoder)
        sets |= {name: _fitted_on(store, name, sets["grid"]) for name in derived if DERIVED[name].stored}
        if settings.finetune:
            require("grid" in sets, f"--finetune: {store.path} has no backbone to tune. Add one with `cap extract`.")
            require(
                not derived,
                f"--finetune: {short_list(derived)} come from the frozen backbone. Leave text out of --levels.",
            )
        own = decoder.own_tokenizer(published_of(sets["grid"], weights)) if "grid" in sets else None
        require(own or settings.tokenizer != "pretrained", "--tokenizer pretrained: only `vlm` has one. Use subword.")
        return cls(store, sorted(reads), sets, own or _fit_tokenizer(store, settings))

    def fit_derived(self) -> tuple[dict[str, DerivedInput], dict[str, np.ndarray]]:
        """Each derived input that the decoder reads, and its values for the store's rows."""
        fitted, values = {}, {}
        for name in DERIVED.keys() & self.reads:
            fitted[name], values[name] = DERIVED[name].fit(self.store, self.sets, self.tokenizer)
        return fitted, values

    def feature_records(self) -> dict[str, FeatureRecord]:
        return {
            kind: FeatureRecord(
                set=each.name,
                provenance=each.provenance,
                origin=each.origin,
                labels=[] if kind in DERIVED else each.names,
                count=each.arrays[kind][0][0] if kind in DERIVED else 0,
            )
            for kind, each in self.sets.items()
        }

    def store_record(self, run_folder: Path) -> StoreRecord:
        path, index = self.store.path.resolve(), self.store.index
        try:
            relative = Path(os.path.relpath(path, run_folder.resolve())).as_posix()
        except ValueError:  # another drive
            relative = str(path)
        return StoreRecord(path=str(path), relative=relative, id=index.id, content=content_of(self.store, self.sets))


def published_of(grid: FeatureSet, weights: Path | None, precision: str = "fp32") -> PretrainedSource:
    return PretrainedSource(grid.provenance, weights or (Path(grid.origin) if grid.origin else None), DTYPES[precision])


def content_of(store: FeatureStore, sets: Mapping[str, FeatureSet]) -> str:
    """A hash that changes with anything that training reads."""
    files, index = {kind: [file.name for file in each.files] for kind, each in sets.items()}, store.index
    return digest([files, index.splits, index.caption_images.tolist(), index.caption_texts])


def _fit_tokenizer(store: FeatureStore, settings: TrainSettings) -> Tokenizer:
    captions = [caption for row in store.captioned_rows("train") for caption in store.captions(row)]
    if settings.tokenizer == "words" and lacks_spaces(captions):
        notice("These captions are in a script without spaces, so each would count as one word. Use --tokenizer chars.")
    tokenizer = TOKENIZERS[settings.tokenizer].fit(
        captions, min_count=settings.min_count, size=settings.vocab_size, sentences=settings.sentences
    )
    require(
        len(tokenizer) > len(SPECIAL),
        f"{store.path}: no token occurs {settings.min_count} times in the training captions. Lower --min-count.",
    )
    return tokenizer


def _choose_set(store: FeatureStore, kind: str, wanted: str | None, decoder: type[Decoder]) -> FeatureSet:
    """The set that `wanted` names, by its model's string or its own name; without it, the only one."""
    flag, found = _FLAGS[kind], store.sets_of(kind)
    if kind == "grid" and (prefix := decoder.required_backbone):
        found = [each for each in found if each.provenance.model.startswith(prefix)]
        command = f"cap extract {store.index.dataset or 'DATASET'} --out {store.path} --preset {prefix.rstrip(':')}"
        require(found, f"{store.path}: this model reads only {prefix} features. Add them with: {command}")
    if wanted:
        by_model = [each for each in found if each.provenance.model == wanted]
        matches = by_model or [each for each in found if each.name == wanted]
    else:
        matches = [each for each in found if each.provenance.model == decoder.preferred_backbone] or found
    if not matches:
        others = f" It has {short_list(each.provenance.model for each in found)}." if found else ""
        lack = f"{wanted} features" if wanted else {"grid": "patches", "objects": "objects"}[kind]
        command = _extract_command(store, {flag: wanted or _EXAMPLES[kind]})
        raise CapError(f"{store.path}: the store has no {lack}.{others} Add them with: {command}")
    models = [each.provenance.model for each in matches]
    names = models if len(set(models)) == len(models) else [each.name for each in matches]
    require(
        len(matches) == 1, f"{store.path}: there is a choice of features. Give {flag} one of {short_list(names, 20)}."
    )
    return matches[0]


def _fitted_on(store: FeatureStore, kind: str, grid: FeatureSet) -> FeatureSet:
    for each in store.sets_of(kind):
        if each.provenance.source == grid.name:
            return each
    command = _extract_command(store, {**_grid_flags(grid), f"--{kind}": 10})
    raise CapError(f"{store.path}: the store has no {kind} fitted on {grid.name}. Add them with: {command}")


def _extract_command(store: FeatureStore, flags: Mapping[str, object]) -> str:
    """The command that adds what `flags` ask for to this store, and nothing else."""
    grids = store.sets_of("grid")
    kept = _grid_flags(grids[0]) if grids and "--backbone" not in flags else {}
    words = " ".join(f"{flag} {value}" for flag, value in {**kept, "--detector": "none", **flags}.items())
    return f"cap extract {store.index.dataset or 'DATASET'} --out {store.path} {words}"


def _grid_flags(grid: FeatureSet) -> dict[str, object]:
    made = grid.provenance
    flags = {"--backbone": made.model, "--image-size": made.size, "--grid": made.grid}
    return {flag: value for flag, value in flags.items() if value}
