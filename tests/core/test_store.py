import multiprocessing
import os
import shutil
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor

import h5py
import numpy as np
import pytest
import torch
import toys
from hypothesis import given
from hypothesis import strategies as st

from cap.core.errors import CapError
from cap.core.prefetch import prefetched
from cap.core.store import FeatureStore
from cap.core.store.codecs import COMPRESSIONS
from cap.core.store.loader import Loader
from cap.core.store.shards import ShardReader, writing_shard


def test_plain_h5py_reads_the_documented_paths(tiny_store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    found, store = toys.contents(tiny_store), FeatureStore(tiny_store)
    assert [name.decode() for name in found["images/split"]] == ["train"] * 24 + ["val"] * 6 + ["test"] * 6
    assert found["images/id"].tolist() == found["images/file"].tolist()  # these images have no integer ids
    assert [found["captions/text"][row].decode() for row in found["captions/image"]] == store.index.caption_texts
    shapes = {name.removeprefix("features/"): each.shape[1:] for name, each in found.items() if "features/" in name}
    assert shapes == {
        "toy-a/grid": (9, 24),
        "toy-a/global": (24,),
        "toy/objects": (4, 6),
        "toy/boxes": (4, 4),
        "toy/scores": (4,),
        "toy/labels": (4,),
        "toy/count": (),
        "concepts-toy-a/concepts": (3,),
        "concepts-toy-a/scores": (3,),
        "concepts-toy-a/embeddings": (3, 512),
    }
    rows = np.random.default_rng(0).integers(36, size=50)
    for name in shapes:
        assert np.array_equal(store.read(*name.split("/"), rows), found[f"features/{name}"][rows])
    assert found["features/toy-a/grid"].dtype == np.float16
    assert np.allclose(found["features/toy-a/grid"].astype("f").mean(1), found["features/toy-a/global"], atol=5e-3)


@pytest.mark.parametrize("compression", COMPRESSIONS)
@given(zeros=st.lists(st.sampled_from([0.0, 0.5, 0.95, 1.0]), min_size=1, max_size=3), seed=st.integers(0, 99))
def test_every_compression_is_lossless_for_us_and_for_h5py(tmp_path, compression, zeros, seed):
    import hdf5plugin  # noqa: F401  (registers LZ4 and Zstd, as a user's own script would)

    random = np.random.default_rng(seed)
    bits = [random.integers(1 << 16, size=(7, 33)) * (random.random((7, 33)) >= share) for share in zeros]
    grids, order = np.array(bits, np.uint16).view(np.float16), random.permutation(len(zeros))
    with writing_shard(tmp_path / "shard", len(zeros) + 2, compression) as writer:
        writer.put(order.tolist(), {"grid": grids[order]})
    out, rows = np.empty_like(grids), np.arange(len(zeros))
    ShardReader(writer.path).read(rows, {"grid": out}, rows)
    with h5py.File(writer.path) as file:
        assert out.tobytes() == file["grid"][:].tobytes() == grids.tobytes()


def test_the_default_compresses_only_sparse_features_and_needs_no_plugin(tmp_path):
    dense = np.random.default_rng(0).random((1, 49, 512)).astype(np.float16)
    with writing_shard(tmp_path / "shard", 2, "auto") as writer:
        writer.put([0, 1], {"grid": np.concatenate([dense, dense * (dense > 0.93)])})
    sizes = ShardReader(writer.path).arrays["grid"].extents[:, 1]
    assert sizes[0] == dense.nbytes
    assert sizes[1] < dense.nbytes / 5
    with h5py.File(writer.path) as file:
        assert file["grid"].compression == "gzip"


def test_a_store_can_be_moved_renamed_and_read_only(tiny_store, store_copy, tmp_path):
    expected, moved = toys.contents(tiny_store)["features/toy-a/grid"], tmp_path / "100% moved"
    moved.mkdir()
    for path in (store_copy, store_copy.with_suffix(".shards")):
        shutil.move(path, moved)
    assert np.array_equal(toys.contents(moved / "scenes.h5")["features/toy-a/grid"], expected)
    for suffix in (".h5", ".shards"):
        (moved / f"scenes{suffix}").rename(moved / f"other{suffix}")
    for path in moved.rglob("*"):
        path.chmod(0o555)
    before = {path: path.stat().st_mtime_ns for path in moved.rglob("*")}
    assert np.array_equal(FeatureStore(moved / "other.h5").read("toy-a", "grid", range(36)), expected)
    assert before == {path: path.stat().st_mtime_ns for path in moved.rglob("*")}


def test_a_percent_sign_in_the_name_does_not_blank_the_features(tiny_scenes, tmp_path):
    store = toys.make_store(tiny_scenes, tmp_path / "50%b.h5", detector="none")
    assert np.array_equal(toys.contents(store.path)["features/toy-a/grid"], store.read("toy-a", "grid", range(36)))


def test_a_missing_shard_is_named_and_is_nan_for_h5py(store_copy):
    store = FeatureStore(store_copy)
    for features in store.sets.values():
        (store.folder / features.shards[1].name).unlink()
    with pytest.raises(CapError, match=store.sets["toy-a"].shards[1].name):
        store.read("toy-a", "grid", [9])
    found = toys.contents(store_copy)
    assert np.isnan(found["features/toy-a/grid"][8:16]).all()
    assert (found["features/toy/count"][8:16] == -1).all()


def test_a_newer_format_and_other_files_are_refused(store_copy, tmp_path):
    with h5py.File(store_copy, "r+") as file:
        file.attrs["format_version"] = 3
    with pytest.raises(CapError, match=r"version 3, and this cap reads 2"):
        FeatureStore(store_copy)
    h5py.File(tmp_path / "other.h5", "w").close()
    (tmp_path / "text.h5").write_text("hello")
    for name, cause in (("other.h5", "not a store"), ("text.h5", "cannot be read"), ("none.h5", "no feature store")):
        with pytest.raises(CapError, match=cause):
            FeatureStore(tmp_path / name)


def test_karpathy_names_only_karpathys_split(scenes, tmp_path):
    (scenes / "captions.json").unlink()
    store = toys.make_store(scenes, tmp_path / "plain.h5", concepts=3)
    assert (store.describe()["splits"], store.describe()["captions"]) == ({"test": 36}, 0)
    with pytest.raises(CapError, match="Use --split test"):
        store.rows("karpathy-test")


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_other_processes_read_the_same_rows_at_once(tiny_store, method):
    if method not in multiprocessing.get_all_start_methods():
        pytest.skip(f"no {method} here")
    store, rows = FeatureStore(tiny_store), [[35, 0, 17], [4, 4, 20]]
    expected = [store.read("toy-a", "grid", each) for each in rows]
    with ProcessPoolExecutor(2, multiprocessing.get_context(method)) as pool:
        assert np.array_equal(list(pool.map(store.read, ["toy-a"] * 2, ["grid"] * 2, rows)), expected)


@pytest.mark.skipif(os.name != "posix", reason="needs an open-file limit")
def test_more_shards_than_open_files(tiny_scenes, tiny_store, tmp_path):
    store = toys.make_store(tiny_scenes, tmp_path / "many.h5", detector="none", shard_size=1)
    script = (
        "import resource, sys; from cap.core.store import FeatureStore;"
        "resource.setrlimit(resource.RLIMIT_NOFILE, (12, 12));"
        "sys.stdout.buffer.write(FeatureStore(sys.argv[1]).read('toy-a', 'grid', range(36)).tobytes())"
    )
    read = subprocess.run([sys.executable, "-c", script, store.path], check=True, capture_output=True).stdout
    assert read == store.read("toy-a", "grid", range(36)).tobytes()


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_the_loader_gives_the_rows_asked_for(tiny_store, device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("no GPU")
    store, found = FeatureStore(tiny_store), toys.contents(tiny_store)
    sets = {features.kind: features for features in store.sets.values()}
    batches = np.split(np.random.default_rng(0).permutation(36), [5, 10, 30])
    loader = Loader(store, sets, ["grid", "count"], torch.device(device))
    for rows, features in zip(batches, loader.batches(batches), strict=True):
        assert features.tensors().keys() == {"grid", "count"}
        assert np.array_equal(features.grid.cpu(), found["features/toy-a/grid"][rows])
        assert np.array_equal(features.count.cpu(), found["features/toy/count"][rows])


def test_prefetching_keeps_order_and_a_bounded_lead():
    taken = []
    items = (taken.append(number) or number for number in range(100))
    for number, result in enumerate(prefetched(lambda x: x * x, items, threads=4, ahead=3)):
        assert result == number**2
        assert len(taken) <= number + 4
