import os
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import toys
from PIL import Image

from cap.core.errors import CapError
from cap.core.store import FeatureStore
from cap.extract import add, filling
from cap.extract.contents import fingerprints
from cap.extract.parts import names
from cap.vision import batching


@pytest.fixture
def work(monkeypatch):
    """Counts by file name what is hashed, what is decoded for its signature, and what goes through the networks."""
    counts = {"hashed": Counter(), "signed": Counter(), "extracted": Counter()}

    def count(kind, module, name):
        function = getattr(module, name)
        monkeypatch.setattr(module, name, lambda path: counts[kind].update([path.name]) or function(path))

    count("hashed", fingerprints, "_compute_checksum")
    count("signed", fingerprints, "_load_small")
    count("extracted", batching, "load_image")
    return counts


def in_parts(folders, store, order=(3, 1, 2), **options):
    """Returns the store, which only the last part may do."""
    folders = folders if isinstance(folders, list) else [folders] * len(order)
    parts = [f"{part}/{len(order)}" for part in order]
    *early, last = (toys.make_store(at, store, part=part, **options) for at, part in zip(folders, parts, strict=True))
    assert early == [None] * len(early)
    return last


def linked(folder, name):
    (link := folder.with_name(name)).symlink_to(folder)
    return link


def copy_store(path, name):
    shutil.copytree(path.with_suffix(".shards"), path.with_name(f"{name}.shards"))
    return Path(shutil.copy(path, path.with_name(f"{name}.h5")))


def forget(work):
    for counts in work.values():
        counts.clear()


def test_a_part_reads_only_its_own_images(tiny_scenes, tmp_path, work, cap):
    said = cap("extract", tiny_scenes, *toys.flags(toys.EXTRACT), "--part", "2/3").err
    own = Counter(f"{number:05}.png" for number in (*range(8, 16), *range(32, 36)))
    assert work == {"hashed": own, "signed": own, "extracted": own}
    assert "1/3" in said
    assert "3/3" in said
    with pytest.raises(CapError, match="from 1 to N"):
        toys.make_store(tiny_scenes, tmp_path / "s.h5", part="0/3")


def test_parts_at_different_paths_give_the_store_of_one_process(scenes, tmp_path, work, monkeypatch):
    toys.edit_captions(scenes, lambda records: [record.pop("split") for record in records])
    Image.open(scenes / "images/00001.png").resize((128, 128)).save(scenes / "images/00030.png")
    shutil.copy(scenes / "images/00002.png", scenes / "images/00020.png")
    (scenes / "images/00003.png").write_bytes(b"junk")
    readings, find = [], names.find_dataset
    monkeypatch.setattr(names, "find_dataset", lambda *given, **more: readings.append(1) or find(*given, **more))
    monkeypatch.setattr("cap.extract.shards.reuse._read_row", None)  # no feature is copied
    store = in_parts([linked(scenes, "a"), linked(scenes, "b"), scenes], tmp_path / "s.h5", concepts=3)
    for counts in work.values():
        del counts["00003.png"]
        assert set(counts.values()) == {1}
    assert len(readings) == 1
    assert len(set(store.groups)) == 33
    assert not (store.folder / "parts").exists()
    toys.assert_same_store(toys.make_store(scenes, tmp_path / "whole.h5", concepts=3).path, store.path)


def test_parts_with_their_own_copies_decode_each_image_in_one_of_them(scenes, tiny_store, tmp_path, work):
    copy = shutil.copytree(scenes, tmp_path / "copy")
    store = in_parts([copy, scenes], tmp_path / "s.h5", order=(1, 2), concepts=3)
    assert set(work["signed"].values()) == set(work["extracted"].values()) == {1}
    toys.assert_same_store(tiny_store, store.path)


def test_a_file_that_changed_after_its_part_ended_is_read_again(scenes, tmp_path, work):
    toys.make_store(scenes, tmp_path / "s.h5", part="1/2")
    Image.new("RGB", (64, 64), "teal").save(scenes / "images/00002.png")
    store = toys.make_store(scenes, tmp_path / "s.h5", part="2/2")
    assert [name for name, count in work["extracted"].items() if count > 1] == ["00002.png"]
    assert_nearly_same(toys.make_store(scenes, tmp_path / "whole.h5").path, store.path)


def assert_nearly_same(one, other):
    """Features differ by rounding where their images were in other batches."""
    first, second = toys.contents(one), toys.contents(other)
    assert first.keys() == second.keys()
    for name, values in first.items():
        same = np.allclose(values, second[name], atol=5e-3) if values.dtype.kind == "f" else values == second[name]
        assert np.all(same), name
    store = FeatureStore(other)
    assert toys.shard_files(other).keys() == {file.name for features in store.sets.values() for file in features.files}


