import errno
import shutil
from dataclasses import replace
from pathlib import Path

import h5py
import pytest
import torch
import toys
from PIL import Image

from cap.core.errors import CapError
from cap.core.store import FeatureStore
from cap.extract import drop, sets
from cap.extract.contents import fingerprints
from cap.extract.settings import ExtractSettings
from cap.extract.shards import index_update, integrity
from cap.vision import batching, images
from cap.vision.backbones import Backbone


def assert_whole(path, images=36):
    store = FeatureStore(path)
    store.check(list(store.sets.values()), checksums=True)
    assert len(store) == images
    assert store.sets


def repaint(scenes, number=3):
    Image.new("RGB", (64, 64), "teal").save(scenes / f"images/{number:05}.png")


@pytest.mark.parametrize("names", [("set.v1", "set.v2"), ("set", "set.h5"), ("set.h5", "set.hdf5"), ("a.b", "a.b.h5")])
def test_stores_of_like_names_keep_their_own_shards(names, scenes, tmp_path):
    first = toys.make_store(scenes, tmp_path / names[0]).path
    repaint(scenes)
    second = toys.make_store(scenes, tmp_path / names[1]).path
    assert_whole(second)
    drop(second, "toy")
    assert_whole(first)


@pytest.mark.parametrize("move", [shutil.copy, shutil.move])
def test_a_copied_or_renamed_index_keeps_its_shards(move, scenes, store_copy):
    other = move(store_copy, store_copy.with_name("backup.h5"))
    repaint(scenes)
    toys.make_store(scenes, store_copy)
    assert_whole(other)


def test_an_earlier_store_without_the_suffix_keeps_its_folder(tiny_scenes, store_copy):
    before = toys.shard_files(store_copy)
    toys.make_store(tiny_scenes, store_copy.rename(store_copy.with_suffix(".v1")))
    assert toys.shard_files(store_copy) == before
    assert not store_copy.with_suffix(".v1.shards").exists()


