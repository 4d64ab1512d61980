"""Runs of every format version open whole. `write_run_archives.py` wrote each archive with its release."""

import json
import shlex
import shutil
from pathlib import Path

import pytest
import torch
import toys

from cap.core.store import FeatureStore
from cap.infer import Captioner
from cap.train import train
from cap.trained.copying import copy_for_export
from cap.trained.files import FORMAT_VERSION
from cap.trained.held_out import unseen_rows
from cap.trained.run import Run

ARCHIVES = Path(__file__).parent / "runs"
NAMES = sorted(path.name.removesuffix(".tar.xz") for path in ARCHIVES.glob("*.tar.xz"))
QUICK = {"epochs": 1, "scst_epochs": 0}


@pytest.fixture
def unpack(tmp_path, monkeypatch):
    """Unpacks an archive into the working directory. Returns the options that say where a vlm's weights now are."""
    monkeypatch.chdir(tmp_path)

    def unpack(name):
        shutil.unpack_archive(ARCHIVES / f"{name}.tar.xz", filter="data")
        return {"weights": "model"} if Path("model").exists() else {}

    return unpack


def assert_captions(run, expected, **options):
    images = sorted(Path("scenes/images").iterdir())[-4:]
    found = [candidates[0] for candidates in Captioner.load(run, precision="fp32", **options).candidates(images)]
    assert found == [(text, pytest.approx(score, abs=0.01)) for text, score in expected], run


def all_files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def test_the_current_version_has_archives(unpack):
    unpack(f"run-{FORMAT_VERSION}-light")
    assert Run("han").version == FORMAT_VERSION
    assert f"run-{FORMAT_VERSION}-vlm" in NAMES


@pytest.mark.parametrize("name", NAMES)
def test_runs_and_exports_give_the_same_captions_and_stay_untouched(name, unpack):
    moved = unpack(name)
    before = all_files()
    for run, expected in json.loads(Path("expected.json").read_text()).items():
        Run(run).check()
        assert_captions(run, expected, **({} if run == "export" else moved))
    assert all_files() == before


@pytest.mark.parametrize("name", NAMES)
def test_a_stopped_run_ends_as_the_unbroken_one_did(name, unpack):
    moved = unpack(name)
    unbroken = Run("unbroken")
    assert Run("stopped").checkpoint().position.batch == 1
    resumed = Run(train(unbroken.config.model, out="stopped", resume=True, **moved))
    assert (resumed.version, len(resumed.trained_images), len(resumed.log)) == (FORMAT_VERSION, 8, len(unbroken.log))
    resumed.check()
    torch.testing.assert_close(resumed.checkpoint().weights, unbroken.checkpoint().weights, atol=1e-3, rtol=0)


@pytest.mark.parametrize("name", [name for name in NAMES if not name.startswith(f"run-{FORMAT_VERSION}-")])
def test_a_run_goes_on_after_a_batch_is_added(name, unpack, cap):
    moved = toys.flags(unpack(name))
    shards = toys.shard_files("scenes.h5")
    toys.make_scenes(Path("batch"), 4, 1, 1, seed=1)
    cap("add", "scenes.h5", "batch", *moved)
    assert {file for file in shards if "concepts" not in file} <= toys.shard_files("scenes.h5").keys()

    refusal = cap("train", "--out", "unbroken", "--resume", *moved, fails=True).err
    done = cap(*shlex.split(refusal.rpartition("run: cap ")[2]), *moved, *toys.flags(QUICK))
    child = Run("unbroken-2")
    assert (len(child.trained_images), child.config.unrecorded_images) == (12, False)
    assert child.log.kept.epoch == 1
    compared = cap(*shlex.split(done.err.rpartition("Next: cap ")[2]), "--metrics", "cider")
    assert "may have trained" not in compared.out + compared.err


def test_a_child_never_keeps_its_parent(unpack):
    moved = unpack("6a86ee8-vlm")
    child = Run(train("vlm", "scenes.h5", out="child", start_from="unbroken", epochs=1, lr=1.0, patience=1, **moved))
    parent_record, own_record = child.log
    assert own_record.val_loss > parent_record.val_loss
    torch.testing.assert_close(child.weights(), child.checkpoint().weights)


def move_a_training_image_to_test(store):
    toys.edit_captions(Path("scenes"), lambda records: records[0].update(split="test"))
    return toys.make_store(Path("scenes"), store, concepts=3)


@pytest.mark.parametrize("name", ["efa01e6-light", "6a86ee8-light"])
def test_a_version_1_runs_images_are_found_in_its_store(name, unpack):
    unpack(name)
    other = move_a_training_image_to_test("other.h5")
    assert unseen_rows([Run("han")], other, "test").left_out == 1
    child = Run(train("han", "other.h5", out="child", start_from="han", **QUICK))
    assert unseen_rows([child], other, "test").left_out == 1
    assert (child.config.options["spare_slots"], child.config.unrecorded_images) == (name.startswith("efa"), False)


def test_a_version_1_run_and_its_children_say_that_its_store_has_changed(unpack, cap):
    unpack("6a86ee8-light")
    config = json.loads(Path("han/config.json").read_text())
    config["store"]["content"] = "another"  # as if the store had been extracted again by that release
    Path("han/config.json").write_text(json.dumps(config))
    train("han", "scenes.h5", out="child", start_from="han", **QUICK)
    for run in ("han", "child"):
        (note,) = unseen_rows([Run(run)], FeatureStore("scenes.h5"), "test").notes
        assert "store has changed" in note


def test_a_run_without_checksums_is_exported_with_them(unpack):
    unpack("efa01e6-light")
    copy_for_export(Run("han"), Path("again"), origins={}, with_captions=True)
    assert Run("again").version == FORMAT_VERSION
    Run("again").check()
    assert_captions("again", json.loads(Path("expected.json").read_text())["han"])
