"""A teacher beside its student: their scores, sizes and speeds."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from torch import nn

from ...core.errors import short_list
from ...core.store import FeatureStore
from ...dataset.packed import open_image
from ...evaluate.runs import EvalSettings, caption_split, score_split
from ...evaluate.split import EvalSplit
from ...infer.pipeline import Pipeline
from ...infer.settings import CaptionSettings
from ...trained.run import Run

_TIMED_IMAGES = 16
_TIMED_PASSES = 3
_ENOUGH_SECONDS = 5


@dataclass(frozen=True)
class ModelSummary:
    """What could not be measured is None."""

    name: str
    cider: float | None = None  # on the validation images
    parameters: int | None = None  # with those of the networks that compute its features
    seconds: float | None = None  # for a new image, from its file to its caption


def validation_cider(runs: Sequence[Run], settings: EvalSettings, val: EvalSplit) -> float:
    return score_split(caption_split(runs, val, settings), ["cider"]).scores["CIDEr"]


def summarise(runs: Sequence[Run], settings: EvalSettings, store: FeatureStore, val: EvalSplit | None) -> ModelSummary:
    """Of a run or an ensemble. Size and speed need its networks, which imported features lack."""
    name = short_list(run.folder for run in runs)
    cider = validation_cider(runs, settings, val) if val else None
    if any(provenance.imported for run in runs for provenance in run.config.networks.values()):
        return ModelSummary(name, cider)
    pipeline = Pipeline(runs, CaptionSettings.pick(vars(settings)))
    return ModelSummary(name, cider, _count_parameters(pipeline), _time_new_images(pipeline, store, settings))


def _count_parameters(pipeline: Pipeline) -> int | None:
    modules: list[nn.Module | None] = [network.plain() for network in pipeline.extractor.networks.values()]
    for member in pipeline.ensemble.members:
        modules += [member.decoder, *member.derived.values()]
    if None in modules:
        return None
    return sum(weight.numel() for module in modules if module is not None for weight in module.parameters())


def _time_new_images(pipeline: Pipeline, store: FeatureStore, settings: EvalSettings) -> float | None:
    images = []
    try:
        for row in range(min(_TIMED_IMAGES, len(store))):
            with open_image(store.image_path(row, settings.images)) as file:
                images.append(file.read())
    except OSError:  # the images have moved
        return None
    list(pipeline.stream(images[:1]))  # a first call also builds kernels
    passes: list[float] = []  # a fast model's is so short that any delay would show in it
    while len(passes) < _TIMED_PASSES and sum(passes) < _ENOUGH_SECONDS:
        began = time.perf_counter()
        list(pipeline.stream(images))
        passes.append(time.perf_counter() - began)
    return min(passes) / len(images)
