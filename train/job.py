"""`cap train`: from the user's choices to a run's folder and a trainer, new or resumed."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import asdict, dataclass, replace
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

import torch

from ..core.console import notice
from ..core.device import choose_device, choose_precision
from ..core.errors import require, some
from ..core.files import locked, write_json
from ..core.ranks import Ranks, join
from ..core.settings import Origin, flag
from ..core.store import FeatureStore
from ..core.store.index import FeatureSet
from ..core.store.loader import Loader
from ..models.decoder import Decoder
from ..models.fast.session import choose_fast_path
from ..models.registry import DECODERS, DecoderName, find_decoder, name_of
from ..trained.config import Machine, RunConfig
from ..trained.loading import build_decoder
from ..trained.run import CONFIG, Run
from ..trained.settings import TrainSettings
from ..vision.tuned_backbone import StoreBackbone, tunable
from . import checkpoints, run_folder
from .adapting import adopt_weights
from .data import Corpus
from .inputs import Inputs, content_of
from .loop import Trainer
from .rewards import find_reward
from .settings import Request
from .validation import Validation

Tune = Callable[[FeatureStore, FeatureSet, torch.device], StoreBackbone]

_MUCH_LOST = 0.1


@dataclass(frozen=True)
class Plan:
    """All that decides a run."""

    decoder: type[Decoder]
    options: Any
    settings: TrainSettings
    inputs: Inputs
    parent: Run | None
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
    **options: Any,
) -> Path:
    """Trains `model` on the store `features`, and returns the run's folder, by default `runs/<model>`.

    `model` is a name, `FILE.py:CLASS` or a `Decoder` subclass. `options` are the flags of `cap train`.
    For fine-tuning, `tune=cap.extract.tunable(...)` says where weights or photographs have moved to.
    """
    request = Request.of(find_decoder(model), recipe, options)
    folder = Path(out or Path("runs") / name_of(request.decoder))
    require(not (resume and overwrite), "--resume and --overwrite contradict each other. Give one.")
    device = choose_device(request.device)
    if device.type == "cuda":
        torch.cuda.set_device(device)  # graphs are captured on the current one
    ranks = join(device)
    if resume and (folder / CONFIG).exists():
        plan = _resumed(Run(folder), request, features, device)
    else:
        run_folder.require_free(folder, overwrite)
        require(features, "Name the feature store with --features, such as --features data/coco.h5.")
        plan = _new(folder, request, FeatureStore(features or ""), Run(start_from) if start_from else None, device)
    ranks.barrier()  # all have looked at the folder before the first writes to it
    busy = f"{folder}: another command is training this run. Wait for it, or choose another --out."
    threads = torch.get_num_threads()
    with locked(folder / run_folder.LOCK, busy) if ranks.first else nullcontext():
        try:
            if plan.resumed:
                torch.set_num_threads(plan.resumed.config.machine.threads)
            elif ranks.first:
                run_folder.require_free(folder, overwrite)
            _trainer(folder, plan, tune or tunable(), device, ranks).run()
        finally:
            torch.set_num_threads(threads)
    return folder


def _new(folder: Path, request: Request, store: FeatureStore, parent: Run | None, device: torch.device) -> Plan:
    decoder = request.decoder
    if parent:
        require(parent.config.model == name_of(decoder), f"--from {parent.folder}: that is a {parent.config.model}.")
        require(parent.folder.resolve() != folder.resolve(), f"--from {folder}: choose another --out for the new run.")
    choices = request.for_new_run(store, parent)
    for name in [name for name, origin in choices.origins.items() if origin == Origin.STORE]:
        notice(f"The features of {store.path} call for {flag(name)} {choices.values[name]}.")
    settings, options = TrainSettings.pick(choices.values), decoder.Options.pick(choices.values)
    require(settings.epochs or parent, "--epochs 0: self-critical training needs a trained start. Give --from RUN.")
    find_reward(settings.reward)  # a mistake in it should not wait for the second phase
    precision = choose_precision(settings.precision, device)
    settings = replace(settings, precision=precision, fast=choose_fast_path(settings.fast, device, precision))
    return Plan(decoder, options, settings, Inputs.choose(store, decoder, options, settings), parent)


def _resumed(run: Run, request: Request, features: str | Path | None, device: torch.device) -> Plan:
    config, folder, decoder = run.config, run.folder, request.decoder
    require(config.model == name_of(decoder), f"{folder}: holds a {config.model} run. Choose another --out.")
    checkpoint = checkpoints.load(folder)
    require(
        checkpoint or len(run.log) <= 1,
        f"{folder}: has no {checkpoints.RESUME}, so it cannot be resumed. Start a new run from it with --from.",
    )
    changeable = ["scst_epochs", "patience", "device"]
    if not checkpoint or checkpoint.position.phase == "xe":
        changeable.append("epochs")
    store = FeatureStore(features or run.store_path())
    settings = request.for_resuming(run, store, changeable)
    settings = replace(settings, fast=choose_fast_path(settings.fast, device, settings.precision))
    sets = {kind: store.sets[each.set] for kind, each in config.features.items() if each.set in store.sets}
    require(
        content_of(store, sets) == config.store.content,
        f"{store.path}: its features or captions are not those that {folder} began with. "
        f"Go on in a new run: --from {folder} --out FOLDER.",
    )
    parent = Run(config.parent) if config.parent and not checkpoint else None
    inputs = Inputs(store, config.reads, sets, run.tokenizer)
    return Plan(decoder, decoder.Options.pick(config.options), settings, inputs, parent, run)


def _trainer(folder: Path, plan: Plan, tune: Tune, device: torch.device, ranks: Ranks) -> Trainer:
    inputs, store, tokenizer = plan.inputs, plan.inputs.store, plan.inputs.tokenizer
    corpus = Corpus(store, "train", tokenizer, plan.settings.max_words)
    settings = replace(plan.settings, max_words=corpus.max_words)
    tuned = tune(store, inputs.sets["grid"], device) if settings.finetune else None
    derived, derived_values = inputs.fit_derived()
    loader = Loader(store, inputs.sets, inputs.reads, device, pixels=tuned and tuned.pixels, derived=derived_values)
    features, backbone = inputs.feature_records(), tuned and tuned.network
    model = build_decoder(plan.decoder, plan.options, features, tokenizer, derived, tuned=backbone, seed=settings.seed)
    bias = getattr(model.word_layer(), "bias", None)
    if settings.prior and isinstance(bias, torch.Tensor) and bias.shape == (len(tokenizer),):
        # Otherwise the first steps saturate the states to learn these frequencies, and take epochs to recover.
        bias.data.copy_(torch.from_numpy(corpus.log_frequencies()))
    if plan.parent:
        adopt_weights(model, tokenizer, plan.parent)
    config = replace(
        plan.resumed.config if plan.resumed else _config(folder, plan, model, device, ranks), training=settings
    )
    validation = Validation(loader, tokenizer, settings, ranks)
    trainer = Trainer(folder, model.to(device), corpus, loader, validation, settings, ranks)
    if ranks.first:
        if not plan.resumed:
            run_folder.begin(folder, corpus, derived)
        if not plan.resumed or config != plan.resumed.config:
            write_json(folder / CONFIG, config.to_json())
    ranks.barrier()
    _announce(folder, config, corpus, validation.corpus)
    return trainer


def _config(folder: Path, plan: Plan, model: Decoder, device: torch.device, ranks: Ranks) -> RunConfig:
    precision, threads = plan.settings.precision, torch.get_num_threads()
    return RunConfig(
        model=name_of(plan.decoder),
        own_code=plan.decoder not in DECODERS.values(),
        parameters=sum(parameter.numel() for parameter in model.parameters()),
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


def _announce(folder: Path, config: RunConfig, corpus: Corpus, validation: Corpus) -> None:
    notice(
        f"Training {config.model} ({config.parameters / 1e6:.1f} M parameters) into {folder} on {len(corpus):,} "
        f"images of {some(each.set for each in config.features.values())}, in {config.training.precision}."
    )
    lost = f"loses {corpus.unknown_share:.1%} of the training words"
    lost += f" and {validation.unknown_share:.1%} of the validation words" if len(validation) else ""
    remedy = " Lower --min-count, or try --tokenizer subword." if corpus.unknown_share > _MUCH_LOST else ""
    notice(f"The vocabulary has {len(corpus.tokenizer):,} tokens, and {lost}.{remedy}")
    if not len(validation):
        notice("There are no validation captions, so every epoch runs and the last is kept.")
