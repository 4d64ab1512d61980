import csv
from pathlib import Path

import numpy as np
import pytest
import toys
from PIL import Image
from pycocoevalcap.bleu.bleu import Bleu

from cap.evaluate.baselines import baseline_captions, judge_captions
from cap.train import train

COLOURS = {"forest": (20, 120, 30), "sea": (20, 40, 200), "desert": (220, 190, 120)}
TYPICAL = {
    "forest": "many green trees stand close",
    "sea": "blue water with small waves",
    "desert": "dry sand in low dunes",
}
TRAINING = {"forest": 20, "sea": 12, "desert": 12}


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """Tiles of three classes. Every fourth training caption is odd, and each held-out one has a word of its own."""
    folder = tmp_path_factory.mktemp("tiles") / "tiles"
    folder.mkdir()
    random = np.random.default_rng(0)
    rows = [["image", "caption", "split", "class"]]
    for name, colour in COLOURS.items():
        for number, split in enumerate(["train"] * TRAINING[name] + ["val"] * 4):
            pixels = (np.array(colour) + random.integers(-20, 36, size=(8, 8, 3))).astype(np.uint8)
            Image.fromarray(pixels).resize((64, 64)).save(folder / f"{name}{number}.png")
            caption = f"odd {name}{number} here" if number % 4 == 0 else TYPICAL[name]
            rows.append(
                [f"{name}{number}.png", caption if split == "train" else f"{TYPICAL[name]} held{number}", split, name]
            )
    with (folder / "captions.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return toys.make_store(folder, folder.with_suffix(".h5"), detector="none", objects=15, caption_column="caption")


def test_each_baseline_is_the_consensus_of_its_training_images(store):
    rows = store.rows("val")
    expected = [TYPICAL[store.columns(row)["class"]] for row in rows]
    assert baseline_captions(store, rows, "class") == {
        "typical": [TYPICAL["forest"]] * 12,
        "nearest": expected,
        "group": expected,
    }


def test_a_training_image_is_not_its_own_neighbour(store, monkeypatch):
    monkeypatch.setattr("cap.evaluate.baselines.NEIGHBOURS", 1)
    rows = np.array([row for row in store.rows("train") if store.captions(row)[0].startswith("odd")])
    nearest = baseline_captions(store, rows)["nearest"]
    assert [caption for row, caption in zip(rows, nearest, strict=True) if caption in store.captions(row)] == []


def test_the_verdict_sets_a_model_against_the_best_baseline(store):
    rows = store.rows("val")
    perfect = judge_captions(store, rows, [store.captions(row)[0] for row in rows])
    assert perfect.startswith("The model beats the no-training baselines: CIDEr 1000.0 against")
    assert perfect.endswith("nearest training images (p = 0.001). It wrote 12 different captions for 12 images.")
    dull = judge_captions(store, rows, [TYPICAL["sea"]] * 12)
    assert "does not beat" in dull and "1 different caption for 12" in dull


def test_a_model_that_reads_a_class_must_beat_a_fixed_caption_for_each(store, cap, monkeypatch):
    monkeypatch.setattr("cap.evaluate.baselines.NEIGHBOURS", 44)  # so that `nearest` is no rival
    flags = toys.flags({"width": 16, "epochs": 1, "scst_epochs": 0, "context": "Class"})
    trained = cap("train", "han", "--features", store.path, *flags)
    assert "for the most typical training caption of each image's group" in trained.err
    found = cap("eval", "--split", "val", "--metrics", "cider", "--baselines", "--json").json
    by_class = cap("eval", "--split", "val", "--metrics", "cider", "--baselines", "--by", "class", "--json").json
    assert found["baselines"]["group"] == by_class["baselines"]["group"]


def test_eval_gives_baselines_and_the_scores_of_each_group(store, cap):
    train("nic", store.path, out="run", width=16, epochs=3, scst_epochs=0, lr=0.02)
    command = ["eval", "--run", "run", "--split", "val", "--metrics", "bleu,cider"]
    assert not {"baselines", "groups"} & cap(*command, "--json").json.keys()
    command += ["--baselines", "--by", "class"]
    found = cap(*command, "--per-image", "each.csv", "--json").json
    assert list(found["baselines"]) == ["typical", "nearest", "group"]
    assert found["baselines"]["nearest"]["scores"]["Bleu_4"] == pytest.approx(np.exp(1 - 6 / 5))

    table = list(csv.DictReader(Path("each.csv").read_text().splitlines()))
    references = {store.index.files[row]: store.captions(row) for row in store.rows("val")}
    assert list(found["groups"]) == sorted(COLOURS)
    for name, group in found["groups"].items():
        own = {row["file_name"]: row for row in table if row["file_name"].startswith(name)}
        assert group["images"] == len(own) == 4
        assert group["scores"]["CIDEr"] == pytest.approx(np.mean([float(row["CIDEr"]) for row in own.values()]))
        truth = {file: references[file] for file in own}
        bleu = Bleu().compute_score(truth, {file: [row["caption"]] for file, row in own.items()}, verbose=0)[0]
        assert group["scores"]["Bleu_1"] == pytest.approx(bleu[0])

    text = cap(*command).out
    assert "forest (4)" in text and "\nnearest " in text and found["verdict"] in text
    assert "Choose from class" in cap(*command[:-1], "kind", fails=True).err
