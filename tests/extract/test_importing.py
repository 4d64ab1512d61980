import base64
import shutil

import h5py
import numpy as np
import pytest
import toys

from cap.core.errors import CapError
from cap.core.store import FeatureStore
from cap.extract import import_features


def regions(number):
    random, count = np.random.default_rng(number), 1 + number % 7
    return random.random((count, 10), np.float32), random.random((count, 4), np.float32) * 64


def write_source(layout, folder, numbers=range(36)):
    if layout == "tsv":
        lines = []
        for number in numbers:
            features, boxes = regions(number)
            coded = [base64.b64encode(each.tobytes()).decode() for each in (boxes, features)]
            lines.append("\t".join([str(number), "64", "64", str(len(boxes)), *coded]) + "\r\n")
        (folder / "source.tsv").write_bytes("".join(lines).encode())
        return folder / "source.tsv"
    if layout == "npz":
        for name in ("source_att", "source_box"):
            (folder / name).mkdir()
        for number in numbers:
            np.savez(folder / f"source_att/{number}.npz", feat=regions(number)[0])
            np.save(folder / f"source_box/{number}.npy", regions(number)[1])
        return folder / "source_att"
    with h5py.File(folder / "source.hdf5", "w") as file:
        for number in numbers:
            features, boxes = regions(number)
            file[f"{number}_features"], file[f"{number}_boxes"] = features, boxes
            file[f"{number}_cls_prob"] = np.stack([1 - features[:, 0], features[:, 0]], 1)
    return folder / "source.hdf5"


@pytest.fixture
def numbered(scenes):
    toys.edit_captions(scenes, lambda records: [each.update(cocoid=number) for number, each in enumerate(records)])
    return scenes


@pytest.fixture
def annotations(numbered):
    shutil.rmtree(numbered / "images")
    return numbered / "captions.json"


@pytest.mark.parametrize("layout", ["tsv", "npz", "hdf5"])
def test_every_box_arrives_without_any_photograph(layout, annotations, tmp_path):
    source = write_source(layout, tmp_path)
    store = import_features(source, tmp_path / "s.h5", annotations=[annotations], shard_size=10)
    found = toys.contents(store.path)
    assert found["images/id"].tolist() == list(range(36))
    for number in range(36):
        features, boxes = regions(number)
        assert found["features/imported/count"][number] == len(boxes)
        assert np.array_equal(found["features/imported/objects"][number, : len(boxes)], features.astype(np.float16))
        assert np.array_equal(found["features/imported/boxes"][number, : len(boxes)], boxes)
        assert not found["features/imported/objects"][number, len(boxes) :].any()
    before = toys.shard_files(store.path)
    import_features(source, store.path, annotations=[annotations])
    assert toys.shard_files(store.path) == before


@pytest.mark.parametrize(("first_key", "expected"), [(100, range(100, 136)), (0, range(36))])
def test_a_source_is_matched_by_ids_or_by_file_names_as_a_whole(first_key, expected, scenes, tmp_path):
    toys.edit_captions(scenes, lambda records: [each.update(cocoid=100 + row) for row, each in enumerate(records)])
    source = write_source("tsv", tmp_path, range(first_key, first_key + 36))
    store = import_features(source, tmp_path / "s.h5", annotations=[scenes / "captions.json"])
    assert store.read("imported", "count", range(36)).tolist() == [1 + number % 7 for number in expected]


def test_objects_keeps_the_best_scored(annotations, tmp_path):
    store = import_features(write_source("hdf5", tmp_path), tmp_path / "s.h5", annotations=[annotations], objects=2)
    features = regions(6)[0]
    assert np.array_equal(
        store.read("imported", "objects", [6])[0], features[np.argsort(-features[:, 0])[:2]].astype("e")
    )


@pytest.mark.parametrize("model", ["han", "updown"])
def test_models_train_from_them_but_cannot_caption(model, annotations, tiny_scenes, tmp_path, cap):
    cap("import", write_source("tsv", tmp_path), "--features", "s.h5", "--annotations", annotations)
    cap("train", model, "--features", "s.h5", *toys.flags(toys.TRAIN))
    assert cap("eval", "--split", "test", "--metrics", "cider", "--json").json["images"] == 6
    assert "imported object features" in cap("caption", tiny_scenes, fails=True).err
    assert "cap extract" in cap("train", "cnn", "--features", "s.h5", fails=True).err


def test_an_image_without_features_is_named(annotations, tmp_path, cap):
    source = write_source("tsv", tmp_path, [number for number in range(36) if number != 4])
    assert "00004.png" in cap("import", source, "--features", "s.h5", "--annotations", annotations).err
    assert FeatureStore("s.h5").describe()["skipped"] == [
        {"file": "images/00004.png", "reason": "no imported features"}
    ]
    with pytest.raises(CapError, match="no features for 33 of 36"):
        import_features(write_source("hdf5", tmp_path, range(3)), "t.h5", annotations=[annotations])
    with pytest.raises(CapError, match="--annotations"):
        import_features(source, "u.h5")


def test_imported_and_extracted_sets_share_a_store_as_it_changes(numbered, tmp_path):
    source = write_source("npz", tmp_path)
    path = import_features(source, tmp_path / "s.h5", annotations=[numbered / "captions.json"], shard_size=8).path
    (numbered / "images/00003.png").write_bytes(b"")
    store = toys.make_store(numbered, path, detector="none")
    assert store.read("imported", "count", range(35)).tolist() == [
        1 + number % 7 for number in range(36) if number != 3
    ]
    assert import_features(write_source("tsv", tmp_path), path, name="second").sets.keys() == {
        "imported",
        "second",
        "toy-a",
    }
    (numbered / "images/00020.png").write_bytes(b"")
    shutil.rmtree(source)
    with pytest.raises(CapError, match=r"cap drop .* imported"):
        toys.make_store(numbered, path, detector="none")
    FeatureStore(path).check(list(FeatureStore(path).sets.values()), checksums=True)
