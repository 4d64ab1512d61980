"""`cap train`: from the user's choices to a run's folder and a trainer, new or resumed."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import asdict, dataclass, replace
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

import torch

from ..core.console import notice
from ..core.device import choose_device, choose_precision, device_name
from ..core.errors import CapError, require, short_list
from ..core.files import locked, write_json
from ..core.ranks import Ranks, join
from ..core.settings import Origin, flag
from ..core.store import FeatureStore
from ..core.store.index import FeatureSet
from ..core.store.loader import Loader
from ..core.store.shuffling import choose_buffer
from ..models.decoder import Decoder
from ..models.fast.session import choose_fast_path
from ..models.registry import DECODERS, DecoderName, find_decoder, name_of
from ..trained.config import Machine, RunConfig
from ..trained.loading import build_decoder
from ..trained.run import BEST, CONFIG, Run
from ..trained.settings import TrainSettings
from ..vision.tuned_backbone import StoreBackbone, tunable
from . import checkpoints, run_folder
from .adapting import adopt_weights
from .data import Corpus
from .inputs import Inputs, content_of, published_of
from .loop import Trainer
from .rewards import check_reward, find_rewards
from .settings import TrainRequest
from .validation import FEW_IMAGES, Validation

Tune = Callable[[FeatureStore, FeatureSet, torch.device], StoreBackbone]

_MUCH_LOST = 0.1
_FEW_CAPTIONS = 3000


@dataclass(frozen=True)
class TrainingPlan:
    """All that decides a run."""

    decoder: type[Decoder]
    options: Any
    settings: TrainSettings
    inputs: Inputs
    parent: Run | None
    weights: Path | None  # the backbone's, if they have moved
    resumed: Run | None = None


def train(
    model: DecoderName,
    features: str | Path | None = None,
    *,
    out: str | Path | None = None,
    recipe: str | Path | None = None,
    resume: bool = False,
    overwrite: bool = False,
    start_from: str | Path | None = None,
    tune: Tune | None = None,
    weights: str | Path | None = None,
    images: str | Path | None = None,
    **options: Any,
) -> Path:
    """Trains `model` on the store `features`, and returns the run's folder, by default `runs/<model>`.

    `model` is a name, `FILE.py:CLASS` or a `Decoder` subclass. `options` are the flags of `cap train`.
    `weights` are the backbone's and `images` is the photographs' folder, if they have moved.
    """
    request = TrainRequest.of(find_decoder(model), recipe, options)
    folder = Path(out or Path("runs") / name_of(request.decoder))
    require(not (resume and overwrite), "--resume and --overwrite contradict each other. Give one.")
    device = choose_device(request.device)
    if device.type == "cuda":
        torch.cuda.set_device(device)  # graphs are captured on the current one
    ranks = join(device)
    draft, moved = folder / run_folder.DRAFT, Path(weights) if weights else None
    working = draft if (folder / CONFIG).exists() and (overwrite or (draft / CONFIG).exists()) else folder
    if resume and (working / CONFIG).exists():
        plan = _resumed(Run(working), request, features, moved, device)
    else:
        run_folder.require_free(folder, overwrite)
        require(features, "Name the feature store with --features, such as --features data/coco.h5.")
        parent = Run(start_from) if start_from else None
        plan = _new(folder, request, FeatureStore(features or ""), parent, moved, device)
    ranks.barrier()  # all have looked at the folder before the first writes to it
    busy = f"{folder}: another command is training this run. Wait for it, or choose another --out."
    threads = torch.get_num_threads()
    with locked(folder / run_folder.LOCK, busy) if ranks.first else nullcontext():
        if plan.resumed:
            torch.set_num_threads(plan.resumed.config.machine.threads)
        elif ranks.first:
            run_folder.require_free(folder, overwrite and working == draft)
            run_folder.discard_draft(folder)
        try:
            photographs = Path(images) if images else None
            _trainer(
                folder, working, plan, tune or tunable(weights=moved, images=photographs), photographs, device, ranks
            ).run()
        except Exception as error:
            full_disk = isinstance(error, CapError) and isinstance(error.__cause__, OSError)
            if ranks.first and not full_disk:
                run_folder.discard_draft(folder)
            if isinstance(error, CapError):
                sets = {kind: each.name for kind, each in plan.inputs.sets.items()}
                _same_store(plan.inputs.store.path, sets, content_of(plan.inputs.store, plan.inputs.sets), folder)
            if full_disk:
                raise CapError(f"{error} With --resume, it goes on from the last checkpoint.") from error
            raise
        finally:
            torch.set_num_threads(threads)
    return folder


def _same_store(
    path: Path, names: dict[str, str], content: str, folder: Path
) -> tuple[FeatureStore, dict[str, FeatureSet]]:
    """The store and the named sets as they are now, unless they have changed since the run began."""
    store = FeatureStore(path)
    sets = {kind: store.sets[name] for kind, name in names.items() if name in store.sets}
    remedy = "Start again with --overwrite."
    if (folder / BEST).exists():
        remedy = f"Its model still captions. To train it further, start a new run: --from {folder} --out FOLDER."
    changed = f"{path}: its images, features or captions have changed since {folder} began. {remedy}"
    require(content_of(store, sets) == content, changed)
    return store, sets


def _new(
    folder: Path,
    request: TrainRequest,
    store: FeatureStore,
    parent: Run | None,
    weights: Path | None,
    device: torch.device,
) -> TrainingPlan:
    decoder = request.decoder
    if parent:
        require(parent.config.model == name_of(decoder), f"--from {parent.folder}: that is a {parent.config.model}.")
        require(parent.folder.resolve() != folder.resolve(), f"--from {folder}: choose another --out for the new run.")
    choices = request.for_new_run(store, parent)
    for name in [name for name, origin in choices.origins.items() if origin == Origin.STORE]:
        notice(f"The features of {store.path} call for {flag(name)} {choices.values[name]}.")
    settings, options = TrainSettings.pick(choices.values), decoder.Options.pick(choices.values)
    require(settings.epochs or parent, "--epochs 0: self-critical training needs a trained start. Give --from RUN.")
    find_rewards(settings.reward)  # a mistake in it should not wait for the second phase
    precision = choose_precision(settings.precision, device)
    settings = replace(settings, precision=precision, fast=choose_fast_path(settings.fast, device, precision))
    return TrainingPlan(
        decoder, options, settings, Inputs.choose(store, decoder, options, settings, weights), parent, weights
    )


def _resumed(
    run: Run, request: TrainRequest, features: str | Path | None, weights: Path | None, device: torch.device
) -> TrainingPlan:
    config, folder, decoder = run.config, run.folder, request.decoder
    require(config.model == name_of(decoder), f"{folder}: holds a {config.model} run. Choose another --out.")
    run.check()
    checkpoint = checkpoints.load(folder)
    require(
        checkpoint or len(run.log) <= 1,
        f"{folder}: has no {checkpoints.RESUME}, so it cannot be resumed. Start a new run from it with --from.",
    )
    changeable = ["scst_epochs", "patience", "device"]
    if not checkpoint or checkpoint.position.phase == "xe":
        changeable.append("epochs")
    names = {kind: each.set for kind, each in config.features.items()}
    store, sets = _same_store(Path(features or run.store_path()), names, config.store.content, folder)
    settings = request.for_resuming(run, store, changeable)
    settings = replace(settings, fast=choose_fast_path(settings.fast, device, settings.precision))
    parent = Run(config.parent) if config.parent and not checkpoint else None
    inputs = Inputs(store, config.reads, sets, run.tokenizer)
    return TrainingPlan(decoder, decoder.Options.pick(config.options), settings, inputs, parent, weights, run)


def _trainer(
    folder: Path,
    working: Path,
    plan: TrainingPlan,
    tune: Tune,
    photographs: Path | None,
    device: torch.device,
    ranks: Ranks,
) -> Trainer:
    """`working` is the run's folder, or the draft in it."""
    inputs, store, tokenizer = plan.inputs, plan.inputs.store, plan.inputs.tokenizer
    corpus = Corpus(store, "train", tokenizer, plan.settings.max_words)
    settings = replace(plan.settings, max_words=corpus.max_words)
    corpus.photographs = photographs or corpus.photographs
    if settings.scst_epochs:
        check_reward(corpus, settings)
    tuned = tune(store, inputs.sets["grid"], device) if settings.finetune else None
    derived, derived_values = inputs.fit_derived()
    loader = Loader(store, inputs.sets, inputs.reads, device, pixels=tuned and tuned.pixels, derived=derived_values)
    if not plan.resumed and settings.shuffle_buffer is None:  # the run keeps the choice, so that it resumes exactly
        buffer = ranks.gather(choose_buffer(len(store), loader.bytes_per_image))[0]
        settings = replace(settings, shuffle_buffer=buffer or None)
    if loader.keep_on_device():
        notice(f"The features fit on {device}, and are kept there.")
    grid = inputs.sets.get("grid")
    model = build_decoder(
        plan.decoder,
        plan.options,
        inputs.feature_records(),
        tokenizer,
        derived,
        published=grid and published_of(grid, plan.weights, settings.precision),
        tuned=tuned and tuned.network,
        seed=settings.seed,
    )
    bias = getattr(model.word_layer(), "bias", None)
    if settings.prior and not model.frozen and isinstance(bias, torch.Tensor) and bias.shape == (len(tokenizer),):
        # Otherwise the first steps saturate the states to learn these frequencies, and take epochs to recover.
        bias.data.copy_(torch.from_numpy(corpus.log_frequencies()))
    if plan.parent:
        adopt_weights(model, tokenizer, plan.parent)
    config = plan.resumed.config if plan.resumed else _config(folder, plan, model, device, ranks)
    config = replace(config, training=settings)
    if ranks.first:
        if not plan.resumed:
            config = replace(config, checksums=run_folder.begin(working, corpus, derived))
        if not plan.resumed or config != plan.resumed.config:
            write_json(working / CONFIG, config.to_json())
    ranks.barrier()
    validation = Validation(loader, tokenizer, settings, ranks)
    _announce(folder, config, device, corpus, validation.corpus)
    replaces = None if working == folder else folder
    return Trainer(working, model.to(device), corpus, loader, validation, settings, ranks, replaces)


