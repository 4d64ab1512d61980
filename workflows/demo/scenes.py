"""The demo's data set: drawn scenes that have exactly one right caption each."""

import itertools
import math
import random
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from PIL import Image, ImageDraw

from ...core.files import write_json, writing

_SHAPES = ("circle", "square", "triangle")
_COLOURS = {
    "red": (220, 35, 35),
    "green": (30, 160, 60),
    "blue": (35, 80, 225),
    "yellow": (245, 200, 10),
    "black": (30, 30, 35),
}
_COUNTS = {1: "a", 2: "two", 3: "three"}
_PLACES = {"left": "on the left", "right": "on the right", "top": "at the top", "bottom": "at the bottom"}

# Lengths are shares of the image's side. A group is a row along its edge, centred on that edge's middle.
_HALF_WIDTH = (0.105, 0.13)
_PITCH = (0.30, 0.32)  # between neighbours: more than two half widths and two jitters, so shapes never touch
_JITTER = 0.008
_FROM_EDGE = (0.16, 0.24)
_SLIDE = {1: 0.10, 2: 0.07, 3: 0.025}  # of the whole row, along its edge
_OVERSAMPLING = 4


class _Scene(NamedTuple):
    number: int
    colour: str
    shape: str
    place: str

    @property
    def caption(self) -> str:
        plural = "s" if self.number > 1 else ""
        return f"{_COUNTS[self.number]} {self.colour} {self.shape}{plural} {_PLACES[self.place]}"


def draw_scenes(folder: Path, *, train: int, val: int, test: int, seed: int = 0, size: int = 128) -> None:
    """Writes `images/00000.png`... and, in Karpathy's format, `captions.json`."""
    entries: list[dict[str, object]] = []
    with writing(folder / "images/00000.png"):
        for split, count in (("train", train), ("val", val), ("test", test)):
            rng = random.Random(f"{seed} {split}")
            for scene in itertools.islice(_shuffled_scenes(rng), count):
                name = f"{len(entries):05d}.png"
                _draw(scene, size, rng).save(folder / "images" / name, compress_level=1)
                sentences = [{"raw": scene.caption}]
                entries.append({"filepath": "images", "filename": name, "split": split, "sentences": sentences})
    write_json(folder / "captions.json", {"images": entries})


def _shuffled_scenes(rng: random.Random) -> Iterator[_Scene]:
    """Every kind of scene once, in random order, before any comes again."""
    scenes = [_Scene(*parts) for parts in itertools.product(_COUNTS, _COLOURS, _SHAPES, _PLACES)]
    while True:
        yield from rng.sample(scenes, len(scenes))


def _centres(scene: _Scene, rng: random.Random) -> Iterator[tuple[float, float]]:
    pitch = rng.uniform(*_PITCH)
    from_edge = rng.uniform(*_FROM_EDGE)
    middle = 0.5 + rng.uniform(-1, 1) * _SLIDE[scene.number]
    for index in range(scene.number):
        along = middle + (index - (scene.number - 1) / 2) * pitch + rng.uniform(-1, 1) * _JITTER
        across = from_edge + rng.uniform(-1, 1) * _JITTER
        if scene.place in ("right", "bottom"):
            across = 1 - across
        yield (across, along) if scene.place in ("left", "right") else (along, across)


def _draw(scene: _Scene, size: int, rng: random.Random) -> Image.Image:
    side = size * _OVERSAMPLING
    mask = Image.new("L", (side, side))
    pen = ImageDraw.Draw(mask)
    for x, y in _centres(scene, rng):
        x *= side
        y *= side
        half = rng.uniform(*_HALF_WIDTH) * side
        if scene.shape == "circle":
            pen.ellipse((x - half, y - half, x + half, y + half), fill=255)
        elif scene.shape == "square":
            half *= math.sqrt(math.pi) / 2  # a circle's area, so that size does not give the shape away
            pen.rectangle((x - half, y - half, x + half, y + half), fill=255)
        else:
            pen.polygon([(x, y - half), (x + half, y + half), (x - half, y + half)], fill=255)
    image = Image.new("RGB", (size, size), tuple(rng.randint(232, 248) for _ in range(3)))
    colour = tuple(level + rng.randint(-10, 10) for level in _COLOURS[scene.colour])
    image.paste(colour, mask=mask.reduce(_OVERSAMPLING))
    return image
