import shutil
from pathlib import Path

import pytest
import toys

from cap.core.store import FeatureStore
from cap.extract import add
from cap.trained.run import Run
from cap.workflows.distillation import distilling, trial
from cap.workflows.distillation.teacher import Teacher


@pytest.fixture
def store(vlm_store, tmp_path, monkeypatch):
    monkeypatch.setattr(distilling, "STUDENT_FEATURES", {"backbone": "toy:a", "detector": "none", "concepts": 0})
    unlabelled = toys.make_scenes(tmp_path / "more", 4, 0, 0, seed=5)
    (unlabelled / "captions.json").unlink()
    shutil.copytree(vlm_store.folder, tmp_path / vlm_store.folder.name)
    return add(shutil.copy(vlm_store.path, tmp_path), unlabelled)


@pytest.fixture
def distill(cap, vlm_run, store):
    def run(*more, fails=False):
        quick = ["--epochs", 1, "--scst-epochs", 0, "--width", 16]
        return cap("distill", vlm_run, "--json", "--features", store.path, *quick, *more, fails=fails)

    return run


def give_scores(monkeypatch, teacher, alone):
    monkeypatch.setattr(trial, "validation_cider", lambda runs, *_: teacher if runs[0].config.pretrained else alone)


def test_a_vlm_teaches_and_the_students_features_are_added(distill, cap, vlm_run, store):
    said = distill()
    assert Run("runs/student").config.networks["grid"].model == "toy:a"
    backbone = 24 * (3 * 16 * 16 + 1)
    assert said.json["student"]["parameters"] == Run("runs/student").config.parameters + backbone
    assert FeatureStore(store.path).index.splits == store.index.splits
    scored = cap("eval", "--run", vlm_run, "--features", store.path, "--split", "val", "--metrics", "cider", "--json")
    assert said.json["teacher"]["cider"] == pytest.approx(scored.json["scores"]["CIDEr"])
    assert said.json["teacher"]["cider"] > said.json["alone"]["cider"]
    assert f"unlabelled images with {vlm_run}" in said.err
    assert "too few to learn" not in said.err.split("unlabelled images with")[0]
    assert [path.name for path in Path("runs").iterdir()] == ["student"]


def test_a_light_decoder_on_few_captions_points_to_the_vlm_features_that_are_there(cap, vlm_store):
    said = cap("train", "han", "--features", vlm_store.path, "--epochs", 1, "--scst-epochs", 0, "--width", 16)
    assert f"To train it: `cap train vlm --features {vlm_store.path}`" in said.err


def test_the_student_alone_teaches_if_it_is_better_and_survives_a_kill(distill, monkeypatch):
    def killed(*_):
        raise KeyboardInterrupt

    give_scores(monkeypatch, teacher=1.0, alone=2.0)
    with monkeypatch.context() as patch:
        patch.setattr(Teacher, "caption", killed)
        distill("--lr", 0.1, fails=True)
        assert "Resuming" not in distill(fails=True).err  # it had other settings
    give_scores(monkeypatch, teacher=None, alone=None)  # the journal has them
    said = distill()
    assert "Resuming runs/student.alone" in said.err
    assert "unlabelled images with runs/student.alone" in said.err
    assert (said.json["teacher"]["cider"], said.json["alone"]["cider"]) == (1.0, 2.0)
    assert "Resuming runs/student " in distill("--resume").err


def test_a_users_run_in_the_place_of_the_trial_is_left_alone(distill, tiny_run):
    shutil.copytree(tiny_run, "runs/student.alone")
    assert "is in the way" in distill(fails=True).err
    assert Run("runs/student.alone").has_model
