"""Real processes, really killed. The clock only chooses the moments; no assertion depends on it."""

import random
import shutil
import signal
import time

import pytest
import toys

KILLS = pytest.mark.parametrize("kills", [2, pytest.param(20, marks=pytest.mark.slow)])


def finish(process):
    process.join(300)
    assert process.exitcode == 0


def killed_and_restarted(start, kills):
    """Runs `start("unbroken")`. Then yields the names of runs that were killed at a random moment and started again."""
    finish(start("warm"))
    began = time.monotonic()
    finish(start("unbroken"))
    span, moments, landed = time.monotonic() - began, random.Random(kills), 0
    for attempt in range(10 * kills):
        process = start(name := f"broken-{attempt}")
        time.sleep(span * (landed + moments.random()) / kills)  # one moment in each stretch of the work
        process.kill()
        process.join()
        if process.exitcode == 0:
            span *= 0.9
            continue
        assert process.exitcode == -signal.SIGKILL
        finish(start(name))
        yield name
        if (landed := landed + 1) == kills:
            return
    pytest.fail("the command kept ending before it could be killed")


@KILLS
def test_killed_extraction_ends_with_the_same_store(kills, start_cap, tiny_scenes, tmp_path):
    def start(name):
        options = toys.EXTRACT | {"concepts": 3, "shard_size": 2}
        return start_cap("extract", tiny_scenes, "--out", tmp_path / f"{name}.h5", *toys.flags(options))

    for name in killed_and_restarted(start, kills):
        toys.assert_same_store(tmp_path / "unbroken.h5", tmp_path / f"{name}.h5")


def training(start_cap, store, folder, **options):
    flags = toys.flags(toys.TRAIN | {"epochs": 3, "scst_epochs": 2, "batch_size": 6})
    return start_cap("train", "han", "--features", store, "--out", folder, "--resume", *flags, **options)


@KILLS
def test_killed_training_ends_with_the_same_weights(kills, start_cap, tiny_store, tmp_path):
    def start(name):
        return training(start_cap, tiny_store, tmp_path / name, save_always=True)  # so that kills also land in saves

    for name in killed_and_restarted(start, kills):
        toys.assert_same_run(tmp_path / "unbroken", tmp_path / name)


def test_ctrl_c_and_sigterm_save_first(start_cap, tiny_store, tmp_path, cap, monkeypatch):
    from cap.train.loop import Phase

    command = ["train", "han", "--features", tiny_store, "--resume", *toys.flags(toys.TRAIN)]
    cap(*command, "--out", "unbroken")
    step, signals = Phase.step, {("xe", 4): signal.SIGINT, ("scst", 0): signal.SIGTERM}

    def interrupted(self, number, *rest):
        if (self.name, number) in signals:
            signal.raise_signal(signals.pop((self.name, number)))
        return step(self, number, *rest)

    monkeypatch.setattr(Phase, "step", interrupted)
    assert "Saved" in cap(*command, fails=True).err
    assert "after 1 xe epochs and 2 steps" in cap(*command, fails=True).err
    assert "after 0 scst epochs and 1 steps" in cap(*command).err
    toys.assert_same_run(tmp_path / "unbroken", tmp_path / "runs/han")


@KILLS
def test_killed_captioning_ends_with_the_same_file(kills, start_cap, tiny_run, tmp_path):
    photographs = toys.make_scenes(tmp_path / "many", 300, 1, 1)

    def start(name):
        return start_cap("caption", photographs, "--run", tiny_run, "--out", tmp_path / f"{name}.jsonl")

    for name in killed_and_restarted(start, kills):
        assert (tmp_path / f"{name}.jsonl").read_text() == (tmp_path / "unbroken.jsonl").read_text()
        assert [path.name for path in tmp_path.glob(f"{name}.*")] == [f"{name}.jsonl"]


def test_commands_at_once_share_the_work_or_are_refused(start_cap, tiny_scenes, tiny_store, tmp_path):
    command = ["extract", tiny_scenes, "--out", tmp_path / "s.h5", *toys.flags(toys.EXTRACT | {"concepts": 3})]
    processes = [start_cap(*command, "--part", part) for part in ("1/2", "2/2", "1/2")]
    for process in processes:
        process.join(300)
    assert sorted(process.exitcode for process in processes) in ([0, 0, 0], [0, 0, 1])
    toys.assert_same_store(tiny_store, tmp_path / "s.h5")


@pytest.mark.slow
def test_a_killed_last_part_ends_with_the_same_store(start_cap, tiny_scenes, tmp_path):
    options = toys.EXTRACT | {"concepts": 3, "shard_size": 2}
    whole = toys.make_store(tiny_scenes, tmp_path / "whole.h5", **options).path
    toys.make_store(tiny_scenes, tmp_path / "first.h5", part="1/2", **options)

    def start(name):
        if not (tmp_path / f"{name}.shards").exists():
            shutil.copytree(tmp_path / "first.shards", tmp_path / f"{name}.shards")
        return start_cap(
            "extract", tiny_scenes, "--out", tmp_path / f"{name}.h5", "--part", "2/2", *toys.flags(options)
        )

    for name in killed_and_restarted(start, 6):
        toys.assert_same_store(whole, tmp_path / f"{name}.h5")
