"""No score counts an image that a run trained on, and no table holds the owner's paths."""

import json
import os
import shutil
from pathlib import Path

import pytest
import toys

from cap.core.store import FeatureStore
from cap.evaluate import score
from cap.evaluate.public_names import public_names, without_folders
from cap.train import train

CIDER = ["--metrics", "cider", "--json"]
QUICK = {"width": 16, "epochs": 2, "scst_epochs": 0, "lr": 0.01}


def move(scenes, split, numbers):
    def edit(records):
        for number in numbers:
            records[number]["split"] = split

    toys.edit_captions(scenes, edit)


def scored_files(cap, *arguments):
    found = cap("eval", *arguments, "--split", "val", "--per-image", "each.csv", *CIDER)
    return found, [line.split(",")[1] for line in Path("each.csv").read_text().splitlines()[1:]]


def test_images_that_were_trained_on_are_left_out_and_counted(tiny_run, scenes, cap):
    move(scenes, "val", range(4))
    toys.make_store(scenes, "s.h5")
    arguments = ["--run", tiny_run, "--features", "s.h5"]
    found, files = scored_files(cap, *arguments)
    assert files == [f"images/{number:05}.png" for number in range(24, 30)]
    assert (found.json["images"], found.json["trained_on"]) == (6, 4)
    assert found.json["scores"] == cap("eval", "--run", tiny_run, "--split", "val", *CIDER).json["scores"]
    assert "6 images, without 4 that" in cap("eval", *arguments, "--split", "val", "--metrics", "cider").out
    assert cap("eval", *arguments, "--split", "train", *CIDER).json["images"] == 20

    assert "6 images, without 4 that" in cap("compare", tiny_run, "--features", "s.h5").out
    cap("report", tiny_run, "--features", "s.h5")
    page = Path("report.html").read_text()
    assert "6 val images" in page and "Left out 4 of the 10" in page

    store = FeatureStore("s.h5")
    Path("all.json").write_text(json.dumps({store.index.files[row]: "a red circle" for row in store.rows("val")}))
    beside = cap("compare", "all.json", tiny_run, "--features", "s.h5", "--json").json
    assert (beside["images"], beside["trained_on"]) == (6, 4)


def test_no_image_left_is_an_error(tiny_run, scenes, cap):
    move(scenes, "val", range(4))
    move(scenes, "train", range(24, 30))
    toys.make_store(scenes, "s.h5")
    for command in (["eval", "--split", "val", "--run"], ["compare"], ["report"]):
        assert "none is left" in cap(*command, tiny_run, "--features", "s.h5", fails=True).err


def test_runs_are_compared_on_a_store_that_has_changed_with_todays_references(scenes, cap):
    toys.make_store(scenes, "s.h5")
    train("nic", "s.h5", out="runs/v1", **QUICK)
    move(scenes, "val", range(3))
    move(scenes, "train", [24, 25])
    toys.edit_captions(scenes, lambda records: records[29].update(sentences=[{"raw": "a corrected caption"}]))
    toys.make_store(scenes, "s.h5")
    train("nic", "s.h5", out="runs/v2", start_from="runs/v1", epochs=1, scst_epochs=0)

    found = cap("compare", "runs/v1", "runs/v2", *CIDER).json
    assert (found["images"], found["trained_on"]) == (4, 3)
    assert [run["run"] for run in found["runs"]] == ["runs/v1", "runs/v2"]
    assert found["differences"]["data"] == ["24 training images", "26 training images"]
    cap("eval", "--run", "runs/v2", "--split", "val", "--predictions", "p.json", *CIDER)
    today = score("p.json", scenes / "captions.json", metrics="cider")
    assert found["runs"][1]["scores"] == today.scores
    assert found["runs"][1]["signature"].startswith(today.signature)


@pytest.mark.parametrize("backbone", ["toy:a", "toy:b"])
def test_runs_of_different_stores_meet_on_the_images_that_neither_trained_on(tiny_run, scenes, cap, backbone):
    move(scenes, "train", [24, 25])
    move(scenes, "val", [0, 30])
    toys.edit_captions(scenes, list.reverse)
    toys.make_store(scenes, "s.h5", backbone=backbone)
    other = train("nic", "s.h5", out="other", **QUICK)
    found = cap("compare", tiny_run, other, *CIDER).json
    swapped = cap("compare", other, tiny_run, *CIDER).json
    # Image 30 is in the first store's test split, so only the second store can give it to both runs.
    numbers = range(26, 31 if backbone == "toy:a" else 30)
    assert (found["images"], found["trained_on"]) == (len(numbers), 1)
    assert found["runs"][0]["scores"] == swapped["runs"][1]["scores"]

    features = ["--features", "s.h5"] if backbone == "toy:a" else []
    cap("eval", "--run", tiny_run, *features, "--split", "val", "--predictions", "p.json", *CIDER)
    results = [row for row in json.loads(Path("p.json").read_text()) if int(Path(row["image_id"]).stem) in numbers]
    assert found["runs"][0]["scores"] == pytest.approx(score(results, scenes / "captions.json", metrics="cider").scores)
    cap("report", tiny_run, other)


