import json
import math
import shlex
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import toys
from PIL import Image
from safetensors.torch import load_file

from cap.core.errors import CapError
from cap.core.files import locked
from cap.core.ranks import Ranks
from cap.core.store import FeatureStore
from cap.evaluate.runs import evaluate
from cap.infer import Captioner
from cap.text.tokenizers import END, Words
from cap.train import objectives, train
from cap.train.data import Batch, Corpus
from cap.train.optimiser import lr_factor
from cap.trained.run import Run
from cap.trained.settings import TrainSettings
from cap.vision.tuned_backbone import StoreBackbone

QUICK = toys.TRAIN | {"epochs": 1}
EXAMPLE = Path(__file__).parents[2] / "examples/gru_decoder.py"
VARIANTS = [
    *(("han", {"levels": levels}) for levels in ("patch", "object", "text", "patch,object", "object,text")),
    ("han", {"levels": "patch,text", "fusion": "add", "concept_vectors": "cached"}),
    *(("han", {"fusion": fusion}) for fusion in ("add", "concat", "projection", "relation", "mrm", "pmrm")),
    *(("cnn", {"kernel": kernel, "hierarchical": levels}) for kernel in (2, 3, 5, 7) for levels in (False, True)),
    ("cnn", {"layers": 20, "skip_every": 3, "hierarchical": False}),
    *((model, {}) for model in ("updown", "nic", "transformer")),
    *((model, {"recipe": "paper"}) for model in ("han", "updown", "cnn", "nic")),
    *((model, {"recipe": "best"}) for model in ("han", "transformer")),
    ("cnn", {"recipe": "paragraphs", "max_words": 9}),
    *(("han", {"tokenizer": tokenizer}) for tokenizer in ("chars", "subword")),
    *(("han", {"precision": precision}) for precision in ("fp32", "bf16", "fp16")),
    *(("han", {"fast": fast}) for fast in ("torch", "none")),
]


@pytest.mark.parametrize(("model", "options"), VARIANTS, ids=lambda value: str(value).replace(" ", ""))
def test_every_variant_trains_saves_loads_and_decodes(model, options, tiny_store, tiny_scenes, tmp_path):
    run = Run(train(model, tiny_store, out=tmp_path / "run", **QUICK | {"batch_size": 12} | options))
    assert [record.phase for record in run.log] == ["xe", "scst"]
    assert math.isfinite(run.log[0].loss)
    assert math.isfinite(evaluate(run.folder, split="val", metrics="cider").scores["CIDEr"])
    explanation = Captioner.load(run.folder).explain(tiny_scenes / "images/00030.png")
    assert explanation.words
    assert (explanation.gate is not None) == (run.config.options.get("fusion") == "pmrm")


def test_validation_gives_the_score_of_cap_eval(tiny_run):
    kept = Run(tiny_run).log.kept
    assert kept.val_cider > 0.1
    assert evaluate(tiny_run, split="val", metrics="cider").scores["CIDEr"] == kept.val_cider


def test_both_phases_learn(tiny_store, tmp_path):
    options = toys.TRAIN | {"epochs": 10, "scst_epochs": 12, "scst_lr": 0.004, "patience": 0, "width": 32, "dropout": 0}
    options |= {"scst_temperature": 1, "samples": 8}
    log = Run(train("updown", tiny_store, out=tmp_path / "run", **options)).log
    losses, rewards = ([record.loss for record in log.of("xe")], [record.reward for record in log.of("scst")])
    assert losses[-1] < 0.6 * losses[0]
    assert np.mean(rewards[-3:]) > 1.3 * np.mean(rewards[:2])


