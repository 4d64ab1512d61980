"""The two phases' losses. Each takes a batch and leaves its gradient with the optimiser."""

import numpy as np
import torch
from torch import Tensor

from ..core.batches import Features
from ..models.captions import Captions
from ..models.decoder import Decoder
from ..models.fast.session import computing
from ..models.layers import cross_entropy
from ..models.memory import Memory
from ..models.search import Sampler, Writer, write
from .data import Batch, Corpus
from .graphs import Graphs
from .optimiser import Optimiser
from .settings import TrainSettings


def caption_loss(
    model: Decoder, memory: Memory, captions: Captions, smoothing: float = 0.0, temperature: float = 1.0
) -> Tensor:
    """The captions' weighted negative log-likelihood (HAN, eq. 8; CNN+CNN, eq. 13)."""
    memory = Memory.of(memory.tensors, captions.rows // memory.images)
    logits = model.output(model(memory, captions))
    logits = logits if temperature == 1 else logits / temperature
    return cross_entropy(logits, captions.targets, captions.weights, smoothing)


class Objective:
    figure: str  # the log's name for what `__call__` adds up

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
    figure = "loss"

    def __init__(self, model: Decoder, corpus: Corpus, settings: TrainSettings, optimiser: Optimiser) -> None:
        super().__init__(model, corpus, settings, optimiser)
        capture = self.device.type == "cuda" and settings.fast != "none" and model.capturable and not model.backbone
        self._learn = Graphs(self._gradient, optimiser.buffer) if capture else self._gradient

    def __call__(self, features: Features, batch: Batch) -> None:
        self._start_learning()
        self._learn(features, self.corpus.captions(batch, dense=self.dense).to(self.device))

    def _gradient(self, features: Features, captions: Captions) -> None:
        with computing(self.device, self.settings.precision, self.settings.fast):
            loss = caption_loss(self.model, self.model.remember(features), captions, self.settings.label_smoothing)
        self.optimiser.backward(loss, loss)


class SelfCritical(Objective):
    """HAN's eq. 26-27. Captions are drawn without dropout, as they will be in use, and learnt from with it."""

    figure = "reward"

    def __call__(self, features: Features, batch: Batch) -> None:
        settings, sampler = self.settings, Sampler(temperature=self.settings.scst_temperature)
        self.model.eval()
        with computing(self.device, settings.precision, settings.fast):
            memory = self.model.remember(features)
            tokens, lengths, rewards = self._rewarded(memory, batch, settings.samples, sampler)
            if settings.baseline == "greedy":
                baseline = self._rewarded(memory, batch, 1, None)[2]
            else:
                baseline = (rewards.sum(axis=1, keepdims=True) - rewards) / (settings.samples - 1)
            count = settings.samples * len(batch.everyone)
            captions = Captions.of(
                tokens, lengths, (rewards - baseline).ravel() / count, dense=self.dense, rounded=True
            )
            self._start_learning()
            loss = caption_loss(self.model, memory, captions.to(self.device), 0.0, sampler.temperature)
        # Through the loss, a number that is not finite reaches the figure that the loop checks.
        self.optimiser.backward(loss, 0 * loss + rewards.sum() / count)

    def _rewarded(
        self, memory: Memory, batch: Batch, per_image: int, sampler: Sampler | None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Captions' tokens and lengths, and their rewards as [images, per_image]."""
        with torch.no_grad():
            written = write(Writer.of([self.model], [memory], per_image), self.corpus.max_words, sampler=sampler)
        tokens, lengths = written[0].cpu().numpy(), written[1].cpu().numpy()
        rewards = self.corpus.reward.score(tokens, lengths, np.repeat(batch.images, per_image))
        return tokens, lengths, rewards.reshape(-1, per_image)


OBJECTIVES: dict[str, type[Objective]] = {"xe": CrossEntropy, "scst": SelfCritical}
