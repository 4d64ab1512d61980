"""Scoring the model on the validation split after each epoch."""

import torch

from ..core.ranks import Ranks
from ..core.store.loader import Loader
from ..core.text.tokenizers import Tokenizer
from ..evaluate import score
from ..evaluate.runs import references_of, scoring_tokenizer
from ..evaluate.statistics import bad_endings
from ..models.decoder import Decoder
from ..models.fast.session import precision_scope
from ..trained.decoding import DecodeSettings, Ensemble, Trained
from ..trained.settings import TrainSettings
from .data import Corpus
from .objectives import caption_loss


class Validation:
    def __init__(self, loader: Loader, tokenizer: Tokenizer, settings: TrainSettings, ranks: Ranks) -> None:
        self.loader, self.tokenizer, self.settings, self.ranks = loader, tokenizer, settings, ranks
        self.corpus = Corpus(loader.store, "val", tokenizer, settings.max_words)
        self.references = references_of(loader.store, self.corpus.rows)

    def __call__(self, model: Decoder) -> dict[str, float]:
        """The loss for a caption, and what `cap eval` would give. Nothing, if there are no validation images."""
        if not len(self.corpus):
            return {}
        model.eval()
        settings, decoding = self.settings, DecodeSettings.for_run(self.settings, {})
        ensemble = Ensemble([Trained(model)], self.tokenizer, self.loader.device, settings.precision, settings.fast)
        texts = [found[0].text for found in ensemble.decode_rows([self.loader], self.corpus.rows, decoding, self.ranks)]
        predictions, tokenizer = dict(zip(self.references, texts, strict=True)), scoring_tokenizer(self.references)
        cider = score(predictions, self.references, metrics="cider", tokenizer=tokenizer).scores["CIDEr"]
        return {"val_loss": self._loss(model), "val_cider": cider, "val_bad_endings": bad_endings(texts)}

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
