"""A good model goes only once its replacement is whole, and damage is named."""

import errno
import json
import shlex
import shutil
import signal
from pathlib import Path

import pytest
import toys
from safetensors.torch import load_file, save_file

from cap.core.errors import CapError
from cap.train import train
from cap.train.loop import Phase
from cap.train.stopping import Stopped
from cap.trained.newest import newest_store
from cap.trained.run import Run, open_runs

QUICK = toys.TRAIN | {"epochs": 2, "scst_epochs": 0}


@pytest.fixture(scope="module")
def finished(tiny_store, tmp_path_factory):
    return train("nic", tiny_store, out=tmp_path_factory.mktemp("finished") / "run", **QUICK)


@pytest.fixture
def run(finished, tmp_path):
    return Path(shutil.copytree(finished, tmp_path / "run"))


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*.*") if path.suffix != ".lock"}


def before_step(monkeypatch, wanted, action):
    step = Phase.step

    def patched(phase, number, *rest):
        if number == wanted:
            action()
        return step(phase, number, *rest)

    monkeypatch.setattr(Phase, "step", patched)


def out_of_memory():
    raise MemoryError


def test_a_replacement_that_fails_leaves_the_old_run(run, tiny_store, monkeypatch):
    before = contents(run)
    with pytest.raises(CapError, match="not finite"):
        train("nic", tiny_store, out=run, overwrite=True, **QUICK | {"lr": 1e30, "min_count": 3})
    assert contents(run) == before
    before_step(monkeypatch, 1, out_of_memory)
    with pytest.raises(MemoryError):
        train("updown", tiny_store, out=run, overwrite=True, **QUICK)
    assert contents(run) == before


def test_a_replacement_that_is_stopped_resumes(run, finished, tiny_store, tmp_path, monkeypatch):
    whole = train("updown", tiny_store, out=tmp_path / "whole", **QUICK)
    before_step(monkeypatch, 1, lambda: signal.raise_signal(signal.SIGINT))
    with pytest.raises(Stopped):
        train("updown", tiny_store, out=run, overwrite=True, **QUICK)
    toys.assert_same_run(finished, run)
    toys.assert_same_run(whole, train("updown", out=run, resume=True, overwrite=True))
    assert {path.name for path in run.iterdir()} == {path.name for path in whole.iterdir()}


@pytest.mark.parametrize("name", ["model.safetensors", "resume.safetensors", "xe.safetensors", "vocabulary.json"])
@pytest.mark.parametrize("cut", [False, True])
def test_damage_is_named(name, cut, run, cap):
    whole = (run / name).read_bytes()
    half = len(whole) // 2
    (run / name).write_bytes(whole[:half] + bytes(0 if cut else len(whole) - half))
    assert name in cap("info", run, "--verify", fails=True).err
    assert name in cap("train", "nic", "--out", run, "--resume", fails=True).err


@pytest.mark.parametrize("name", ["model", "resume"])
def test_a_full_disk_is_named_and_resumed_from(name, finished, tiny_store, tmp_path, monkeypatch):
    write = Path.write_bytes

    def full(path, content):
        if name in path.name:
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(path, content)

    with monkeypatch.context() as patch, pytest.raises(CapError, match=rf"{name}.*No space left.*--resume"):
        patch.setattr(Path, "write_bytes", full)
        train("nic", tiny_store, out=tmp_path / "run", **QUICK)
    toys.assert_same_run(finished, train("nic", tiny_store, out=tmp_path / "run", resume=True))


def test_an_epoch_is_saved_before_it_is_printed(tiny_store, tmp_path, monkeypatch):
    saved = []
    monkeypatch.setattr("cap.train.loop.notice", lambda text: saved.append(len(Run(tmp_path / "run").log)))
    train("nic", tiny_store, out=tmp_path / "run", **QUICK)
    assert saved[:2] == [1, 2]


def test_a_store_that_changes_under_a_run_gets_true_advice(tmp_path, monkeypatch, cap):
    scenes = toys.make_scenes(tmp_path / "scenes", 20, 3, 0)
    store = toys.make_store(scenes, tmp_path / "s.h5").path

    def add_an_image():
        shutil.copy(scenes / "images/00000.png", scenes / "images/new.png")
        toys.edit_captions(scenes, lambda records: records.append(records[0] | {"filename": "new.png", "imgid": 99}))
        shutil.copy(scenes / "images/00000.png", scenes / "images/00001.png")  # so that a shard is replaced
        toys.make_store(scenes, store)

    with monkeypatch.context() as patch, pytest.raises(CapError, match=r"have changed since .* --from") as refusal:
        before_step(patch, 4, add_an_image)
        train("nic", store, out=tmp_path / "run", **QUICK | {"epochs": 3})
    cap(*shlex.split(str(refusal.value).rpartition("run: cap ")[2]), *toys.flags(QUICK))
    assert Run(tmp_path / "run-2").config.parent == "../run"


def test_without_overwrite_the_good_run_is_resumed_and_not_the_draft(run, finished, tiny_store, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(Stopped):
        before_step(patch, 1, lambda: signal.raise_signal(signal.SIGINT))
        train("nic", tiny_store, out=run, overwrite=True, **QUICK | {"seed": 1})
    train("nic", out=run, resume=True)
    assert contents(run) == contents(finished)


def test_a_replacement_that_was_killed_halfway_is_completed(run, tiny_store, tmp_path, monkeypatch):
    def killed(new, old):
        if old == run / "model.safetensors":
            raise KeyboardInterrupt
        new.replace(old)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("cap.core.files.rename", killed)
        train("updown", tiny_store, out=run, overwrite=True, **QUICK)
    whole = train("updown", tiny_store, out=tmp_path / "whole", **QUICK)
    toys.assert_same_run(whole, train("updown", out=run, resume=True))


@pytest.mark.parametrize("section", [None, "training", "options"])
@pytest.mark.parametrize("change", ["unknown", "missing"])
def test_a_configuration_has_every_key_and_no_other(section, change, run, tiny_scenes, cap):
    config = json.loads((run / "config.json").read_text())
    table = config[section] if section else config
    if change == "unknown":
        table["novelty"] = 1
    else:
        table.popitem()
    (run / "config.json").write_text(json.dumps(config))
    assert f"{change} key" in cap("caption", tiny_scenes / "images/00000.png", "--run", run, fails=True).err


def test_weights_without_their_checksum_are_refused(run):
    save_file(load_file(run / "model.safetensors"), run / "stripped")
    (run / "stripped").replace(run / "model.safetensors")
    with pytest.raises(CapError, match="checksum"):
        Run(run).weights()


def test_a_copied_run_never_takes_another_store_for_its_own(store_copy, tmp_path):
    run = train("nic", store_copy, out=tmp_path / "run", **QUICK)
    copy = shutil.copytree(run, tmp_path / "elsewhere" / "run")
    toys.make_store(toys.make_scenes(tmp_path / "others", 3, 1, 1, seed=1), tmp_path / "elsewhere" / store_copy.name)
    assert Run(copy).open_store().path == store_copy
    store_copy.unlink()
    with pytest.raises(CapError, match="is not the store"):
        Run(copy).open_store()


def test_the_newest_run_is_no_ablations_row_and_no_draft(finished, tiny_store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert newest_store() is None
    shutil.copytree(finished, "runs/good")
    train("nic", tiny_store, out="runs/table/row", ablation=True, **QUICK)
    shutil.copytree(finished, "runs/good/replacement.partial", copy_function=shutil.copy)
    assert open_runs(None)[0].folder == Path("runs/good")
    assert newest_store() == tiny_store
