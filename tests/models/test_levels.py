from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
import toys

from cap.core.store import FeatureStore
from cap.models import check_decoder
from cap.models.checks import random_inputs
from cap.models.derived.retrieved import NEIGHBOURS, Retrieved
from cap.models.registry import DECODERS
from cap.text.tokenizers import END, Words
from cap.train import train
from cap.trained.run import Run


@pytest.mark.parametrize("name", ["han", "transformer"])
def test_the_levels_keep_the_interface_with_retrieval_and_spare_slots(name):
    check_decoder(DECODERS[name], width=16, retrieval=True, spare_slots=True)


def test_without_spare_slots_boxes_and_concepts_get_all_the_attention():
    shapes, features = random_inputs()
    model = DECODERS["han"](shapes, DECODERS["han"].Options(width=8)).eval()
    memory = model.encode_images(features)
    model.step(memory, model.start(memory), torch.zeros(3, dtype=torch.long))
    assert memory.shown["objects"].sum(dim=1).tolist() == pytest.approx([0, 1, 1])  # the first image has no box
    assert memory.shown["concepts"].sum(dim=1).tolist() == pytest.approx([1, 1, 1])


@pytest.mark.parametrize("name", ["han", "updown", "transformer"])
def test_only_the_papers_recipe_has_spare_slots(name):
    decoder = DECODERS[name]
    assert not any(decoder.defaults(images).get("spare_slots", decoder.Options().spare_slots) for images in (10, 10**6))
    assert {recipe for recipe, values in decoder.recipes.items() if values.get("spare_slots")} <= {"paper"}


def test_training_logs_the_shares_and_names_a_level_that_is_unused(tiny_store, cap, monkeypatch):
    options = toys.TRAIN | {"epochs": 1, "scst_epochs": 0}
    shares = Run(train("han", tiny_store, out="paper", spare_slots=True, **options)).log[0].attention
    assert shares["patches"] == pytest.approx(1, abs=0.01)
    assert 0 < shares["objects"] < 0.99
    assert 0 < shares["concepts"] < 0.99
    monkeypatch.setattr("cap.train.validation.Validation._attention", lambda *_: {"objects": 0.001, "concepts": 0.5})
    assert (
        "objects 0% (unused), concepts 50% (" in cap("train", "han", "--features", tiny_store, *toys.flags(options)).err
    )


@pytest.mark.parametrize("images", [3, 12])
def test_retrieval_finds_the_nearest_training_images_but_never_the_image_itself(images, tmp_path):
    scenes = toys.make_scenes(tmp_path / "scenes", images, 2, 1)
    toys.edit_captions(scenes, lambda all: [one.update(sentences=[{"raw": f"w{i}"}]) for i, one in enumerate(all)])
    store = toys.make_store(scenes, tmp_path / "s.h5", detector="none")
    tokenizer, train_rows = Words.fit(store.index.caption_texts), store.rows("train")
    fitted, values = Retrieved.fit(store, {"grid": store.sets["toy-a"]}, tokenizer)
    means = store.read("toy-a", "global", range(len(store))).astype(np.float64)
    centred = means - means[train_rows].mean(axis=0)
    centred /= np.linalg.norm(centred, axis=1, keepdims=True)
    for row in range(len(store)):
        others = sorted(
            (other for other in train_rows if other != row), key=lambda other: -centred[row] @ centred[other]
        )
        expected = [tokenizer.encode(store.captions(other)[0])[0] for other in others] + [END] * NEIGHBOURS
        assert values[row, :, 0].tolist() == expected[:NEIGHBOURS]
    held_out = store.rows("val")
    assert np.array_equal(fitted(torch.tensor(means[held_out])), values[held_out])


def test_retrieval_is_blind_to_an_images_whole_group():
    means = np.random.default_rng(0).normal(size=(6, 8)).repeat(2, axis=0)
    means += np.random.default_rng(1).normal(scale=0.01, size=means.shape)  # each image beside its re-saved copy
    store = mock.MagicMock(groups=np.arange(12) // 2, captions=lambda row: [f"w{row // 2}"])
    store.__len__.return_value = 12
    store.captioned_rows.return_value = np.arange(12)
    store.read = lambda _set, _array, rows: means[rows]
    tokenizer = Words.fit([f"w{group}" for group in range(6)])
    _, values = Retrieved.fit(store, {"grid": mock.Mock()}, tokenizer)
    for row in range(12):
        assert {END, *tokenizer.encode(f"w{row // 2}")}.isdisjoint(values[row, :, 0])


@pytest.mark.parametrize(
    ("name", "kinds", "levels"),
    [
        ("han", {"grid", "objects", "concepts"}, None),
        ("han", {"grid", "concepts"}, "patch,text"),
        ("transformer", {"grid"}, "patch"),
        ("m2", {"objects"}, "object"),
        ("updown", {"grid", "objects"}, None),
        ("updown", {"objects", "concepts"}, "object"),
    ],
)
def test_the_default_levels_are_those_that_the_store_has(name, kinds, levels):
    assert DECODERS[name].for_features(kinds).get("levels") == levels


def test_a_run_with_retrieval_captions_without_its_store(store_copy, cap):
    cap("train", "han", "--features", store_copy, "--retrieval", *toys.flags(toys.TRAIN))
    cap("eval", "--split", "val", "--metrics", "cider", "--predictions", "p.json")
    cap("export", "runs/han", "--out", "model", "--with-captions")
    assert "hold a caption" in Path("model/README.md").read_text("utf-8")
    store = FeatureStore(store_copy)
    image = store.image_path(store.rows("val")[0])
    store_copy.unlink()
    assert cap("caption", image, "--explain", "pictures", "--json").json[0]["caption"] in open("p.json").read()  # noqa: SIM115
