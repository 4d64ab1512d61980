"""How long `vlm` trains, and when it validates."""

import pytest

from cap.models.pretrained.defaults import formulaic_defaults, shared_phrases, training_defaults
from cap.models.registry import find_decoder
from cap.train import train
from cap.train.defaults import default_settings
from cap.trained.run import Run


@pytest.mark.parametrize(("images", "steps"), [(24, 48), (50, 100), (100, 100), (200, 100)])
def test_a_small_set_gets_its_steps_from_small_batches_and_not_from_more_epochs(images, steps):
    defaults = training_defaults(images)
    assert defaults["epochs"] == defaults["validate_every"] == 2
    assert defaults["epochs"] * images / defaults["batch_size"] == steps


def test_only_the_untuned_model_and_the_last_epoch_are_validated(vlm_store, tmp_path):
    run = Run(train("vlm", vlm_store.path, out=tmp_path / "run", batch_size=12, max_words=4, precision="fp32"))
    assert [record.epoch for record in run.log] == [0, 2]


@pytest.mark.parametrize(
    ("captions", "share"),
    [
        (["There is a piece of farmland.", "there is a piece of farmland"], 1),
        (["There is a piece of farmland.", "There is a piece of desert."], 0.5),
        (["A dog runs on the beach.", "Two men sit on the beach."], 0),
        (["go on and on and on and on and on"], 0),
        (["Red shoe", "Red shoe"], 0),
        (["一个小女孩在草地上跑", "一个小女孩在海边玩沙子"], 0),
        (["这是一片绿色的农田", "这是一片绿色的农场"], 0.5),
    ],
)
def test_a_phrase_is_shared_only_if_another_caption_has_it(captions, share):
    assert shared_phrases(captions) == share


@pytest.mark.parametrize(("images", "epochs"), [(50, 6), (400, 6), (800, 3), (1200, 2), (50_000, 1)])
def test_formulaic_captions_get_more_epochs_and_never_fewer(images, epochs):
    assert formulaic_defaults(["There is a piece of farmland."] * 2, images)["epochs"] == epochs
    assert epochs >= training_defaults(images)["epochs"]
    assert not formulaic_defaults(["A dog runs on the beach.", "Two men sit on the beach."], images)


def test_the_stores_captions_set_the_epochs(vlm_store, monkeypatch):
    monkeypatch.setattr(type(vlm_store), "captions", lambda store, row: ["There is a piece of farmland."])
    settings = default_settings(find_decoder("vlm"), vlm_store)
    assert settings["epochs"] == settings["validate_every"] == 6
