"""Prints a path, a tab and a caption for each photograph: python caption.py PHOTO...

`cap export --format onnx` copies this file beside the graphs. It needs only what requirements.txt lists.
"""

import argparse
import json
import re
import sys
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import IO, Any

import numpy as np
import onnxruntime
from PIL import Image, ImageOps

Arrays = dict[str, np.ndarray]

# Named one by one, since Pillow would also hand EPS to Ghostscript.
FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "JPEG2000", "PPM")
SHORTEST_SIDE = 32


class Graph:
    def __init__(self, path: Path) -> None:
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 3  # errors only
        self._session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])

    def __call__(self, inputs: Arrays) -> Arrays:
        outputs: Any = self._session.run(None, {each.name: inputs[each.name] for each in self._session.get_inputs()})
        return {each.name: values for each, values in zip(self._session.get_outputs(), outputs, strict=True)}


class Captioner:
    """Load it once, then call `caption` for each photograph."""

    def __init__(self, folder: str | Path = Path(__file__).parent) -> None:
        self.settings = json.loads(Path(folder, "captioner.json").read_bytes())
        names = [name for name, network in self.settings["networks"].items() if network["outputs"]]
        self.graphs = {name: Graph(Path(folder, f"{name}.onnx")) for name in (*names, "encoder", "step")}

    def caption(self, photograph: str | Path | IO[bytes] | Image.Image) -> str:
        if not isinstance(photograph, Image.Image):
            photograph = read_image(photograph)
        tokens = beam_search(self.graphs["step"], self.encode(photograph.convert("RGB")), self.settings)
        return "".join(self.settings["pieces"][token] for token in tokens).strip()

    def encode(self, image: Image.Image) -> Arrays:
        """The decoder's memory of the photograph, and its first state."""
        arrays = {}
        for name, network in self.settings["networks"].items():
            arrays[name] = {"pixels": resize(image, network)}
            if network["outputs"]:
                for array, values in self.graphs[name](arrays[name]).items():
                    # The decoder was trained on features that were stored as float16.
                    rounded = values.astype(np.float16) if array in ("grid", "global", "objects") else values
                    arrays[name][array] = rounded.astype(values.dtype)
        features = {field: arrays[name][array] for field, (name, array) in self.settings["features"].items()}
        return self.graphs["encoder"](features)


def read_image(source: str | Path | IO[bytes]) -> Image.Image:
    """Upright RGB, with anything transparent laid on white."""
    Image.init()
    with Image.open(source, formats=[name for name in FORMATS if name in Image.OPEN]) as image:
        image.load()
        with suppress(Exception):  # broken EXIF says nothing about the pixels
            ImageOps.exif_transpose(image, in_place=True)
        if image.mode.startswith("I;16"):  # which Pillow would clip
            return Image.fromarray((np.asarray(image) / 257).round().astype(np.uint8)).convert("RGB")
        layer = image.convert("RGBA")
    picture = Image.new("RGB", layer.size, "white")
    picture.paste(layer, mask=layer)
    return picture


def resize(image: Image.Image, network: dict[str, Any]) -> np.ndarray:
    """uint8 [1, 3, height, width]. A backbone takes a square, and a detector the photograph's own shape."""
    width = height = network["size"]
    if network["longest"]:
        short, long = sorted(image.size)
        scale = min(network["size"] / short, network["longest"] / long)
        short, long = max(round(short * scale), SHORTEST_SIDE), max(int(long * scale + 1e-6), SHORTEST_SIDE)
        width, height = (long, short) if image.width > image.height else (short, long)
    resized = image.resize((width, height), Image.Resampling[network["interpolation"].upper()])
    return np.ascontiguousarray(np.asarray(resized).transpose(2, 0, 1)[None])


def forbid(logs: np.ndarray, written: list[int], settings: dict[str, Any]) -> None:
    """Rules out, in one beam's log-probabilities, the tokens that may not follow `written`."""
    logs[settings["banned"]] = -np.inf
    if not written:
        logs[settings["end"]] = -np.inf
    elif settings["no_loop"]:
        forbid_loops(logs, written, settings)