def test_stores_without_a_common_image_are_refused(tiny_run, tmp_path, cap):
    toys.make_store(toys.make_scenes(tmp_path / "others", 8, 2, 0, seed=5), "s.h5", backbone="toy:b")
    other = train("nic", "s.h5", out="other", **QUICK)
    assert "no val image in common" in cap("compare", tiny_run, other, fails=True).err


def test_no_table_or_report_holds_a_path(tiny_scenes, tmp_path, cap):
    home = tmp_path / "my SECRET+folder"
    shutil.copytree(tiny_scenes, home / "scenes")
    (home / "reward.py").write_text("def length(captions):\n    return [len(caption) for caption in captions]\n")
    store = toys.make_store(home / "scenes", home / "SECRET.h5").path
    first = train("nic", store, out=home / "a/run", **QUICK)
    reward = f"{shutil.copy(home / 'reward.py', tmp_path / 'reward.py')}:length"
    second = train("nic", store, out=home / "b/run", start_from=first, epochs=0, scst_epochs=1, reward=reward)
    predictions = home / "p.json"
    texts = [cap("eval", "--run", second, "--split", "val", "--predictions", predictions, *CIDER).out]
    results = json.loads(predictions.read_text())
    predictions.write_text(json.dumps([{**results[0], "caption": ""}, *results[1:]]))  # a note will name the file
    texts.append(cap("score", predictions, "--references", home / "scenes/captions.json", *CIDER).out)
    for flags in (["--json"], *(["--format", format] for format in ("text", "markdown", "csv", "latex"))):
        texts.append(cap("compare", first, os.path.relpath(second), predictions, *flags).out)
    cap("report", first, second)
    texts.append(Path("report.html").read_text())
    assert "reward.py:length" in texts[-1] and "run (2)" in texts[-1] and "from p.json" in texts[2]
    assert [text for text in texts if "SECRET" in text or tmp_path.name in text] == []


def test_public_names():
    paths = ["runs/han", "/home/me/runs/cnn", "x/run", "y/run", "p.json"]
    assert public_names(list(map(Path, paths))) == ["runs/han", "cnn", "run (1)", "run (2)", "p.json"]
    note = "From /a/b c/p.json and /a/b c/p.json.gz, on 3/4."
    assert without_folders(note, ["/a/b c/p.json", None, {}]) == "From p.json and p.json.gz, on 3/4."


@pytest.mark.parametrize(
    ("name", "labels", "saw"),
    [
        ("val2014/COCO_val2014_{:012}.jpg", ["frisbee", "teddy bear", "toothbrush", "dog"], True),
        ("train2017/{:012}.jpg", ["frisbee", "teddy bear", "toothbrush", "dog"], True),
        ("val2017/{:012}.jpg", ["frisbee", "teddy bear", "toothbrush", "dog"], False),
        ("val2014/COCO_val2014_{:012}.jpg", ["ship", "plane", "pool", "court"], False),
    ],
)
def test_the_signature_says_when_a_coco_detector_saw_the_images(tiny_run, scenes, cap, name, labels, saw):
    def rename(records):
        for number, record in enumerate(records):
            path = scenes / name.format(number)
            path.parent.mkdir(exist_ok=True)
            (scenes / "images" / record["filename"]).rename(path)
            record.update(filepath=path.parent.name, filename=path.name)

    toys.edit_captions(scenes, rename)
    toys.make_store(scenes, "s.h5")
    path = Path(shutil.copytree(tiny_run, "run")) / "config.json"
    config = json.loads(path.read_text())
    config["features"]["objects"]["labels"] = labels
    path.write_text(json.dumps(config))
    found = cap("eval", "--run", "run", "--features", "s.h5", "--split", "val", *CIDER)
    assert found.json["detector_saw_images"] == ("|detector:saw-coco" in found.json["signature"]) == saw
    assert ("optimistic" in found.err) == saw


def test_a_version_1_run_says_that_its_store_has_changed(cap):
    shutil.unpack_archive(Path(__file__).parents[1] / "formats/runs/6a86ee8-light.tar.xz", ".", filter="data")
    assert cap("eval", "--run", "han", "--split", "val", *CIDER).json["notes"] == []
    config = json.loads(Path("han/config.json").read_text())
    config["store"]["content"] = "another"
    Path("han/config.json").write_text(json.dumps(config))
    for command in (["eval", "--split", "val", "--run"], ["compare"]):
        found = cap(*command, "han", *CIDER)
        assert "store has changed" in found.err and "store has changed" in found.json["notes"][0]
    cap("report", "han")
    assert "store has changed" in Path("report.html").read_text()
