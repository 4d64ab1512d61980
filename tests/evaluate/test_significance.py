import math

import numpy as np
import pytest
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider

from cap.core.errors import CapError
from cap.evaluate import score
from cap.evaluate.metrics import METRICS
from cap.evaluate.significance import bootstrap


def captions(images, noises):
    """References, and for each noise a system that gets that share of the words wrong."""
    random = np.random.default_rng(0)
    truths = [random.integers(50, size=random.integers(6, 12)) for _ in range(images)]

    def garble(words, noise):
        words = np.where(random.random(len(words)) < noise, random.integers(50, size=len(words)), words)
        return " ".join(f"w{word}" for word in words)

    references = {image: [garble(words, 0.1), garble(words[1:], 0.1)] for image, words in enumerate(truths)}
    return [{image: garble(words[2:], noise) for image, words in enumerate(truths)} for noise in noises], references


def test_point_values_equal_score_and_pycocoevalcap():
    systems, references = captions(30, [0.2, 0.4])
    for system, estimate in zip(systems, bootstrap(systems, references, samples=50), strict=True):
        assert estimate.scores == score(system, references, metrics="bleu,rouge,cider").scores
        each = Cider().compute_score(references, {image: [caption] for image, caption in system.items()})[1]
        assert estimate.cider == pytest.approx(dict(enumerate(each)))


def test_bleu_intervals_equal_rescoring_each_resample():
    (system,), references = captions(20, [0.3])
    random = np.random.default_rng(5)
    rescored = []
    for _ in range(40):
        drawn = list(enumerate(random.integers(20, size=20)))
        truth, ours = {n: references[image] for n, image in drawn}, {n: [system[image]] for n, image in drawn}
        rescored.append(Bleu().compute_score(truth, ours, verbose=0)[0])
    intervals = bootstrap([system], references, samples=40, seed=5)[0].intervals
    expected = np.percentile(rescored, [2.5, 97.5], axis=0).T
    assert np.array([intervals[f"Bleu_{n}"] for n in range(1, 5)]) == pytest.approx(expected)


def test_cider_agrees_with_the_normal_approximation():
    first, second = bootstrap(*captions(300, [0.3, 0.32]), samples=4000)
    a, b = (np.array(list(estimate.cider.values())) for estimate in (first, second))
    error = a.std() / math.sqrt(300)
    assert first.intervals["CIDEr"] == pytest.approx((a.mean() - 1.96 * error, a.mean() + 1.96 * error), abs=error / 5)
    z = abs((b - a).mean()) / ((b - a).std() / math.sqrt(300))
    assert 0.3 < z < 2.5
    assert second.p_values["CIDEr"] == pytest.approx(math.erfc(z / math.sqrt(2)), abs=0.025)


def test_equal_better_and_worse_systems():
    (middling, better, worse), references = captions(60, [0.3, 0.0, 0.7])
    first, same, *others = bootstrap([middling, dict(reversed(middling.items())), better, worse], references)
    assert first.p_values == {}
    assert same.intervals == first.intervals
    assert set(same.p_values.values()) == {1}
    assert all(0 < p < 0.01 for estimate in others for p in estimate.p_values.values())


def test_one_image_proves_nothing():
    assert set(bootstrap([{1: "a dog"}, {1: "a cat"}], {1: ["a dog"]})[1].p_values.values()) == {1}


def test_systems_must_share_their_images():
    with pytest.raises(CapError, match="has a caption for 2"):
        bootstrap([{1: "a", 2: "b"}, {1: "a"}], {1: ["a"], 2: ["b"]})


LENGTH = """
import numpy as np
from cap.evaluate.metrics.base import Measurement, Score

def measure(corpus):
    return Measurement("1", {"Length": Score.mean(np.array([len(text) for text in corpus.texts]))})
"""


def test_a_metric_is_one_file_and_one_line(tmp_path, monkeypatch):
    (tmp_path / "length_metric.py").write_text(LENGTH)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(METRICS, "length", "length_metric")
    references = {image: ["a dog"] for image in range(20)}
    short, long = ({image: "A" * (image + more) for image in references} for more in (1, 9))
    found = score(short, references, metrics="length")
    assert found.scores == {"Length": 10.5}
    assert "|length:1|" in found.signature
    first, second = bootstrap([short, long], references, metrics=["cider", "length"])
    assert first.intervals["Length"] == pytest.approx((8, 13), abs=0.3)
    assert second.p_values["Length"] < 0.001
