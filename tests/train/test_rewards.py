import shlex
from pathlib import Path

import numpy as np
import pytest
import toys
from hypothesis import given
from hypothesis import strategies as st

from cap.core.errors import CapError
from cap.core.own_code import import_file
from cap.core.store import FeatureStore
from cap.evaluate import score
from cap.evaluate.runs import evaluate
from cap.text.tokenizers import END, TOKENIZERS
from cap.train.data import Corpus
from cap.train.rewards import Samples, make_reward
from cap.trained.reward_text import parse_reward, without_folders
from cap.trained.run import Run
from cap.trained.settings import TrainSettings

QUICK = toys.TRAIN | {"epochs": 1, "batch_size": 24}


def samples_of(store, tokenizer, texts, *, finished=True):
    """The texts, as if written for the first training image."""
    corpus = Corpus(store, store.captioned_rows("train"), TOKENIZERS[tokenizer].fit(store.index.caption_texts, size=40))
    rows = [corpus.tokenizer.encode(text) + [END] * finished for text in texts]
    tokens = np.array([row + [END] * (99 - len(row)) for row in rows])
    return Samples(corpus, tokens, np.array([len(row) for row in rows]), np.zeros(len(rows), int), None)


def rewards_of(name, samples):
    return make_reward(samples.corpus, TrainSettings(reward=name))(samples)


def test_cider_counts_the_end_of_a_caption(tiny_store):
    store = FeatureStore(tiny_store)
    assert rewards_of("cider", samples_of(store, "words", store.captions(0))) == pytest.approx(10)
    assert rewards_of("cider", samples_of(store, "words", store.captions(0), finished=False)) < 9.7


@pytest.mark.parametrize("tokenizer", ["subword", "chars"])
def test_cider_is_on_words_whatever_the_tokenizer(tokenizer, tiny_store):
    store = FeatureStore(tiny_store)
    texts = [store.captions(row)[0] for row in range(5)]
    expected = rewards_of("cider", samples_of(store, "words", texts))
    assert len(set(expected)) > 2
    assert rewards_of("cider", samples_of(store, tokenizer, texts)) == pytest.approx(expected)


@pytest.mark.parametrize(("name", "key"), [("bleu", "Bleu_4"), ("ROUGE", "ROUGE_L")])
def test_a_metric_rewards_a_caption_with_its_score(name, key, tiny_store):
    store = FeatureStore(tiny_store)
    texts = [store.captions(row)[0] for row in range(4)]
    expected = [score({0: text}, {0: store.captions(0)}, metrics=name).scores[key] for text in texts]
    assert rewards_of(name, samples_of(store, "subword", texts)) == pytest.approx(expected)


def test_rewards_add_up_with_their_weights(tiny_store, tmp_path):
    (own := tmp_path / "c++ my-own.py").write_text("def size(captions): return list(map(len, captions))")
    store = FeatureStore(tiny_store)
    texts = [store.captions(row)[0] for row in range(4)]
    samples = samples_of(store, "words", texts)
    cider, bleu, size = rewards_of("cider", samples), rewards_of("bleu", samples), np.array(list(map(len, texts)))
    assert rewards_of(f"cider + .5*bleu - 1e-2 * {own}:size", samples) == pytest.approx(cider + bleu / 2 - size / 100)
    assert rewards_of(f"-{own}:size+2*cider", samples) == pytest.approx(2 * cider - size)
    for wrong in ("", "spice", "cider+", "cider bleu", "cider*2", "nan*cider"):
        with pytest.raises(CapError, match="or add some up"):
            rewards_of(wrong, samples)


def test_a_reward_that_cannot_be_set_up_is_refused_before_training(tiny_store, cap):
    flags = ["--reward", "cider+gone.py:length"]
    assert "gone.py: no such file" in cap("train", "nic", "--features", tiny_store, *flags, fails=True).err
    assert not Path("runs/nic/config.json").exists()


