"""The two phases' losses. Each takes a batch and leaves its gradient with the optimiser."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ..core.device import seeded
from ..core.errors import require
from ..core.limits import MAX_EXTRA_LOSSES
from ..core.store.loader import Features
from ..models.captions import Captions
from ..models.decoder import Decoder
from ..models.fast.graphs import Graphs, StagedWork, finish, has_fixed_shapes
from ..models.fast.session import precision_scope
from ..models.layers import cross_entropy
from ..models.memory import Memory
from ..models.search import RecordedSearch, Sampler, SearchState, sample, sampling_stages
from ..text.tokenizers import SpecialTokens
from ..trained.settings import TrainSettings
from .data import Batch, Corpus
from .optimiser import Optimiser
from .rewards import Reward, Samples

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
        logits = _policy(logits, captions.positions == 0, model.shapes.special, temperature)
    return cross_entropy(logits, captions.targets, captions.weights, smoothing)


def recorded_loss(search: RecordedSearch, tokens: Tensor, weights: Tensor, temperature: float) -> Tensor:
    """`caption_loss` of samples, from the logits that they were drawn from. Takes two of [rows, steps]."""
    losses = []
    for step, (rows, logits) in enumerate(search.steps):
        policy = _policy(logits, torch.tensor([step == 0]), search.special, temperature)
        losses.append(cross_entropy(policy, tokens[rows, step], weights[rows, step]))
    return torch.stack(losses).sum()


def _policy(logits: Tensor, first: Tensor, special: SpecialTokens, temperature: float) -> Tensor:
    """`first` marks the rows that begin a caption, or is one value for all."""
    # A token that cannot be drawn gains whenever a poor sample is made less likely, and no reward corrects that.
    ruled_out = logits.new_zeros(len(first), logits.shape[1])
    for tokens in special.banned:
        ruled_out[:, tokens.start : tokens.stop] = _RULED_OUT
    ruled_out[:, special.end].masked_fill_(first, _RULED_OUT)
    return ruled_out.add(logits, alpha=1 / temperature)


class Objective:
    metric: str  # the log's name for what `__call__` adds up

    def __init__(self, model: Decoder, corpus: Corpus, settings: TrainSettings, optimiser: Optimiser) -> None:
        self.model = model
        self.corpus = corpus
        self.settings = settings
        self.optimiser = optimiser
        self.device = optimiser.buffer.device
        self.extra_losses: list[str] = []  # the decoder's, known from its first batch on
        self.graphs = Graphs(
            self.device, capture=settings.fast != "none", accumulators=(optimiser.gradients, optimiser.metrics)
        )

    def __call__(self, features: Features, batch: Batch) -> None:
        raise NotImplementedError

    def _scope(self) -> AbstractContextManager[None]:
        return precision_scope(self.device, self.settings.precision, self.settings.fast)

    def _start_learning(self) -> None:
        self.model.train()
        if self.model.backbone:
            self.model.backbone.eval()  # batch statistics of a few images would undo the pretraining


class CrossEntropy(Objective):
    metric = "loss"

    def __call__(self, features: Features, batch: Batch) -> None:
        self._start_learning()
        captions = self.corpus.collate(batch, self.model, self.device)
        if has_fixed_shapes([self.model], self.device):
            self.graphs.run("learn", self._learn, features, captions)
        else:
            self._learn(features, captions)

    def _learn(self, features: Features, captions: Captions) -> None:
        with self._scope():
            memory = self.model.encode_images(features, captions.rows // len(features))
            hidden = self.model(memory, captions)
            logits = self.model.output(hidden)
            loss = cross_entropy(logits, captions.targets, captions.weights, self.settings.label_smoothing)
            extras = self._extras(memory, captions, hidden)
        self.optimiser.backward(sum(extras, loss), loss, *extras)

    def _extras(self, memory: Memory, captions: Captions, hidden: Tensor) -> list[Tensor]:
        """The decoder takes a mean over its own process's captions, which then counts by their share of the step."""
        if type(self.model).extra_losses is Decoder.extra_losses:
            return []
        share = (captions.weights * (captions.positions == 0)).sum()
        losses = self.model.extra_losses(memory, replace(captions, weights=captions.weights / share), hidden)
        self.extra_losses = self.extra_losses or list(losses)
        usable = len(losses) <= MAX_EXTRA_LOSSES and all(loss.dim() == 0 for loss in losses.values())
        require(
            usable and list(losses) == self.extra_losses,
            f"{type(self.model).__name__}.extra_losses: must give the same names for every batch, "
            f"at most {MAX_EXTRA_LOSSES}, each with a scalar.",
        )
        return [share * loss for loss in losses.values()]


