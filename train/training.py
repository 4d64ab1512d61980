"""`cap train`."""

from collections.abc import Generator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from ..core.device import choose_device
from ..core.errors import CapError
from ..core.ranks import join
from ..core.store import FeatureStore
from ..models.registry import DecoderName, find_decoder, name_of
from ..trained.hub import locate_run
from ..trained.run import Run
from ..trained.writer import RunWriter
from .assembly import build_trainer
from .plan import (
    Locations,
    Teaching,
    TrainingPlan,
    as_taught,
    changed_store_error,
    plan_new_run,
    plan_resumed_run,
    sets_now,
)
from .request import TrainRequest


def train(
    model: DecoderName,
    features: str | Path | None = None,
    *,
    out: str | Path | None = None,
    recipe: str | Path | None = None,
    resume: bool = False,
    overwrite: bool = False,
    start_from: str | Path | None = None,
    weights: str | Path | None = None,
    images: str | Path | None = None,
    ablation: bool = False,
    teaching: Teaching | None = None,
    **options: Any,
) -> Path:
    """Trains `model` on the store `features`, and returns the run's folder, by default `runs/<model>`.

    `model` is a name, `FILE.py:CLASS` or a `Decoder` subclass. `options` are the flags of `cap train`.
    `weights` are the backbone's and `images` is the images' folder, if they have moved. A run that is marked as an
    `ablation` is never taken for the newest one. `teaching` is what `cap distill` adds to the store's captions.
    """
    decoder = find_decoder(model)
    request = TrainRequest.of(decoder, recipe, options)
    locations = Locations(
        out=Path(out or Path("runs") / name_of(decoder)),
        features=_path(features),
        parent=locate_run(start_from) if start_from else None,
        weights=_path(weights),
        images=_path(images),
    )
    device = choose_device(request.device)
    if device.type == "cuda":
        torch.cuda.set_device(device)  # graphs are captured on the current one
    ranks = join(device)

    # Settle every setting, and refuse any mistake, before a file is touched.
    writer = RunWriter(locations.out, ranks, resume=resume, overwrite=overwrite)
    if writer.resumed:
        plan = plan_resumed_run(writer.resumed, request, locations, device)
    else:
        plan = plan_new_run(request, locations, device, ablation=ablation, teaching=teaching)

    # Cross-entropy, then self-critical training. Each epoch is validated and saved.
    with _blaming_a_changed_store(plan), writer.writing(), _threads_of(plan.resumed):
        trainer = build_trainer(plan, writer, device, ranks)
        trainer.fit(plan.checkpoint)
    return locations.out


def _path(name: str | Path | None) -> Path | None:
    return Path(name) if name else None


@contextmanager
def _threads_of(resumed: Run | None) -> Generator[None]:
    """A run resumes on as many threads as it began with, since their number changes the rounding."""
    threads = torch.get_num_threads()
    if resumed:
        torch.set_num_threads(resumed.config.machine.threads)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


@contextmanager
def _blaming_a_changed_store(plan: TrainingPlan) -> Generator[None]:
    """If the store is extracted again during training, a shard goes missing. That is not damage, so say what it is."""
    try:
        yield
    except CapError:
        inputs = plan.inputs
        store = as_taught(FeatureStore(inputs.store.path), plan.teacher_captions)
        sets = sets_now(store, {kind: features.name for kind, features in inputs.sets.items()})
        if store.content_hash(sets) != inputs.store.content_hash(inputs.sets):
            raise changed_store_error(plan.locations.out, store) from None
        raise
