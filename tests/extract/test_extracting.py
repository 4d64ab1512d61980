import errno
import io
import os
import shutil
import threading
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import toys
from PIL import Image

from cap.core.errors import CapError
from cap.core.store import FeatureStore, shards
from cap.extract import concepts, drop, sets
from cap.extract.shards import index_update
from cap.models.derived.concepts import ConceptPredictor
from cap.vision import batching
from cap.vision.backbones import load_backbone


def changed(before, after):
    """The sets and numbers of the shards that were written."""
    return sorted(name[9:].rsplit("-", 2)[0] for name, inode in after.items() if before.get(name) != inode)


def test_rows_hold_their_own_images_features_whatever_the_shapes(scenes, tmp_path):
    for path in sorted((scenes / "images").iterdir())[::3]:
        Image.open(path).resize((96, 48)).save(path)
    store = toys.make_store(scenes, tmp_path / "s.h5")
    for name in ("toy-a", "toy"):
        network = sets.load_network(store.sets[name].provenance, device=torch.device("cpu"))
        for row, file in enumerate(store.index.files):
            image = Image.open(scenes / file)
            for array, values in network.extract(network.prepare(image)[None], [image.size]).items():
                assert np.allclose(store.read(name, array, [row]), values, atol=5e-3)


def test_decoding_runs_beside_the_networks(tiny_scenes, tmp_path, monkeypatch):
    threads, load = set(), batching.load_image
    monkeypatch.setattr(batching, "load_image", lambda path: threads.add(threading.current_thread()) or load(path))
    toys.make_store(tiny_scenes, tmp_path / "s.h5")
    assert threads - {threading.current_thread()}


def test_extracting_again_redoes_nothing_and_adds_what_is_missing(tiny_scenes, store_copy):
    before = toys.shard_files(store_copy)
    toys.make_store(tiny_scenes, store_copy, concepts=3)  # the index of a copy records its new place
    index = store_copy.stat().st_ino
    toys.make_store(tiny_scenes, store_copy, concepts=3, precision="auto")
    assert (toys.shard_files(store_copy), store_copy.stat().st_ino) == (before, index)
    store = toys.make_store(tiny_scenes, store_copy, backbone="toy:b")
    assert changed(before, toys.shard_files(store_copy)) == [f"toy-b-{number:04}" for number in range(5)]
    assert store.sets.keys() == {"toy-a", "toy-b", "toy", "concepts-toy-a"}


def test_other_settings_make_a_set_of_their_own(tiny_scenes, store_copy, cap):
    store = toys.make_store(tiny_scenes, store_copy, grid=2)
    cells = {name: features.provenance.cells for name, features in store.sets.items() if features.kind == "grid"}
    assert sorted(cells.values()) == [4, 9]
    message = cap("train", "nic", "--features", store_copy, "--backbone", "toy:a", fails=True).err
    assert all(name in message for name in cells)
    for name in cells:
        cap("train", "nic", "--features", store_copy, "--backbone", name, "--out", name, *toys.flags(toys.TRAIN))
        assert cap("info", name, "--json").json["features"]["grid"]["cells"] == cells[name]


@pytest.mark.parametrize("name", ["toy-a", "toy", "concepts-toy-a"])
@pytest.mark.parametrize("harm", ["deleted", "cut", "altered"])
def test_a_damaged_shard_is_named_and_mended_alone(tiny_scenes, tiny_store, store_copy, cap, name, harm):
    path = store_copy.with_suffix(".shards") / FeatureStore(store_copy).sets[name].shards[2].name
    content = path.read_bytes()
    path.unlink()
    if harm != "deleted":
        path.write_bytes(content[:-9] + (b"" if harm == "cut" else b"different"))
    assert path.name in cap("info", store_copy, *["--verify"] * (harm == "altered"), fails=True).err
    before = toys.shard_files(store_copy)
    before.pop(path.name, None)
    toys.make_store(tiny_scenes, store_copy, concepts=3)
    assert changed(before, toys.shard_files(store_copy)) == [f"{name}-0002"]
    toys.assert_same_store(tiny_store, store_copy)
    assert "whole" in cap("info", store_copy, "--verify").err


