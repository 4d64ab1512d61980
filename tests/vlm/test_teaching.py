import shutil

import toys

from cap.core.store import FeatureStore
from cap.extract import add
from cap.trained.run import Run
from cap.workflows.distillation import distilling


def test_a_vlm_teaches_and_the_students_features_are_added(cap, vlm_run, vlm_store, tmp_path, monkeypatch):
    monkeypatch.setattr(distilling, "STUDENT_FEATURES", {"backbone": "toy:a", "detector": "none", "concepts": 0})
    unlabelled = toys.make_scenes(tmp_path / "more", 4, 0, 0, seed=5)
    (unlabelled / "captions.json").unlink()
    shutil.copytree(vlm_store.folder, tmp_path / vlm_store.folder.name)
    store = add(shutil.copy(vlm_store.path, tmp_path), unlabelled)
    said = cap("distill", vlm_run, "--json", "--features", store.path, "--epochs", 1, "--scst-epochs", 0, "--width", 16)
    assert Run("runs/student").config.networks["grid"].model == "toy:a"
    backbone = 24 * (3 * 16 * 16 + 1)
    assert said.json["student"]["parameters"] == Run("runs/student").config.parameters + backbone
    assert FeatureStore(store.path).index.splits == store.index.splits
    cap("eval", "--run", vlm_run, "--features", store.path, "--split", "val", "--metrics", "cider")
