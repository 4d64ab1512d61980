"""The two phases' losses. Each takes a batch and leaves its gradient with the optimiser."""

import numpy as np
import torch
from torch import Tensor

from ..core.store.loader import Features
from ..models.captions import Captions
from ..models.decoder import Decoder
from ..models.fast.session import precision_scope
from ..models.layers import cross_entropy
from ..models.memory import Memory
from ..models.search import Sampler, SearchState, sample
from ..trained.settings import TrainSettings
from .data import Batch, Corpus
from .graphs import Graphs
from .optimiser import Optimiser
from .rewards import Samples, find_reward

_RULED_OUT = -1e4  # a logit; finite, since padding has the end for its target and zero for its weight


def caption_loss(
    model: Decoder, memory: Memory, captions: Captions, smoothing: float = 0.0, temperature: float | None = None
) -> Tensor:
    """The captions' weighted negative log-likelihood (HAN, eq. 8; CNN+CNN, eq. 13).

    For samples, `temperature` is their temperature, and the likelihood is that of the policy which drew them.
    """
    memory = Memory.of(memory.tensors, captions.rows // memory.images)
    logits = model.output(model(memory, captions))
    if temperature:
        # A token that cannot be drawn gains whenever a poor sample is made less likely, and no reward corrects that.
        ruled_out, special = torch.zeros_like(logits), model.shapes.special
        for tokens in special.banned:
            ruled_out[:, tokens.start : tokens.stop] = _RULED_OUT
        ruled_out[:, special.end].masked_fill_(captions.positions == 0, _RULED_OUT)
        logits = ruled_out.add_(logits, alpha=1 / temperature)
    return cross_entropy(logits, captions.targets, captions.weights, smoothing)


class Objective:
    metric: str  # the log's name for what `__call__` adds up

    def __init__(self, model: Decoder, corpus: Corpus, settings: TrainSettings, optimiser: Optimiser) -> None:
        self.model, self.corpus, self.settings, self.optimiser = model, corpus, settings, optimiser
        self.device = optimiser.buffer.device
        self.dense = self.device.type != "cpu"  # a GPU gains more from fixed shapes than from less padding

    def __call__(self, features: Features, batch: Batch) -> None:
        raise NotImplementedError

    def _start_learning(self) -> None:
        self.model.train()
        if self.model.backbone:
            self.model.backbone.eval()  # batch statistics of a few photographs would undo the pretraining


class CrossEntropy(Objective):
    metric = "loss"

    def __init__(self, model: Decoder, corpus: Corpus, settings: TrainSettings, optimiser: Optimiser) -> None:
        super().__init__(model, corpus, settings, optimiser)
        capture = self.device.type == "cuda" and settings.fast != "none" and model.capturable and not model.backbone
        self._learn = Graphs(self._gradient, optimiser.buffer) if capture else self._gradient

    def __call__(self, features: Features, batch: Batch) -> None:
        self._start_learning()
        self._learn(features, self.corpus.captions(batch, dense=self.dense).to(self.device))

    def _gradient(self, features: Features, captions: Captions) -> None:
        with precision_scope(self.device, self.settings.precision, self.settings.fast):
            loss = caption_loss(self.model, self.model.encode_images(features), captions, self.settings.label_smoothing)
        self.optimiser.backward(loss, loss)


class SelfCritical(Objective):
    """HAN's eq. 26-27. The greedy baseline is the caption that would be given in use, so it never has dropout."""

    metric = "reward"

    def __init__(self, model: Decoder, corpus: Corpus, settings: TrainSettings, optimiser: Optimiser) -> None:
        super().__init__(model, corpus, settings, optimiser)
        self.reward = find_reward(settings.reward)(corpus)

    def __call__(self, features: Features, batch: Batch) -> None:
        settings, sampler = self.settings, Sampler(temperature=self.settings.scst_temperature)
        if settings.scst_dropout:
            self._start_learning()
        else:
            self.model.eval()
        with precision_scope(self.device, settings.precision, settings.fast):
            memory = self.model.encode_images(features)
            tokens, lengths, rewards = self._rewarded(memory, features, batch, settings.samples, sampler)
            if settings.baseline == "greedy":
                baseline = self._greedy_rewards(features, memory, batch)
            else:
                baseline = (rewards.sum(axis=1, keepdims=True) - rewards) / (settings.samples - 1)
            count = settings.samples * len(batch.everyone)
            advantages, special = (rewards - baseline).ravel() / count, self.model.shapes.special
            captions = Captions.of(tokens, lengths, advantages, dense=self.dense, rounded=True, special=special)
            self._start_learning()
            loss = caption_loss(self.model, memory, captions.to(self.device), 0.0, sampler.temperature)
        # Through the loss, a number that is not finite reaches the metric that the loop checks.
        self.optimiser.backward(loss, 0 * loss + rewards.sum() / count)

    @torch.no_grad()
    def _greedy_rewards(self, features: Features, memory: Memory, batch: Batch) -> np.ndarray:
        if self.model.training:
            memory = self.model.eval().encode_images(features)
        return self._rewarded(memory, features, batch, 1, None)[2]

    def _rewarded(
        self, memory: Memory, features: Features, batch: Batch, per_image: int, sampler: Sampler | None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Captions' tokens and lengths, and their rewards as [images, per_image]."""
        with torch.no_grad():
            written = sample(SearchState.of([self.model], [memory], per_image), self.corpus.max_words, sampler=sampler)
        tokens, lengths = written[0].cpu().numpy(), written[1].cpu().numpy()
        rewards = self.reward(Samples(self.corpus, tokens, lengths, np.repeat(batch.images, per_image), features))
        return tokens, lengths, rewards.reshape(-1, per_image)


OBJECTIVES: dict[str, type[Objective]] = {"xe": CrossEntropy, "scst": SelfCritical}
