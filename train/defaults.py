"""The settings that a new run has unless it is told otherwise. They follow the model and the data."""

import math
from dataclasses import asdict
from typing import Any

from ..core.errors import require
from ..core.store import FeatureStore
from ..models.decoder import Decoder
from ..models.light.pyramid import LARGE
from ..models.search import unrepeated_run
from ..text.vocabulary import lacks_spaces
from ..trained.settings import TrainSettings
from .validation import FEW_IMAGES

_TINY = 500  # training images
_SMALL = 2000
_SAMPLED_CAPTIONS = 2000


def default_settings(decoder: type[Decoder], store: FeatureStore) -> dict[str, Any]:
    """Every setting of the trainer, and those of the decoder's options that depend on the data."""
    rows = store.captioned_rows("train")
    require(len(rows), f"{store.path}: has no training images with captions. Extract a data set that has annotations.")
    stride = math.ceil(len(rows) / _SAMPLED_CAPTIONS)
    captions = [store.captions(row)[0] for row in rows[::stride]]
    fitted = {
        "tokenizer": _tokenizer_for(captions, store),
        "no_loop": unrepeated_run(captions),
        "stop_on": "loss" if len(store.captioned_rows("val")) < FEW_IMAGES else "cider",
    }
    for_captions = dict(decoder.for_captions(captions, len(rows)))
    return asdict(TrainSettings()) | fitted | defaults_for_size(decoder, len(rows)) | for_captions


def defaults_for_size(decoder: type[Decoder], images: int) -> dict[str, Any]:
    """How the defaults for this many training images depart from the dataclasses'."""
    return small_data_defaults(images) | dict(decoder.defaults(images))


def small_data_defaults(images: int) -> dict[str, Any]:
    """A small data set needs more passes, in smaller batches, and cannot spare its rare words."""
    if images >= LARGE:
        return {}
    defaults = {
        "epochs": min(60, max(8, math.ceil(20_000 / images))),
        "scst_epochs": 2,
        "lr": 4e-3,
        "weight_decay": 0.3,
        "scst_lr": 2e-4,
    }
    if images < _SMALL:
        defaults |= {"patience": 8, "batch_size": 16, "min_count": 1 if images < _TINY else 2}
    return defaults


def _tokenizer_for(captions: list[str], store: FeatureStore) -> str:
    """Benchmarks are scored on lower-case words. Anyone else wants captions as they were written."""
    if lacks_spaces(captions):
        return "chars"
    return "words" if store.index.karpathy else "subword"
