"""`cap train`: from the user's choices to a run's folder and a trainer, new or resumed."""

import shutil
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import asdict, dataclass, replace
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import torch

from ..core.console import notice
from ..core.device import choose_device, choose_precision, seeded
from ..core.errors import require, some
from ..core.files import PARTIAL, locked, write_bytes, write_json
from ..core.limits import MAX_TOKENS
from ..core.ranks import Ranks, join
from ..core.settings import flag
from ..core.store import FeatureStore
from ..core.store.index import FeatureSet
from ..core.store.loader import Loader, TunableBackbone
from ..core.store.selection import sets_of
from ..core.text.vocabulary import Vocabulary
from ..models.decoder import Decoder
from ..models.fast.session import choose_fast_path
from ..models.registry import DECODERS, DecoderName, find_decoder, name_of
from ..trained.run import CONCEPTS, CONFIG, FORMAT_VERSION, LOG, REFERENCES, VOCABULARY, Run, save_tensors, shapes_of
from . import inputs
from .adapting import adopt_weights, inherited_values
from .checkpoints import BOARD, LOCK, RESUME, RUN_FILES
from .data import Corpus
from .loop import Trainer
from .settings import TrainSettings, chosen_values, sized_defaults
from .validation import Validation

Tune = Callable[[FeatureStore, FeatureSet, torch.device], TunableBackbone]

_MAY_CHANGE = ("epochs", "scst_epochs", "patience", "device")  # on resuming
_MUCH_LOST = 0.1


