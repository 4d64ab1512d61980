"""Prints a path, a tab and a caption for each image: python caption.py IMAGE...

It runs the ONNX graphs in this folder, and needs only what requirements.txt lists.
"""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ...models.search.loop_rule import LoopRule
from .command_line import ImageSource, new_parser, print_captions, read_image
from .onnx_session import Arrays, Graph

SHORTEST_SIDE = 32
STORED_AS_FLOAT16 = ("grid", "global", "objects")  # the decoder was trained on these after that rounding


class Captioner:
    """Load it once, then call `caption` for each image."""

    def __init__(self, folder: str | Path = Path(__file__).parent) -> None:
        self.settings = json.loads(Path(folder, "captioner.json").read_bytes())
        names = [name for name, network in self.settings["networks"].items() if network["outputs"]]
        self.graphs = {name: Graph(Path(folder, f"{name}.onnx")) for name in (*names, "encoder", "step")}
        self.search = BeamSearch(self.settings)

    def caption(self, image: ImageSource) -> str:
        return self.write(self.features(read_image(image)))

    def write(self, features: Arrays) -> str:
        tokens = self.search(self.graphs["step"], self.graphs["encoder"](features))
        return "".join(self.settings["pieces"][token] for token in tokens).strip()

    def features(self, image: Image.Image) -> Arrays:
        """What the decoder reads of the image."""
        arrays = {}
        for name, network in self.settings["networks"].items():
            arrays[name] = {"pixels": resize(image, network)}
            if network["outputs"]:
                for array, values in self.graphs[name](arrays[name]).items():
                    rounded = values.astype(np.float16) if array in STORED_AS_FLOAT16 else values
                    arrays[name][array] = rounded.astype(values.dtype)
        return {field: arrays[name][array] for field, (name, array) in self.settings["features"].items()}


def resize(image: Image.Image, network: dict[str, Any]) -> np.ndarray:
    """uint8 [1, 3, height, width]. A backbone takes a square, and a detector the image's own shape."""
    size = (network["size"], network["size"])
    if network["longest"]:
        short, long = sorted(image.size)
        scale = min(network["size"] / short, network["longest"] / long)
        short = max(round(short * scale), SHORTEST_SIDE)
        long = max(int(long * scale + 1e-6), SHORTEST_SIDE)
        size = (long, short) if image.width > image.height else (short, long)
    resized = image.resize(size, Image.Resampling[network["interpolation"].upper()])
    return np.ascontiguousarray(np.asarray(resized).transpose(2, 0, 1)[None])


class BeamSearch:
    """A caption ends when its end token is among the step's best `beam` continuations."""

    def __init__(self, settings: dict[str, Any]) -> None:
        self.beam = settings["beam"]
        self.max_words = settings["max_words"]
        self.length_penalty = settings["length_penalty"]
        self.start = settings["start"]
        self.end = settings["end"]
        self.banned = settings["banned"]
        self.loop_rule = LoopRule(**settings["loop_rule"]) if settings["loop_rule"] else None

    def __call__(self, step: Graph, inputs: Arrays) -> list[int]:
        """The best caption's tokens."""
        captions = np.zeros((self.beam, 0), np.int64)
        scores = np.full(self.beam, -np.inf, np.float32)
        scores[0] = 0  # the beams start alike, so only the first counts
        inputs = inputs | {"words": np.full(self.beam, self.start, np.int64)}
        best: list[int] = []
        best_score = -np.inf
        for length in range(1, self.max_words + 2):
            outputs = step(inputs)
            log_probs = outputs.pop("log_probabilities")
            self.forbid(log_probs, captions)
            candidates = scores[:, None] + log_probs
            threshold = np.partition(candidates, -self.beam, axis=None)[-self.beam]
            for caption, score in zip(captions, candidates[:, self.end], strict=True):
                if score >= threshold and score / length**self.length_penalty > best_score:
                    best = caption.tolist()
                    best_score = score / length**self.length_penalty
            if length > self.max_words or (best and self.beam == 1):  # greedy search takes its first end
                break

            candidates[:, self.end] = -np.inf
            kept = np.argpartition(candidates, -self.beam, axis=None)[-self.beam :]
            parents, words = np.unravel_index(kept[np.argsort(-candidates.flat[kept])], candidates.shape)
            scores = candidates[parents, words]
            if scores[0] / (self.max_words + 1) ** self.length_penalty <= best_score:  # no open caption can still win
                break
            inputs |= {name.removeprefix("next_"): values[parents] for name, values in outputs.items()}
            inputs["words"] = words.astype(np.int64)
            captions = np.column_stack([captions[parents], inputs["words"]])
        return best or captions[0].tolist()

    def forbid(self, log_probs: np.ndarray, captions: np.ndarray) -> None:
        """Takes [beam, vocabulary] and [beam, tokens so far], and sets what is ruled out to minus infinity."""
        log_probs[:, self.banned] = -np.inf
        if not captions.shape[1]:
            log_probs[:, self.end] = -np.inf
        elif self.loop_rule:
            self.loop_rule.forbid(log_probs, captions)


if __name__ == "__main__":
    sys.exit(print_captions(new_parser().parse_args().images, Captioner().caption))