def test_growing_computes_only_what_changed_and_leaves_nothing_stale(scenes, store_copy, tiny_run, tmp_path, cap):
    toys.make_store(scenes, store_copy, backbone="toy:b")  # a set that the later command does not name
    before = toys.shard_files(store_copy)
    more = toys.make_scenes(tmp_path / "more", 2, 1, 1, seed=5)
    shutil.copy(more / "images/00000.png", scenes / "images/00009.png")
    shutil.copy(more / "images/00001.png", scenes / "images/00003-new.png")
    os.utime(scenes / "images/00020.png")

    def edit(records):
        records.append(records[0] | {"filename": "00003-new.png"})
        records[1] = records[1] | {"sentences": [{"raw": "a zebra"}]}
        records.reverse()

    toys.edit_captions(scenes, edit)
    store = toys.make_store(scenes, store_copy, concepts=3)
    written = [name for name in changed(before, toys.shard_files(store_copy)) if not name.startswith("concepts")]
    assert written == sorted(f"{name}-{number}" for name in ("toy", "toy-a", "toy-b") for number in ("0001", "0005"))
    assert "zebra" in store.sets["concepts-toy-a"].names
    assert toys.shard_files(store_copy).keys() == {file.name for one in store.sets.values() for file in one.files}
    fresh = toys.make_store(scenes, tmp_path / "fresh.h5", backbone="toy:b")
    rows = [store.index.files.index(file) for file in fresh.index.files]
    assert np.allclose(store.read("toy-b", "grid", rows), fresh.read("toy-b", "grid", range(37)), atol=5e-3)
    assert [store.captions(row) for row in rows] == [fresh.captions(row) for row in range(37)]

    evaluate = ["eval", "--run", tiny_run, "--split", "test", "--metrics", "cider", "--json"]
    assert cap(*evaluate, "--features", store_copy).json["scores"] == cap(*evaluate).json["scores"]


def test_corrected_captions_compute_no_features(scenes, store_copy):
    before = toys.shard_files(store_copy)
    toys.edit_captions(scenes, lambda records: records[30].update(sentences=[{"raw": "a zebra"}]))
    store = toys.make_store(scenes, store_copy, concepts=3)
    assert toys.shard_files(store_copy) == before  # a test caption reaches neither the concept words nor their fit
    assert store.captions(30) == ["a zebra"]


def test_a_store_is_not_emptied_by_mistake(tiny_scenes, store_copy):
    before = toys.shard_files(store_copy)
    with pytest.raises(CapError, match=r"30 of the store's 36 images would be removed.*--prune"):
        toys.make_store(tiny_scenes, store_copy, limit=6)
    assert toys.shard_files(store_copy) == before
    assert len(toys.make_store(tiny_scenes, store_copy, limit=6, prune=True)) == 6
    other = store_copy.with_name("precious.h5")
    other.write_text("not a store")
    with pytest.raises(CapError, match="cannot be read"):
        toys.make_store(tiny_scenes, other)
    assert other.read_text() == "not a store"


def test_dropping_frees_the_disk(store_copy, cap):
    assert "toy-a" in cap("drop", store_copy, "vgg16", fails=True).err
    sizes = {path.name: path.stat().st_size for path in store_copy.with_suffix(".shards").iterdir()}
    assert drop(store_copy, "toy:a") == sum(size for name, size in sizes.items() if "toy-a" in name)
    assert list(cap("info", store_copy, "--verify", "--json").json["features"]) == ["toy"]
    assert len(toys.shard_files(store_copy)) == 5


