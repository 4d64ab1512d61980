"""Scoring the model on the validation split after each epoch, and choosing among the epochs."""

import statistics
from collections import defaultdict
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from ..core.console import notice
from ..core.errors import require
from ..core.ranks import Ranks
from ..core.store import FeatureStore
from ..core.store.image_set import ImageSet
from ..core.store.loader import Loader
from ..evaluate import score
from ..evaluate.corpus import ImageId
from ..evaluate.runs import references_of
from ..evaluate.statistics import bad_endings
from ..models.decoder import Decoder
from ..models.fast.session import precision_scope
from ..models.light.pyramid import SHOWN_AS
from ..models.quantising import quantised
from ..trained.decoding import DecodeSettings, Ensemble, TrainedModel
from ..trained.log import EpochRecord, Log
from ..trained.settings import TrainSettings
from .data import Corpus
from .objectives import caption_loss

FEW_IMAGES = 200  # below this, one lucky caption can decide the mean of CIDEr
_SAMPLE = 32  # images on which the untuned model competes
_LOSS_SAMPLE = 16  # images for a pretrained model's loss, where that does not choose the epoch
_TRIMMED = 0.1  # the share of the images that is left out at each end


def validation_rows(store: FeatureStore, trained_on: ImageSet) -> np.ndarray:
    """The captioned validation images that neither the run nor its parents train on."""
    rows = store.captioned_rows("val")
    if not len(rows):
        return rows
    seen = trained_on.contains(store, rows)
    require(
        not seen.all(),
        f"{store.path}: all of its {len(rows):,} val images are among those that the run or its parents train on, "
        "so none is left to validate on. Add new images with `cap add`.",
    )
    if seen.any():
        notice(f"Validation leaves out {seen.sum():,} of {len(rows):,} images, which the run or its parents train on.")
    return rows[~seen]


