"""A CLIP or SigLIP model, which puts images and texts in one space."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import AutoProcessor

from ...core.console import Progress
from ...core.device import choose_device
from ...core.errors import require
from ...vision.images import load_image
from ...vision.weights import WeightsSource, hash_weights, load_transformer, read_json

_BATCH = 16


class ImageTextModel:
    def __init__(self, name: str, device: str) -> None:
        """`name` is a repository on the Hugging Face hub, or a folder."""
        source = WeightsSource(name, Path(name) if Path(name).exists() else None, "--clip-model")
        kind = read_json(source, name, "config.json").get("model_type")
        known = kind in ("clip", "siglip", "siglip2")
        require(known, f"--clip-model {name}: a model of type {kind}. Name a whole CLIP or SigLIP model.")
        network = load_transformer(source, name, "AutoModel")
        with source.reading(f"https://huggingface.co/{name}"):
            self._processor: Any = AutoProcessor.from_pretrained(name, trust_remote_code=False)
        self.name = f"{Path(name).name}-{hash_weights(network)[:8]}" if source.path else name
        self.most_tokens: int = network.config.text_config.max_position_embeddings
        self._network = network.to(choose_device(device))
        # SigLIP reads a text's last position, and learnt from lower-case texts padded to the full length.
        self._padding = "longest" if kind == "clip" else "max_length"

    def count_tokens(self, text: str) -> int:
        return len(self._processor.tokenizer(_plain(text), verbose=False, split_special_tokens=True).input_ids)

    def embed_texts(self, texts: Sequence[str]) -> np.ndarray:
        """Returns [texts, width], each of length 1."""

        def embed(batch: Sequence[str]) -> Any:
            tokens = self._processor.tokenizer(
                list(map(_plain, batch)),
                padding=self._padding,
                truncation=True,
                max_length=self.most_tokens,
                split_special_tokens=True,
                return_tensors="pt",
            )
            return self._network.get_text_features(input_ids=tokens.input_ids.to(self._network.device))

        return _in_batches(embed, texts, "captions")

    def embed_images(self, paths: Sequence[Path]) -> np.ndarray:
        """Returns [images, width], each of length 1."""

        def embed(batch: Sequence[Path]) -> Any:
            inputs = self._processor.image_processor([load_image(path) for path in batch], return_tensors="pt")
            return self._network.get_image_features(**inputs.to(self._network.device))

        return _in_batches(embed, paths, "images")


def _plain(text: str) -> str:
    return " ".join(text.encode(errors="replace").decode().lower().split())


@torch.no_grad()
def _in_batches(embed: Callable[[Any], Any], items: Sequence[Any], unit: str) -> np.ndarray:
    embedded = []
    with Progress("clipscore", len(items), unit) as progress:
        for start in range(0, len(items), _BATCH):
            embedded.append(embed(items[start : start + _BATCH]).pooler_output.float().cpu())
            progress.advance(len(embedded[-1]))
    return torch.nn.functional.normalize(torch.cat(embedded), dim=1).numpy()
