"""HAN's text predictor (Figure 3): from the global feature to the words that captions would use."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

import numpy as np
import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from ...core.errors import CapError
from ...core.store import FeatureStore
from ...core.store.index import FeatureSet
from ...text.tokenizers import END, Tokenizer
from .base import DerivedInput

HIDDEN = 1024
EMBEDDING = 512


class ConceptPredictor(nn.Module):
    centre: Tensor
    spread: Tensor

    def __init__(self, channels: int, words: Sequence[str]) -> None:
        super().__init__()
        self.words = list(words)
        self.register_buffer("centre", torch.zeros(channels))
        self.register_buffer("spread", torch.ones(()))
        self.first = nn.Linear(channels, HIDDEN)
        self.second = nn.Linear(HIDDEN, EMBEDDING)
        self.last = nn.Linear(EMBEDDING, len(words))

    def forward(self, mean: Tensor) -> Tensor:
        """[images, channels] to a logit for each word."""
        standard = (mean.float() - self.centre) / self.spread
        return self.last(self.second(self.first(standard).relu()).relu())

    @torch.no_grad()
    def top(self, mean: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """The probabilities and numbers of each image's likeliest words."""
        with torch.autocast(mean.device.type, enabled=False):
            logits, numbers = self(mean).topk(count)
        return logits.sigmoid(), numbers

    @property
    def embeddings(self) -> Tensor:
        """[words, 512]: the rows of the last layer."""
        return self.last.weight.detach()

    def to_bytes(self) -> bytes:
        tensors = {name: tensor.cpu() for name, tensor in self.state_dict().items()}
        return safetensors.torch.save(tensors, {"words": json.dumps(self.words)})

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            with safetensors.safe_open(path, "pt") as file:
                words = json.loads(file.metadata()["words"])
                tensors = {name: file.get_tensor(name) for name in file.offset_keys()}
            predictor = cls(len(tensors["centre"]), words)
            predictor.load_state_dict(tensors)
        except (OSError, safetensors.SafetensorError, KeyError, TypeError, ValueError, RuntimeError) as error:
            raise CapError(f"{path}: the concept predictor cannot be read ({error}). Restore the file.") from error
        return predictor.eval()


class Concepts(DerivedInput):
    """The numbers of an image's likeliest words. A store's own may have been refitted since a run, or never fitted."""

    stored = True

    def __init__(self, predictor: ConceptPredictor, count: int) -> None:
        super().__init__()
        self.predictor = predictor
        self.count = count

    @classmethod
    def fit(cls, store: FeatureStore, sets: Mapping[str, FeatureSet], tokenizer: Tokenizer) -> tuple[Self, np.ndarray]:
        """Extraction has given each training image the concepts of a predictor that never saw it."""
        found = sets["concepts"]
        assert found.predictor
        numbers = store.read(found.name, "concepts", range(len(store)))
        return cls.load(store.located(found.predictor), numbers.shape[1]), numbers

    def forward(self, mean: Tensor) -> Tensor:
        return self.predictor.top(mean, self.count)[1]

    def to_bytes(self) -> bytes:
        return self.predictor.to_bytes()

    @classmethod
    def load(cls, path: Path, count: int) -> Self:
        return cls(ConceptPredictor.load(path), count)

    def shapes(self, tokenizer: Tokenizer) -> dict[str, Tensor]:
        spelled = [tokenizer.encode(word) for word in self.predictor.words]
        longest = max(1, *map(len, spelled))
        tokens = torch.tensor([ids + [END] * (longest - len(ids)) for ids in spelled])
        return {"concept_tokens": tokens, "concept_embeddings": self.predictor.embeddings.half().float().cpu()}

    def labels(self, values: Tensor) -> list[str]:
        return [self.predictor.words[number] for number in values.tolist()]
