import json
import signal

import pytest
import toys
from PIL import Image
from tables import make_table_store

from cap.core.store import FeatureStore
from cap.extract import add
from cap.infer.journal import Journal
from cap.train import train
from cap.train.loop import Phase
from cap.trained.decoding import Ensemble
from cap.trained.run import Run

QUICK = ["--epochs", 2, "--scst-epochs", 1, "--batch-size", 8, "--samples", 2, "--width", 16]


@pytest.fixture(scope="module")
def unlabelled(tmp_path_factory):
    folder = toys.make_scenes(tmp_path_factory.mktemp("unlabelled") / "more", 10, 0, 0, seed=5)
    (folder / "captions.json").unlink()
    return folder


@pytest.fixture
def store(store_copy, unlabelled):
    return add(store_copy, unlabelled)


@pytest.fixture
def distill(cap, tiny_run, store):
    def run(*more, teachers=(tiny_run,), out="small", fails=False):
        return cap("distill", *teachers, "--features", store.path, "--out", out, *QUICK, *more, fails=fails)

    return run


def test_the_student_learns_from_the_teacher_and_is_an_ordinary_run(distill, cap, store, tiny_run, tmp_path):
    before = store.path.read_bytes()
    summary = distill("--json").json
    assert store.path.read_bytes() == before
    assert not (tmp_path / "small.journal").exists()

    student = Run("small")
    rows = store.rows("unlabelled")
    cap("eval", "--run", tiny_run, "--features", store.path, "--split", "unlabelled", "--predictions", "teacher.json")
    best = [result["caption"] for result in json.loads((tmp_path / "teacher.json").read_text())]
    taught = student.teacher_captions.over(store)
    assert [taught.captions(row)[0] for row in rows] == best
    assert len(taught.captioned_rows("train")) == 24 + 10
    assert all(taught.captions(row) == store.captions(row) for row in set(range(len(store))) - set(rows))
    assert student.trained_images.contains(store, rows).all()

    for role, run in (("teacher", tiny_run), ("student", "small")):
        scores = cap("eval", "--run", run, "--features", store.path, "--split", "val", "--metrics", "cider", "--json")
        assert summary[role]["cider"] == pytest.approx(scores.json["scores"]["CIDEr"])
        assert summary[role]["seconds"] > 0

    cap("train", "--resume", "--out", "small", "--scst-epochs", 2)
    assert Run("small").log[-1].epoch == 2
    cap("train", "--from", "small", "--features", store.path, "--out", "next", "--epochs", 1, "--scst-epochs", 0)
    cap("export", "small", "--out", "shipped")
    assert not list((tmp_path / "shipped").rglob("teacher*"))
    assert cap("caption", store.image_path(0), "--run", "shipped").out.strip()


def test_the_same_command_goes_on_after_a_kill_in_either_stage(distill, tmp_path, monkeypatch):
    monkeypatch.setattr(Ensemble, "batch_size", lambda ensemble, settings: 4)
    distill(out="whole")
    add_to_journal, step = Journal.add, Phase.step
    batches = []

    def add_then_die(journal, items):
        add_to_journal(journal, items)
        batches.append(None)
        if len(batches) == 2:
            raise KeyboardInterrupt

    def interrupted(phase, number, *rest):
        if (phase.name, number) == ("xe", 6):
            signal.raise_signal(signal.SIGINT)
        return step(phase, number, *rest)

    monkeypatch.setattr(Journal, "add", add_then_die)
    monkeypatch.setattr(Phase, "step", interrupted)
    distill(fails=True)
    assert "Captioning 2 unlabelled images" in distill(fails=True).err
    last = distill()
    assert "Resuming" in last.err
    assert len(batches) == 3
    assert "validation CIDEr" in last.out
    toys.assert_same_run(tmp_path / "whole", tmp_path / "small")


def test_a_finished_student_is_never_replaced_unasked(distill, tiny_run, store, tmp_path):
    other = train("nic", store.path, out=tmp_path / "other", **toys.TRAIN)
    distill()
    first = Run("small").teacher_captions.teacher
    assert "already holds a run" in distill(fails=True).err
    assert "not a student of this teacher" in distill("--resume", teachers=[other], fails=True).err
    assert "is the teacher" in distill("--overwrite", teachers=["small"], fails=True).err
    distill("--overwrite", teachers=[tiny_run, other])
    assert Run("small").teacher_captions.teacher != first
    train("nic", store.path, out="small", overwrite=True, **toys.TRAIN)
    assert Run("small").teacher_captions is None


def test_no_copy_of_a_held_out_image_is_taught(distill, store, tmp_path):
    (tmp_path / "copies").mkdir()
    for split in ("val", "test"):
        Image.open(store.image_path(store.rows(split)[0])).save(tmp_path / f"copies/{split}.bmp")
    grown = add(store.path, tmp_path / "copies")
    distill()
    held_out = [*grown.rows("val"), *grown.rows("test")]
    assert len(Run("small").teacher_captions.captions) == 10
    assert not Run("small").trained_images.contains(grown, held_out).any()


def test_the_images_that_the_teacher_trained_on_count_as_the_students(cap, tiny_run, tiny_store, unlabelled, tmp_path):
    store = add(toys.make_store(toys.make_scenes(tmp_path / "own", seed=9), tmp_path / "own.h5").path, unlabelled)
    cap("distill", tiny_run, "--features", store.path, "--student", "nic", *QUICK)
    teachers_store = FeatureStore(tiny_store)
    assert Run("runs/student").trained_images.contains(teachers_store, teachers_store.rows("train")).all()


def test_mistakes_are_refused_before_any_work(distill, cap, tiny_run, monkeypatch, tmp_path):
    monkeypatch.setattr(Ensemble, "decode", None)
    assert "has no unlabelled images" in cap("distill", tiny_run, fails=True).err
    assert "as slow as a teacher" in distill("--student", "vlm", fails=True).err
    assert "needs --finetune" in distill("--finetune-lr", 0.1, fails=True).err
    assert "no column" in distill("--context", "absent", fails=True).err
    (tmp_path / "full").mkdir()
    (tmp_path / "full/mine.txt").touch()
    assert "holds other files" in distill(out="full", fails=True).err
    assert not list(tmp_path.glob("*.journal"))


def test_the_student_reads_the_teachers_context(cap, unlabelled, tmp_path):
    store = make_table_store(tmp_path / "table", lambda number, _: {"kind": "ab"[number % 2]}, 8, 3, 0)
    teacher = train("han", store.path, out=tmp_path / "teacher", context="kind", **toys.TRAIN)
    add(store.path, unlabelled)
    assert "cannot read the context" in cap("distill", teacher, "--student", "nic", fails=True).err
    cap("distill", teacher, *QUICK)
    assert Run("runs/student").config.training.context == ("kind",)
