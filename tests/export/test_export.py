import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import toys
from huggingface_hub import ModelCard

from cap.core.files import find_drafts
from cap.core.store import FeatureStore
from cap.infer import Captioner
from cap.train import train

FORMATS = Path(__file__).parents[1] / "formats"


def card_of(folder):
    return Path(folder, "README.md").read_text("utf-8")


def test_an_export_is_a_run_with_a_card_of_its_validation_scores(tiny_run, tiny_store, cap):
    hint = cap("export", tiny_run, "--out", "my model").err.rpartition("Next: ")[2]
    assert cap(*shlex.split(hint)[1:]).out.split("\t")[1].strip()
    scores = cap("eval", "--run", tiny_run, "--split", "val", "--metrics", "cider", "--predictions", "p.json", "--json")
    cider = 100 * scores.json["scores"]["CIDEr"]
    store = FeatureStore(tiny_store)
    training = {caption for row in store.rows("train") for caption in store.captions(row)}
    repeats = [result["caption"] in training for result in json.loads(Path("p.json").read_text())]
    card = card_of("my model")
    for text in ("24 train", "split `val`", f"| {cider:.1f} |", "toy licence", f"{np.mean(repeats):.0%} repeat"):
        assert text in card
    results = {result.metric_type: result.metric_value for result in ModelCard(card).data.eval_results}
    assert results["cider"] == round(cider, 1)


@pytest.mark.slow
def test_the_card_compares_with_the_baselines_and_counts_different_captions(tiny_run, cap):
    cap("export", tiny_run, "--out", "model")
    verdict = cap("eval", "--run", tiny_run, "--split", "val", "--baselines", "--json").json["verdict"]
    assert re.search("no-training baselines.* wrote . different captions? for 6 images", verdict)
    assert verdict in card_of("model")


def test_the_card_scores_the_split_that_is_asked_for_and_never_training_images(tiny_run, cap):
    cap("export", tiny_run, "--out", "model", "--split", "test")
    assert "split `test`" in card_of("model")
    assert "training images" in cap("export", tiny_run, "--out", "model", "--split", "train", fails=True).err


def test_the_card_leaves_out_trained_images_of_another_store(tiny_run, scenes, cap):
    def move_to_val(records):
        for record in [record for record in records if record["split"] == "train"][:4]:
            record["split"] = "val"

    toys.edit_captions(scenes, move_to_val)
    cap("export", tiny_run, "--out", "model", "--features", toys.make_store(scenes, "other.h5").path)
    assert "on 6 images" in card_of("model")
    assert "leave out 4 images" in card_of("model")


def test_without_its_store_a_run_is_exported_with_no_scores(tiny_run, cap):
    cap("export", tiny_run, "--out", "first")
    assert "has no scores" in cap("export", "first", "--out", "second").err
    assert "was not measured" in card_of("second")


def test_confidence_needs_no_captions_and_consensus_names_the_flag(tiny_run, tiny_scenes, cap):
    image = tiny_scenes / "images/00001.png"
    cap("export", tiny_run, "--out", "model", "--with-captions")
    cap("caption", image, "--run", "model", "--consensus", 4)
    cap("export", tiny_run, "--out", "model")
    assert "--with-captions" in cap("caption", image, "--run", "model", "--consensus", 4, fails=True).err
    confident = [cap("caption", image, "--run", run, "--confidence").out for run in (tiny_run, "model")]
    assert confident[0] == confident[1]


def test_flags_that_would_do_nothing_are_refused(tiny_run, cap):
    in_onnx = (["--with-captions", "--format", "onnx"], ["--precision", "fp16", "--format", "onnx"])
    for flags in (["--precision", "int8"], ["--images", "nowhere"], *in_onnx):
        assert flags[0] in cap("export", tiny_run, "--out", "model", *flags, fails=True).err
    assert os.listdir() == []


def test_exporting_again_replaces_only_the_export(tiny_run, cap):
    Path("mine.partial").mkdir()
    Path("mine.partial/notes.txt").write_text("mine")
    for _ in range(2):
        cap("export", tiny_run, "--out", "mine")
    Path("mine/README.md").write_text("my own card")
    assert "(README.md)" in cap("export", tiny_run, "--out", "mine", fails=True).err
    assert Path("mine/README.md").read_text() == "my own card"
    Path("mine/LICENSE").write_text("mine")
    cap("export", tiny_run, "--out", "mine", "--overwrite")
    assert Path("mine/README.md").read_text("utf-8").count("# Image captioner") == 1
    assert Path("mine/LICENSE").read_text() == Path("mine.partial/notes.txt").read_text() == "mine"
    assert "the run itself" in cap("export", "mine", "--out", "mine", "--overwrite", fails=True).err
    assert sorted(os.listdir()) == ["mine", "mine.partial"]


def test_no_run_is_ever_exported_over(tiny_run, cap):
    other = shutil.copytree(tiny_run, Path("other"))
    Path("other/README.md").write_text("notes")
    assert "holds a run" in cap("export", tiny_run, "--out", other, "--overwrite", fails=True).err
    toys.assert_same_run(tiny_run, other)


def test_exporting_over_an_earlier_releases_export_takes_its_captions_away(tiny_run, tiny_scenes, cap):
    shutil.unpack_archive(FORMATS / "exports/export-1.zip", "old")
    Path("old/notes.txt").write_text("mine")
    cap("export", "old", "--out", "again")
    image = tiny_scenes / "images/00001.png"
    assert Captioner.load("again").caption(image) == Captioner.load("old").caption(image)
    assert "--overwrite" in cap("export", tiny_run, "--out", "old", fails=True).err
    cap("export", tiny_run, "--out", "old", "--overwrite")
    assert not Path("old/references.safetensors").exists()
    assert Path("old/notes.txt").read_text() == "mine"
    assert Captioner.load("old").caption(image) == Captioner.load(tiny_run).caption(image)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["SIGTERM", "SIGKILL"])
def test_a_stopped_export_leaves_no_draft_for_good(name, tiny_run, cap, start_cap):
    out = Path("exports/model").absolute()
    process = start_cap("export", tiny_run, "--out", out)
    while not find_drafts(out):
        assert process.is_alive()
        time.sleep(0.001)
    os.kill(process.pid, getattr(signal, name))
    process.join()
    if name == "SIGTERM":
        assert not find_drafts(out)
    cap("export", tiny_run, "--out", out)
    assert os.listdir(out.parent) == ["model"]


@pytest.mark.slow
def test_an_export_captions_with_empty_caches_and_the_hub_off(tiny_scenes, tmp_path, cap):
    networks = {"backbone": "timm:resnet18.a1_in1k", "image_size": 64, "detector": "detr", "detector_size": 64}
    run = train("han", toys.make_store(tiny_scenes, "s.h5", concepts=3, **networks).path, **toys.TRAIN)
    expected = cap("caption", tiny_scenes, "--captions", 2, "--json").json
    cap("export", run, "--out", "model")
    for folder in ("runs", "s.shards"):
        shutil.rmtree(folder)
    empty = {name: str(tmp_path / "empty") for name in ("HOME", "HF_HOME", "TORCH_HOME", "XDG_CACHE_HOME", "CAP_CACHE")}
    command = [
        sys.executable,
        "-m",
        "cap.cli",
        "caption",
        tiny_scenes,
        "--run",
        Path("model").rename("moved"),
        "--captions",
        "2",
        "--json",
    ]
    done = subprocess.run(command, env=os.environ | empty | {"HF_HUB_OFFLINE": "1"}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == expected