def _evenly_spaced(corpus: Corpus, images: int) -> Corpus:
    if len(corpus) <= images:
        return corpus
    rows = corpus.rows[np.arange(images) * len(corpus) // images]
    return Corpus(corpus.store, rows, corpus.tokenizer, corpus.max_words)


class Validation:
    def __init__(
        self,
        model: Decoder,
        loader: Loader,
        corpus: Corpus,
        settings: TrainSettings,
        ranks: Ranks,
        allowed_repeats: str,
        *,
        in_int8: bool = False,
    ) -> None:
        self.model = model
        self.loader = loader
        self.corpus = corpus
        self.settings = settings
        self.ranks = ranks
        self.in_int8 = in_int8
        self.sample = _evenly_spaced(corpus, _SAMPLE) if model.pretrained else corpus
        self.loss_sample = _evenly_spaced(corpus, _LOSS_SAMPLE) if model.pretrained else corpus
        self.references = references_of(loader.store, corpus.rows)
        self.latest_captions: list[str] = []
        # One for all epochs, so that its CUDA graphs are captured once. Training changes the weights in place.
        self.ensemble = Ensemble(
            [TrainedModel(model)],
            corpus.tokenizer,
            loader.device,
            settings.precision,
            settings.fast,
            allowed_repeats=allowed_repeats,
        )

    def __call__(self, *, untuned: bool = False) -> dict[str, Any]:
        """Fields of an `EpochRecord`: the loss, and what `cap eval` would give. Empty without validation images."""
        if not len(self.corpus):
            return {}
        self.model.eval()
        captioned = self.sample if untuned else self.corpus
        is_whole = captioned is self.corpus
        decoding = DecodeSettings.for_run(self.settings, {})
        with quantised(self.model) if self.in_int8 else nullcontext():
            decoded = self.ensemble.decode_rows([self.loader], captioned.rows, decoding, self.ranks)
            if self.settings.stop_on == "loss":
                loss = self._loss(self.corpus)
            else:  # the untuned model's sample is judged by its captions alone
                loss = self._loss(self.loss_sample) if is_whole else None
        texts = [captions[0].text for captions in decoded]
        self.latest_captions = texts if is_whole else []
        references = self.references if is_whole else references_of(captioned.store, captioned.rows)
        scores = score(dict(zip(references, texts, strict=True)), references, metrics="cider")
        measured: dict[str, Any] = {
            "val_loss": loss,
            "val_sample": None if is_whole else len(texts),
            "val_cider": scores.scores["CIDEr"],
            "val_bad_endings": bad_endings(texts),
        }
        if self.sample is not self.corpus:
            measured["val_sample_cider"] = self._sample_cider(dict(zip(references, texts, strict=True)))
        if len(texts) <= FEW_IMAGES:
            measured["val_cider_interval"] = scores.intervals.get("CIDEr")
        if len(texts) < FEW_IMAGES and self.settings.stop_on == "loss":
            measured["val_trimmed_cider"] = trimmed_mean(list(scores.per_image["CIDEr"].values()))
        if "objects" in self.loader.sources or self.loader.derived:
            measured["attention"] = self._attention() or None
        return measured

    def _sample_cider(self, captions: Mapping[ImageId, str]) -> float:
        """What an epoch is compared by with the untuned model."""
        references = references_of(self.sample.store, self.sample.rows)
        return score({image: captions[image] for image in references}, references, metrics="cider").scores["CIDEr"]

    def _scope(self) -> AbstractContextManager[None]:
        return precision_scope(self.loader.device, self.settings.precision, self.settings.fast)

    @torch.no_grad()
    def _attention(self) -> dict[str, float]:
        """The weight on each level's own slots, averaged over the words of the first batch's references."""
        model = self.model
        batch = self.corpus.batches(self.settings.batch_size, Ranks())[0]
        (features,) = self.loader.batches([self.corpus.rows[batch.images]])
        captions = self.corpus.captions(batch, dense=True).to(self.loader.device)
        is_real = captions.pad(captions.weights) > 0  # [rows, steps]
        totals: dict[str, Any] = defaultdict(int)
        with self._scope():
            memory = replace(model.encode_images(features, captions.rows // len(features)), explaining=True)
            state = model.start(memory)
            for words, counted in zip(captions.pad(captions.words).T, is_real.T, strict=True):
                _, state = model.step(memory, state, words)
                for level in memory.shown.keys() & SHOWN_AS.values():
                    totals[level] += (memory.shown[level].float().sum(dim=-1) * counted).sum()
        return {level: round(float(total / is_real.sum()), 4) for level, total in sorted(totals.items())}

    @torch.no_grad()
    def _loss(self, corpus: Corpus) -> float:
        """For a caption."""
        batches = corpus.batches(self.settings.batch_size, Ranks())[self.ranks.rank :: self.ranks.count]
        loaded = self.loader.batches(corpus.rows[batch.images] for batch in batches)
        all_captions = corpus.count_shown(np.arange(len(corpus)))
        total = torch.zeros((), device=self.loader.device)
        for batch, features in zip(batches, loaded, strict=True):
            captions = corpus.collate(batch, self.model, self.loader.device)
            with self._scope():
                loss = caption_loss(self.model, self.model.encode_images(features), captions)
            total += loss * corpus.count_shown(batch.images) / all_captions
        return float(self.ranks.add_up(total))


def trimmed_mean(values: list[float]) -> float:
    left_out = min(round(_TRIMMED * len(values)), (len(values) - 1) // 2)
    return statistics.fmean(sorted(values)[left_out : len(values) - left_out])


def judge_epoch(record: EpochRecord, log: Log, stop_on: str) -> EpochRecord:
    """The record, with whether its epoch is the best of its phase and whether it becomes the run's model."""
    if record.phase == "xe":
        best = _is_better(record, log.best("xe"), by_loss=stop_on == "loss")
        return replace(record, best=best, kept=best)
    best = _is_better(record, log.best("scst"), by_loss=False)
    return replace(record, best=best, kept=best and _is_better(record, log.best("xe"), by_loss=False))


def _is_better(record: EpochRecord, other: EpochRecord | None, *, by_loss: bool) -> bool:
    """The loss settles equal CIDEr. Without validation images, the later epoch is the better."""
    if other is None or record.val_loss is None or (other.val_loss is None and not other.val_sample):
        return True
    if other.val_sample:
        gain = (record.val_sample_cider or 0) - (other.val_sample_cider or 0)
    elif record.val_trimmed_cider is not None and other.val_trimmed_cider is not None:
        gain = record.val_trimmed_cider - other.val_trimmed_cider
    else:
        gain = (record.val_cider or 0) - (other.val_cider or 0)
    if by_loss or gain == 0:
        return other.val_loss is None or record.val_loss < other.val_loss
    return gain > 0
