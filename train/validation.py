"""Scoring the model on the validation split after each epoch, and choosing among the epochs."""

import statistics
from dataclasses import replace
from typing import Any

import torch

from ..core.ranks import Ranks
from ..core.store.loader import Loader
from ..evaluate import score
from ..evaluate.runs import references_of, scoring_tokenizer
from ..evaluate.statistics import bad_endings
from ..models.decoder import Decoder
from ..models.fast.session import precision_scope
from ..models.light.pyramid import SHOWN_AS
from ..text.tokenizers import Tokenizer
from ..trained.decoding import DecodeSettings, Ensemble, TrainedModel
from ..trained.log import EpochRecord, Log
from ..trained.settings import TrainSettings
from .data import Corpus
from .objectives import caption_loss

FEW_IMAGES = 200  # below this, one lucky caption can decide the mean of CIDEr
_TRIMMED = 0.1  # the share of the images that is left out at each end


class Validation:
    def __init__(self, loader: Loader, tokenizer: Tokenizer, settings: TrainSettings, ranks: Ranks) -> None:
        self.loader, self.tokenizer, self.settings, self.ranks = loader, tokenizer, settings, ranks
        self.corpus = Corpus(loader.store, "val", tokenizer, settings.max_words)
        self.references = references_of(loader.store, self.corpus.rows)

    def __call__(self, model: Decoder) -> dict[str, Any]:
        """The loss for a caption, and what `cap eval` would give. Nothing, if there are no validation images."""
        if not len(self.corpus):
            return {}
        model.eval()
        settings, decoding = self.settings, DecodeSettings.for_run(self.settings, {})
        ensemble = Ensemble(
            [TrainedModel(model)], self.tokenizer, self.loader.device, settings.precision, settings.fast
        )
        texts = [found[0].text for found in ensemble.decode_rows([self.loader], self.corpus.rows, decoding, self.ranks)]
        predictions, tokenizer = dict(zip(self.references, texts, strict=True)), scoring_tokenizer(self.references)
        scores = score(predictions, self.references, metrics="cider", tokenizer=tokenizer)
        found: dict[str, Any] = {
            "val_loss": self._loss(model),
            "val_cider": scores.scores["CIDEr"],
            "val_bad_endings": bad_endings(texts),
        }
        if len(texts) <= FEW_IMAGES:
            found["val_cider_interval"] = scores.intervals.get("CIDEr")
        if len(texts) < FEW_IMAGES and settings.stop_on == "loss":
            found["val_trimmed_cider"] = trimmed_mean(list(scores.per_image["CIDEr"].values()))
        if self.loader.sources.keys() & {"objects"} or self.loader.derived:
            found["attention"] = self._attention(model) or None
        return found

    @torch.no_grad()
    def _attention(self, model: Decoder) -> dict[str, float]:
        """The weight on each level's own slots, averaged over the words of the first batch's references."""
        corpus, device = self.corpus, self.loader.device
        batch = corpus.batches(self.settings.batch_size, Ranks())[0]
        (features,) = self.loader.batches([corpus.rows[batch.images]])
        captions, totals = corpus.captions(batch, dense=True).to(device), {}
        real = captions.pad(captions.weights) > 0
        with precision_scope(device, self.settings.precision, self.settings.fast):
            memory = replace(model.encode_images(features, captions.rows // len(features)), explaining=True)
            state = model.start(memory)
            for words, counted in zip(captions.pad(captions.words).T, real.T, strict=True):
                _, state = model.step(memory, state, words)
                for name in memory.shown.keys() & SHOWN_AS.values():
                    totals[name] = totals.get(name, 0) + (memory.shown[name].float().sum(dim=-1) * counted).sum()
        return {name: round(float(total / real.sum()), 4) for name, total in sorted(totals.items())}

    @torch.no_grad()
    def _loss(self, model: Decoder) -> float:
        device, corpus = self.loader.device, self.corpus
        batches = corpus.batches(self.settings.batch_size, Ranks())[self.ranks.rank :: self.ranks.count]
        total = torch.zeros((), device=device)
        for batch, features in zip(batches, self.loader.batches(corpus.rows[b.images] for b in batches), strict=True):
            captions = corpus.captions(batch, dense=device.type != "cpu").to(device)
            with precision_scope(device, self.settings.precision, self.settings.fast):
                total += caption_loss(model, model.encode_images(features), captions) * len(batch.images) / len(corpus)
        return float(self.ranks.add_up(total))


def trimmed_mean(values: list[float]) -> float:
    left_out = min(round(_TRIMMED * len(values)), (len(values) - 1) // 2)
    return statistics.fmean(sorted(values)[left_out : len(values) - left_out])


def judge_epoch(record: EpochRecord, log: Log, stop_on: str) -> EpochRecord:
    """The record, with whether its epoch is the best of its phase and whether it becomes the run's model."""
    not_worse = log.untuned is None or (record.val_cider or 0) >= (log.untuned.val_cider or 0)
    if record.phase == "xe":
        best = kept = not_worse and _better(record, log.best("xe"), by_loss=stop_on == "loss")
    else:
        best = _better(record, log.best(record.phase), by_loss=False)
        kept = best and not_worse and _better(record, log.best("xe"), by_loss=False)
    return replace(record, best=best, kept=kept)


def _better(record: EpochRecord, other: EpochRecord | None, *, by_loss: bool) -> bool:
    """The loss settles equal CIDEr. Without validation images, the later epoch is the better."""
    if other is None or record.val_loss is None or other.val_loss is None:
        return True
    ours, theirs = record.val_trimmed_cider, other.val_trimmed_cider
    if ours is None or theirs is None:
        ours, theirs = record.val_cider or 0, other.val_cider or 0
    if by_loss or ours == theirs:
        return record.val_loss < other.val_loss
    return ours > theirs
