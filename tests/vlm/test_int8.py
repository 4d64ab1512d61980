"""Tuning and captioning with the frozen weights in int8, and the cheap validation of a pretrained decoder."""

import numpy as np
import pytest
import torch
import toys
from torch.nn import functional as F

from cap.core.errors import CapError
from cap.evaluate.runs import evaluate
from cap.infer import Captioner
from cap.models.captions import Captions
from cap.models.quantising import quantised
from cap.native import int8
from cap.train import train
from cap.train.objectives import caption_loss
from cap.train.validation import judge_epoch
from cap.trained.loading import RunSettings, load_for_store
from cap.trained.log import EpochRecord, Log
from cap.trained.run import Run

CPU = torch.device("cpu")
QUICK = {"epochs": 2, "lr": 0.02, "rank": 2, "max_words": 6, "batch_size": 6}
needs_int8 = pytest.mark.skipif(not int8.has_native_int8(CPU), reason="needs AVX2")


@pytest.fixture(autouse=True)
def narrow_layers_too(monkeypatch):
    monkeypatch.setattr(int8, "_NARROWEST", 16)


def loss_and_gradients(model, features):
    words = np.random.default_rng(0).integers(300, size=(4, 5))
    captions = Captions.of(words, np.array([5, 3, 4, 2]), np.ones(4), special=model.shapes.special)
    loss = caption_loss(model, model.encode_images(features), captions)
    return loss.item(), torch.autograd.grad(loss, [weight for weight in model.parameters() if weight.requires_grad])


@needs_int8
def test_the_loss_and_every_gradient_are_close_to_pefts(vlm_run, vlm_store, monkeypatch):
    monkeypatch.setattr("cap.models.pretrained.model.Vlm.finish_training", lambda model: None)
    trained, loader = load_for_store(Run(vlm_run), vlm_store, RunSettings(), CPU)
    model, features = trained.decoder, next(loader.batches([np.arange(2)]))
    plain_loss, plain_gradients = loss_and_gradients(model, features)
    model.quantise_frozen_layers()
    loss, gradients = loss_and_gradients(model, features)
    assert loss != plain_loss
    assert loss == pytest.approx(plain_loss, rel=0.02)
    for gradient, plain in zip(gradients, plain_gradients, strict=True):
        assert F.cosine_similarity(gradient.flatten(), plain.flatten(), dim=0) > 0.95
        assert gradient.norm().item() == pytest.approx(plain.norm().item(), rel=0.2)
    with quantised(model):
        pass
    assert loss_and_gradients(model, features)[0] == loss  # validation leaves the training layers as they were


@needs_int8
def test_validation_in_int8_gives_what_eval_gives(vlm_store, tmp_path):
    run = Run(train("vlm", vlm_store.path, out=tmp_path / "run", precision="int8", **QUICK | {"epochs": 6}))
    assert run.config.machine.precision == "int8"
    assert run.log.kept.val_loss < run.log.untuned.val_loss
    scores = evaluate(run.folder, split="val", metrics="cider", precision="int8")
    assert scores.scores["CIDEr"] == pytest.approx(run.log.kept.val_cider)


@needs_int8
def test_a_run_and_a_store_in_int8_go_on_where_the_hardware_lacks_it(tiny_vlm, tmp_path, monkeypatch, cap):
    scenes = toys.make_scenes(tmp_path / "scenes", 4, 2, 0)
    networks = {"backbone": "vlm:tiny/smol", "weights": tiny_vlm, "detector": "none", "precision": "int8"}
    store = toys.make_store(scenes, tmp_path / "s.h5", **networks)
    run = train("vlm", store.path, out=tmp_path / "run", precision="int8", **QUICK)
    monkeypatch.setattr(int8, "processor_flags", frozenset)
    monkeypatch.setattr(int8.Int8Linear, "__init__", None)
    cap("train", "--resume", "--out", run, "--epochs", 3)
    assert Run(run).log[-1].epoch == 3
    assert cap("caption", store.image_path(0), "--run", run).out.strip()
    cap("add", store.path, toys.make_scenes(tmp_path / "more", 2, 0, 0, seed=1))
    assert cap("info", store.path, "--json").json["images"] == 8


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (set(), False),
        ({"avx2"}, True),
        ({"avx2", "avx512f"}, False),
        ({"avx2", "avx512f", "avx512_vnni"}, True),
        ({"avx2", "avx512f", "avx512_vnni", "amx_int8"}, True),
    ],
)
def test_int8_is_the_default_where_it_is_fastest(flags, expected, monkeypatch):
    monkeypatch.setattr(int8, "processor_flags", lambda: flags)
    monkeypatch.setattr(int8, "has_amx", lambda: True)
    monkeypatch.setattr(int8, "_load_kernels", lambda name: int8.Kernels(None))
    assert (int8.choose_inference_precision("auto", CPU, suits_int8=True) == "int8") == expected
    assert int8.choose_inference_precision("auto", CPU) != "int8"
    monkeypatch.setattr(int8, "_load_kernels", lambda name: "no compiler")
    assert int8.choose_inference_precision("auto", CPU, suits_int8=True) != "int8"


