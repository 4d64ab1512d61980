"""What a run takes from its store: feature sets, a tokenizer and derived inputs."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from ..core.errors import CapError, require, short_list
from ..core.store import FeatureStore
from ..core.store.index import FeatureSet
from ..core.store.loader import SOURCES
from ..models.context_text import as_read
from ..models.decoder import Decoder, PretrainedSource
from ..models.derived import DERIVED, DerivedInput
from ..native.int8 import FLOAT_TYPES
from ..text.tokenizers import SPECIAL, TOKENIZERS, Tokenizer
from ..trained.config import FeatureRecord
from ..trained.context import refuse_copies, require_columns, store_contexts
from ..trained.settings import TrainSettings
from ..vision.backbones.vlm.checkpoint import PREFIX
from .context import gap_for


@dataclass(frozen=True)
class _Network:
    """How the user speaks of a kind of feature set."""

    setting: str
    features: str
    example: str


_NETWORKS = {"grid": _Network("backbone", "patches", "resnet101"), "objects": _Network("detector", "objects", "detr")}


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
        _check_context(store, decoder, options, settings.context)
        reads = fields_read(store, decoder, options, settings.backbone)
        kinds = kinds_read(reads)
        derived = sorted(reads & DERIVED.keys())
        sets = {}
        if "grid" in kinds:
            sets["grid"] = choose_set(store, "grid", settings.backbone, decoder)
        if "objects" in kinds:
            sets["objects"] = choose_set(store, "objects", settings.detector, decoder)
        for name in derived:
            if DERIVED[name].stored:
                sets[name] = _fitted_on(store, name, sets["grid"])
        if settings.finetune:
            require("grid" in sets, "--finetune: this model reads no patches, so it has no backbone to tune.")
            require(
                not derived,
                f"--finetune: {short_list(derived)} come from the frozen backbone. Leave text out of --levels.",
            )
        own = decoder.own_tokenizer(pretrained_source(sets["grid"], weights)) if "grid" in sets else None
        return cls(store, sorted(reads), sets, own or _fit_tokenizer(store, settings))

    def fit_derived(self) -> tuple[dict[str, DerivedInput], dict[str, np.ndarray]]:
        """Each derived input that the decoder reads, and its values for the store's rows."""
        fitted = {}
        values = {}
        for name in DERIVED.keys() & self.reads:
            fitted[name], values[name] = DERIVED[name].fit(self.store, self.sets, self.tokenizer)
        return fitted, values

    def feature_records(self) -> dict[str, FeatureRecord]:
        return {kind: _feature_record(kind, features) for kind, features in self.sets.items()}


def _check_context(store: FeatureStore, decoder: type[Decoder], options: Any, columns: Sequence[str]) -> None:
    if not columns:
        return
    remedy = "Add text to its levels" if hasattr(options, "levels") else "Train han or vlm"
    require(
        decoder.takes_context(options),
        f"--context: this model has no text level or prompt to read it in. {remedy}, or leave it out.",
    )
    require_columns(store, columns)
    contexts = store_contexts(store, store.captioned_rows("train"), columns)
    for name in columns:
        require(
            any(context[name] for context in contexts),
            f"{store.path}: the column {name} is empty for every training image. Leave it out of --context.",
        )
    for split in ("train", "val"):
        refuse_copies(store, store.rows(split), columns)


def _feature_record(kind: str, features: FeatureSet) -> FeatureRecord:
    common = {"set": features.name, "provenance": features.provenance, "origin": features.origin}
    if kind in DERIVED:
        shape, _ = features.arrays[kind]
        return FeatureRecord(**common, count=shape[0])
    return FeatureRecord(**common, labels=features.names)


def pretrained_source(grid: FeatureSet, weights: Path | None, precision: str = "fp32") -> PretrainedSource:
    recorded = Path(grid.origin) if grid.origin else None
    return PretrainedSource(grid.provenance, weights or recorded, FLOAT_TYPES[precision])


def fields_read(store: FeatureStore, decoder: type[Decoder], options: Any, backbone: str | None) -> set[str]:
    """The fields of `Features` to load. In a store without patches, the global feature comes from the objects."""
    reads = set(decoder.reads(options))
    if "mean" in reads and not store.sets_of("grid") and not backbone:
        return (reads - {"mean"}) | {"objects", "count"}
    return reads