@dataclass
class Job:
    """All that decides a run."""

    folder: Path
    decoder: type[Decoder]
    store: FeatureStore
    options: Any
    settings: TrainSettings
    reads: list[str]
    sets: dict[str, FeatureSet]
    vocabulary: Vocabulary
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
    Fine-tuning needs `tune=cap.extract.tunable()`.
    """
    decoder = find_decoder(model)
    chosen, folder = chosen_values(decoder, recipe, options), Path(out or Path("runs") / name_of(decoder))
    require(not (resume and overwrite), "--resume and --overwrite contradict each other. Give one.")
    device = choose_device(TrainSettings.pick({"device": chosen.get("device", "auto")}).device)
    ranks = join(device)
    if resume and (folder / CONFIG).exists():
        job = _resumed(Run(folder), decoder, features, chosen)
    else:
        _require_free(folder, overwrite)
        require(features, "Name the feature store with --features, such as --features data/coco.h5.")
        job = _new(
            folder, decoder, FeatureStore(features or ""), chosen, Run(start_from) if start_from else None, device
        )
    ranks.barrier()  # all have looked at the folder before the first writes to it
    busy = f"{folder}: another command is training this run. Wait for it, or choose another --out."
    threads = torch.get_num_threads()
    with locked(folder / LOCK, busy) if ranks.first else nullcontext():
        try:
            if ranks.first and not job.resumed:
                _require_free(folder, overwrite)
            _trainer(job, tune, device, ranks).run()
        finally:
            torch.set_num_threads(threads)
    return folder


def _require_free(folder: Path, overwrite: bool) -> None:
    require(not folder.is_file(), f"{folder}: is a file. Name a folder with --out.")
    if (folder / CONFIG).exists():
        require(
            overwrite,
            f"{folder}: already holds a run. Go on with --resume, choose another --out, or give --overwrite.",
        )
        Run(folder)  # another program's config.json is not ours to replace
    elif folder.exists():
        # What a start that was killed before its configuration can have left.
        others = {path.name.removesuffix(PARTIAL) for path in folder.iterdir()} - {
            LOCK,
            VOCABULARY,
            CONCEPTS,
            REFERENCES,
            CONFIG,
        }
        require(not others, f"{folder}: holds other files ({some(sorted(others), 3)}). Choose another --out.")


def _new(
    folder: Path,
    decoder: type[Decoder],
    store: FeatureStore,
    chosen: dict[str, Any],
    parent: Run | None,
    device: torch.device,
) -> Job:
    images = len(store.captioned_rows("train"))
    require(images, f"{store.path}: has no training images with captions. Extract a data set that has annotations.")
    values = asdict(TrainSettings()) | sized_defaults(images) | dict(decoder.defaults(images))
    chosen = {name: value(values[name]) if callable(value) else value for name, value in chosen.items()}
    if parent:
        require(
            parent.config["model"] == name_of(decoder), f"--from {parent.folder}: that is a {parent.config['model']}."
        )
        require(parent.folder.resolve() != folder.resolve(), f"--from {folder}: choose another --out for the new run.")
        values |= inherited_values(parent)
    if "levels" in decoder.Options.names() and "levels" not in chosen and not sets_of(store, "grid"):
        notice(f"{store.path} has only objects, so the model attends to those alone.")
        values |= {"levels": "object", "fusion": None}
    settings, options = TrainSettings.pick(values | chosen), decoder.Options.pick(values | chosen)
    require(settings.epochs or parent, "--epochs 0: self-critical training needs a trained start. Give --from RUN.")
    precision = choose_precision(settings.precision, device)
    settings = replace(settings, precision=precision, fast=choose_fast_path(settings.fast, device, precision))
    reads, sets = inputs.choose_sets(store, decoder, options, settings)
    return Job(folder, decoder, store, options, settings, reads, sets, inputs.fit_vocabulary(store, settings), parent)


def _resumed(run: Run, decoder: type[Decoder], features: str | Path | None, chosen: dict[str, Any]) -> Job:
    config, folder = run.config, run.folder
    require(config["model"] == name_of(decoder), f"{folder}: holds a {config['model']} run. Choose another --out.")
    require(
        (folder / RESUME).exists() or len(run.log) <= 1,
        f"{folder}: has no {RESUME}, so it cannot be resumed. Start a new run from it with --from.",
    )
    earlier = asdict(TrainSettings.pick(config["training"])) | asdict(decoder.Options.pick(config["options"]))
    chosen = {name: value for name, value in chosen.items() if not callable(value)}
    values = earlier | {"device": "auto"} | {name: value for name, value in chosen.items() if value != "auto"}
    settings, options = TrainSettings.pick(values), decoder.Options.pick(values)
    fixed = [*_MAY_CHANGE[1:]] if any(record["phase"] == "scst" for record in run.log) else _MAY_CHANGE
    now = asdict(settings) | asdict(options)
    changed = [
        f"{flag(name)} was {earlier[name]}" for name in chosen if name not in fixed and now[name] != earlier[name]
    ]
    require(not changed, f"{folder}: cannot resume with other settings: {some(changed)}. Start a new run with --from.")
    store = FeatureStore(features or run.store_path())
    sets = {kind: store.sets[each["set"]] for kind, each in config["features"].items() if each["set"] in store.sets}
    require(
        inputs.describe_store(store, sets, folder)["content"] == config["store"]["content"],
        f"{store.path}: its features or captions are not those that {folder} began with. "
        f"Go on in a new run: --from {folder} --out FOLDER.",
    )
    torch.set_num_threads(config["machine"]["threads"])
    parent = Run(config["parent"]) if config["parent"] and not (folder / RESUME).exists() else None
    return Job(folder, decoder, store, options, settings, config["reads"], sets, run.vocabulary, parent, run)


def _trainer(job: Job, tune: Tune | None, device: torch.device, ranks: Ranks) -> Trainer:
    corpus = Corpus(job.store, "train", job.vocabulary, job.settings.max_words)
    corpus.max_words = min(corpus.max_words, MAX_TOKENS)
    settings = job.settings = replace(job.settings, max_words=corpus.max_words)
    require(tune or not settings.finetune, "finetune=True needs the backbone: give tune=cap.extract.tunable().")
    backbone = tune(job.store, job.sets["grid"], device) if tune and settings.finetune else None
    loader = Loader(job.store, job.sets, job.reads, device, backbone=backbone)
    predictor = inputs.predictor_of(job.store, job.sets)
    with seeded(torch.device("cpu"), settings.seed):
        model = job.decoder(shapes_of(job.vocabulary, inputs.describe_sets(job.sets), predictor), job.options)
    model.backbone = backbone.module if backbone else None
    bias = getattr(model.word_layer(), "bias", None)
    if settings.prior and isinstance(bias, torch.Tensor) and bias.shape == (len(job.vocabulary),):
        # Otherwise the first steps saturate the states to learn these frequencies, and take epochs to recover.
        bias.data.copy_(torch.from_numpy(corpus.log_frequencies(len(bias))))
    if job.parent:
        adopt_weights(model, job.vocabulary, job.parent)
    config = _config(job, model, device, ranks)
    if ranks.first:
        if not job.resumed:
            _clear(job.folder)
            write_json(job.folder / VOCABULARY, job.vocabulary.to_json())
            save_tensors(
                job.folder / REFERENCES, {key: torch.tensor(each) for key, each in corpus.references().items()}
            )
            if predictor:
                write_bytes(job.folder / CONCEPTS, predictor.to_bytes())
        if not job.resumed or config != job.resumed.config:
            write_json(job.folder / CONFIG, config)
    ranks.barrier()
    validation = Validation(loader, job.vocabulary, settings, ranks)
    _announce(job, config, corpus, validation.corpus)
    return Trainer(job.folder, model.to(device), corpus, loader, validation, settings, ranks)


def _clear(folder: Path) -> None:
    """Removes an earlier run's files, and no others. Its configuration goes last, so a kill leaves a run to replace."""
    shutil.rmtree(folder / BOARD, ignore_errors=True)
    for name in sorted(RUN_FILES, key=lambda name: (name == CONFIG, name != LOG)):
        (folder / name).unlink(missing_ok=True)
        (folder / (name + PARTIAL)).unlink(missing_ok=True)