def _config(folder: Path, plan: TrainingPlan, model: Decoder, device: torch.device, ranks: Ranks) -> RunConfig:
    precision, threads = plan.settings.precision, torch.get_num_threads()
    return RunConfig(
        model=name_of(plan.decoder),
        own_code=plan.decoder not in DECODERS.values(),
        parameters=sum(
            parameter.numel() for parameter in model.parameters() if parameter.requires_grad or not model.frozen
        ),
        frozen=model.frozen,
        options=asdict(plan.options),
        training=plan.settings,
        parent=plan.parent and str(plan.parent.folder.resolve()),
        reads=plan.inputs.reads,
        features=plan.inputs.feature_records(),
        store=plan.inputs.store_record(folder),
        machine=Machine(device=device.type, precision=precision, threads=threads, processes=ranks.count),
        versions={
            name: each.version for name in ("cap-captioning", "torch", "numpy") for each in distributions(name=name)
        },
    )


def _announce(folder: Path, config: RunConfig, device: torch.device, corpus: Corpus, validation: Corpus) -> None:
    notice(
        f"Training {config.model} ({config.parameters / 1e6:.1f} M parameters) into {folder} on {len(corpus):,} "
        f"images of {short_list(each.set for each in config.features.values())}, "
        f"in {config.training.precision} on {device_name(device)}."
    )
    if config.training.tokenizer != "pretrained":
        lost = f"loses {corpus.unknown_share:.1%} of the training words"
        lost += f" and {validation.unknown_share:.1%} of the validation words" if len(validation) else ""
        remedy = " Lower --min-count, or try --tokenizer subword." if corpus.unknown_share > _MUCH_LOST else ""
        notice(f"The vocabulary has {len(corpus.tokenizer):,} tokens, and {lost}.{remedy}")
    if len(corpus.lengths) < _FEW_CAPTIONS and not (config.frozen or config.parent):
        notice(
            f"{len(corpus.lengths):,} captions are too few to learn a language from, so expect broken sentences. "
            "A pretrained decoder needs only a few hundred: `cap extract DATASET --preset vlm`, then `cap train vlm`."
        )
    if 0 < len(validation) < FEW_IMAGES and config.training.stop_on == "loss":
        notice(f"CIDEr on {len(validation)} validation images is mostly luck, so their loss chooses the best epoch.")
    if not len(validation):
        notice("There are no validation captions, so every epoch runs and the last is kept.")