def test_int8_is_not_the_default_where_bfloat16_has_amx_and_int8_does_not(monkeypatch):
    monkeypatch.setattr(int8, "processor_flags", lambda: {"avx2", "avx512f", "avx512_vnni", "amx_int8"})
    monkeypatch.setattr(int8, "has_amx", lambda: True)
    monkeypatch.setattr(int8, "_load_kernels", lambda name: "too old" if name == "amx.c" else int8.Kernels(None))
    assert int8.choose_inference_precision("auto", CPU, suits_int8=True) != "int8"


def test_a_light_decoder_cannot_train_in_int8(tiny_store, tmp_path):
    with pytest.raises(CapError, match="only frozen layers"):
        train("han", tiny_store, out=tmp_path / "run", precision="int8")


def test_the_untuned_model_is_scored_on_a_sample(vlm_store, tmp_path, monkeypatch, cap):
    monkeypatch.setattr("cap.train.validation._SAMPLE", 2)
    flags = toys.flags(QUICK | {"epochs": 6, "validate_every": 3, "stop_on": "cider", "precision": "fp32"})
    said = cap("train", "vlm", "--features", vlm_store.path, "--out", "run", *flags)
    log = Run("run").log
    assert [record.val_sample for record in log] == [2, None, None]
    assert [record.val_loss is None for record in log] == [True, False, False]
    assert log[0].val_sample_cider == pytest.approx(log[0].val_cider)
    assert log.kept.val_sample_cider >= log[0].val_sample_cider
    assert said.out.strip().endswith("on 2 images")
    assert evaluate("run", split="val", metrics="cider").scores["CIDEr"] == pytest.approx(log.kept.val_cider)


@pytest.mark.parametrize(("on_sample", "on_all", "kept"), [(0.5, 0.1, True), (0.3, 0.1, True), (0.2, 0.9, False)])
def test_an_epoch_is_compared_with_the_untuned_model_on_the_same_images(on_sample, on_all, kept):
    untuned = EpochRecord(phase="xe", epoch=0, val_cider=0.3, val_sample=32, val_sample_cider=0.3, best=True)
    tuned = EpochRecord(phase="xe", epoch=1, val_loss=46, val_cider=on_all, val_sample_cider=on_sample)
    assert judge_epoch(tuned, Log([untuned]), "cider").kept == kept


@needs_int8
def test_an_ensemble_of_runs_of_different_precisions_runs_in_float32(vlm_store, tmp_path, monkeypatch):
    monkeypatch.setattr(int8, "is_int8_fastest", lambda device: True)
    monkeypatch.setattr("cap.trained.loading.precision_here", lambda trained, device: trained)
    runs = [train("vlm", vlm_store.path, out=tmp_path / name, precision=name, **QUICK) for name in ("int8", "bf16")]
    image = vlm_store.image_path(0)
    exact = evaluate(runs, split="val", metrics="cider", precision="fp32")
    for order in (runs, runs[::-1]):
        assert evaluate(order, split="val", metrics="cider").scores == exact.scores
        assert Captioner.load(order).caption(image) == Captioner.load(order, precision="fp32").caption(image)


def test_prefixes_read_in_parts_equal_those_read_at_once(context_vlm_run, monkeypatch):
    run = Run(context_vlm_run)
    trained, loader = load_for_store(run, run.open_store(), RunSettings(), CPU)
    (features,) = loader.batches([np.arange(5)])
    at_once = trained.decoder.encode(features)
    monkeypatch.setattr("cap.models.pretrained.model._TOKENS_IN_CACHE", 2 * at_once["keys 0"].shape[2])
    torch.testing.assert_close(trained.decoder.encode(features), at_once)
