"""A value that the user asks for is honoured or refused, and one that was only inherited gives way."""

import shutil
import signal
from pathlib import Path

import pytest
import torch
import toys
from safetensors.torch import load_file

from cap.evaluate.runs import evaluate
from cap.models.registry import find_decoder
from cap.train import train
from cap.train.loop import Phase, Stopped
from cap.trained.run import Run

QUICK = toys.TRAIN | {"epochs": 1, "scst_epochs": 0, "batch_size": 24}
EXAMPLE = Path(__file__).parents[2] / "examples/gru_decoder.py"


def test_an_inherited_fusion_lapses_with_its_levels(tiny_run, tiny_store, cap):
    cap("train", "--from", tiny_run, "--features", tiny_store, "--levels", "patch", *toys.flags(QUICK))
    assert Run("runs/han").config.options["fusion"] is None


def test_a_misspelt_model_is_refused_beside_from(tiny_run, tiny_store, cap):
    assert "no such model" in cap("train", "--from", tiny_run, "transfomer", "--features", tiny_store, fails=True).err


def test_a_tuned_backbone_is_inherited(tiny_store, tmp_path):
    parent = train("nic", tiny_store, out=tmp_path / "a", finetune=True, finetune_lr=0.01, **QUICK)
    child = train("nic", tiny_store, out=tmp_path / "b", start_from=parent, **QUICK | {"lr": 0})
    tuned, kept = (load_file(run / "model.safetensors")["backbone.body.0.weight"] for run in (parent, child))
    assert torch.equal(tuned, kept)
    assert not torch.allclose(tuned, toys.load("a").body[0].weight, atol=1e-3)


def test_resuming_honours_a_recipe(tiny_store, cap, monkeypatch):
    monkeypatch.setattr("cap.train.settings.sized_defaults", lambda images: {"scst_epochs": 0, "patience": 9})
    train("nic", tiny_store, **QUICK)
    cap("train", "nic", "--resume", "--recipe", "best")
    assert len(Run("runs/nic").log.of("scst")) == 4
    assert "cannot resume with other settings" in cap("train", "nic", "--resume", "--recipe", "paper", fails=True).err


@pytest.mark.parametrize(("flags", "retrieval"), [({}, True), ({"retrieval": False}, False)])
def test_hans_best_recipe_retrieves_captions_unless_told_not_to(flags, retrieval, tiny_store, tmp_path):
    run = Run(train("han", tiny_store, out=tmp_path / "run", recipe="best", **QUICK | flags))
    assert ("retrieved" in run.config.reads) == retrieval


def test_epochs_cannot_be_raised_once_the_second_phase_has_begun(tiny_store, cap, monkeypatch):
    step = Phase.step

    def interrupted(phase, *arguments):
        if phase.name == "scst":
            signal.raise_signal(signal.SIGINT)
        return step(phase, *arguments)

    monkeypatch.setattr(Phase, "step", interrupted)
    with pytest.raises(Stopped):
        train("nic", tiny_store, **QUICK | {"scst_epochs": 1, "batch_size": 8})
    assert "--epochs was 1" in cap("train", "nic", "--resume", "--epochs", 3, fails=True).err


def test_two_decoders_of_ones_own_are_compared_and_may_be_classes(tiny_store, cap):
    shutil.copy(EXAMPLE, "one.py")
    Path("two.py").write_text(EXAMPLE.read_text().replace("GruDecoder", "Second"))
    names = ["one.py:GruDecoder", "two.py:Second"]
    runs = [train(name, tiny_store, **QUICK) for name in names]
    assert len(cap("compare", *runs, "--decoder", names[0], "--decoder", names[1], "--json").json["runs"]) == 2
    assert evaluate(runs[1], split="val", metrics="cider", decoder=find_decoder(names[1])).images == 6
    assert "cap train FILE.py:Second" in cap("train", "--from", runs[1], "--features", tiny_store, fails=True).err


def test_the_signature_has_the_longest_caption(tiny_run):
    assert "max_words:4" in evaluate(tiny_run, split="val", metrics="cider", max_words=4).signature
