"""Stores of every format version open whole and can be extended.

Run as a script, this writes an archive with whichever cap is on the path: `python test_old_stores.py NAME`.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

sys.path.append(str(Path(__file__).parents[1]))
import batches
import toys

from cap.core.files import digest
from cap.core.store import FeatureStore

FOLDER = Path(__file__).with_name("stores")
ARCHIVES = sorted(path.stem for path in FOLDER.glob("*.zip"))


def observe(store):
    """What every version can tell of a store."""
    index = store.index
    files = {"grid": [file.name for file in store.sets["toy-a"].files]}
    return {
        "images": {file: [index.splits[row], store.captions(row)] for row, file in enumerate(index.files)},
        "sums": store.read("toy-a", "grid", range(len(store))).sum(axis=(1, 2), dtype=np.float64).tolist(),
        "content": digest([files, index.splits, index.caption_images.tolist(), index.caption_texts]),
    }


def write_archive(name):
    """The captions lie outside the folder, and one image is unreadable."""
    with tempfile.TemporaryDirectory() as place:
        folder = Path(place)
        table = batches.write_table(
            folder / "notes.csv", batches.make_batch(folder / "photos", range(20), captioned=False)
        )
        (folder / "photos/7.png").write_bytes(b"junk")
        options = toys.EXTRACT | {"shard_size": 16}
        store = toys.extract(folder / "photos", out=folder / "s.h5", annotations=[table], **options)
        (folder / "expected.json").write_text(json.dumps(observe(store)))
        for cache in (folder / "s.shards").glob("*.json"):
            cache.unlink()
        shutil.make_archive(str(FOLDER / name), "zip", folder)


@pytest.fixture(params=ARCHIVES)
def expected(request, tmp_path, monkeypatch):
    shutil.unpack_archive(FOLDER / f"{request.param}.zip", tmp_path)
    monkeypatch.chdir(tmp_path)
    return json.loads(Path("expected.json").read_text())


def assert_keeps(expected):
    store = FeatureStore("s.h5")
    found = {key: [store.index.splits[row], store.captions(row)] for row, key in enumerate(store.index.ids)}
    assert expected["images"].items() <= found.items()
    assert observe(store)["sums"][:19] == expected["sums"]
    return store


def test_the_current_version_has_an_archive():
    from cap.core.store.index_file import FORMAT_VERSION

    assert f"version-{FORMAT_VERSION}" in ARCHIVES


def test_a_store_opens_whole_and_is_not_rewritten(expected):
    before = Path("s.h5").read_bytes()
    store = FeatureStore("s.h5")
    store.check(list(store.sets.values()), checksums=True)
    assert observe(store) == expected
    assert store.content_hash({"grid": store.sets["toy-a"]}) == expected["content"]
    assert [image["file"] for image in store.describe()["skipped"]] == ["7.png"]
    assert Path("s.h5").read_bytes() == before


def test_extracting_again_keeps_everything_and_loads_no_network(expected, cap, monkeypatch):
    monkeypatch.setattr("cap.extract.sets.load_network", None)
    cap("extract", "photos", "--out", "s.h5")
    assert_keeps(expected)
    cap("extract", "photos", "--out", "s.h5", "--annotations", "notes.csv", "--val-share", 0.3)
    assert len(assert_keeps(expected)) == 19


def test_a_batch_can_be_added_and_a_correction_lasts(expected, cap):
    before = FeatureStore("s.h5")
    batches.make_batch("new", range(100, 104))
    cap("add", "s.h5", "new")
    store = assert_keeps(expected)
    assert len(store) == 23
    if before.index.sources[0].flags is None:
        assert store.training_rows_at(expected["content"]).tolist() == before.rows("train").tolist()
    assert store.training_rows_at("0" * 12) is None

    batches.write_table("fix.csv", [{"image": "3.png", "caption": "A corrected caption."}])
    cap("add", "s.h5", "photos", "--annotations", "fix.csv")
    cap("extract", "photos", "--out", "s.h5", "--annotations", "notes.csv")
    expected["images"]["3.png"][1] = ["A corrected caption."]
    assert len(assert_keeps(expected)) == 23


def test_other_captions_that_happen_to_be_found_replace_nothing(expected, cap):
    batches.write_table(
        "photos/old.csv", [{"image": name, "caption": "Some old words."} for name in expected["images"]]
    )
    cap("extract", "photos", "--out", "s.h5", fails=None)
    assert_keeps(expected)


if __name__ == "__main__":
    write_archive(sys.argv[1])
