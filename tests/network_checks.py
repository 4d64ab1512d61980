"""Checks that the tests of backbones and detectors share."""

import json

import numpy as np
import pytest
import torch
from PIL import Image

from cap.core.store.provenance import Provenance
from cap.vision.recorded_network import load_network

CPU = {"device": torch.device("cpu"), "precision": "fp32"}
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


def make_image(seed, size=(150, 100)):
    """Smooth patches of colour."""
    coarse = np.random.default_rng(seed).integers(0, 256, (6, 8, 3), dtype=np.uint8)
    return Image.fromarray(coarse).resize(size, Image.Resampling.BICUBIC)


def run(network, *images):
    return network.extract(torch.stack([network.prepare(image) for image in images]), [image.size for image in images])


def assert_near(actual, expected, tolerance=1e-4):
    """Relative to the whole tensor's length, since seeded networks have any scale."""
    assert actual.shape == expected.shape
    assert (actual.float() - expected).norm() <= tolerance * expected.norm()
    assert expected.norm() > 0


def assert_repeatable_and_alone(network):
    together, again = (run(network, make_image(0), make_image(1)) for _ in range(2))
    alone = run(network, make_image(1))
    for name, values in together.items():
        assert torch.equal(values, again[name])
        assert values.half().isfinite().all()
        assert_near(alone[name][0], values[1].float())


def assert_exports(network, folder):
    network.save(folder)
    assert not any(str(folder.parent) in file.read_text() for file in folder.glob("*.json"))
    copy = load_network(
        Provenance.from_json(json.loads(json.dumps(network.provenance.to_json()))),
        weights=folder,
        device=network.device,
    )
    assert (copy.provenance, copy.label_names) == (network.provenance, network.label_names)
    torch.testing.assert_close(run(copy, make_image(0)), run(network, make_image(0)), rtol=0, atol=1e-6)


def assert_best_distinct(found, *, features, proposals, boxes, scores, labels):
    """`found` is one image's result; the rest is the library's ranked detections, with each one's proposal."""
    rows = [row for row, proposal in enumerate(proposals) if proposal not in proposals[:row]]
    rows = rows[: found["scores"].shape[1]]
    assert found["count"].tolist() == [len(rows)]
    assert found["labels"][0].tolist() == labels[rows].tolist()
    torch.testing.assert_close(found["scores"][0], scores[rows], rtol=1e-3, atol=1e-6)
    torch.testing.assert_close(found["boxes"][0], boxes[rows], rtol=0, atol=0.05)
    for feature, row in zip(found["objects"][0], rows, strict=True):
        assert_near(feature, features[proposals[row]])
