from pathlib import Path

import numpy as np
import pytest
import torch

from cap.models import Features
from cap.models.captions import Captions
from cap.models.checks import random_inputs
from cap.models.layers import cross_entropy
from cap.models.registry import find_decoder

EXAMPLE = Path(__file__).parents[2] / "examples" / "gru_decoder.py"
SMALL = {
    "han": {},
    "updown": {"levels": "object"},
    "cnn": {"layers": 2, "hidden": 20, "project": 12},
    "nic": {},
    "transformer": {"layers": 1, "heads": 2},
    "aoa": {"layers": 1, "heads": 2},
    "m2": {"layers": 1, "heads": 2, "memories": 3, "hidden": 12},
    "example": {},
}


class Case:
    """A small decoder, three images and four ragged captions for each. Some rows are empty."""

    def __init__(self, name, width=16, dropout=0.0):
        self.kind = find_decoder(f"{EXAMPLE}:GruDecoder" if name == "example" else name)
        self.options = self.kind.Options(width=width, dropout=dropout, **SMALL[name])
        self.shapes, everything = random_inputs()
        self.features = Features(**{name: getattr(everything, name) for name in self.kind.reads(self.options)})
        self.model = self.kind(self.shapes, self.options)
        self.words = torch.randint(2, self.shapes.vocabulary, (12, 5)).numpy()
        self.lengths = np.array([2, 0, 5, 1, 0, 0, 0, 3, 5, 4, 1, 2])

    def to(self, device):
        self.model, self.features = self.model.to(device), self.features.to(device)
        return self

    def loss(self, *, dense=False, rounded=False, memory=None):
        captions = Captions.of(self.words, self.lengths, np.linspace(0.5, 1.5, 12), dense=dense, rounded=rounded)
        captions = captions.to(next(self.model.parameters()).device)
        memory = self.model.encode_images(self.features, 4) if memory is None else memory
        return cross_entropy(self.model.output(self.model(memory, captions)), captions.targets, captions.weights, 0.1)


@pytest.fixture(autouse=True)
def seed():
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        yield


@pytest.fixture(params=SMALL)
def make_case(request):
    """Builds a `Case` of each decoder in turn."""
    return lambda **options: Case(request.param, **options)


@pytest.fixture
def example_file():
    return EXAMPLE
