"""From a run's folder to a model that captions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import torch

from ..core.device import precision_here, seeded
from ..core.errors import CapError, require
from ..core.settings import setting
from ..core.store import FeatureStore
from ..core.store.loader import Loader
from ..models.decoder import Decoder, PretrainedSource, Shapes
from ..models.derived import DERIVED, DerivedInput
from ..models.quantising import quantise
from ..native.int8 import FLOAT_TYPES, INFERENCE_PRECISIONS, choose_inference_precision
from ..text.cider import Cider
from ..text.tokenizers import Tokenizer
from ..vision.backbones import Backbone
from ..vision.tuned_backbone import StoreBackbone
from .config import FeatureRecord
from .context import ContextEncoder, require_columns
from .decoding import DecodeSettings, Ensemble, TrainedModel
from .files import CONFIG, derived_file
from .log import PHASES
from .run import Run


@dataclass(frozen=True, kw_only=True)
class RunSettings(DecodeSettings):
    """How to load a run and decode with it."""

    phase: str | None = setting(None, "Take this phase's best weights, not the best of all.", choices=PHASES)
    decoder: Sequence[str | type] = setting((), "FILE.py:CLASS, for a run of your own decoder. Repeatable.")
    weights: Path | None = setting(None, "The backbone's weights, if they are not where they were.")
    precision: str = setting(
        "auto",
        "Of the decoder. auto is the run's, if this hardware has it; int8 is for a CPU.",
        choices=INFERENCE_PRECISIONS,
    )
    device: str = setting("auto", "auto, cpu, mps, cuda or cuda:N.")

    def __post_init__(self) -> None:
        super().__post_init__()
        require(not self.weights or self.weights.exists(), f"--weights {self.weights}: no such file or folder.")

    def precision_for(self, runs: Sequence[Run], device: torch.device) -> str:
        """One for the whole ensemble: float32, if its runs would each take another.

        Under int8, `load_trained` converts the linear layers, and the rest is float32.
        """
        chosen = {self._precision_of(run.config.machine.precision, device) for run in runs}
        return chosen.pop() if len(chosen) == 1 else "fp32"

    def for_ensemble(self, runs: Sequence[Run], device: torch.device) -> Self:
        """The settings to load each of the runs with."""
        return replace(self, precision=self.precision_for(runs, device))

    def _precision_of(self, trained: str, device: torch.device) -> str:
        if self.precision == "auto" and trained != "int8":
            return precision_here(trained, device)
        return choose_inference_precision(self.precision, device, suits_int8=True)


def build_decoder(
    decoder_class: type[Decoder],
    options: Any,
    features: Mapping[str, FeatureRecord],
    tokenizer: Tokenizer,
    derived: Mapping[str, DerivedInput],
    *,
    published: PretrainedSource | None = None,
    tuned: Backbone | None = None,
    context: Sequence[str] = (),
    seed: int = 0,
) -> Decoder:
    """A decoder with its initial weights. With `tuned`, it holds a trainable copy of that backbone."""
    sizes: dict[str, Any] = {"context_columns": len(context)}
    if "grid" in features:
        sizes["cells"] = features["grid"].provenance.cells
        sizes["channels"] = features["grid"].provenance.channels
    if "objects" in features:
        sizes["object_channels"] = features["objects"].provenance.channels
    for derived_input in derived.values():
        sizes |= derived_input.shapes(tokenizer)
    shapes = Shapes(vocabulary=len(tokenizer), special=tokenizer.special, published=published, **sizes)
    with seeded(torch.device("cpu"), seed):
        decoder = decoder_class(shapes, options)
    decoder.backbone = tuned.trainable() if tuned else None
    return decoder


def load_trained(
    run: Run, settings: RunSettings, device: torch.device, backbone: Backbone | None = None
) -> TrainedModel:
    """A run whose backbone was tuned needs the published one as `backbone`."""
    config = run.config
    decoder_class = run.decoder_class(settings.decoder)
    weights_path = run.weights_path(settings.phase)
    run.check_fitted()
    derived = {}
    for name in DERIVED.keys() & config.reads:
        count = config.features[name].count if name in config.features else 0
        derived[name] = DERIVED[name].load(run.folder / derived_file(name), count)
    precision = settings.precision_for([run], device)
    published = None
    if "grid" in config.networks:
        dtype = FLOAT_TYPES[precision]
        published = PretrainedSource(config.networks["grid"], settings.weights or run.origin("grid"), dtype)

    decoder = build_decoder(
        decoder_class,
        run.options(decoder_class),
        config.features,
        run.tokenizer,
        derived,
        published=published,
        tuned=backbone if config.training.finetune else None,
        context=config.training.context,
    )
    require(decoder.frozen == config.frozen, f"{run.folder}: was trained beside other frozen weights. Restore those.")
    try:
        decoder.load_weights(run.weights(settings.phase))
    except RuntimeError as error:
        raise CapError(f"{weights_path}: does not fit the model that {CONFIG} describes. {error}") from error
    decoder.finish_training()
    if precision == "int8":
        quantise(decoder)
    derived = {name: module.to(device) for name, module in derived.items()}
    context = ContextEncoder(config.training.context, decoder, run.tokenizer) if config.training.context else None
    return TrainedModel(decoder.to(device).eval(), derived, context)


def load_for_store(
    run: Run, store: FeatureStore, settings: RunSettings, device: torch.device, images: Path | None = None
) -> tuple[TrainedModel, Loader]:
    """The model, and a loader of what it reads. A tuned backbone reads the images, from `images` if given."""
    require_columns(store, run.config.training.context)
    networks = run.config.networks
    tuned = None
    if run.config.training.finetune:
        tuned = StoreBackbone(store, networks.pop("grid"), settings.weights or run.origin("grid"), images, device)
    sets = {kind: store.set_with(provenance) for kind, provenance in networks.items()}
    model = load_trained(run, settings, device, tuned and tuned.network)
    context = model.context and partial(model.context.of_rows, store)
    return model, Loader(store, sets, run.config.fields, device, pixels=tuned and tuned.pixels, context=context)


def load_ensemble(
    runs: Sequence[Run], store: FeatureStore, settings: RunSettings, device: torch.device, images: Path | None = None
) -> tuple[Ensemble, Sequence[Loader]]:
    """`load_for_store` for one or more runs, with each one's loader."""
    settings = settings.for_ensemble(runs, device)
    members, loaders = zip(*(load_for_store(run, store, settings, device, images) for run in runs), strict=True)
    return ensemble_of(runs, members, settings, device), loaders


def ensemble_of(
    runs: Sequence[Run], members: Sequence[TrainedModel], settings: RunSettings, device: torch.device
) -> Ensemble:
    first = runs[0]
    for run in runs[1:]:
        require(
            run.tokenizer == first.tokenizer,
            f"{run.folder}: its vocabulary differs from that of {first.folder}, so they cannot be an ensemble.",
        )
    ensemble = Ensemble(
        members,
        first.tokenizer,
        device,
        settings.precision_for(runs, device),
        allowed_repeats=first.config.allowed_repeats,
        load_frequencies=lambda: Cider.from_arrays(**first.references(), end=first.tokenizer.special.end),
    )
    ensemble.check(settings)  # a mistake in the steering should not wait for the first batch
    return ensemble
