import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import toys
from seeded_weights import fill_torch_cache

from cap.cli.app import COMMANDS
from cap.trained.run import Run

ROOT = Path(__file__).parents[2]


def test_help_score_and_info_of_a_store_do_not_import_torch(tiny_store, tiny_scenes, tmp_path):
    (tmp_path / "p.json").write_text('[{"image_id": "images/00001.png", "caption": "a red circle"}]')
    scoring = [
        "score",
        str(tmp_path / "p.json"),
        "--references",
        str(tiny_scenes / "captions.json"),
        "--metrics",
        "bleu,cider",
    ]
    script = f"""
import sys
from cap.cli import main
for arguments in (["--help"], {scoring}, ["info", {str(tiny_store)!r}]):
    try:
        main(arguments)
    except SystemExit as ended:
        assert not ended.code
assert "torch" not in sys.modules
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "CIDEr" in done.stdout


@pytest.mark.parametrize("command", ["", *COMMANDS, "train han", "train cnn", "ablate cnn-shape"])
def test_every_help_has_an_example(command, cap):
    assert re.search(rf"Examples?:\n +cap {command.partition(' ')[0]}", cap(*command.split(), "--help").out)


def test_a_models_flags_are_its_own(cap):
    assert "--no-hierarchical" in cap("train", "cnn", "--help").out
    assert "No such option" in cap("train", "han", "--kernel", 3, fails=True).err


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("extract", "data/coco: no such folder"),
        ("train han", "--features"),
        ("train --features x.h5", "Name the model"),
        ("train hann --features x.h5", "no such model"),
        ("train han --features x.h5", "no feature store"),
        ("train han --features x.h5 --device tpu", "--device tpu"),
        ("train missing.py:Mine --features x.h5", "no such file"),
        ("eval --split test", "no trained run"),
        ("eval --split test --run .", "not a run"),
        ("info nothing", "no such store or run"),
        ("caption nothing.jpg", "no images"),
        ("caption . --out captions.docx", ".jsonl"),
        ("score nothing.json --references nothing.json", "nothing.json"),
        ("ablate han-heads --features x.h5", "han-levels"),
        ("download imagenet", "flickr8k"),
    ],
)
def test_a_mistake_gets_one_short_message(command, cause, cap):
    result = cap(*command.split(), fails=True)
    assert cause in result.err
    assert (result.out, result.err.count("\n")) == ("", 1)


@pytest.fixture
def tiny_coco(tmp_path, monkeypatch):
    """data/coco as people have it, with two training photographs, one for validation and one for the test."""
    from PIL import Image

    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))
    scenes, coco, records = toys.make_scenes(tmp_path / "scenes", 2, 1, 1), tmp_path / "data/coco", []
    for number, record in enumerate(json.loads((scenes / "captions.json").read_text())["images"]):
        folder = "val2014" if number else "train2014"
        name, split = f"COCO_{folder}_{number + 40:012}.jpg", "restval" if number == 1 else record["split"]
        (coco / folder).mkdir(parents=True, exist_ok=True)
        Image.open(scenes / "images" / record["filename"]).resize((320, 40)).save(coco / folder / name)
        records.append(record | {"filepath": folder, "filename": name, "cocoid": number + 40, "split": split})
    (coco / "dataset_coco.json").write_text(json.dumps({"images": records, "dataset": "coco"}))
    return lambda *names: fill_torch_cache(tmp_path / "torch", names)


@pytest.mark.slow
def test_the_three_commands_as_typed(tiny_coco, cap):
    tiny_coco("resnet101", "fasterrcnn")
    cap(*["extract", "--backbone", "resnet101"])
    cap(*["train", "han", "--features", "data/coco.h5"])
    result = cap(*["eval", "--split", "karpathy-test"])
    assert "runs/han" in result.err.replace("\\", "/")
    assert all(name in result.out for name in ("Bleu_4", "ROUGE_L", "CIDEr", "×100", "split:karpathy-test"))
    assert ("METEOR" in result.out) == bool(shutil.which("java"))
    found = toys.contents("data/coco.h5")
    assert found["images/id"].tolist() == [40, 41, 42, 43]
    assert found["features/resnet101/grid"].shape == (4, 196, 2048)
    assert found["features/fasterrcnn/objects"].shape == (4, 15, 1024)


@pytest.mark.slow
def test_vgg_and_cnn(tiny_coco, cap):
    tiny_coco("vgg16")
    cap("extract", "--backbone", "vgg16", "--detector", "none", "--concepts", 0)
    toys.make_store("data/coco", "data/coco.h5", detector="none")
    cap("train", "cnn", "--features", "data/coco.h5", "--epochs", 2, "--scst-epochs", 0)
    assert {key: getattr(Run("runs/cnn").config.networks["grid"], key) for key in ("model", "cells", "channels")} == {
        "model": "vgg16",
        "cells": 196,
        "channels": 512,
    }
    cap("eval", "--split", "karpathy-test", "--metrics", "bleu", "--predictions", "p.json")
    captioned = cap("caption", "data/coco/val2014/COCO_val2014_000000000043.jpg", "--json").json
    assert json.loads(Path("p.json").read_text()) == [{"image_id": 43, "caption": captioned[0]["caption"]}]
    options = {"recipe": "paper", "epochs": 1, "max_words": 8, "out": "tuned"}
    cap("train", "cnn", "--features", "data/coco.h5", "--finetune", *toys.flags(options))
    assert cap("info", "tuned", "--json").json["parameters"] > 14_714_688  # VGG's convolutions
