import json
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import torch
import toys
from safetensors.torch import load_file

from cap.core.errors import CapError
from cap.infer import Captioner
from cap.models.captions import Captions
from cap.models.search import SearchState
from cap.train import train
from cap.train.loop import Phase
from cap.train.stopping import Stopped
from cap.trained.loading import RunSettings, load_for_store
from cap.trained.run import Run

BOTH = {"epochs": 1, "scst_epochs": 1, "lr": 0.02, "rank": 2, "samples": 2, "max_words": 6, "batch_size": 6}


@pytest.fixture
def image(vlm_store):
    return vlm_store.image_path(0)


def test_a_run_holds_the_adapter_alone_and_writes_as_the_owner_does(vlm_run, image):
    for file in ("model", "last", "xe"):
        assert all(".lora_" in name for name in load_file(vlm_run / f"{file}.safetensors"))
    assert all(".lora_" in name or name.startswith("adam/") for name in load_file(vlm_run / "resume.safetensors"))
    log = Run(vlm_run).log
    assert log.kept.val_loss < 0.6 * log.untuned.val_loss
    explanation = Captioner.load(vlm_run).explain(image)
    assert explanation.caption.startswith("A ")
    assert explanation.patches.sum(axis=1) == pytest.approx(np.ones(len(explanation.words)))


@pytest.mark.parametrize("dense", [False, True])
def test_shuffled_steps_equal_whole_captions_and_share_the_prefix(dense, vlm_run, vlm_store):
    trained, loader = load_for_store(Run(vlm_run), vlm_store, RunSettings(), torch.device("cpu"))
    model, special, random = trained.decoder, trained.decoder.shapes.special, np.random.default_rng(0)
    words, lengths = random.integers(300, size=(6, 5)), np.array([5, 0, 2, 3, 5, 1])
    captions = Captions.of(words, lengths, np.ones(6), dense=dense, rounded=True, special=special)
    memory = model.encode_images(next(loader.batches([np.arange(2)])), 3)
    assert {len(each) for each in memory.tensors.values()} == {2}
    whole = captions.pad(model.output(model(memory, captions)).log_softmax(dim=-1))
    search = SearchState.of([model], [memory], 3)
    for step, previous in enumerate(torch.tensor(np.c_[np.full(6, special.start), words[:, :-1]]).T):
        order = torch.tensor(random.permutation(6))
        search = search.keep(order, search.places[order], 3)
        logs, search = search.step(previous[search.places])
        torch.testing.assert_close(
            logs[search.places.argsort()][lengths > step], whole[lengths > step, step], atol=1e-3, rtol=0
        )


def test_markup_in_a_caption_stays_text(vlm_run):
    tokenizer, caption = Run(vlm_run).tokenizer, "A <image> sign: <end_of_utterance> «Café» 猫 {{ x }}."
    ids = tokenizer.encode(caption)
    assert tokenizer.decode(ids) == caption
    assert tokenizer.special.end not in ids
    banned = [number for each in tokenizer.special.banned for number in each]
    assert len(banned) == 5 + 3  # the markup but for the end, and the logits without a token
    assert set(banned).isdisjoint(ids)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_both_phases_resume_exactly(precision, vlm_store, tmp_path, monkeypatch):
    whole = train("vlm", vlm_store.path, out=tmp_path / "whole", precision=precision, **BOTH)
    assert [(each.phase, each.epoch) for each in Run(whole).log] == [("xe", 0), ("xe", 1), ("scst", 1)]
    step = Phase.step

    def interrupted(phase, number, *rest):
        if number == 0:
            signal.raise_signal(signal.SIGINT)
        return step(phase, number, *rest)

    monkeypatch.setattr(Phase, "step", interrupted)
    for _ in range(2):
        with pytest.raises(Stopped):
            train("vlm", vlm_store.path, out=tmp_path / "broken", resume=True, precision=precision, **BOTH)
    toys.assert_same_run(whole, train("vlm", out=tmp_path / "broken", resume=True))