def test_unreadable_images_are_skipped_named_and_counted(scenes, tiny_store, tiny_run, tmp_path, cap):
    bad = ["images/00002.png", "images/00031.png", "images/00033.png"]
    whole = (scenes / bad[0]).read_bytes()
    (scenes / bad[0]).write_bytes(whole[:150])
    (scenes / bad[1]).write_bytes(b"")
    (scenes / bad[2]).unlink()
    said = cap("extract", scenes, *toys.flags(toys.EXTRACT)).err
    about, store = cap("info", "data/scenes.h5", "--json").json, FeatureStore("data/scenes.h5")
    assert sorted(image["file"] for image in about["skipped"]) == bad
    assert all(file in said for file in bad)
    rows = [int(file[-9:-4]) for file in store.index.files]
    assert np.allclose(
        store.read("toy-a", "grid", range(33)), FeatureStore(tiny_store).read("toy-a", "grid", rows), atol=5e-3
    )
    scored = cap("eval", "--run", tiny_run, "--features", store.path, "--split", "test", "--metrics", "cider", "--json")
    assert (scored.json["images"], scored.json["missing"]) == (4, 2)

    before = toys.shard_files(store.path)
    (scenes / bad[0]).write_bytes(whole)
    assert len(toys.make_store(scenes, store.path)) == 34
    assert changed(before, toys.shard_files(store.path)) == ["toy-0005", "toy-a-0005"]


def test_a_whole_shard_may_be_unreadable_but_not_the_folder(scenes, tmp_path):
    paths = sorted((scenes / "images").iterdir())
    for path in paths[:8]:
        path.write_bytes(b"junk")
    store = toys.make_store(scenes, tmp_path / "s.h5", concepts=3)
    assert len(store) == 28
    assert all(np.isfinite(values).all() for name, values in toys.contents(store.path).items() if "features" in name)
    for path in paths[8:11]:
        path.write_bytes(b"junk")
    with pytest.raises(CapError, match="11 of 36 images cannot be read"):
        toys.make_store(scenes, tmp_path / "t.h5")


def test_a_feature_beyond_float16_is_an_error(tiny_scenes, tmp_path):
    with pytest.raises(CapError, match=r"00000\.png.*float16"):
        toys.make_store(tiny_scenes, tmp_path / "s.h5", backbone="toy:huge")
    assert not toys.shard_files(tmp_path / "s.h5")


@pytest.mark.parametrize("room", [100, 20_000, 37_000])
def test_after_a_full_disk_the_same_command_ends_with_the_same_store(tiny_scenes, tmp_path, monkeypatch, room):
    left = [room]

    class FillingDisk(io.FileIO):
        def write(self, data):
            left[0] -= len(data)
            if left[0] < 0:
                raise OSError(errno.ENOSPC, "full")
            return super().write(data)

    with monkeypatch.context() as patch:
        members = {name: getattr(shards._ForgivingFile, name) for name in ("write", "truncate", "raise_failure")}
        patch.setattr(shards, "_ForgivingFile", type("Failing", (shards._ForgivingFile, FillingDisk), members))
        with pytest.raises(CapError, match="No space left"):
            toys.make_store(tiny_scenes, tmp_path / "s.h5")
    with pytest.raises(CapError, match="has not finished"):
        FeatureStore(tmp_path / "s.h5")
    before = toys.shard_files(tmp_path / "s.h5")
    toys.make_store(tiny_scenes, tmp_path / "s.h5")
    assert before.items() <= toys.shard_files(tmp_path / "s.h5").items()
    toys.assert_same_store(toys.make_store(tiny_scenes, tmp_path / "whole.h5").path, tmp_path / "s.h5")


def test_a_small_disk_is_refused_before_any_network_loads(tiny_scenes, tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=10_000))
    with pytest.raises(CapError, match="disk has 10 kB free"):  # by measuring what compression leaves
        toys.make_store(tiny_scenes, tmp_path / "s.h5")
    monkeypatch.setattr(sets, "load_backbone", None)
    with pytest.raises(CapError, match="disk has 10 kB free"):
        toys.make_store(tiny_scenes, tmp_path / "t.h5", backbone="resnet101")


