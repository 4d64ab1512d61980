"""Each decoder against its equations in NumPy: float64, one caption at a time, from the state dict alone."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from cap.models import Shapes, check_decoder
from cap.models.captions import Captions
from cap.models.checks import random_inputs
from cap.models.light.recipes import CNN_PAPER, CNN_PARAGRAPHS, HAN_PAPER, NIC_PAPER
from cap.models.registry import DECODERS
from cap.text.tokenizers import END


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def relu(x):
    return np.maximum(x, 0)


def softmax(x):
    return np.exp(x - x.max()) / np.exp(x - x.max()).sum()


def lstm(gates, cell):
    i, f, g, o = np.split(gates, 4)
    cell = sigmoid(f) * cell + sigmoid(i) * np.tanh(g)
    return sigmoid(o) * np.tanh(cell), cell


class Weights(dict):
    def affine(self, name, x):
        return x @ self[f"{name}.weight"].T + self.get(f"{name}.bias", 0)

    def norm(self, name, x):
        standard = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
        return standard * self[f"{name}.weight"] + self[f"{name}.bias"]

    def embedding(self, o):
        return self["embedding.weight"] * (np.sqrt(o.width) if o.normalise else 1)

    def output(self, x, normalise):
        return self.affine("output.2", self.norm("output.0", x) if normalise else x)

    def project(self, name, x, normalise):
        x = self.affine(f"{name}.linear", x)
        return relu(self.norm(f"{name}.norm", x) if normalise else x)


def pyramid(w, o, image):
    whole, levels = w.project("pyramid.whole", image.mean, o.normalise), {}
    if "patch" in o.levels:
        levels["patch"] = w.project("pyramid.patch", image.grid, o.normalise)
        levels["patch"] += w["pyramid.positions"] if o.positions else 0
    if "object" in o.levels:
        objects = w.project("pyramid.object", image.objects, o.normalise)
        levels["object"] = np.vstack([objects, whole]) if o.spare_slots or not len(objects) else objects
    if "text" in o.levels and o.concept_vectors == "cached":
        levels["text"] = w.project("pyramid.text", image.cached, o.normalise)
    elif "text" in o.levels:
        levels["text"] = np.stack([w.embedding(o)[row[row != END]].mean(0) for row in image.spelled])
    return whole, levels


def fuse(w, kind, attended, visual):
    def projection(name, objects, *others):  # eq. 13-15
        return objects + sum(a + relu(w.affine(f"{name}.residuals.{n}", a)) for n, a in enumerate(others))

    def relation(name, objects, *others):  # eq. 18-20
        z = w.affine(f"{name}.objects", objects)
        z = z * np.prod([w.affine(f"{name}.others.{n}", a) for n, a in enumerate(others)], axis=0)
        return (z[0::2] + z[1::2]) / 2

    def mrm(name, *levels):  # eq. 21
        return projection(f"{name}.projection", *levels) + relation(f"{name}.relation", *levels)

    if kind in (None, "add"):
        return np.sum(attended, axis=0)
    if kind == "concat":
        return np.concatenate(attended)
    patches, objects, text = attended
    if kind != "pmrm":
        return {"projection": projection, "relation": relation, "mrm": mrm}[kind]("fusion.join", objects, patches, text)
    low, high = mrm("fusion.low", objects, patches), mrm("fusion.high", objects, text)
    evidence = np.r_[np.tanh(w.affine("fusion.gate.low", low)), np.tanh(w.affine("fusion.gate.high", high)), visual]
    gate = sigmoid(w.affine("fusion.gate.gate", evidence))  # eq. 22-24
    return np.r_[(1 - gate) * low, gate * high]  # eq. 25


def han(w, o, image, words):
    whole, levels = pyramid(w, o, image)
    visual = visual_cell = language = language_cell = np.zeros(o.width)
    matrix = np.hstack([w[f"visual_{part}.weight"] for part in ("word", "image", "states")])
    for word in words:
        gates = matrix @ np.r_[w.embedding(o)[word], whole, language, visual] + w["visual_image.bias"]
        visual, visual_cell = lstm(gates, visual_cell)  # eq. 2
        attended = []
        for level, slots in levels.items():
            slots = np.vstack([slots, language]) if level == "text" and o.spare_slots else slots
            name = f"attention.{level}"
            z = np.tanh(w.affine(f"{name}.key", slots) + w.affine(f"{name}.query", visual)) @ w[f"{name}.weight"]
            attended.append(softmax(z) @ slots)  # eq. 10-12
        fused = fuse(w, getattr(o, "fusion", None), attended, visual)
        language, language_cell = lstm(w.affine("language", np.r_[fused, visual, language]), language_cell)  # eq. 5
        yield w.output(language, o.normalise)


def cnn(w, o, image, words):
    v = w.project("project", image.grid, True) + w["positions"] if o.project else image.grid

    def attention(level, concepts):  # eq. 4-6
        scores = concepts @ w[f"keys.{level}.weight"] @ v.T / (np.sqrt(o.width) if o.scale_scores else 1)
        return np.stack([softmax(row) @ v for row in scores])

    h = [w.embedding(o)[words]]
    for layer in range(o.layers):
        x = w.norm(f"norms.{layer}", h[-1]) if o.normalise else h[-1]
        kernel = w[f"convolutions.{layer}.weight"].reshape(2 * o.width, o.kernel, o.width)
        padded = np.vstack([np.zeros((o.kernel - 1, o.width)), x])
        both = np.stack([np.einsum("okd,kd->o", kernel, padded[j : j + o.kernel]) for j in range(len(words))])
        both += w[f"convolutions.{layer}.bias"]  # eq. 1-2
        if o.hierarchical:
            both += attention(layer, x) @ w[f"from_attention.{layer}.weight"].T  # eq. 9-11
        h.append(both[:, : o.width] * sigmoid(both[:, o.width :]))  # eq. 3
        if o.skip_every and (layer + 1) % o.skip_every == 0:
            h[-1] += h[-1 - o.skip_every]
    top = w.norm(f"norms.{o.layers}", h[-1]) if o.normalise else h[-1]
    hidden = w.affine("predict", np.hstack([attention(o.layers if o.hierarchical else 0, top), top]))
    return w.output(np.maximum(hidden, 0.1 * hidden), o.normalise)  # eq. 7-8


def nic(w, o, image, words):
    hidden = cell = np.zeros(o.width)
    for step, x in enumerate([w.project("image", image.mean, o.normalise), *w.embedding(o)[words]]):
        hidden, cell = lstm(w.affine("from_input", x) + w.affine("from_state", hidden), cell)
        if step:
            yield w.output(hidden, o.normalise)


def transformer(w, o, image, words):
    def heads(query, keys, values):
        parts = zip(*(np.split(each, o.heads, axis=-1) for each in (query, keys, values)), strict=True)
        return np.concatenate([softmax(k @ q / np.sqrt(len(q))) @ v for q, k, v in parts])

    whole, levels = pyramid(w, o, image)
    slots = np.vstack([each + kind for each, kind in zip(levels.values(), w["kinds"], strict=True)])
    angles = np.arange(len(words))[:, None] / 10_000 ** (2 * np.arange(o.width // 2) / o.width)
    x = w.embedding(o)[words] + np.hstack([np.sin(angles), np.cos(angles)]) + w.affine("image", whole)
    for block in (f"blocks.{n}" for n in range(o.layers)):
        q, k, v = np.split(w.affine(f"{block}.own", w.norm(f"{block}.norms.0", x)), 3, axis=1)
        x = x + w.affine(f"{block}.own_out", np.stack([heads(q[t], k[: t + 1], v[: t + 1]) for t in range(len(x))]))
        q = w.affine(f"{block}.query", w.norm(f"{block}.norms.1", x))
        k, v = np.split(w.affine(f"{block}.image", slots), 2, axis=1)
        x = x + w.affine(f"{block}.image_out", np.stack([heads(row, k, v) for row in q]))
        x = x + w.affine(f"{block}.narrow", relu(w.affine(f"{block}.widen", w.norm(f"{block}.norms.2", x))))
    return w.output(x, True)


EQUATIONS = {"han": han, "updown": han, "cnn": cnn, "nic": nic, "transformer": transformer}
RECIPES = {"han": HAN_PAPER, "cnn": CNN_PAPER, "paragraphs": CNN_PARAGRAPHS, "nic": NIC_PAPER}
ONE, TWO, ALL = ("patch", "object", "text"), ("patch,object", "patch,text", "object,text"), "patch,object,text"
JOINS = [
    *((levels, None) for levels in ONE),
    *((levels, fusion) for levels in TWO for fusion in ("add", "concat")),
    *((ALL, fusion) for fusion in ("add", "concat", "projection", "relation", "mrm", "pmrm")),
]
VARIANTS = [
    *(
        ("han", {"levels": levels, "fusion": fusion, "concept_vectors": vectors})
        for levels, fusion in JOINS
        for vectors in (("words", "cached") if "text" in levels else ("words",))
    ),
    ("han", {"recipe": "han"}),
    *(("updown", {"levels": levels}) for levels in ONE),
    ("cnn", {}),
    ("cnn", {"hierarchical": False}),
    ("cnn", {"kernel": 1, "layers": 2}),
    ("cnn", {"kernel": 2, "layers": 5, "skip_every": 2}),
    ("cnn", {"kernel": 5, "layers": 3, "skip_every": 0, "hierarchical": False}),
    ("cnn", {"recipe": "cnn"}),
    ("cnn", {"recipe": "cnn", "hierarchical": False}),
    ("cnn", {"recipe": "paragraphs"}),
    ("nic", {}),
    ("nic", {"recipe": "nic"}),
    ("transformer", {"heads": 2}),
    ("transformer", {"heads": 2, "spare_slots": True}),
    ("transformer", {"heads": 1, "layers": 1, "levels": "patch", "positions": False}),
    ("transformer", {"heads": 4, "layers": 2, "levels": "object,text", "concept_vectors": "cached"}),
]
every_variant = pytest.mark.parametrize(
    ("name", "chosen"), VARIANTS, ids=["-".join(map(str, [name, *chosen.values()])) for name, chosen in VARIANTS]
)


def small(name, chosen):
    values = RECIPES.get(chosen.get("recipe"), {}) | chosen | {"width": 8, "hidden": 10}
    values.setdefault("project", 6)
    return {key: values[key] for key in DECODERS[name].Options.names() if key in values}


@every_variant
def test_a_decoder_agrees_with_its_equations(name, chosen):
    shapes, features = random_inputs()
    assert features.count.tolist() == [0, 3, 5]  # none, some missing, and all
    second = torch.randint(2, 23, (17, 1)) * (torch.arange(17) % 2)[:, None]  # every other concept has two tokens
    shapes = replace(shapes, concept_tokens=torch.cat([shapes.concept_tokens, second], dim=1))
    options = DECODERS[name].Options(**small(name, chosen))
    model = DECODERS[name](shapes, options).eval()
    words, lengths = torch.randint(2, 23, (6, 8)).numpy(), np.array([3, 8, 0, 5, 1, 4])
    with torch.no_grad():
        for parameter in model.parameters():  # zero biases, unit gains and the paper's tiny weights would hide errors
            parameter.add_(0.2 * torch.randn_like(parameter))
        found = model.output(model(model.encode_images(features, 2), Captions.of(words, lengths, np.ones(6))))

    weights, expected = Weights({key: value.double().numpy() for key, value in model.state_dict().items()}), []
    for row in np.flatnonzero(lengths):
        own = {key: value[row // 2] for key, value in features.tensors().items()}
        image = SimpleNamespace(
            grid=own["grid"].double().numpy(),
            mean=own["mean"].double().numpy(),
            objects=own["objects"][: own["count"]].double().numpy(),
            cached=shapes.concept_embeddings[own["concepts"]].double().numpy(),
            spelled=shapes.concept_tokens[own["concepts"]].numpy(),
        )
        expected.extend(EQUATIONS[name](weights, options, image, [END, *words[row, : lengths[row] - 1]]))
    np.testing.assert_allclose(found, np.stack(expected), atol=2e-5, rtol=1e-4)


@every_variant
def test_a_decoder_keeps_the_interface(name, chosen):
    assert check_decoder(DECODERS[name], **small(name, chosen)) is None


@pytest.mark.parametrize(
    ("layers", "kernel", "millions"), [(5, 2, 16.0), (5, 3, 16.9), (5, 5, 18.7), (5, 7, 20.5), (19, 3, 24.5)]
)
def test_parameter_counts_of_table_3(layers, kernel, millions):
    options = DECODERS["cnn"].Options.pick(CNN_PAPER | {"layers": layers, "kernel": kernel, "hierarchical": False})
    with torch.device("meta"):
        model = DECODERS["cnn"](Shapes(vocabulary=10_000, cells=196, channels=512), options)
    count = sum(parameter.numel() for parameter in model.parameters())
    assert count == 14_226_112 + layers * (180_000 * kernel + 600)
    assert round(count / 1e6, 1) == millions
