"""From a plan to a trainer: the captions, the loader, the model, and the run's first files."""

import os
from collections.abc import Mapping
from dataclasses import asdict, replace
from functools import partial
from importlib.metadata import distributions
from pathlib import Path

import torch

from ..core.console import notice, warn
from ..core.device import device_name
from ..core.errors import shell_command, short_list
from ..core.ranks import Ranks
from ..core.store import FeatureStore
from ..core.store.loader import Loader
from ..core.store.shuffling import choose_buffer
from ..models.decoder import Decoder
from ..models.derived import DerivedInput
from ..models.registry import DECODERS, name_of
from ..models.search import fit_repeats
from ..native.int8 import computing_precision
from ..trained.config import Machine, RunConfig, StoreRecord
from ..trained.context import ContextEncoder, content_hash
from ..trained.loading import build_decoder
from ..trained.reward_text import without_folders
from ..trained.settings import TrainSettings
from ..trained.writer import RunWriter
from ..vision.backbones.vlm.checkpoint import PREFIX
from ..vision.tuned_backbone import StoreBackbone
from .adapting import adopt_weights
from .context import ContextDropout
from .data import Corpus
from .inputs import pretrained_source
from .loop import Trainer
from .plan import TrainingPlan
from .rewards import make_reward
from .validation import FEW_IMAGES, Validation, validation_rows

_MUCH_LOST = 0.1  # of the training words
_FEW_CAPTIONS = 3000
_CAPTIONS_PER_TOKEN = 10  # enough for a language of very few words, such as the demo's


def build_trainer(plan: TrainingPlan, writer: RunWriter, device: torch.device, ranks: Ranks) -> Trainer:
    inputs = plan.inputs
    store = inputs.store
    corpus = Corpus(store, store.captioned_rows("train"), inputs.tokenizer, plan.settings.max_words)
    settings = replace(plan.settings, max_words=corpus.max_words)
    untaught = FeatureStore(store.path) if plan.teacher_captions else store  # the baselines have no teacher
    held_out = Corpus(untaught, validation_rows(store, plan.images.images), inputs.tokenizer, corpus.max_words)
    # Made now, so that missing weights or images do not come to light only in the second phase.
    reward = make_reward(corpus, settings, plan.locations.images) if settings.scst_epochs else None

    tuned = _tuned_backbone(plan, device) if settings.finetune else None
    derived, derived_values = inputs.fit_derived()
    model = _initial_model(plan, corpus, derived, tuned)
    context = ContextEncoder(settings.context, model, inputs.tokenizer) if settings.context else None
    loader = Loader(
        store,
        inputs.sets,
        inputs.reads,
        device,
        pixels=tuned and tuned.pixels,
        derived=derived_values,
        context=context and partial(context.of_rows, store),
    )
    if not plan.resumed and settings.shuffle_buffer is None:  # the run keeps the choice, so that it resumes exactly
        buffer = ranks.gather(choose_buffer(len(store), loader.bytes_per_image))[0]
        settings = replace(settings, shuffle_buffer=buffer or None)
    if loader.keep_on_device():
        notice(f"The features fit on {device}, and are kept there.")

    if plan.resumed:
        config = _resumed_config(plan, settings)
        writer.update(config, derived, plan.images.images)
    else:
        config = _new_config(plan, settings, model, corpus, device, ranks)
        writer.begin(config, inputs.tokenizer, derived, corpus.references(), plan.images.images, plan.teacher_captions)
    _announce(plan, config, device, corpus, held_out)
    context_dropout = None
    if context:
        context.warn_of_losses(store, [*corpus.rows, *held_out.rows])
        context_dropout = ContextDropout(corpus, context, settings.context_dropout)
        context_dropout.announce()

    model.to(device)
    in_int8 = computing_precision(settings.precision, device) == "int8"  # a run may resume on other hardware
    if in_int8:
        model.quantise_frozen_layers()
    return Trainer(
        model=model,
        corpus=corpus,
        loader=loader,
        context_dropout=context_dropout,
        reward=reward,
        validation=Validation(model, loader, held_out, settings, ranks, config.allowed_repeats, in_int8=in_int8),
        settings=settings,
        ranks=ranks,
        writer=writer,
        has_parent=config.parent is not None,
    )


def _tuned_backbone(plan: TrainingPlan, device: torch.device) -> StoreBackbone:
    grid = plan.inputs.sets["grid"]
    weights = plan.locations.weights or grid.origin
    return StoreBackbone(plan.inputs.store, grid.provenance, weights, plan.locations.images, device)


def _initial_model(
    plan: TrainingPlan, corpus: Corpus, derived: Mapping[str, DerivedInput], tuned: StoreBackbone | None
) -> Decoder:
    settings = plan.settings
    grid = plan.inputs.sets.get("grid")
    published = grid and pretrained_source(grid, plan.locations.weights, settings.precision)
    model = build_decoder(
        plan.decoder,
        plan.options,
        plan.inputs.feature_records(),
        corpus.tokenizer,
        derived,
        published=published and replace(published, verify=not plan.resumed),
        tuned=tuned and tuned.network,
        context=settings.context,
        seed=settings.seed,
    )
    bias = getattr(model.word_layer(), "bias", None)
    has_word_bias = isinstance(bias, torch.Tensor) and bias.shape == (len(corpus.tokenizer),)
    if settings.prior and not model.pretrained and bias is not None and has_word_bias:
        # Otherwise the first steps saturate the states to learn these frequencies, and take epochs to recover.
        bias.data.copy_(torch.from_numpy(corpus.log_frequencies()))
    if plan.parent:
        adopt_weights(model, corpus.tokenizer, plan.parent)
    return model