def test_the_best_of_each_phase_is_kept_and_validation_stops_them(tiny_store, tmp_path, monkeypatch, capsys):
    scores, weights = iter([0.1, 0.5, 0.3, 0.4, 0.2, 0.45, 0.1, 0.1]), []

    def validate(self, untuned):
        weights.append(self.model.embedding.weight.detach().clone())
        return {"val_loss": 1.0, "val_cider": next(scores)}

    monkeypatch.setattr("cap.train.validation.Validation.__call__", validate)
    options = toys.TRAIN | {"epochs": 9, "scst_epochs": 9, "patience": 2, "scst_lr": 1e-6, "stop_on": "cider"}
    folder = train("nic", tiny_store, out=tmp_path / "run", **options)
    assert Run(folder).describe()["epochs"] == {"xe": 4, "scst": 4}
    assert "Stopping xe early, after epoch 4 of 9" in capsys.readouterr().err
    for name, epoch in (("xe", 1), ("scst", 5), ("model", 1)):
        assert torch.equal(load_file(folder / f"{name}.safetensors")["embedding.weight"], weights[epoch])
    assert torch.allclose(weights[4], weights[1], atol=1e-4)  # the second phase starts from the first's best
    assert "reward:none" in evaluate(folder, split="val", metrics="cider").signature
    assert "reward:cider-d+end" in evaluate(folder, split="val", metrics="cider", phase="scst").signature


