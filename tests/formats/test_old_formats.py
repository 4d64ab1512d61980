"""Stores and runs of every format version must open whole. Run as a script, this writes the current version's."""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
import torch

sys.path.insert(0, str(Path(__file__).parents[1]))
import toys

from cap.core.store import FeatureStore, index
from cap.extract import concepts
from cap.infer import Captioner
from cap.models.light.han.model import Han
from cap.train import train
from cap.trained import config
from cap.trained import run as runs

HERE = Path(__file__).parent
MODELS = {
    "han": {},
    "cnn": {"layers": 2, "hidden": 8, "project": 8},
    "nic": {},
    "transformer": {"layers": 1, "heads": 2},
}


def observe(folder):
    """What a user sees of the store and the runs."""
    store = FeatureStore(folder / "scenes.h5")
    store.check(list(store.sets.values()), checksums=True)
    arrays = [(name, array) for name, features in store.sets.items() for array in features.arrays]
    sums = {"/".join(pair): float(store.read(*pair, range(len(store))).sum(dtype=np.float64)) for pair in arrays}
    photograph = folder / "scenes" / store.index.files[0]
    found = {name: Captioner.load(folder / name, precision="fp32").candidates([photograph])[0][0] for name in MODELS}
    scores = {name: score for name, (_, score) in found.items()}
    return {
        "captions": store.index.caption_texts,
        "written": [text for text, _ in found.values()],
        "numbers": sums | scores,
    }


def test_the_current_versions_have_an_archive():
    assert (HERE / f"store-{index.FORMAT_VERSION}-run-{config.FORMAT_VERSION}.zip").exists()


@pytest.mark.parametrize("archive", sorted(HERE.glob("*.zip")), ids=lambda path: path.stem)
def test_they_open_caption_resume_and_grow(archive, tmp_path):
    shutil.unpack_archive(archive, tmp_path)
    found, expected = observe(tmp_path), json.loads((tmp_path / "expected.json").read_text())
    assert found == expected | {"numbers": pytest.approx(expected["numbers"], abs=0.02)}
    assert len(runs.Run(train("han", out=tmp_path / "han", resume=True, scst_epochs=2)).log) == 4
    before = toys.shard_files(tmp_path / "scenes.h5")
    toys.make_store(tmp_path / "scenes", tmp_path / "scenes.h5", backbone="toy:b")
    assert before.items() < toys.shard_files(tmp_path / "scenes.h5").items()


def test_the_best_recipe_keeps_the_architecture_of_a_released_run(tmp_path):
    shutil.unpack_archive(HERE / "store-1-run-1.zip", tmp_path)
    quick = {"recipe": "best", "scst_epochs": 1}
    child = train("han", tmp_path / "scenes.h5", out=tmp_path / "child", start_from=tmp_path / "han", epochs=0, **quick)
    resumed = train("han", out=tmp_path / "han", resume=True, **quick)
    for run in (child, resumed):
        options = Han.Options.pick(runs.Run(run).config.options)
        assert (options.spare_slots, options.retrieval) == (True, False)


def write_archive(folder):
    fit = concepts._fit

    @torch.no_grad()
    def pruned(predictor):  # mostly zeros, so that the archive stays small
        for weight in predictor.parameters():
            weight[16:] = 0
            weight[..., 24:] = 0
        return predictor

    concepts._fit = lambda *arguments: pruned(fit(*arguments))
    store = toys.make_store(toys.make_scenes(folder / "scenes", 8, 2, 1), folder / "scenes.h5", concepts=3)
    for name, options in MODELS.items():
        run = train(name, store.path, out=folder / name, **toys.TRAIN | options | {"width": 4, "precision": "fp32"})
        shutil.rmtree(run / "tensorboard", ignore_errors=True)
    (folder / "expected.json").write_text(json.dumps(observe(folder)))
    shutil.make_archive(str(HERE / f"store-{index.FORMAT_VERSION}-run-{config.FORMAT_VERSION}"), "zip", folder)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        write_archive(Path(scratch))
