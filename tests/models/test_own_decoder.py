"""The check of the interface names each broken promise, and the example keeps them all."""

import ast

import pytest
import torch
from torch import nn

from cap.models import Decoder, Linear, check_decoder
from cap.models.registry import find_decoder


class Bag(Decoder):
    """The sum of the image and the words so far."""

    def __init__(self, shapes, options):
        super().__init__(shapes, options)
        self.image, self.embedding = Linear(shapes.mean_channels, 8), nn.Embedding(shapes.vocabulary, 8)
        self.output = Linear(8, shapes.vocabulary)

    def encode(self, features):
        return {"image": self.image(features.mean)}

    def start(self, memory):
        return (memory.rows("image"),)

    def step(self, memory, state, words):
        total = state[0] + self.embedding(words)
        return total, (total,)

    def forward(self, memory, captions):
        return captions.pack(memory.rows("image")[:, None] + captions.pad(self.embedding(captions.words)).cumsum(1))


class ShortOutput(Bag):
    def __init__(self, shapes, options):
        super().__init__(shapes, options)
        self.output = Linear(8, shapes.vocabulary - 1)


class DividesByCount(Bag):
    @classmethod
    def reads(cls, options):
        return {"mean", "count"}

    def encode(self, features):
        return {"image": self.image(features.mean) / features.count[:, None]}


class AlwaysDrops(Bag):
    def encode(self, features):
        return {"image": nn.functional.dropout(self.image(features.mean))}


class Peeks(Bag):
    def forward(self, memory, captions):
        return super().forward(memory, captions) + self.embedding(captions.targets)


class StepsDifferently(Bag):
    def step(self, memory, state, words):
        return super().step(memory, (0.9 * state[0],), words)


class HidesState(Bag):
    def start(self, memory):
        self.total = 0
        return super().start(memory)

    def step(self, memory, state, words):
        self.total = self.total + self.embedding(words)
        return state[0] + self.total, state


class MixesImages(Bag):
    def encode(self, features):
        return {"image": self.image(features.mean - features.mean.mean(dim=0))}


class IdleParameter(Bag):
    def __init__(self, shapes, options):
        super().__init__(shapes, options)
        self.spare = nn.Parameter(torch.zeros(1))


class LossForEachToken(Bag):
    def extra_losses(self, memory, captions, hidden):
        return {"size": hidden.square().sum(dim=1)}


class LossCountsPadding(Bag):
    def extra_losses(self, memory, captions, hidden):
        return {"size": hidden.square().mean()}


@pytest.mark.parametrize(
    ("decoder", "message"),
    [
        (ShortOutput, "a logit for each word"),
        (DividesByCount, "finite, also for an image without objects"),
        (AlwaysDrops, "the same inputs must give the same logits"),
        (Peeks, "no word may change an earlier prediction"),
        (StepsDifferently, "stepping must equal scoring"),
        (HidesState, "must be in its state"),
        (MixesImages, "must not depend on the other images"),
        (LossForEachToken, "'size' must be a finite scalar"),
        (LossCountsPadding, "'size' must leave out padding"),
        (IdleParameter, r"no gradient: \['spare'\]"),
    ],
)
def test_the_check_names_the_broken_promise(decoder, message):
    with pytest.raises(AssertionError, match=message):
        check_decoder(decoder)


def test_a_sound_decoder_passes_and_the_random_numbers_are_left_alone():
    before = torch.get_rng_state()
    check_decoder(Bag)
    assert torch.equal(torch.get_rng_state(), before)


def test_the_example_keeps_the_interface(example_file):
    assert check_decoder(find_decoder(f"{example_file}:GruDecoder"), width=16) is None


def test_parameters_that_only_an_extra_loss_trains_pass(example_file):
    assert check_decoder(find_decoder(f"{example_file.with_name('own_objective.py')}:WordBagDecoder"), width=8) is None


def test_the_example_is_short_and_uses_only_the_public_interface(example_file):
    text = example_file.read_text("utf-8")
    assert len(text.splitlines()) < 80
    nodes = list(ast.walk(ast.parse(text)))
    modules = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    modules |= {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    assert modules == {"dataclasses", "torch", "cap.models"}