def test_batches_cover_each_caption_once_with_uneven_counts(scenes, tmp_path):
    def edit(records):
        for number, record in enumerate(records):
            record["sentences"] = [{"raw": f"w{number} " + "x " * extra} for extra in range(1 + number % 5)]

    toys.edit_captions(scenes, edit)
    store = toys.make_store(scenes, tmp_path / "s.h5")
    vocabulary = Words.fit(store.index.caption_texts)
    corpus, seen = Corpus(store, store.captioned_rows("train"), vocabulary, 4), []
    batches = corpus.batches(7, Ranks(), shuffle=(0,))
    assert len({store.index.shard_numbers[row] for row in batches[0].images}) > 1
    for batch in batches:
        captions = corpus.captions(batch)
        weights, padded = captions.pad(captions.weights), captions.pad(captions.targets)
        assert float(weights[:, 0].sum()) == pytest.approx(1)
        rows = zip(padded, weights, np.repeat(batch.images, len(padded) // len(batch.images)), strict=True)
        seen += [(image, tuple(row[weight > 0].tolist())) for row, weight, image in rows if weight.any()]
    expected = [(row, vocabulary.encode(text)) for row in range(24) for text in store.captions(row)]
    assert sorted(seen) == sorted((row, tuple(ids[:4] if len(ids) > 4 else [*ids, END])) for row, ids in expected)


@pytest.mark.parametrize("baseline", ["greedy", "leave-one-out"])
def test_samples_are_weighted_by_reward_less_baseline(baseline, tiny_store, tmp_path, monkeypatch):
    rewards, weights, rewarded, loss = [], [], objectives.SelfCritical._rewarded, objectives.caption_loss

    def spy_rewarded(*arguments):
        found = rewarded(*arguments)
        rewards.append(found[2])
        return found

    def spy_loss(model, memory, captions, *rest):
        weights.append(captions.pad(captions.weights)[:, 0].view(-1, captions.rows // memory.images))
        return loss(model, memory, captions, *rest)

    monkeypatch.setattr(objectives.SelfCritical, "_rewarded", spy_rewarded)
    monkeypatch.setattr(objectives, "caption_loss", spy_loss)
    train("nic", tiny_store, out=tmp_path / "run", baseline=baseline, **QUICK | {"batch_size": 24})
    others = np.stack([np.delete(rewards[0], sample, axis=1).mean(axis=1) for sample in range(3)], axis=1)
    assert rewards[0].std() > 0
    assert np.allclose(weights[-1], (rewards[0] - (rewards[1] if baseline == "greedy" else others)) / 72, atol=1e-7)


def test_the_papers_schedules():
    han = TrainSettings(schedule="steps", warmup=0, decay=0.8, decay_epochs=3)
    assert [lr_factor(han, "xe", step, 100) for step in (0, 299, 300, 600)] == pytest.approx([1, 1, 0.8, 0.64])
    cnn = TrainSettings(schedule="steps", warmup=0, decay=0.5, decay_steps=50_000)
    assert [lr_factor(cnn, "xe", step, 100) for step in (49_999, 50_000)] == [1, 0.5]
    cosine = TrainSettings(epochs=10, warmup=1)
    assert [lr_factor(cosine, "xe", step, 100) for step in (0, 500, 1000)] == pytest.approx([0.01, 0.5, 0])


def test_a_run_is_never_overwritten_unasked(tiny_store, tmp_path, cap):
    command = ["train", "nic", "--features", tiny_store, *toys.flags(QUICK)]
    assert "loses 0.0% of the training words" in cap(*command).err
    weights = (tmp_path / "runs/nic/model.safetensors").read_bytes()
    assert "--resume" in cap(*command, "--seed", 1, fails=True).err
    assert "--seed was 0" in cap(*command, "--seed", 1, "--resume", fails=True).err
    with locked(tmp_path / "runs/nic/train.lock"):
        assert "another command" in cap(*command, "--resume", fails=True).err
    cap("train", "nic", "--resume")
    assert (tmp_path / "runs/nic/model.safetensors").read_bytes() == weights
    cap("train", "nic", "--resume", "--scst-epochs", 2)
    assert cap("info", "runs/nic", "--json").json["epochs"] == {"xe": 1, "scst": 2}
    (tmp_path / "runs/nic/notes.txt").touch()
    cap(*command, "--seed", 1, "--overwrite")
    assert (tmp_path / "runs/nic/model.safetensors").read_bytes() != weights
    assert (tmp_path / "runs/nic/notes.txt").exists()
    assert "holds other files" in cap(*command, "--out", "runs", fails=True).err


def test_resuming_refuses_a_changed_store(scenes, store_copy, tmp_path):
    train("nic", store_copy, out=tmp_path / "run", **QUICK)
    toys.edit_captions(scenes, lambda records: records[0].update(sentences=[{"raw": "a zebra"}]))
    toys.make_store(scenes, store_copy)
    with pytest.raises(CapError, match="--from"):
        train("nic", store_copy, out=tmp_path / "run", resume=True)


def test_a_loss_that_is_not_finite_leaves_the_last_good_checkpoint(tiny_store, tmp_path, monkeypatch):
    calls, loss = [], objectives.cross_entropy
    with monkeypatch.context() as patch:
        patch.setattr(
            objectives, "cross_entropy", lambda *a: calls.append(1) or loss(*a) * (math.nan if len(calls) == 5 else 1)
        )
        with pytest.raises(CapError, match="not finite in xe epoch 2"):
            train("nic", tiny_store, out=tmp_path / "run", **toys.TRAIN)
    train("nic", tiny_store, out=tmp_path / "run", resume=True)
    toys.assert_same_run(train("nic", tiny_store, out=tmp_path / "whole", **toys.TRAIN), tmp_path / "run")


def test_han_uses_the_levels_that_the_store_has_unless_they_are_named(tiny_scenes, cap):
    toys.make_store(tiny_scenes, "s.h5", detector="none")
    command = ["train", "han", "--features", "s.h5", *toys.flags(QUICK)]
    assert "Using --levels patch," in cap(*command).err
    message = cap(*command, "--levels", "patch,object", "--out", "b", fails=True).err
    assert "has no objects. Add them with: cap extract --out s.h5 --detector detr" in message
    message = cap(*command, "--levels", "patch,text", "--out", "b", fails=True).err
    cap(*shlex.split(message.partition("with: cap ")[2]))

    said = cap(*command, "--out", "b").err
    assert Run("b").config.options["levels"] == "patch,text"
    assert "100%" not in said
    cap(*command, "--from", "runs/han", "--out", "child")
    assert Run("child").config.options["levels"] == "patch"


def test_without_held_out_images_the_hint_is_to_caption_one(tmp_path, cap):
    toys.make_store(toys.make_scenes(tmp_path / "scenes", 6, 0, 0), "s.h5")
    hint = cap("train", "nic", "--features", "s.h5", *toys.flags(QUICK)).err.rpartition("Next: cap ")[2]
    assert cap(*shlex.split(hint)).out.strip()


@pytest.mark.parametrize(
    ("model", "expected"),
    [("nic", (1, 4, 1e-4)), ("updown", (1, 4, 1e-4)), ("transformer", (7, 4, 1e-4)), ("han", (1, 24, 2e-4))],
)
def test_the_best_recipe_extends_the_defaults_for_the_data_sets_size(
    model, expected, tiny_store, tmp_path, monkeypatch
):
    usual = {"epochs": 1, "scst_epochs": 0, "scst_lr": 1e-4, "patience": 1}
    monkeypatch.setattr("cap.train.defaults.small_data_defaults", lambda images: usual)
    training = Run(train(model, tiny_store, out=tmp_path / "run", recipe="best", width=16)).config.training
    assert (training.epochs, training.scst_epochs, training.scst_lr, training.patience) == (*expected, 2)


def test_flags_override_a_recipe_and_mistakes_are_named(tiny_store, tmp_path, cap):
    (tmp_path / "mine.toml").write_bytes(b'\xef\xbb\xbfrecipe = "paper"\r\nlr = 1\r\nlabel-smoothing = 0.2\r\n')
    cap("train", "han", "--features", tiny_store, "--recipe", "mine.toml", *toys.flags(QUICK))
    training = Run("runs/han").config.training
    assert (training.lr, training.label_smoothing, training.baseline) == (0.01, 0.2, "greedy")
    for text, cause in (("epocs = 3", "Did you mean epochs"), ('lr = "fast"', "--lr"), ("lr = ", "not valid TOML")):
        (tmp_path / "mine.toml").write_text(text)
        assert cause in cap("train", "cnn", "--features", tiny_store, "--recipe", "mine.toml", fails=True).err
    for flags in (
        ["--levels", "patch", "--fusion", "add"],
        ["--levels", "patch,text", "--fusion", "mrm"],
        ["--beam", 10**6],
    ):
        assert flags[-2] in cap("train", "han", "--features", tiny_store, "--out", "x", *flags, fails=True).err
    assert not (tmp_path / "x").exists()


def test_a_blank_image_has_no_objects_yet_trains_and_gets_a_caption(scenes, tmp_path):
    Image.new("RGB", (64, 64), "white").save(scenes / "images/00000.png")
    store = toys.make_store(scenes, tmp_path / "s.h5")
    assert store.read("toy", "count", [0]) == 0
    folder = train("han", store.path, out=tmp_path / "run", levels="object", **QUICK)
    assert math.isfinite(Run(folder).log[0].loss)
    assert Captioner.load(folder).explain(scenes / "images/00000.png").caption


@pytest.mark.slow
def test_a_script_without_spaces_is_learnt_and_scored_by_character(scenes, tmp_path, cap):
    texts = ["红色的圆形在左边", "两个蓝色方块在上面"]
    toys.edit_captions(scenes, lambda all: [one.update(sentences=[{"raw": texts[i % 2]}]) for i, one in enumerate(all)])
    toys.make_store(scenes, "s.h5", concepts=3)
    options = toys.TRAIN | {"epochs": 20, "scst_epochs": 0, "lr": 0.02, "dropout": 0, "stop_on": "loss"}
    cap("train", "han", "--features", "s.h5", *toys.flags(options))
    assert cap("caption", scenes / "images/00030.png", "--json").json[0]["caption"] in texts
    assert "tokenizer:chars" in cap("eval", "--split", "val", "--metrics", "cider").out


def test_finetuning_changes_the_backbone_and_the_run_uses_it(scenes, store_copy, tmp_path, cap):
    toys.make_store(scenes, store_copy, concepts=3)
    options = toys.TRAIN | {"finetune_lr": 0.01, "precision": "fp32"}
    cap("train", "cnn", "--features", store_copy, "--finetune", *toys.flags(options))
    tuned = load_file("runs/cnn/model.safetensors")["backbone.body.0.weight"]
    assert not torch.allclose(tuned, toys.load("a").body[0].weight, atol=1e-3)
    scenes.rename(tmp_path / "moved")
    evaluation = ["eval", "--split", "test", "--metrics", "cider", "--captions", 2, "--predictions", "p.json"]
    assert "--images" in cap(*evaluation, fails=True).err
    cap(*evaluation, "--images", "moved")
    expected = json.loads(Path("p.json").read_text())
    captioner = Captioner.load("runs/cnn", captions=2)
    for found, result in zip(
        captioner.candidates(f"moved/{result['image_id']}" for result in expected), expected, strict=True
    ):
        assert found[0] == (result["caption"], pytest.approx(result["captions"][0]["score"], abs=1e-3))


def test_finetuning_crops_224_out_of_299(tiny_store):
    store = FeatureStore(tiny_store)
    backbone = StoreBackbone(store, store.sets["toy-a"].provenance, None, None, torch.device("cpu"))
    enlarged = np.array(Image.open(store.image_path(0)).resize((64, 64), Image.BILINEAR))
    crops = [backbone.pixels(0, np.random.default_rng(seed)).permute(1, 2, 0).numpy() for seed in range(2)]
    windows = np.lib.stride_tricks.sliding_window_view(enlarged, (48, 48, 3)).reshape(-1, 48, 48, 3)
    assert all((windows == crop).all(axis=(1, 2, 3)).any() for crop in crops)
    assert not np.array_equal(*crops)


def test_adapting_keeps_known_words_and_adds_new_ones(tiny_run, scenes, tmp_path, cap):
    def edit(records):
        for record in records:
            record["sentences"][0]["raw"] = "look " + record["sentences"][0]["raw"].replace("red", "crimson")

    toys.edit_captions(scenes, edit)
    toys.make_store(scenes, "s.h5", concepts=3)
    cap("train", "--from", tiny_run, "--features", "s.h5", "--epochs", 1, "--scst-epochs", 0, "--lr", 0)
    old, new = Run(tiny_run), Run("runs/han")
    before, after = load_file(old.weights_path()), load_file(new.weights_path())
    assert {"look", "crimson"} <= set(new.tokenizer.tokens) - set(old.tokenizer.tokens)
    assert torch.equal(before["language.weight"], after["language.weight"])
    for name in ("embedding.weight", "output.2.weight", "output.2.bias"):
        for word in ("blue", "the", "<end>"):
            assert torch.equal(
                before[name][old.tokenizer.tokens.index(word)], after[name][new.tokenizer.tokens.index(word)]
            )


def test_a_users_own_decoder_gets_everything_and_is_imported_only_by_name(tiny_store, tiny_scenes, tmp_path, cap):
    shutil.copy(EXAMPLE, "mine.py")
    done = cap("train", "mine.py:GruDecoder", "--features", tiny_store, *toys.flags(toys.TRAIN))
    assert "CIDEr" in cap(*shlex.split(done.err.rpartition("Next: cap ")[2]), "--metrics", "cider").out
    assert cap("info", "runs/GruDecoder", "--json").json["epochs"] == {"xe": 2, "scst": 1}
    for command in (["eval", "--split", "val", "--metrics", "cider"], ["caption", tiny_scenes / "images/00001.png"]):
        assert "--decoder FILE.py:GruDecoder" in cap(*command, fails=True).err
        assert cap(*command, "--decoder", "mine.py:GruDecoder", "--json").json


def test_tensorboard_gets_the_log(tiny_run):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    found = events.EventAccumulator(str(tiny_run / "tensorboard")).Reload()
    assert {"xe/loss", "scst/reward", "scst/val_cider"} <= set(found.Tags()["tensors"])


def test_an_image_with_very_many_captions_shows_them_all_in_time(scenes, tmp_path):
    toys.edit_captions(scenes, lambda records: records[0].update(sentences=[{"raw": f"w{i}"} for i in range(40)]))
    store = toys.make_store(scenes, tmp_path / "s.h5")
    corpus, image = Corpus(store, store.captioned_rows("train"), Words.fit(store.index.caption_texts)), np.array([0])
    seen = [corpus.captions(Batch(image, image, epoch)).targets for epoch in range(3)]
    assert len(seen[0]) == 32
    assert len(torch.cat(seen).unique()) == 41


@pytest.mark.parametrize(("device", "multiple"), [("cpu", 1), ("cuda", 1), ("mps", 8)])
def test_a_pretrained_decoders_batch_follows_its_tokens(device, multiple, scenes, tmp_path, monkeypatch):
    toys.edit_captions(scenes, lambda records: records[0].update(sentences=[{"raw": "word " * 300}]))
    store = toys.make_store(scenes, tmp_path / "s.h5", detector="none")
    corpus = Corpus(store, store.captioned_rows("train"), Words.fit(store.index.caption_texts))
    monkeypatch.setattr("cap.models.captions.Captions.to", lambda captions, device: captions)
    (batch,) = corpus.batches(24, Ranks())
    captions = corpus.collate(batch, SimpleNamespace(pretrained=True), torch.device(device))
    expected = [[*corpus.tokenizer.encode(text), END] for row in corpus.rows for text in store.captions(row)]
    assert captions.targets[captions.weights > 0].tolist() == [token for row in expected for token in row]
    assert len(captions.targets) == sum(math.ceil(len(row) / multiple) * multiple for row in expected)