def forbid_loops(logs: np.ndarray, written: list[int], settings: dict[str, Any]) -> None:
    """Lets no run of `no_loop` words come twice, and no shorter run twice in a row."""
    in_pieces = "opens_word" in settings  # whether a word may take several tokens
    words = split_words(written, settings) if in_pieces else [[token] for token in written]
    spelled = [[text for token in word if (text := settings["pieces"][token].strip().casefold())] for word in words]
    names = (spelled if in_pieces else words)[::-1]
    for distance, word in enumerate(reversed(words), 1):
        echo = 0  # how many of the newest words also came `distance` words earlier
        while echo + distance < len(names) and names[echo] == names[echo + distance]:
            echo += 1
        needed = min(distance, settings["no_loop"])
        whole = len(word) == 1 and (not in_pieces or (settings["opens_word"][word[0]] and names[distance - 1]))
        if in_pieces and distance == 1:  # "on on" may yet become "on onions"
            if echo:
                logs[word[0] if whole else settings["end"]] = -np.inf
        elif whole and echo + 1 >= needed:
            logs[word[0]] = -np.inf
        if in_pieces and echo >= needed and settings["unfinished"][written[-1]]:  # this word has to go on
            logs[np.array(settings["opens_word"])] = -np.inf


def split_words(written: list[int], settings: dict[str, Any]) -> list[list[int]]:
    """A punctuation mark is a word too, and a bare space belongs to the word after it."""
    words = [written[:1]]
    for before, token in pairwise(written):
        ended = settings["pieces"][before].strip() and not settings["unfinished"][before]
        if ended or settings["opens_word"][token]:
            words.append([])
        words[-1].append(token)
    return words


def beam_search(step: Graph, inputs: Arrays, settings: dict[str, Any]) -> list[int]:
    """The best caption's tokens. A caption ends when its end is among the step's best `beam` continuations."""
    beam, end, most, penalty = (settings[name] for name in ("beam", "end", "max_words", "length_penalty"))
    captions: list[list[int]] = [[] for _ in range(beam)]
    scores = np.array([0] + [-np.inf] * (beam - 1), np.float32)  # the beams start alike, so only the first counts
    inputs = inputs | {"words": np.full(beam, settings["start"], np.int64)}
    best, best_score = None, -np.inf
    for length in range(1, most + 2):
        outputs = step(inputs)
        logs = outputs.pop("log_probabilities")
        for row, written in enumerate(captions):
            forbid(logs[row], written, settings)
        candidates = scores[:, None] + logs
        bar = np.partition(candidates, -beam, axis=None)[-beam]
        for written, score in zip(captions, candidates[:, end], strict=True):
            if score >= bar and score / length**penalty > best_score:
                best, best_score = written, score / length**penalty
        if length > most or (best and beam == 1):  # greedy search takes its first end
            break
        candidates[:, end] = -np.inf
        parents, words = np.unravel_index(np.argsort(-candidates, axis=None)[:beam], candidates.shape)
        scores = candidates[parents, words]
        if scores[0] / (most + 1) ** penalty <= best_score:  # no open caption can still win
            break
        captions = [[*captions[parent], int(word)] for parent, word in zip(parents, words, strict=True)]
        inputs |= {name.removeprefix("next_"): values[parents] for name, values in outputs.items()}
        inputs["words"] = words.astype(np.int64)
    return best or captions[0]


def printable(text: str) -> str:
    """Spells out control characters, so that a file's name cannot drive the terminal or forge a line."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", lambda match: ascii(match[0])[1:-1], text)


def main() -> int:
    parser = argparse.ArgumentParser(description="Prints a path, a tab and a caption for each photograph.")
    parser.add_argument("photographs", nargs="+", metavar="PHOTO")
    paths, status = parser.parse_args().photographs, 0
    captioner = Captioner()
    for path in paths:
        try:
            image = read_image(path)
        except Exception as error:  # Pillow's decoders raise nearly every kind
            print(printable(f"Skipped {path}: {error}"), file=sys.stderr)
            status = 1
        else:
            print(printable(path), printable(captioner.caption(image)), sep="\t", flush=True)
    return status


if __name__ == "__main__":
    sys.exit(main())
