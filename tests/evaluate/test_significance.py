import math

import numpy as np
import pytest
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider

from cap.evaluate import score
from cap.evaluate.metrics.base import Score
from cap.evaluate.significance import bootstrap, intervals


def captions(images, noises):
    """References, and for each noise a system that gets that share of the words wrong."""
    random = np.random.default_rng(0)
    truths = [random.integers(50, size=random.integers(6, 12)) for _ in range(images)]

    def garble(words, noise):
        words = np.where(random.random(len(words)) < noise, random.integers(50, size=len(words)), words)
        return " ".join(f"w{word}" for word in words)

    references = {image: [garble(words, 0.1), garble(words[1:], 0.1)] for image, words in enumerate(truths)}
    return [{image: garble(words[2:], noise) for image, words in enumerate(truths)} for noise in noises], references


def means(*values):
    return [{"mean": Score.mean(each)} for each in values]


def test_each_images_values_equal_pycocoevalcap():
    (system,), references = captions(30, [0.2])
    found = score(system, references, metrics="bleu,cider").per_image
    listed = {image: [caption] for image, caption in system.items()}
    assert list(found["CIDEr"].values()) == pytest.approx(Cider().compute_score(references, listed)[1])
    assert list(found["Bleu_4"].values()) == pytest.approx(Bleu().compute_score(references, listed, verbose=0)[1][3])


def test_bleu_intervals_equal_rescoring_each_resample(monkeypatch):
    monkeypatch.setattr("cap.evaluate.significance.RESAMPLES", 50)
    (system,), references = captions(20, [0.3])
    order = np.array(sorted(references, key=lambda image: sorted(references[image])))
    rescored = []
    for drawn in order[np.random.default_rng(0).integers(20, size=(50, 20))]:
        truth = {place: references[image] for place, image in enumerate(drawn)}
        ours = {place: [system[image]] for place, image in enumerate(drawn)}
        rescored.append(Bleu().compute_score(truth, ours, verbose=0)[0])
    found = score(system, references, metrics="bleu").intervals
    assert np.array(list(found.values())) == pytest.approx(np.percentile(rescored, [2.5, 97.5], axis=0).T)


@pytest.mark.parametrize("seed", range(3))
def test_an_interval_does_not_depend_on_the_order_of_either_file(seed):
    (system,), references = captions(20, [0.3])
    references[7] = references[3]
    order = np.random.default_rng(seed).permutation(20).tolist()
    shuffled = score(
        dict(reversed(system.items())), {image: references[image][::-1] for image in order}, metrics="cider"
    )
    assert shuffled.intervals == score(system, references, metrics="cider").intervals


def test_a_mean_agrees_with_the_normal_approximation():
    random = np.random.default_rng(0)
    a = random.normal(size=300)
    b = a + random.normal(0.07, size=300)
    error = a.std() / math.sqrt(300)
    assert intervals(means(a)[0], range(300))["mean"] == pytest.approx(
        (a.mean() - 1.96 * error, a.mean() + 1.96 * error), abs=error / 4
    )
    z = abs((b - a).mean()) / ((b - a).std() / math.sqrt(300))
    assert 0.3 < z < 2.5
    p = bootstrap([means(a), means(b)], range(300))[1].p_values["mean"]
    assert p == pytest.approx(math.erfc(z / math.sqrt(2)), abs=0.04)


def test_no_p_value_where_scores_cannot_differ():
    values = np.random.default_rng(0).random(60)
    first, same, better = bootstrap([means(values), means(values.copy()), means(values + 0.1)], range(60))
    assert first.p_values == same.p_values == {}
    assert better.p_values == {"mean": 1 / 1001}
    alone = bootstrap([means(values[:1]), means(values[1:2])], [0])[1]
    assert alone.p_values == alone.intervals == {}


def test_a_difference_within_the_spread_of_seeds_is_not_significant():
    values = np.random.default_rng(0).random(200)

    def second(*shifts):
        return bootstrap([means(*(values + shift for shift in method)) for method in shifts], range(200))[1]

    assert second([0, 0.001, -0.001], [0.02, 0.021, 0.019]).p_values["mean"] < 0.01
    noisy = second([0, 0.1, -0.1], [0.02, 0.12, -0.08])
    assert noisy.p_values["mean"] > 0.5
    assert (noisy.scores["mean"], noisy.deviations["mean"]) == pytest.approx((values.mean() + 0.02, 0.1))