@pytest.mark.parametrize("seed", range(2))
def test_parts_follow_any_change_of_the_folder_and_compute_nothing_twice(seed, scenes, tmp_path, work):
    (scenes / "captions.json").unlink()
    store = toys.make_store(scenes, tmp_path / "s.h5").path
    whole = copy_store(store, "whole")
    random = np.random.default_rng(seed)
    old = random.permutation(sorted((scenes / "images").iterdir()))
    new = sorted(toys.make_scenes(tmp_path / "more", 12, 0, 0, seed=5).glob("images/*"))
    old[0].unlink()
    old[1].rename(scenes / "images/00000-renamed.png")
    old[2].write_bytes(b"junk")
    new[0].rename(old[3])
    for path in new[1:]:
        path.rename(scenes / f"images/{random.integers(36):05}-{path.name}")
    options = {"backbone": "toy:b"} if seed % 2 else {}
    forget(work)
    in_parts(scenes, store, order=random.permutation(3) + 1, **options)
    assert set(work["extracted"].values()) == {1}
    assert len(work["extracted"]) == (45 if options else 12)
    toys.make_store(scenes, whole, **options)
    assert_nearly_same(whole, store)


def test_parts_add_a_batch_without_reading_the_stores_images(store_copy, tmp_path, work):
    more = toys.make_scenes(tmp_path / "more", 20, 0, 0, seed=5)
    whole = copy_store(store_copy, "whole")
    assert add(store_copy, linked(more, "link"), part="2/2") is None
    assert len(add(store_copy, more, part="1/2")) == 56
    assert [counts.total() for counts in work.values()] == [20, 20, 20]
    toys.assert_same_store(add(whole, more).path, store_copy)


def test_parts_add_a_network_to_a_store_without_naming_its_folder(store_copy, work):
    whole = copy_store(store_copy, "whole")
    in_parts(None, store_copy, backbone="toy:b")
    assert work["extracted"].total() == 36
    toys.assert_same_store(toys.make_store(None, whole, backbone="toy:b").path, store_copy)


@pytest.mark.parametrize("parts", [1, 2, 3])
def test_an_interrupted_job_goes_on_in_any_number_of_parts(parts, tiny_scenes, tiny_store, tmp_path, work, monkeypatch):
    written, fill = [], filling.fill_shards

    def fill_once(*arguments):
        if written:
            raise KeyboardInterrupt
        written.append(arguments)
        return fill(*arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(filling, "fill_shards", fill_once)
        toys.make_store(tiny_scenes, tmp_path / "s.h5", concepts=3, part="1/3")
    store = in_parts(tiny_scenes, tmp_path / "s.h5", order=range(parts, 0, -1), concepts=3)
    assert work["extracted"].total() == 36
    toys.assert_same_store(tiny_store, store.path)


def test_a_damaged_shard_of_a_part_is_made_again(tiny_scenes, tiny_store, tmp_path):
    toys.make_store(tiny_scenes, tmp_path / "s.h5", concepts=3, part="1/2")
    os.truncate(min((tmp_path / "s.shards").glob("*.h5")), 100)
    toys.assert_same_store(tiny_store, toys.make_store(tiny_scenes, tmp_path / "s.h5", concepts=3, part="2/2").path)


def test_parts_do_not_empty_a_store_and_their_work_outlasts_the_refusal(store_copy, tmp_path, work):
    other = toys.make_scenes(tmp_path / "other", 20, 0, 0, seed=5)
    with pytest.raises(CapError, match="--prune"):
        in_parts(other, store_copy)
    assert len(FeatureStore(store_copy)) == 36
    forget(work)
    assert len(toys.make_store(other, store_copy, prune=True)) == 20
    assert not work["extracted"]


def test_a_part_stops_at_a_folder_of_unreadable_files(scenes, tmp_path):
    for path in (scenes / "images").iterdir():
        path.write_bytes(b"junk")
    with pytest.raises(CapError, match="20 of 36 images cannot be read"):
        toys.make_store(scenes, tmp_path / "s.h5", part="1/2")


def test_more_shards_cost_no_more_listings(tiny_scenes, tmp_path, monkeypatch):
    listed = Counter()

    def count(function):
        return lambda path=".": listed.update([os.path.basename(str(path))]) or function(path)

    for name in ("listdir", "scandir"):
        monkeypatch.setattr(os, name, count(getattr(os, name)))
    for name, size in (("few", 18), ("many", 2)):
        in_parts(tiny_scenes, tmp_path / f"{name}.h5", order=(1, 2), shard_size=size)
    assert 0 < listed["many.shards"] <= listed["few.shards"] + 2
