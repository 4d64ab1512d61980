"""`aoa` and `m2` against their papers' equations in NumPy: float64, one vector at a time, from the state dict alone."""

import ast
import inspect
from dataclasses import replace

import numpy as np
import pytest
import torch

import cap.models
from cap.models import Captions, check_decoder
from cap.models.checks import random_inputs
from cap.models.registry import DECODERS

WIDTH, HEADS = 8, 2


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


class Paper:
    def __init__(self, model):
        self.w, self.layers = (
            {k: v.double().numpy() for k, v in model.state_dict().items()},
            range(model.options.layers),
        )

    def affine(self, name, x):
        return x @ self.w[f"{name}.weight"].T + self.w.get(f"{name}.bias", 0)

    def norm(self, name, x):
        return (x - x.mean()) / np.sqrt(x.var() + 1e-5) * self.w[f"{name}.weight"] + self.w[f"{name}.bias"]

    def word(self, token):
        return self.w["embedding.weight"][token] * np.sqrt(WIDTH)

    def attention(self, query, keys_values):
        """Concat(head_1, …), with head = softmax(q·K / √d)·V on each slice of the channels."""
        keys, values = np.split(np.array(keys_values), 2, axis=1)
        heads = []
        for part in np.split(np.arange(WIDTH), HEADS):
            odds = np.exp(keys[:, part] @ query[part] / np.sqrt(len(part)))
            heads.append(odds / odds.sum() @ values[:, part])
        return np.concatenate(heads)

    def attention_on_attention(self, name, x, regions):
        query = self.affine(f"{name}.query", x)
        result = self.attention(query, [self.affine(f"{name}.keys_values", each) for each in regions])
        information, gate = np.split(self.affine(f"{name}.information_and_gate", np.concatenate([query, result])), 2)
        return sigmoid(gate) * information

    def aoa(self, regions, words):
        for name in (f"refiners.{n}" for n in self.layers):
            regions = [
                self.norm(f"{name}.norm", a + self.attention_on_attention(f"{name}.aoa", a, regions)) for a in regions
            ]
        h = m = c = np.zeros(WIDTH)
        for word in words:
            gates = self.affine("from_word", self.word(word))
            gates += self.affine("from_state", np.concatenate([np.mean(regions, axis=0) + c, h]))
            i, f, g, o = np.split(gates, 4)
            m = sigmoid(f) * m + sigmoid(i) * np.tanh(g)
            h = sigmoid(o) * np.tanh(m)
            c = self.attention_on_attention("aoa", h, regions)
            yield self.affine("output.2", self.norm("output.0", c))

    def feed_forward(self, name, z):
        change = self.affine(f"{name}.feed_forward.narrow", np.maximum(self.affine(f"{name}.feed_forward.widen", z), 0))
        return self.norm(f"{name}.feed_forward.add.norm", z + change)

    def memory_layer(self, name, regions):
        extended = [*(self.affine(f"{name}.keys_values", x) for x in regions), *self.w[f"{name}.memories"]]
        for x in regions:
            found = self.affine(f"{name}.out", self.attention(self.affine(f"{name}.query", x), extended))
            yield self.feed_forward(name, self.norm(f"{name}.add.norm", x + found))

    def meshed_layer(self, name, encoded, sequence):
        own = [self.affine(f"{name}.own", y) for y in sequence]
        for t, y in enumerate(sequence):
            masked = self.attention(own[t][:WIDTH], [each[WIDTH:] for each in own[: t + 1]])
            y, meshed = self.norm(f"{name}.add_own.norm", y + self.affine(f"{name}.own_out", masked)), 0
            for i, regions in enumerate(encoded):
                cross = self.attention(
                    self.affine(f"{name}.query", y), [self.affine(f"{name}.image", x) for x in regions]
                )
                cross = self.affine(f"{name}.image_out", cross)
                meshed += sigmoid(self.affine(f"{name}.gates.{i}", np.concatenate([y, cross]))) * cross
            yield self.feed_forward(name, self.norm(f"{name}.add_image.norm", y + meshed / np.sqrt(len(encoded))))

    def m2(self, regions, words):
        encoded = [regions := list(self.memory_layer(f"encoder.{n}", regions)) for n in self.layers]
        rates = 10_000 ** (-2 * np.arange(WIDTH // 2) / WIDTH)
        sequence = [self.word(word) + np.r_[np.sin(t * rates), np.cos(t * rates)] for t, word in enumerate(words)]
        for n in self.layers:
            sequence = list(self.meshed_layer(f"decoder.{n}", encoded, sequence))
        return [self.affine("output.2", y) for y in sequence]

    def regions(self, features, image, levels):
        def project(name, x):
            return np.maximum(
                self.norm(f"pyramid.{name}.norm", self.affine(f"pyramid.{name}.linear", x.double().numpy())), 0
            )

        found = [project("whole", features.mean[image])]
        if "patch" in levels:
            found += [
                project("patch", x) + at
                for x, at in zip(features.grid[image], self.w["pyramid.positions"], strict=True)
            ]
        if "object" in levels:
            found += [project("object", x) for x in features.objects[image, : features.count[image]]]
        return found


VARIANTS = [
    ("aoa", {"layers": 2, "levels": "object"}),
    ("aoa", {"layers": 0, "levels": "patch"}),
    ("m2", {"layers": 3, "levels": "patch,object", "memories": 4, "hidden": 10}),
    ("m2", {"layers": 1, "levels": "patch", "memories": 0, "hidden": 10}),
]
every_variant = pytest.mark.parametrize(("name", "chosen"), VARIANTS, ids=str)


@every_variant
def test_a_decoder_agrees_with_its_equations(name, chosen):
    shapes, features = random_inputs()
    model = DECODERS[name](shapes, DECODERS[name].Options(width=WIDTH, heads=HEADS, **chosen)).eval()
    words, lengths = torch.randint(2, 23, (6, 5)).numpy(), np.array([3, 5, 0, 5, 1, 4])
    with torch.no_grad():
        for parameter in model.parameters():  # zero biases and unit gains would hide errors
            parameter.add_(0.2 * torch.randn_like(parameter))
        found = model.output(model(model.encode_images(features, 2), Captions.of(words, lengths, np.ones(6))))
    paper, expected = Paper(model), []
    for row in np.flatnonzero(lengths):
        regions = paper.regions(features, row // 2, chosen["levels"])
        expected.extend(getattr(paper, name)(regions, [0, *words[row, : lengths[row] - 1]]))
    np.testing.assert_allclose(found, np.stack(expected), atol=2e-5, rtol=1e-4)


@pytest.mark.parametrize(
    ("name", "chosen"), [*VARIANTS, ("aoa", {"layers": 1}), ("m2", {"layers": 2, "hidden": 6})], ids=str
)
def test_a_decoder_keeps_the_interface(name, chosen):
    assert check_decoder(DECODERS[name], width=WIDTH, heads=HEADS, **chosen) is None


@pytest.mark.parametrize("name", ["aoa", "m2"])
def test_each_level_gets_its_share_of_the_attention_shown(name):
    shapes, features = random_inputs()
    model = DECODERS[name](shapes, DECODERS[name].Options(width=WIDTH, heads=HEADS, layers=2)).eval()
    memory = replace(model.encode_images(features), explaining=True)
    model.step(memory, model.start(memory), torch.zeros(3, dtype=torch.long))
    assert {key: value.shape[1] for key, value in memory.shown.items()} == {"patches": 9, "objects": 5, "concepts": 4}
    assert (memory.shown["objects"] > 0).sum(dim=1).tolist() == features.count.tolist()


@pytest.mark.parametrize("name", ["aoa", "m2"])
def test_only_the_public_interface_is_used(name):
    nodes = ast.walk(ast.parse(inspect.getsource(inspect.getmodule(DECODERS[name]))))
    (ours,) = [node for node in nodes if isinstance(node, ast.ImportFrom) and node.level]
    assert ours.module is None and {each.name for each in ours.names} <= set(cap.models.__all__)
