"""All that decides a run, new or resumed, checked before anything is written."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from ..core.console import notice
from ..core.errors import CapError, require, shell_command, short_list
from ..core.settings import flag
from ..core.store import FeatureStore
from ..core.store.image_set import ImageSet
from ..core.store.index import FeatureSet
from ..models.decoder import Decoder
from ..models.fast.session import choose_fast_path
from ..models.registry import DECODERS, name_of
from ..native.int8 import choose_inference_precision
from ..trained.checkpoint import Checkpoint
from ..trained.context import content_hash
from ..trained.files import is_run
from ..trained.held_out import TrainingImages, training_images
from ..trained.run import Run
from ..trained.settings import TrainSettings
from ..trained.teacher_captions import TeacherCaptions
from .inputs import Inputs, choose_set
from .request import TrainRequest
from .rewards import reward_reads_images

_FEATURE_NAMES = {"grid": "patches", "objects": "objects", "concepts": "concepts"}


@dataclass(frozen=True, kw_only=True)
class Locations:
    """The files and folders that the command names."""

    out: Path
    features: Path | None
    parent: Path | None
    weights: Path | None  # the backbone's, if they have moved
    images: Path | None  # their folder, if they have moved


@dataclass(frozen=True)
class Teaching:
    """What a student takes from its teacher."""

    captions: TeacherCaptions
    images: TrainingImages  # that the teacher trained on


@dataclass(frozen=True, kw_only=True)
class TrainingPlan:
    decoder: type[Decoder]
    options: Any
    settings: TrainSettings
    inputs: Inputs
    locations: Locations
    images: TrainingImages  # its own, its parents' and its teachers'
    parent: Run | None  # the run whose weights it takes
    teacher_captions: TeacherCaptions | None = None  # the store in `inputs` has them
    resumed: Run | None = None
    checkpoint: Checkpoint | None = None
    allow_repeats: bool = False  # whether the rule against loops spares what the training captions repeat
    ablation: bool = False


def plan_new_run(
    request: TrainRequest, locations: Locations, device: torch.device, *, ablation: bool, teaching: Teaching | None
) -> TrainingPlan:
    if not locations.features:
        raise CapError("Name the feature store with --features, such as --features data/coco.h5.")
    decoder = request.decoder
    teacher_captions = teaching.captions if teaching else None
    store = as_taught(FeatureStore(locations.features), teacher_captions)
    parent = _open_parent(locations, decoder)

    resolved = request.for_new_run(store, parent)
    if resolved.training.detector not in (None, "none"):  # if the store lacks it, say how to add it
        choose_set(store, "objects", resolved.training.detector, decoder)
    unused = request.unused_settings(store, parent)
    require(not unused, "\n".join(unused.values()))
    precision = _choose_precision(decoder, resolved.training, device)
    fast = choose_fast_path(resolved.training.fast, device, precision)
    settings = replace(resolved.training, precision=precision, fast=fast)
    require(settings.epochs or parent, "--epochs 0: self-critical training needs a trained start. Give --from RUN.")
    _check_locations(locations, decoder, settings)

    inputs = Inputs.choose(store, decoder, resolved.options, settings, locations.weights)
    if resolved.from_store:
        _announce_fallback(inputs, resolved.from_store, finetune=settings.finetune)
    if request.recipe == decoder.recipes.get("best"):
        _suggest_best_backbone(decoder, inputs)
    images = TrainingImages(ImageSet.of(store, store.captioned_rows("train")))
    if parent:
        images |= training_images(parent, store)
    if teaching:
        images |= teaching.images
    return TrainingPlan(
        decoder=decoder,
        options=resolved.options,
        settings=settings,
        inputs=inputs,
        locations=locations,
        images=images,
        parent=parent,
        teacher_captions=teacher_captions,
        allow_repeats="no_loop" not in request.recipe | request.asked,
        ablation=ablation,
    )


def plan_resumed_run(run: Run, request: TrainRequest, locations: Locations, device: torch.device) -> TrainingPlan:
    decoder = request.decoder
    config = run.config
    require(config.model == name_of(decoder), f"{locations.out}: holds a {config.model} run. Choose another --out.")
    require(
        not locations.parent or locations.parent.resolve() == run.parent_folder,
        f"--from {locations.parent}: {locations.out} did not start from that run, so --resume cannot use it. "
        "Leave out --from, or choose another --out.",
    )
    run.check()
    checkpoint = run.checkpoint()
    require(
        checkpoint or len(run.log) <= 1,
        f"{run.folder}: has no checkpoint, so it cannot be resumed. Start a new run from it with --from.",
    )
    store = as_taught(run.open_store(locations.features), run.teacher_captions)
    sets = sets_now(store, {kind: record.set for kind, record in config.features.items()})
    if content_hash(store, sets, config.training.context) != config.store.content:
        raise changed_store_error(locations.out, store)

    changeable = ["scst_epochs", "patience", "device"]
    if not checkpoint or checkpoint.position.phase == "xe":
        changeable.append("epochs")
    resolved = request.for_resuming(run, store, changeable)
    settings = resolved.training
    settings = replace(settings, fast=choose_fast_path(settings.fast, device, settings.precision))
    _check_locations(locations, decoder, settings)
    return TrainingPlan(
        decoder=decoder,
        options=resolved.options,
        settings=settings,
        inputs=Inputs(store, config.reads, sets, run.tokenizer),
        locations=locations,
        images=training_images(run, store),
        parent=Run(run.parent_folder) if run.parent_folder and not checkpoint else None,
        teacher_captions=run.teacher_captions,
        resumed=run,
        checkpoint=checkpoint,
    )


def as_taught(store: FeatureStore, teacher_captions: TeacherCaptions | None) -> FeatureStore:
    return teacher_captions.over(store) if teacher_captions else store


def sets_now(store: FeatureStore, names: Mapping[str, str]) -> dict[str, FeatureSet]:
    """By kind, those of the named sets that the store still has."""
    return {kind: store.sets[name] for kind, name in names.items() if name in store.sets}


def changed_store_error(folder: Path, store: FeatureStore) -> CapError:
    run = Run(folder) if is_run(folder) else None
    if not (run and run.has_model):
        remedy = "Start again with --overwrite, and without --resume."
    elif run.config.own_code:
        remedy = "Its model still captions. To train it further, start a new run from it with --from."
    else:
        words = ["--from", folder, "--features", store.path, "--out", _free_name_beside(folder)]
        remedy = f"Its model still captions. To train it further, run: {shell_command('cap', 'train', *words)}"
    has_context = run and run.config.training.context
    inputs = "images, features, captions or context" if has_context else "images, features or captions"
    return CapError(f"{store.path}: its {inputs} have changed since {folder} began. {remedy}")


def _free_name_beside(folder: Path) -> Path:
    if folder.name in ("", ".."):
        folder = folder.resolve()
    candidates = (folder.with_name(f"{folder.name}-{number}") for number in itertools.count(2))
    return next(candidate for candidate in candidates if not candidate.exists())


def _choose_precision(decoder: type[Decoder], settings: TrainSettings, device: torch.device) -> str:
    require(
        settings.precision != "int8" or decoder.pretrained,
        "--precision int8: only frozen layers can train in it, and this model has none. Use --precision auto.",
    )
    return choose_inference_precision(settings.precision, device, suits_int8=decoder.pretrained)


def _open_parent(locations: Locations, decoder: type[Decoder]) -> Run | None:
    if not locations.parent:
        return None
    parent = Run(locations.parent)
    model = parent.config.model
    same_model = model == name_of(decoder) and parent.config.own_code == (decoder not in DECODERS.values())
    require(same_model, f"--from {parent.folder}: that is a {model}. Train the same model, or leave out --from.")
    require(
        parent.folder.resolve() != locations.out.resolve(),
        f"--from {parent.folder}: the new run needs another --out, such as {_free_name_beside(parent.folder)}.",
    )
    return parent


def _check_locations(locations: Locations, decoder: type[Decoder], settings: TrainSettings) -> None:
    if locations.weights:
        require(locations.weights.exists(), f"--weights {locations.weights}: no such file or folder.")
        require(
            decoder.pretrained or settings.finetune,
            "--weights: this run loads no backbone, as it trains from cached features. Leave it out.",
        )
    if locations.images:
        require(locations.images.exists(), f"--images {locations.images}: no such folder.")
        require(
            settings.finetune or reward_reads_images(settings.reward),
            "--images: only --finetune and a --reward that looks at images read them. Leave it out.",
        )


def _announce_fallback(inputs: Inputs, chosen: dict[str, Any], *, finetune: bool) -> None:
    """Says which options gave way to what the store has."""
    flags = " ".join(f"{flag(name)} {value}" for name, value in chosen.items())
    found = short_list(_FEATURE_NAMES.get(kind, kind) for kind in inputs.sets)
    if chosen.get("concept_vectors") == "none":
        found += ", with context alone at the text level"
    beside = " beside --finetune" if finetune else ""
    notice(f"Using {flags}, as the features of {inputs.store.path} that this run can use{beside} are: {found}.")


def _suggest_best_backbone(decoder: type[Decoder], inputs: Inputs) -> None:
    best = decoder.preferred_backbone
    if best and all(grid.provenance.model != best for grid in inputs.store.sets_of("grid")):
        command = inputs.store.extract_command(backbone=best, concepts=0)
        notice(f"This recipe's best scores were measured with {best}. To add its features: `{command}`")
