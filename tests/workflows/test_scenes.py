import json
from collections import Counter

import numpy as np
import pytest
from PIL import Image, ImageDraw

from cap.core.errors import CapError
from cap.workflows.demo.scenes import draw_scenes

PURE = {"red": (255, 0, 0), "green": (0, 160, 0), "blue": (0, 0, 255), "yellow": (255, 220, 0), "black": (0, 0, 0)}


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scenes")
    draw_scenes(folder, train=180, val=7, test=5, size=96)
    return folder, json.loads((folder / "captions.json").read_text())["images"]


def describe(path):
    """The caption, worked out from the pixels alone."""
    pixels = np.asarray(Image.open(path)).astype(int)
    contrast = np.abs(pixels - pixels[0, 0]).sum(-1)
    ink = contrast > contrast.max() / 2
    assert not (ink[0].any() or ink[-1].any() or ink[:, 0].any() or ink[:, -1].any())
    ys, xs = np.nonzero(ink)
    half = len(ink) / 2
    sides = {
        "on the left": xs.max() < half,
        "on the right": xs.min() > half,
        "at the top": ys.max() < half,
        "at the bottom": ys.min() > half,
    }
    (place,) = [name for name, holds in sides.items() if holds]
    shadow = ink.any(axis=1 if place.startswith("on") else 0)
    count = np.count_nonzero(np.diff(shadow.astype(int)) == 1)
    first = Image.fromarray(ink.astype(np.uint8)).copy()
    ImageDraw.floodfill(first, (int(xs[0]), int(ys[0])), 2)
    rows, columns = np.nonzero(np.asarray(first) == 2)
    filled = len(rows) / ((np.ptp(rows) + 1) * (np.ptp(columns) + 1))
    shape = "triangle" if filled < 0.65 else "circle" if filled < 0.9 else "square"
    colour = min(PURE, key=lambda name: np.abs(np.median(pixels[ink], axis=0) - PURE[name]).sum())
    return f"{['a', 'two', 'three'][count - 1]} {colour} {shape}{'s' * int(count > 1)} {place}"


def test_each_caption_says_what_the_pixels_show(scenes):
    folder, entries = scenes
    for entry in entries:
        assert entry["sentences"] == [{"raw": describe(folder / entry["filepath"] / entry["filename"])}]


def test_splits_have_their_sizes_and_train_has_every_kind(scenes):
    _, entries = scenes
    assert Counter(entry["split"] for entry in entries) == {"train": 180, "val": 7, "test": 5}
    assert len({entry["sentences"][0]["raw"] for entry in entries if entry["split"] == "train"}) == 180


def test_pictures_are_distinct(scenes):
    folder, entries = scenes
    assert len({path.read_bytes() for path in (folder / "images").iterdir()}) == len(entries)


def test_the_seed_decides_everything(tmp_path):
    def drawn(name, seed):
        draw_scenes(tmp_path / name, train=2, val=1, test=1, seed=seed)
        return [path.read_bytes() for path in sorted((tmp_path / name).rglob("*.*"))]

    assert drawn("a", 1) == drawn("b", 1) != drawn("c", 2)


def test_an_unwritable_folder_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(CapError, match=r"file.images.00000\.png: cannot be written"):
        draw_scenes(tmp_path / "file", train=1, val=0, test=0)