def test_the_example_trains_with_its_loss_and_its_reward(tiny_store, cap):
    example = Path(__file__).parents[2] / "examples" / "own_objective.py"
    flags = toys.flags(QUICK | {"epochs": 4, "reward": f"cider+0.5*{example}:variety"})
    err = cap("train", f"{example}:WordBagDecoder", "--features", tiny_store, "--out", "run", *flags).err
    *epochs, last = Run("run").log
    assert epochs[-1].extra_losses["words"] < epochs[0].extra_losses["words"] and last.extra_losses is None
    assert f"words loss {epochs[0].extra_losses['words']:.3f}" in err
    variety = import_file(example).variety
    assert variety(["a dog and a cat", "two dogs"]) == [0.8, 1.0] and last.reward > 0
    found = evaluate("run", split="val", metrics="cider", phase="scst", decoder=f"{example}:WordBagDecoder")
    assert "reward:cider+0.5*own_objective.py:variety" in found.signature


def test_a_reward_from_a_single_file(tiny_store, cap):
    Path("mine.py").write_text(
        "def seven(captions, references, photographs, features):\n"
        "    assert len(captions) == len(references) == len(features.mean) and photographs[0].is_file()\n"
        "    assert isinstance(captions[0], str) and isinstance(references[0][0], str)\n"
        "    return [7.0] * len(captions)\n"
        "def short(captions): return [1.0]\n"
        "def odd(texts): ...\n"
    )
    command = ["train", "nic", "--features", tiny_store, *toys.flags(QUICK), "--overwrite", "--reward"]
    cap(*command, "mine.py:seven")
    assert Run("runs/nic").log[-1].reward == pytest.approx(7)
    assert "reward:mine.py:seven" in evaluate("runs/nic", split="val", metrics="cider", phase="scst").signature
    for name, cause in {"short": "one finite number", "odd": "captions, references", "none": "no function"}.items():
        assert cause in cap(*command, f"mine.py:{name}", fails=True).err


_FILES = st.text("ab -+/\\", max_size=8).map(lambda folder: f"/x{folder}/mine.py:f")
_TERMS = st.tuples(st.sampled_from("+-"), st.integers(1, 9), st.sampled_from(["cider", "bleu"]) | _FILES)


@given(st.lists(_TERMS, min_size=1, max_size=4))
def test_a_recorded_reward_keeps_its_terms_and_loses_its_folders(terms):
    text = " ".join(f"{sign} {weight}*{name}" for sign, weight, name in terms)
    expected = [(int(f"{sign}{weight}"), "mine.py" if ":" in name else None) for sign, weight, name in terms]
    assert [(term.weight, term.file) for term in parse_reward(without_folders(text))] == expected


def test_resuming_runs_a_rewards_file_only_if_the_command_names_it(tiny_store, tmp_path, cap):
    file = tmp_path / "private" / "mine.py"
    file.parent.mkdir()
    file.write_text("def size(captions): return list(map(len, captions))")
    reward = ["--reward", f"cider - 0.1*{file}:size"]
    cap("train", "nic", "--features", tiny_store, *toys.flags(QUICK), *reward)
    assert Run("runs/nic").config.training.reward == "cider - 0.1*mine.py:size"
    assert Run("runs/nic").config.for_export().training.reward == "cider - 0.1*reward.py:size"

    Path("mine.py").write_text("open('was-run', 'w').close()")
    assert "give --reward again" in cap("train", "nic", "--resume", "--scst-epochs", 2, fails=True).err
    assert not Path("was-run").exists()
    cap("train", "nic", "--resume", "--scst-epochs", 2, *reward)
    assert len(Run("runs/nic").log.of("scst")) == 2

    done = cap("train", "--from", "runs/nic", *reward, "--features", tiny_store, "--out", "child", *toys.flags(QUICK))
    assert Run("child").config.parent == "../runs/nic"
    assert "private" not in Path("child/config.json").read_text()
    cap(*shlex.split(done.err.rpartition("Next: cap ")[2]), "--metrics", "cider")