def test_a_dry_run_tells_all_and_does_nothing(scenes, tmp_path, cap, monkeypatch):
    monkeypatch.setattr(sets, "load_backbone", None)
    (scenes / "images/00001.png").write_bytes(b"")
    shutil.copy(scenes / "images/00000.png", scenes / "images/00035.png")
    found = cap("extract", scenes, "--dry-run", "--json").json
    assert found["splits"] == {"train": 23, "val": 6, "test": 6}
    assert [image["file"] for image in found["skipped"]] == ["images/00001.png"]
    assert found["bytes"] == pytest.approx(35 * 2 * (197 * 2048 + 15 * 1024 + 10 * 512), rel=0.01)
    text = cap("extract", scenes, "--dry-run").out
    assert "images/00000.png (train) = images/00035.png (test)" in text
    assert not (tmp_path / "data").exists()
    assert "lie in different splits" in cap("extract", scenes, "--dry-run", "--preset", "laptop").out


def test_a_second_writer_is_refused(tiny_scenes, store_copy):
    with index_update.lock_for_writing(store_copy, "another"):
        for command in (lambda: toys.make_store(tiny_scenes, store_copy), lambda: drop(store_copy, "toy")):
            with pytest.raises(CapError, match="another command"):
                command()


def test_concept_words_are_common_content_words():
    words, targets = concepts.concept_words(
        [["The dog is on a hill.", "A dog's ball"], ["Two balls, a ball and a dog"]]
    )
    assert words == ["dog", "ball", "balls", "hill", "two"]
    assert np.unpackbits(targets, axis=1, count=5).tolist() == [[1, 1, 0, 1, 0], [1, 1, 1, 0, 1]]


@pytest.mark.parametrize("copies", [1, 2])
def test_training_images_get_concepts_from_folds_that_saw_neither_them_nor_a_copy(copies):
    random = torch.Generator().manual_seed(0)
    groups = np.arange(64).repeat(copies)
    means = torch.randn(64, 200, generator=random).half()[groups]
    labels = torch.randint(8, (64,), generator=random)[groups]  # nothing to generalise
    targets = torch.nn.functional.one_hot(labels).bool()
    predictor, _, cached = concepts.fit_and_predict(means, np.packbits(targets, axis=1), groups, list("abcdefgh"), 1)
    assert targets.gather(1, predictor.top(means, 1)[1]).float().mean() > 0.8
    assert targets.gather(1, cached).float().mean() < 0.35


def test_concepts_are_fitted_on_a_sample_of_a_large_store(tiny_scenes, tmp_path, monkeypatch):
    monkeypatch.setattr(concepts, "MOST_IMAGES", 8)
    store = toys.make_store(tiny_scenes, tmp_path / "s.h5", concepts=3)
    predictor = ConceptPredictor.load(store.located(store.sets["concepts-toy-a"].predictor))
    scores, _ = predictor.top(torch.from_numpy(store.read("toy-a", "global", range(36))), 3)
    from_folds = ~np.isclose(store.read("concepts-toy-a", "scores", range(36)), scores, atol=1e-6).all(1)
    assert from_folds.sum() == from_folds[store.rows("train")].sum() == 8


def test_cached_concepts_are_the_stored_predictors(tiny_store):
    store = FeatureStore(tiny_store)
    features, rows = store.sets["concepts-toy-a"], store.rows("val")
    predictor = ConceptPredictor.load(store.located(features.predictor))
    scores, numbers = predictor.top(torch.from_numpy(store.read("toy-a", "global", rows)), 3)
    assert np.array_equal(store.read(features.name, "concepts", rows), numbers)
    assert np.allclose(store.read(features.name, "scores", rows), scores, atol=1e-5)
    assert np.array_equal(store.read(features.name, "embeddings", rows), predictor.last.weight.detach().half()[numbers])


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
def test_a_gpu_extracts_what_a_cpu_does(tiny_scenes, tmp_path):
    store = toys.make_store(tiny_scenes, tmp_path / "s.h5", device="cuda", concepts=3)
    network = load_backbone("toy:a", device=torch.device("cpu"), precision="fp32")
    pixels = torch.stack([network.prepare(Image.open(tiny_scenes / file)) for file in store.index.files])
    assert np.allclose(store.read("toy-a", "grid", range(36)), network.extract(pixels, [])["grid"], atol=0.02)
