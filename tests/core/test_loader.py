import signal
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import toys
from hypothesis import given
from hypothesis import strategies as st

from cap.core.store import FeatureStore, loader, shuffling
from cap.core.store.shards import ShardReader
from cap.train import train
from cap.train.loop import Phase, Stopped
from cap.trained.run import Run

BATCHES = np.split(np.random.default_rng(0).permutation(36), range(4, 36, 4))


@pytest.fixture
def reading(tiny_store, monkeypatch):
    """A loader, and `run`, which checks one pass of it and counts the shards that it opened."""
    store, opens, read = FeatureStore(tiny_store), [], ShardReader.read
    expected = store.read("toy-a", "grid", range(36))
    opened = loader.Loader(store, {"grid": store.sets["toy-a"]}, ["grid", "mean"], torch.device("cpu"))
    monkeypatch.setattr(ShardReader, "read", lambda *arguments: opens.append(1) or read(*arguments))

    def run(batches, **options):
        opens.clear()
        for rows, features in zip(batches, opened.batches(batches, **options), strict=True):
            assert np.array_equal(features.grid, expected[rows])
        return len(opens)

    return SimpleNamespace(loader=opened, run=run)


@given(images=st.integers(1, 3000), runs=st.integers(1, 20), seed=st.integers(0, 99))
def test_a_buffered_order_is_a_permutation_of_few_runs_a_buffer(images, runs, seed):
    buffer = runs * shuffling.RUN
    order = shuffling.buffered_order(images, buffer, np.random.default_rng(seed))
    assert sorted(order) == list(range(images))
    for start in range(0, images, buffer):
        assert (np.diff(np.sort(order[start : start + buffer])) > 1).sum() <= runs + 2
    assert images < 100 or (np.diff(order) == 1).mean() < 0.2


def test_a_buffer_gives_the_same_batches_in_fewer_opens(reading):
    assert reading.run(BATCHES, buffer=36) == 5 < reading.run(BATCHES, buffer=10) < reading.run(BATCHES)
    assert reading.run([], buffer=10) == 0
    assert reading.run([BATCHES[0], BATCHES[0][:0], BATCHES[0]], buffer=4) > 0


def test_a_store_that_fits_the_device_is_read_once(reading, monkeypatch):
    monkeypatch.setattr(loader, "_free_memory", lambda device: 36 * reading.loader.bytes_per_image)
    assert not reading.loader.keep_on_device()
    monkeypatch.setattr(loader, "_free_memory", lambda device: 10**9)
    assert reading.loader.keep_on_device()
    assert reading.run(BATCHES[:3]) > 0
    assert reading.run([*BATCHES, np.arange(36)]) > 0
    assert reading.run(BATCHES[::-1]) == 0


@pytest.mark.parametrize(("room", "most_taken"), [(1, 2), (10**9, 3)])
def test_reading_ahead_is_bounded_in_bytes(room, most_taken, reading, monkeypatch):
    monkeypatch.setattr(loader, "_BYTES_AHEAD", room)
    taken = []
    next(reading.loader.batches(taken.append(rows) or rows for rows in BATCHES))
    assert len(taken) == most_taken


def test_a_store_that_outgrows_memory_is_buffered_and_resumes_exactly_anywhere(tiny_store, tmp_path, monkeypatch):
    options, step = toys.TRAIN | {"scst_epochs": 0, "batch_size": 4}, Phase.step

    def interrupted(phase, number, *arguments):
        if number == 7:
            signal.raise_signal(signal.SIGINT)
        return step(phase, number, *arguments)

    for name, value in {"RUN": 2, "_MIN_BUFFER": 12, "_MAX_BUFFER": 12}.items():
        monkeypatch.setattr(shuffling, name, value)
    with monkeypatch.context() as patch:
        patch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(total=1000))
        whole = train("nic", tiny_store, out=tmp_path / "whole", **options)
        patch.setattr(Phase, "step", interrupted)
        with pytest.raises(Stopped):
            train("nic", tiny_store, out=tmp_path / "run", **options)
    assert Run(whole).config.training.shuffle_buffer == 12
    assert shuffling.choose_buffer(36, 1000) == 0
    toys.assert_same_run(whole, train("nic", out=tmp_path / "run", resume=True))
