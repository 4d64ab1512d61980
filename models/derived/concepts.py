"""HAN's text predictor (Figure 3): from the global feature to the words that captions would use."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Self

import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from ...core.errors import CapError

HIDDEN, EMBEDDING = 1024, 512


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
            tensors = safetensors.torch.load(path.read_bytes())
            predictor = cls(len(tensors["centre"]), words)
            predictor.load_state_dict(tensors)
        except (OSError, safetensors.SafetensorError, KeyError, TypeError, ValueError, RuntimeError) as error:
            raise CapError(f"{path}: the concept predictor cannot be read ({error}). Restore the file.") from error
        return predictor.eval()