def _config(job: Job, model: Decoder, device: torch.device, ranks: Ranks) -> dict[str, Any]:
    if job.resumed:
        return job.resumed.config | {"training": asdict(job.settings)}
    return {
        "format_version": FORMAT_VERSION,
        "model": name_of(job.decoder),
        "own_code": job.decoder not in DECODERS.values(),
        "parameters": sum(parameter.numel() for parameter in model.parameters()),
        "options": asdict(job.options),
        "training": asdict(job.settings),
        "parent": job.parent and str(job.parent.folder.resolve()),
        "reads": job.reads,
        "features": inputs.describe_sets(job.sets),
        "store": inputs.describe_store(job.store, job.sets, job.folder),
        "machine": {
            "device": device.type,
            "precision": job.settings.precision,
            "threads": torch.get_num_threads(),
            "processes": ranks.count,
        },
        "versions": {name: _version(name) for name in ("cap-captioning", "torch", "numpy")},
    }


def _version(name: str) -> str | None:
    try:
        return version(name)
    except PackageNotFoundError:
        return None


def _announce(job: Job, config: dict[str, Any], corpus: Corpus, validation: Corpus) -> None:
    notice(
        f"Training {config['model']} ({config['parameters'] / 1e6:.1f} M parameters) into {job.folder} on "
        f"{len(corpus):,} images of {some(each.name for each in job.sets.values())}, in {job.settings.precision}."
    )
    lost = f"loses {corpus.unknown_share:.1%} of the training words"
    lost += f" and {validation.unknown_share:.1%} of the validation words" if len(validation) else ""
    remedy = " Lower --min-count, or try --tokenizer subword." if corpus.unknown_share > _MUCH_LOST else ""
    notice(f"The vocabulary has {len(job.vocabulary):,} tokens, and {lost}.{remedy}")
    if not len(validation):
        notice("There are no validation captions, so every epoch runs and the last is kept.")