def test_a_store_stays_whole_until_its_replacement_is(scenes, store_copy, monkeypatch):
    before = toys.contents(store_copy)
    repaint(scenes)
    monkeypatch.setattr("cap.extract.filling.concept_set", lambda *arguments: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        toys.make_store(scenes, store_copy, overwrite=True)
    assert_whole(store_copy)
    assert all((values == before[name]).all() for name, values in toys.contents(store_copy).items())


def test_a_strangers_file_goes_only_with_overwrite(tiny_scenes, cap):
    for name in ("mine.h5", "mine.h5.partial"):
        Path(name).write_text("precious")
    command = ["extract", tiny_scenes, "--out", "mine.h5", *toys.flags(toys.EXTRACT)]
    assert "--overwrite" in cap(*command, fails=True).err
    assert (Path("mine.h5").read_text(), Path("mine.shards").exists()) == ("precious", False)
    cap(*command, "--overwrite")
    assert_whole("mine.h5")
    assert Path("mine.h5.partial").read_text() == "precious"


def test_a_damaged_index_is_made_again_from_its_shards(tiny_scenes, tiny_store, store_copy):
    before = toys.shard_files(store_copy)
    store_copy.write_bytes(store_copy.read_bytes()[:999])
    toys.make_store(tiny_scenes, store_copy, concepts=3, overwrite=True)
    assert toys.shard_files(store_copy) == before
    toys.assert_same_store(tiny_store, store_copy)


@pytest.mark.parametrize("stage", [fingerprints, batching])
def test_an_image_skipped_for_lack_of_memory_is_tried_again(stage, tiny_scenes, tiny_store, tmp_path, monkeypatch):
    def starved(source):
        if source.name == "00009.png":
            raise images.UnreadableImage(source.name, "too large for the memory")
        return images.load_image(source)

    with monkeypatch.context() as patch:
        patch.setattr(stage, "load_image", starved)
        for _ in range(2):
            store = toys.make_store(tiny_scenes, tmp_path / "s.h5")
            assert [image.reason for image in store.index.skipped] == ["too large for the memory"]
    store = toys.make_store(tiny_scenes, store.path)
    whole = FeatureStore(tiny_store)
    rows = [store.index.files.index(file) for file in whole.index.files]
    assert not store.index.skipped
    assert store.read("toy-a", "grid", rows) == pytest.approx(whole.read("toy-a", "grid", range(36)), abs=5e-3)


def test_dropping_frees_a_full_disk(store_copy, monkeypatch):
    folder = store_copy.with_suffix(".shards")

    def write_if_room(path, index, write=index_update.write_index):
        if any("toy-a" in file.name for file in folder.iterdir()):
            raise OSError(errno.ENOSPC, "full")
        write(path, index)

    monkeypatch.setattr(index_update, "write_index", write_if_room)
    assert drop(store_copy, "toy-a") > 0
    assert_whole(store_copy)


def test_dropped_concepts_do_not_come_back(tiny_scenes, store_copy):
    drop(store_copy, "concepts-toy-a")
    assert toys.extract(tiny_scenes, out=store_copy).sets.keys() == {"toy", "toy-a"}


def test_a_store_that_h5py_has_open_can_be_read(store_copy):
    with h5py.File(store_copy) as file:
        grid = file["features/toy-a/grid"]
        expected = grid[:3]
        assert (FeatureStore(store_copy).read("toy-a", "grid", range(3)) == expected).all()


def test_an_int8_set_grows_on_a_gpu_in_float32(tiny_store, monkeypatch):
    features = FeatureStore(tiny_store).sets["toy-a"]
    features = replace(features, provenance=replace(features.provenance, precision="int8"))
    monkeypatch.setattr(
        sets, "load_network", lambda provenance, **options: (options["device"].type, options["precision"])
    )
    assert sets.SetUpdate(features).load(tiny_store, torch.device("cuda")) == ("cuda", "fp32")


@pytest.mark.parametrize(
    "words",
    [["--images", "no/such"], ["--weights", "no/such"], ["--detector-weights", "no/such"], ["--detector", "nonesuch"]],
)
def test_a_flag_that_names_nothing_is_refused(words, tiny_scenes, store_copy, cap):
    assert " ".join(words) in cap("extract", tiny_scenes, "--out", store_copy, *words, fails=True).err


def test_a_detectors_flag_needs_a_detector(tiny_scenes, cap):
    assert "no detector" in cap("extract", tiny_scenes, "--preset", "vlm", "--detector-size", 99, fails=True).err


@pytest.mark.parametrize("most", [1, 0])
def test_out_of_memory_tries_smaller_batches(most, tiny_scenes, tiny_store, cap, monkeypatch):
    def starved(self, pixels, sizes, extract=Backbone.extract):
        if sizes and len(pixels) > most:
            raise RuntimeError("DefaultCPUAllocator: can't allocate memory")
        return extract(self, pixels, sizes)

    monkeypatch.setattr(Backbone, "extract", starved)
    said = cap("extract", tiny_scenes, "--out", "s.h5", *toys.flags(toys.EXTRACT), fails=not most).err
    assert "batches of 1" in said
    if most:
        grids = [FeatureStore(path).read("toy-a", "grid", range(36)) for path in ("s.h5", tiny_store)]
        assert grids[0] == pytest.approx(grids[1], abs=5e-3)
    else:
        assert "--image-size" in said
        assert "--batch-size" not in said


def test_unchanged_shards_are_hashed_only_when_asked(tiny_scenes, tmp_path, monkeypatch):
    hashed, is_intact = [], integrity.is_intact
    monkeypatch.setattr(integrity, "is_intact", lambda path: hashed.append(path.name) or is_intact(path))
    for _ in range(2):
        store = toys.make_store(tiny_scenes, tmp_path / "s.h5", concepts=3)
    assert hashed == []
    touched = store.located(store.sets["toy"].shards[1])
    shutil.copystat(tiny_scenes, touched)
    toys.make_store(tiny_scenes, store.path)
    assert hashed == [touched.name]
    toys.make_store(tiny_scenes, store.path, verify=True)
    assert sorted(hashed[1:]) == sorted(toys.shard_files(store.path))


def test_the_best_preset_asks_for_pooled_siglip_and_detr(tiny_scenes, tmp_path, monkeypatch):
    asked = {}

    def detector(model, **options):
        asked[model] = options["size"], options["objects"]
        raise CapError("far enough")

    def backbone(model, load=sets.load_backbone, **options):
        asked[model] = options["grid"], options["pooled"]
        return load("toy:a", device=options["device"], precision="fp32")

    monkeypatch.setattr(sets, "load_backbone", backbone)
    monkeypatch.setattr(sets, "load_detector", detector)
    with pytest.raises(CapError, match="far enough"):
        toys.extract(tiny_scenes, out=tmp_path / "s.h5", preset="best", detector="detr")
    assert asked == {"hf:google/siglip2-base-patch16-224": (7, True), "detr": (320, 15)}
    assert ExtractSettings.parse("best", {}).detector == "none"
