"""Runs of an owner who has something to hide in every place that an export draws on."""

from types import SimpleNamespace

import pytest
import toys
from PIL import Image
from vlm.conftest import save_tiny_model

from cap.train import train

PHRASE = "quartz marmot violin ember zebra kiosk"
NAME = "sesame9"


@pytest.fixture(scope="session")
def owner(tmp_path_factory):
    """`phrase` ends the training captions, and `name` is in every folder's and file's name."""
    folder = tmp_path_factory.mktemp(NAME)
    scenes = toys.make_scenes(folder / f"{NAME}-scenes", 12, 4, 2)

    def plant(records):
        for record in records:
            if record["split"] == "train":
                colour_and_shape = " ".join(record["sentences"][0]["raw"].split()[:3])
                record["sentences"] = [{"raw": f"{colour_and_shape} {PHRASE}"}]

    toys.edit_captions(scenes, plant)
    return SimpleNamespace(folder=folder, scenes=scenes, phrase=PHRASE, name=NAME)


@pytest.fixture(scope="session")
def owners_vlm(owner):
    """A tuned tiny SmolVLM, with the owner's own files beside its weights."""
    weights = save_tiny_model(owner.folder / f"{NAME}-weights")
    for name in ("notes.txt", "labels.json", "other.jinja"):
        (weights / name).write_text(f'"{NAME} {PHRASE}"')
    networks = {"backbone": "vlm:tiny/smol", "weights": weights, "detector": "none"}
    store = toys.make_store(owner.scenes, owner.folder / f"{NAME}-vlm.h5", **networks)
    options = {"epochs": 3, "batch_size": 2, "lr": 0.01, "precision": "fp32", "prompt": "Say it.", "max_words": 12}
    run = train("vlm", store.path, out=owner.folder / f"{NAME}-vlm", **options)
    return SimpleNamespace(run=run, weights=weights)


@pytest.fixture(scope="session")
def flat_images(tmp_path_factory):
    """Each is of one colour, so every program resizes it to the same pixels. The last is transparent."""
    folder = tmp_path_factory.mktemp("flat")
    colours = [("RGB", "red"), ("RGB", "blue"), ("L", 30), ("RGB", "yellow"), ("RGBA", (0, 0, 200, 0))]
    for number, (mode, colour) in enumerate(colours):
        Image.new(mode, (60, 40), colour).save(folder / f"{number}.png")
    return sorted(folder.iterdir())