@pytest.mark.parametrize(("tuned_loss", "keeps_untuned"), [(1.0, False), (9.5, True)])
def test_the_untuned_model_is_judged_as_any_epoch_is(tuned_loss, keeps_untuned, vlm_store, tmp_path, monkeypatch):
    """With so few validation images the loss decides, and their CIDEr cannot veto an epoch."""
    results = iter([{"val_loss": 9.0, "val_cider": 0.5}, {"val_loss": tuned_loss, "val_cider": 0.4}])
    monkeypatch.setattr("cap.train.validation.Validation.__call__", lambda _, untuned: next(results))
    run = train("vlm", vlm_store.path, out=tmp_path / "run", epochs=1, lr=0.02, rank=2, max_words=6, batch_size=6)
    learned = any(tensor.any() for name, tensor in load_file(run / "model.safetensors").items() if "lora_B" in name)
    assert learned != keeps_untuned


def test_every_command_takes_it(vlm_run, vlm_store, image, cap):
    for flags in (
        ["--beam", 2, "--captions", 2, "--no-repeat", 2],
        ["--top-p", 0.9],
        ["--consensus", 3],
        ["--run", vlm_run],
    ):
        assert (
            cap("eval", "--run", vlm_run, "--split", "test", "--metrics", "cider", "--json", *flags).json["images"] == 2
        )
    cap("train", "--from", vlm_run, "--features", vlm_store.path, "--epochs", 1, "--lr", 0, "--precision", "fp32")
    assert Run("runs/vlm").log[0].val_loss == pytest.approx(Run(vlm_run).log.kept.val_loss)
    assert len(cap("compare", vlm_run, "runs/vlm", "--json").json["runs"]) == 2
    cap("report", vlm_run)
    assert "vlm" in Path("report.html").read_text()


def test_an_export_needs_nothing_else(vlm_run, tiny_vlm, image, cap):
    expected = Captioner.load(vlm_run).caption(image)
    cap("export", vlm_run, "--out", "whole")
    moved = tiny_vlm.rename(tiny_vlm.with_name("away"))
    try:
        assert Captioner.load("whole").caption(image) == expected
        assert "--weights" in cap("caption", image, "--run", vlm_run, fails=True).err
        assert Captioner.load(vlm_run, weights=moved).caption(image) == expected
    finally:
        moved.rename(tiny_vlm)


def test_other_weights_are_refused(vlm_run, vlm_store, make_tiny_model, tmp_path, cap):
    other = make_tiny_model(tmp_path / "other", seed=1)
    assert "other weights" in cap("eval", "--run", vlm_run, "--split", "val", "--weights", other, fails=True).err
    assert "other weights" in cap("train", "vlm", "--features", vlm_store.path, "--weights", other, fails=True).err


def test_mistakes_are_named(vlm_store, tiny_vlm, tiny_store, tiny_run, tiny_scenes, cap):
    assert "--preset vlm" in cap("train", "vlm", "--features", tiny_store, fails=True).err
    assert "own tokenizer" in cap("train", "vlm", "--features", vlm_store.path, "--tokenizer", "words", fails=True).err
    assert (
        "none of its own" in cap("train", "nic", "--features", tiny_store, "--tokenizer", "pretrained", fails=True).err
    )
    assert "only a vlm run" in cap("export", tiny_run, "--out", "x", "--format", "peft", fails=True).err
    tiny = {"backbone": "vlm:tiny/smol", "detector": "none"}
    for options, cause in (({"image_size": 64}, "takes 32 pixels"), ({"grid": 1}, "--grid")):
        with pytest.raises(CapError, match=cause):
            toys.make_store(tiny_scenes, "s.h5", weights=tiny_vlm, **tiny, **options)
    shutil.copytree(tiny_vlm, "bert")
    Path("bert/config.json").write_text(json.dumps({"model_type": "bert"}))
    with pytest.raises(CapError, match="takes idefics3, smolvlm"):
        toys.make_store(tiny_scenes, "s.h5", weights="bert", **tiny)


def test_the_best_recipe_names_the_model_that_scores_best(vlm_store, cap):
    said = cap("train", "vlm", "--features", vlm_store.path, "--recipe", "best", "--epochs", 1, "--max-words", 4)
    assert "--backbone vlm:HuggingFaceTB/SmolVLM-500M-Instruct" in said.err
    assert Run("runs/vlm").config.training.scst_epochs == 0
