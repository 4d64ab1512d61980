from pathlib import Path

import numpy as np
import pytest
import toys

from cap.core.store import FeatureStore
from cap.core.text.tokenizers import END, TOKENIZERS
from cap.evaluate.runs import evaluate
from cap.train.data import Corpus
from cap.train.rewards import Samples, find_reward
from cap.trained.run import Run

QUICK = toys.TRAIN | {"epochs": 1, "batch_size": 24}


def samples_of(store, tokenizer, texts, *, finished=True):
    """The texts, as if written for the first training image."""
    corpus = Corpus(store, "train", TOKENIZERS[tokenizer].fit(store.index.caption_texts, size=40), None)
    rows = [corpus.tokenizer.encode(text) + [END] * finished for text in texts]
    tokens = np.array([row + [END] * (99 - len(row)) for row in rows])
    return Samples(corpus, tokens, np.array([len(row) for row in rows]), np.zeros(len(rows), int), None)


def rewards_of(name, samples):
    return find_reward(name)(samples.corpus)(samples)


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