def kinds_read(reads: Collection[str]) -> set[str]:
    """Which of `grid` and `objects` these fields come from."""
    return {"grid" if name in DERIVED else SOURCES[name][0] for name in reads if name in DERIVED or name in SOURCES}


def usable_kinds(store: FeatureStore, decoder: type[Decoder], backbone: str | None, *, finetune: bool) -> set[str]:
    """The kinds of feature set that a run can have. Derived ones must come from its own, frozen, backbone."""
    kinds = {kind for kind in _NETWORKS if store.sets_of(kind)}
    if not finetune:
        grids = {grid.name for grid in _candidates(store, "grid", backbone, decoder)}
        kinds |= {features.kind for features in store.sets.values() if features.provenance.source in grids}
    return kinds


def choose_set(store: FeatureStore, kind: str, wanted: str | None, decoder: type[Decoder]) -> FeatureSet:
    """The set that `wanted` names, by its model or its own name. Without `wanted`, the only one."""
    network = _NETWORKS[kind]
    prefix = decoder.required_backbone if kind == "grid" else ""
    available = [features.provenance.model for features in store.sets_of(kind)]
    if prefix and not any(model.startswith(prefix) for model in available):
        command = store.extract_command(preset=prefix.rstrip(":"))
        raise CapError(f"{store.path}: this model reads only {prefix} features. Add them with: {command}")

    matches = _candidates(store, kind, wanted, decoder)
    if not matches:
        lacking = f"{wanted} features" if wanted else network.features
        others = f" It has {short_list(available)}." if available else ""
        command = store.extract_command(**{network.setting: wanted or network.example})
        raise CapError(f"{store.path}: the store has no {lacking}.{others} Add them with: {command}")
    if len(matches) > 1:
        models = [features.provenance.model for features in matches]
        names = models if len(set(models)) == len(models) else [features.name for features in matches]
        choice = f"Give --{network.setting} one of {short_list(names, 20)}."
        raise CapError(f"{store.path}: there is a choice of features. {choice}")
    return matches[0]


def _candidates(store: FeatureStore, kind: str, wanted: str | None, decoder: type[Decoder]) -> list[FeatureSet]:
    prefix = decoder.required_backbone if kind == "grid" else ""
    usable = [features for features in store.sets_of(kind) if features.provenance.model.startswith(prefix)]
    if not wanted:
        preferred = [features for features in usable if features.provenance.model == decoder.preferred_backbone]
        # A language model's image tokens are there for that model, so another decoder takes them last.
        general = [features for features in usable if not features.provenance.model.startswith(PREFIX)]
        return preferred or general or usable
    by_model = [features for features in usable if features.provenance.model == wanted]
    return by_model or [features for features in usable if features.name == wanted]


def _fitted_on(store: FeatureStore, kind: str, grid: FeatureSet) -> FeatureSet:
    for features in store.sets_of(kind):
        if features.provenance.source == grid.name:
            return features
    made = grid.provenance
    command = store.extract_command(backbone=made.model, image_size=made.size, grid=made.grid, **{kind: 10})
    raise CapError(f"{store.path}: the store has no {kind} fitted on {grid.name}. Add them with: {command}")


def _fit_tokenizer(store: FeatureStore, settings: TrainSettings) -> Tokenizer:
    require(settings.tokenizer != "pretrained", "--tokenizer pretrained: this model has none of its own. Use subword.")
    rows = store.captioned_rows("train")
    texts = [caption for row in rows for caption in store.captions(row)]
    if settings.context:  # even a rare value gets its tokens
        values = {
            as_read(value) for context in store_contexts(store, rows, settings.context) for value in context.values()
        }
        texts += [*sorted(values), *map(gap_for, settings.context)] * settings.min_count
    tokenizer = TOKENIZERS[settings.tokenizer].fit(
        texts, min_count=settings.min_count, size=settings.vocab_size, sentences=settings.sentences
    )
    require(
        len(tokenizer) > len(SPECIAL),
        f"{store.path}: no token occurs {settings.min_count} times in the training captions. Lower --min-count.",
    )
    return tokenizer
