"""Prints a path, a tab and a caption for each image: python caption.py IMAGE...

It decodes greedily with the ONNX graphs in this folder, and needs only what requirements.txt lists.
"""

import json
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tokenizers
from PIL import Image

from .command_line import ImageSource, caption_with_context, read_image, write_instruction
from .one_view import resize
from .onnx_session import Graph


class Captioner:
    """Load it once, then call `caption` for each image."""

    def __init__(self, folder: str | Path = Path(__file__).parent) -> None:
        self.settings = json.loads(Path(folder, "captioner.json").read_bytes())
        self.preprocessing = json.loads(Path(folder, "preprocessor_config.json").read_bytes())
        self.end = json.loads(Path(folder, "generation_config.json").read_bytes())["eos_token_id"]
        self.prompt = Path(folder, "prompt.txt").read_bytes().decode()
        self.tokenizer: Any = tokenizers.Tokenizer.from_str(Path(folder, "tokenizer.json").read_bytes().decode())
        self.tokenizer.encode_special_tokens = True  # a value that spells the model's markup is only text
        self.vision, self.embeddings, self.decoder = (
            Graph(Path(folder, "onnx", f"{name}{self.settings['suffix']}.onnx"))
            for name in ("vision_encoder", "embed_tokens", "decoder_model_merged")
        )

    def caption(self, image: ImageSource, context: Mapping[str, object] | None = None) -> str:
        settings = self.settings
        instruction = write_instruction(self.prompt, settings["context"], context)
        text = self.tokenizer.encode(instruction, add_special_tokens=False).ids
        before = self.embed(settings["before_image"])
        after = self.embed([*settings["before_prompt"], *text, *settings["after_prompt"]])
        tokens = self.generate(np.concatenate([before, self.encode(read_image(image)), after], axis=1))
        return " ".join(self.tokenizer.decode(tokens).split())

    def encode(self, image: Image.Image) -> np.ndarray:
        """The image's tokens, [1, tokens, width]."""
        scaled = np.asarray(resize(image, self.settings)) * self.preprocessing["rescale_factor"]
        pixels = (scaled - self.preprocessing["image_mean"]) / self.preprocessing["image_std"]
        return self.vision({"pixel_values": pixels.transpose(2, 0, 1)[None, None].astype(np.float32)})["image_features"]

    def embed(self, tokens: Sequence[int]) -> np.ndarray:
        return self.embeddings({"input_ids": np.array([tokens], np.int64)})["inputs_embeds"]

    def generate(self, embeddings: np.ndarray) -> list[int]:
        """The likeliest token at each step after this prefix, up to the end token."""
        shapes = {name: shape for name, shape in self.decoder.input_shapes.items() if name.startswith("past")}
        cache = {name: np.zeros((1, heads, 0, size), np.float32) for name, (_, heads, _, size) in shapes.items()}
        tokens: list[int] = []
        length = 0
        while len(tokens) < self.settings["max_tokens"]:
            positions = length + np.arange(embeddings.shape[1], dtype=np.int64)[None]
            length += embeddings.shape[1]
            mask = np.ones((1, length), np.int64)
            outputs = self.decoder(
                cache | {"inputs_embeds": embeddings, "attention_mask": mask, "position_ids": positions}
            )
            token = int(outputs.pop("logits").argmax())
            if token == self.end:
                break
            tokens.append(token)
            cache = {name.replace("present", "past_key_values"): values for name, values in outputs.items()}
            embeddings = self.embed([token])
        return tokens


if __name__ == "__main__":
    sys.exit(caption_with_context(Captioner))