def _new_config(
    plan: TrainingPlan, settings: TrainSettings, model: Decoder, corpus: Corpus, device: torch.device, ranks: Ranks
) -> RunConfig:
    folder = plan.locations.out
    store = plan.inputs.store
    saved = [parameter for parameter in model.parameters() if parameter.requires_grad or not model.pretrained]
    allowed_repeats = ""
    if plan.allow_repeats:
        allowed_repeats = fit_repeats(corpus.all_token_ids(), corpus.tokenizer, settings.no_loop)
    libraries = ("cap-captioning", "torch", "numpy")
    return RunConfig(
        model=name_of(plan.decoder),
        own_code=plan.decoder not in DECODERS.values(),
        pretrained=model.pretrained,
        frozen=model.frozen,
        parameters=sum(parameter.numel() for parameter in saved),
        options=asdict(plan.options),
        training=replace(settings, reward=without_folders(settings.reward)),
        allowed_repeats=allowed_repeats,
        parent=_relative(plan.parent.folder, folder) if plan.parent else None,
        ablation=plan.ablation,
        unrecorded_images=bool(plan.images.gap),
        reads=plan.inputs.reads,
        features=plan.inputs.feature_records(),
        store=StoreRecord(
            path=str(store.path.resolve()),
            relative=_relative(store.path, folder),
            id=store.index.id,
            content=content_hash(store, plan.inputs.sets, settings.context),
        ),
        machine=Machine(
            device=device.type, precision=settings.precision, threads=torch.get_num_threads(), processes=ranks.count
        ),
        versions={name: found.version for name in libraries for found in distributions(name=name)},
        checksums={},
    )


def _resumed_config(plan: TrainingPlan, settings: TrainSettings) -> RunConfig:
    assert plan.resumed
    parent = plan.resumed.parent_folder
    return replace(
        plan.resumed.config,
        training=replace(settings, reward=without_folders(settings.reward)),
        parent=_relative(parent, plan.locations.out) if parent else None,
        unrecorded_images=bool(plan.images.gap),
    )


def _relative(path: Path, start: Path) -> str:
    try:
        return Path(os.path.relpath(path.resolve(), start.resolve())).as_posix()
    except ValueError:  # on another drive
        return str(path.resolve())


def _announce(plan: TrainingPlan, config: RunConfig, device: torch.device, corpus: Corpus, held_out: Corpus) -> None:
    sets = short_list(record.set for record in config.features.values())
    notice(
        f"Training {config.model} ({config.parameters / 1e6:.1f} M parameters) into {plan.locations.out} on "
        f"{len(corpus):,} images of {sets}, in {config.training.precision} on {device_name(device)}."
    )
    if config.training.context:
        notice(f"It also reads each image's {short_list(config.training.context, 20)}.")
    if not config.pretrained:
        _announce_vocabulary(corpus, held_out)
    enough_captions = min(_FEW_CAPTIONS, _CAPTIONS_PER_TOKEN * len(corpus.tokenizer))
    if len(corpus.lengths) < enough_captions and not (config.pretrained or config.parent or config.ablation):
        notice(
            f"{len(corpus.lengths):,} captions are too few to learn a language from, so expect broken sentences. "
            f"The pretrained decoder vlm needs only a few hundred. {_next_step_for_vlm(corpus.store)}"
        )
    if plan.images.gap:
        warn(f"Validation may count images that the run's parents trained on: {plan.images.gap}.")
    if not len(held_out):
        notice("There are no validation captions, so every epoch runs and the last is kept.")
    elif len(held_out) < FEW_IMAGES and config.training.stop_on == "loss":
        notice(f"CIDEr on {len(held_out)} validation images is mostly luck, so their loss chooses the best epoch.")


def _next_step_for_vlm(store: FeatureStore) -> str:
    if any(grid.provenance.model.startswith(PREFIX) for grid in store.sets_of("grid")):
        return f"To train it: `{shell_command('cap', 'train', 'vlm', '--features', store.path)}`"
    return f"To add its features: `{store.extract_command(preset='vlm')}`"


def _announce_vocabulary(corpus: Corpus, held_out: Corpus) -> None:
    tokenizer = corpus.tokenizer
    text = f"The vocabulary has {len(tokenizer):,} tokens ({tokenizer.name}), "
    text += f"and loses {corpus.unknown_share:.1%} of the training words"
    if len(held_out):
        text += f" and {held_out.unknown_share:.1%} of the validation words"
    if corpus.unknown_share > _MUCH_LOST:
        text += ". Lower --min-count, or try --tokenizer subword"
    notice(f"{text}.")
