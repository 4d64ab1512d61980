"""A value that the user asks for is honoured or refused, and one that was only inherited gives way."""

import re
import shutil
import signal
from pathlib import Path

import pytest
import torch
import toys
from safetensors.torch import load_file

from cap.core.store import FeatureStore
from cap.evaluate.runs import evaluate
from cap.infer import Captioner
from cap.models.registry import DECODERS, find_decoder
from cap.train import train
from cap.train.loop import Phase
from cap.train.request import TrainRequest
from cap.train.stopping import Stopped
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
    monkeypatch.setattr("cap.train.defaults.small_data_defaults", lambda images: {"scst_epochs": 0, "patience": 9})
    train("nic", tiny_store, **QUICK)
    cap("train", "nic", "--resume", "--recipe", "best")
    assert len(Run("runs/nic").log.of("scst")) == 4
    assert "cannot resume with other settings" in cap("train", "nic", "--resume", "--recipe", "paper", fails=True).err


@pytest.mark.parametrize(("flags", "retrieval"), [({}, False), ({"retrieval": True}, True)])
def test_hans_best_recipe_retrieves_captions_only_if_told_to(flags, retrieval, tiny_store, tmp_path):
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


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("nic --finetune-lr 0.1", "needs --finetune"),
        ("nic --decay 0.5", "--decay"),
        ("nic --recipe decay.toml", 'needs schedule = "steps"'),
        ("nic --detector nonesuch", "no nonesuch features"),
        ("nic --detector toy", "reads none"),
        ("nic --weights /no/such", "no such file"),
        ("nic --weights decay.toml", "loads no backbone"),
        ("nic --images /no/such", "no such folder"),
        ("nic --images .", "only --finetune"),
        ("nic --sentences --tokenizer chars", "needs --tokenizer words"),
        ("nic --clip-model some/model", "needs --reward clipscore"),
        ("nic --recipe paper --weight-decay 0.1", "needs --l2 0"),
        ("nic --recipe paper --reward bleu", "needs --scst-epochs"),
        ("han --levels patch --retrieval", "text"),
        ("vlm --prior", "pretrained"),
        ("vlm --min-count 3", "its own tokenizer"),
        ("nic stray.h5", "--features"),
    ],
)
def test_a_flag_that_would_be_ignored_is_refused(arguments, cause, tiny_store, cap):
    Path("decay.toml").write_text("decay_steps = 5")
    assert cause in cap("train", *arguments.split(), "--features", tiny_store, fails=True).err
    assert not Path("runs").exists()


@pytest.mark.parametrize("flag", [("--patience", 2), ("--stop-on", "loss")])
def test_a_flag_about_validation_is_refused_without_validation_images(flag, tmp_path, cap):
    store = toys.make_store(toys.make_scenes(tmp_path / "scenes", 4, 0, 1), tmp_path / "s.h5", val_share=0)
    assert "needs validation images" in cap("train", "nic", *flag, "--features", store.path, fails=True).err


def test_the_backbones_learning_rate_is_honoured_above_the_decoders(tiny_store, tmp_path):
    run = train("nic", tiny_store, out=tmp_path / "run", finetune=True, finetune_lr=0.01, **QUICK | {"lr": 0})
    assert not torch.allclose(Run(run).weights()["backbone.body.0.weight"], toys.load("a").body[0].weight, atol=1e-3)


def test_resuming_takes_only_the_runs_own_parent(tiny_run, tiny_store, cap):
    command = ["train", "--features", tiny_store, *toys.flags(QUICK), "--out", "child", "--resume", "--from"]
    cap(*command, tiny_run)
    cap(*command, tiny_run)
    shutil.copytree(tiny_run, "other")
    assert "did not start from that run" in cap(*command, "other", fails=True).err


def test_flags_may_come_before_the_model_and_a_value_may_be_a_models_name(tiny_store, cap):
    done = cap("train", "--out", "han", *toys.flags(QUICK), "--features", tiny_store, "nic", "--dropout", 0.1)
    assert "Next: cap eval --run han --split val" in done.err
    config = Run("han").config
    assert (config.model, config.options["width"], config.options["dropout"]) == ("nic", 16, 0.1)
    assert "Resuming han" in cap("train", "--out", "han", "--resume").err
    assert "no run to resume" in cap("train", "--out", "absent", "--resume", fails=True).err
    assert "Name the model" in cap("train", "--features", tiny_store, fails=True).err


@pytest.mark.parametrize("model", DECODERS)
def test_the_help_shows_the_defaults_that_a_run_gets(model, tiny_store, cap):
    shown = " ".join(cap("train", model, "--help").out.split())
    values = TrainRequest.of(DECODERS[model], None, {}).for_new_run(FeatureStore(tiny_store)).values
    for name in {"epochs", "scst_epochs", "batch_size", "lr", "weight_decay", "width"} & values.keys():
        first = re.search(rf"--{name.replace('_', '-')} <.*?Default: (\d+(\.\d+)?)", shown)[1]
        assert float(first) == values[name], name
    assert "--decay-steps" not in shown


@pytest.mark.parametrize(
    ("karpathy", "text", "options", "tokenizer"),
    [
        (True, "A Red circle.", {}, "words"),
        (False, "A Red circle.", {}, "subword"),
        (False, "A Red circle.", {"recipe": "paper"}, "words"),
        (False, "A Red circle.", {"sentences": True}, "words"),
        (True, "红色的圆形在左边", {"recipe": "paper"}, "chars"),
    ],
)
def test_the_tokenizer_follows_the_data(karpathy, text, options, tokenizer, scenes, tmp_path):
    store = store_with_one_caption(scenes, tmp_path, text, karpathy=karpathy)
    recipe = options.pop("recipe", None)
    assert TrainRequest.of(DECODERS["nic"], recipe, options).for_new_run(store).training.tokenizer == tokenizer


def test_by_default_a_caption_keeps_its_case_punctuation_and_repeats(scenes, tmp_path):
    text = "Bora Bora, 10 x 10 x 10 cm."
    store = store_with_one_caption(scenes, tmp_path, text, karpathy=False)
    options = {"width": 32, "dropout": 0, "lr": 0.03, "epochs": 6, "scst_epochs": 0, "batch_size": 2}
    run = train("nic", store.path, out=tmp_path / "run", **options)
    assert Captioner.load(run).caption(scenes / "images/00000.png") == text


def store_with_one_caption(scenes, tmp_path, text, *, karpathy):
    if karpathy:
        toys.edit_captions(scenes, lambda records: [record.update(sentences=[{"raw": text}]) for record in records])
    else:
        (scenes / "captions.json").unlink()
        rows = [f'images/{path.name},"{text}"' for path in sorted((scenes / "images").iterdir())]
        (scenes / "captions.csv").write_text("\n".join(["image,caption", *rows]), "utf-8")
    return toys.make_store(scenes, tmp_path / "s.h5", detector="none")


def test_a_child_reads_its_parents_features_in_a_store_that_has_gained_others(tiny_run, tiny_scenes, store_copy):
    toys.make_store(tiny_scenes, store_copy, backbone="toy:b")
    child = train("han", store_copy, out=store_copy.parent / "child", start_from=tiny_run, epochs=1, scst_epochs=0)
    assert Run(child).config.networks == Run(tiny_run).config.networks