class SelfCritical(Objective):
    """HAN's eq. 26-27. The greedy baseline is the caption that would be given in use, so it never has dropout."""

    metric = "reward"

    def __init__(
        self, model: Decoder, corpus: Corpus, settings: TrainSettings, optimiser: Optimiser, reward: Reward
    ) -> None:
        super().__init__(model, corpus, settings, optimiser)
        self.reward = reward
        self.dense = self.device.type != "cpu"  # a GPU gains more from fixed shapes than from less padding
        self.sampler = Sampler(temperature=settings.scst_temperature)
        self.fixed = has_fixed_shapes([model], self.device, corpus.max_words)
        # Learning from the pass that drew the samples saves a second one, if both would have dropout.
        self.one_pass = model.recurrent and settings.scst_dropout and not self.dense and settings.fast != "none"

    def __call__(self, features: Features, batch: Batch) -> None:
        self._start_sampling()
        rewards = self._in_one_pass(features, batch) if self.one_pass else self._in_two_passes(features, batch)
        self.optimiser.metrics[0].add_(float(rewards.sum()) / (self.settings.samples * len(batch.everyone)))

    def _in_one_pass(self, features: Features, batch: Batch) -> np.ndarray:
        with self._scope():
            search = RecordedSearch.of([self.model], [self.model.encode_images(features)], self.settings.samples)
            written = sample(search, self.corpus.max_words, sampler=self.sampler)
        tokens, lengths, rewards = self._rewarded(written, features, batch)
        advantages = self._advantages(rewards, None, features, batch)
        is_written = np.arange(tokens.shape[1]) < lengths[:, None]
        weights = torch.from_numpy(advantages[:, None] * is_written).float()
        with self._scope():
            loss = recorded_loss(search, written[0], weights, self.sampler.temperature)
        self._backward(loss)
        return rewards

    def _in_two_passes(self, features: Features, batch: Batch) -> np.ndarray:
        # A graph cannot hand its activations to another. So with fixed shapes, sampling and learning each encode
        # the images, and one seed gives both the same dropout.
        memory = None if self.fixed else self._encode(features)
        seed = int(torch.randint(1 << 62, ())) if self.fixed else 0
        with seeded(self.device, seed) if self.fixed else nullcontext():
            written = self._write(memory, features, self.settings.samples, self.sampler)
        tokens, lengths, rewards = self._rewarded(written, features, batch)
        advantages = self._advantages(rewards, memory, features, batch)
        padded = not self.model.pretrained  # to a large model, padding costs more than new shapes do
        special = self.model.shapes.special
        captions = Captions.of(
            tokens, lengths, advantages, dense=self.dense and padded, rounded=padded, special=special
        )
        if self.fixed:
            with seeded(self.device, seed):
                self.graphs.run("learn", self._learn, features, captions.to(self.device))
        else:
            self._learn(features, captions.to(self.device), memory)
        return rewards

    def _advantages(self, rewards: np.ndarray, memory: Memory | None, features: Features, batch: Batch) -> np.ndarray:
        """Each sample's weight in the loss."""
        samples = self.settings.samples
        if self.settings.baseline == "greedy":
            without_dropout = None if self.model.training else memory
            self.model.eval()
            greedy = self._write(without_dropout, features, 1, None)
            _, _, baseline = self._rewarded(greedy, features, batch)
        else:
            baseline = (rewards.sum(axis=1, keepdims=True) - rewards) / (samples - 1)
        return (rewards - baseline).ravel() / (samples * len(batch.everyone))

    def _start_sampling(self) -> None:
        if self.settings.scst_dropout:
            self._start_learning()
        else:
            self.model.eval()

    def _encode(self, features: Features) -> Memory:
        with self._scope():
            return self.model.encode_images(features)

    def _learn(self, features: Features, captions: Captions, memory: Memory | None = None) -> None:
        if memory is None:
            self._start_sampling()
            memory = self._encode(features)
        self._start_learning()
        with self._scope():
            loss = caption_loss(self.model, memory, captions, 0.0, self.sampler.temperature)
        self._backward(loss)

    def _backward(self, loss: Tensor) -> None:
        self.optimiser.backward(loss, 0 * loss)  # so a loss that is not finite reaches the metric that the loop checks

    @torch.no_grad()
    def _write(
        self, memory: Memory | None, features: Features, per_image: int, sampler: Sampler | None
    ) -> tuple[Tensor, ...]:
        def stages(features: Features) -> StagedWork:
            encoded = self._encode(features) if memory is None else memory
            with self._scope():
                search = SearchState.of([self.model], [encoded], per_image)
                yield from sampling_stages(search, self.corpus.max_words, sampler=sampler, fixed=self.fixed)

        return self.graphs.run_stages(sampler, stages, features) if self.fixed else finish(stages(features))

    @torch.no_grad()
    def _rewarded(
        self, written: tuple[Tensor, ...], features: Features, batch: Batch
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Captions' tokens and lengths, and their rewards as [images, per_image]."""
        tokens = written[0].cpu().numpy()
        lengths = written[1].cpu().numpy()
        per_image = len(tokens) // len(features)
        rewards = self.reward(Samples(self.corpus, tokens, lengths, np.repeat(batch.images, per_image), features))
        return tokens, lengths, rewards.reshape(-1, per_image)
