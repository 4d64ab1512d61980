"""What `cap caption` leaves for the commands after it, and what it takes from those before."""

import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import toys

from cap.core.store import FeatureStore
from cap.core.store.feature_cache import FeatureCache
from cap.core.store.index import image_checksum
from cap.infer import Captioner, features
from cap.infer.pipeline import Pipeline
from cap.trained.run import Run
from cap.vision.batching import Batcher


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setattr("cap.core.store.feature_cache.cache_folder", lambda: tmp_path / "cache")


@pytest.fixture
def new(tmp_path):
    """Four images that no store has."""
    scenes = toys.make_scenes(tmp_path / "drawn", train=2, val=1, test=1, seed=5)
    return Path(shutil.copytree(scenes / "images", tmp_path / "new photos"))


@pytest.fixture
def extracted(monkeypatch):
    """The name of each image that goes through a network, once for the backbone and once for the detector."""
    names = []
    add = Batcher.add
    monkeypatch.setattr(Batcher, "add", lambda self, row, image: names.append(image.name) or add(self, row, image))
    return names


def test_features_come_from_the_store_and_are_computed_once_for_new_images(tiny_run, tiny_scenes, new, extracted, cap):
    shutil.copy(tiny_scenes / "images/00001.png", new / "00002 renamed.png")
    command = ["caption", new, "--run", tiny_run, "--confidence", "--json"]
    first = cap(*command).json
    assert len(extracted) == 2 * 4
    assert cap(*command).json == first
    assert len(extracted) == 2 * 4
    computed = Captioner.load(tiny_run).caption_with_confidence([record["image"] for record in first])
    assert [(record["caption"], pytest.approx(record["confidence"], abs=1e-2)) for record in first] == computed


def test_no_network_is_loaded_for_images_that_the_store_has(tiny_run, tiny_scenes, cap, monkeypatch):
    monkeypatch.setattr(features, "load_network", lambda *_, **__: pytest.fail("a network was loaded"))
    assert len(cap("caption", tiny_scenes, "--run", tiny_run, "--json").json) == 36


def test_cap_add_computes_nothing_for_images_that_were_captioned(tiny_run, store_copy, new, extracted, cap):
    cap("caption", new, "--run", tiny_run, "--out", "new.csv")
    cap("add", store_copy, new)
    assert len(extracted) == 2 * 4
    assert len(FeatureStore(store_copy)) == 40


def test_only_what_a_store_would_hold_is_cached(tiny_run, new, tmp_path, cap, monkeypatch):
    networks = Run(tiny_run).config.networks.values()
    checksum = image_checksum((new / "00000.png").read_bytes())
    with monkeypatch.context() as other_hardware:
        other_hardware.setattr(features, "computing_precision", lambda *_: "bf16")
        cap("caption", new, "--run", tiny_run)
    assert not any(FeatureCache(provenance).get(checksum) for provenance in networks)

    store = toys.make_store(tmp_path / "drawn", tmp_path / "new.h5")
    cap("caption", new, "--run", tiny_run)
    for provenance in networks:
        cached = FeatureCache(provenance).get(checksum)
        feature_set = store.set_with(provenance)
        assert cached.keys() == feature_set.arrays.keys()
        for name, values in cached.items():
            assert np.allclose(values, store.read(feature_set.name, name, [store.row_of(checksum)])[0], atol=1e-3)


@pytest.mark.parametrize("out", ["new.csv", "new.jsonl", "new.json", ".txt"])
def test_no_caption_that_it_wrote_becomes_a_reference(out, tiny_run, new, cap):
    cap("caption", new, "--run", tiny_run, "--captions", 2, "--out", out)
    annotations = [] if out == ".txt" else ["--annotations", out]
    cap("extract", new, *annotations, "--uncaptioned", "--out", "new.h5", *toys.flags(toys.EXTRACT))
    store = FeatureStore("new.h5")
    assert len(store) == len(store.rows("unlabelled")) == 4
    assert not any(store.captions(row) for row in range(4))


def test_a_sidecar_has_a_line_for_each_caption_and_no_stale_confidence(tiny_run, new, cap):
    command = ["caption", new / "00000.png", "--run", tiny_run, "--captions", 3]
    (expected,) = cap(*command, "--confidence", "--json").json
    cap(*command, "--confidence", "--out", ".txt")
    for name, suffix in (("caption", "txt"), ("confidence", "confidence")):
        lines = (new / f"00000.{suffix}").read_text().splitlines()
        assert lines == [str(caption[name]) for caption in expected["captions"]]
        assert len(lines) == 3
    cap(*command, "--out", ".txt", "--overwrite")
    assert not (new / "00000.confidence").exists()

    (new / "00000.txt").unlink()
    (new / "00000.confidence").write_text("mine")
    assert "--overwrite" in cap(*command, "--confidence", "--out", ".txt", fails=True).err
    assert (new / "00000.confidence").read_text() == "mine"


@pytest.mark.parametrize("out", ["my captions.csv", "results/coco.json"])
def test_the_next_command_works_when_pasted(out, tiny_run, new, cap):
    said = cap("caption", new.name, "--run", tiny_run, "--out", out).err
    program, *arguments = shlex.split(said.split("Next: ")[1])
    reviewed = cap(*arguments)
    assert program == "cap"
    assert "missing" not in reviewed.err
    assert Path(reviewed.out.strip()).is_file()


def test_progress_moves_before_a_batch_is_finished(tiny_run, new):
    steps = []
    results = Pipeline.open(tiny_run, {}).stream(sorted(new.iterdir()), advance=steps.append)
    assert [sum(steps) for _ in results] == [2.5, 3, 3.5, 4]
