import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocoevalcap.cider.cider import Cider as Reference

from cap.text import cider as module
from cap.text.cider import Cider


def expected(references, candidates):
    def text(ids):
        return " ".join(map(str, ids))

    truth = {image: [text(caption) for caption in captions] for image, captions in enumerate(references)}
    return Reference().compute_score(truth, {image: [text(ids)] for image, ids in enumerate(candidates)})[1]


def scored(cider, candidates, images):
    padded = np.ones((len(candidates), max(map(len, candidates)) + 2), np.int32)  # a real id, which must not count
    for row, ids in zip(padded, candidates, strict=True):
        row[: len(ids)] = ids
    return cider.score(padded, np.array([len(ids) for ids in candidates]), np.array(images))


def corpus(seed, images=30, words=6):
    random = np.random.default_rng(seed)

    def caption(words):
        return random.integers(words, size=random.integers(0, 14)).tolist()

    references = [[caption(words) for _ in range(random.integers(1, 6))] for _ in range(images)]
    return references, [caption(words + 2) for _ in range(images)]


IDS = [0, 1, 2, 499_999, 2**31 - 1]
IMAGE = st.tuples(
    st.lists(st.lists(st.sampled_from(IDS), min_size=1, max_size=9), min_size=1, max_size=4),
    st.lists(st.sampled_from([*IDS, 7]), max_size=9),
)


@given(st.lists(IMAGE, min_size=1, max_size=6))
def test_equals_pycocoevalcap(images):
    references, candidates = zip(*images, strict=True)
    ours = scored(Cider(references), candidates, range(len(images)))
    assert ours == pytest.approx(expected(references, candidates), abs=1e-12)


@pytest.mark.parametrize("block", [50, 1 << 18])
def test_rows_may_name_images_in_any_order_and_repeatedly(block, monkeypatch):
    monkeypatch.setattr(module, "_BLOCK", block)
    references, candidates = corpus(0)
    images = np.random.default_rng(1).integers(30, size=100)
    ours = scored(Cider(references), [candidates[image] for image in images], images)
    assert ours == pytest.approx(expected(references, candidates)[images], abs=1e-12)


def test_length_penalty_with_captions_too_short_for_a_bigram():
    references = [[[1], []], [[2, 3, 4, 5, 6, 7, 8, 9]], [[3], [3, 4]], [[5]]]
    candidates = [[1], [2], [3, 3, 3, 3, 3, 3, 3], []]
    assert scored(Cider(references), candidates, range(4)) == pytest.approx(expected(references, candidates))


@pytest.mark.parametrize("end", [None, 0, 99])
def test_from_arrays_appends_the_end_token(end):
    references, candidates = corpus(2)
    captions = [caption for image in references for caption in image]
    cider = Cider.from_arrays(
        np.array([token for caption in captions for token in caption], np.int16),
        np.cumsum([0, *map(len, captions)]),
        np.cumsum([0, *map(len, references)]),
        end=end,
    )
    tail = [] if end is None else [end]
    references = [[caption + tail for caption in image] for image in references]
    candidates = [ids + tail for ids in candidates]
    assert scored(cider, candidates, range(30)) == pytest.approx(expected(references, candidates), abs=1e-12)


def test_long_repetitive_captions():
    references, candidates = [[[1] * 300 + [2], [1] * 290], [[3, 4]]], [[1] * 295, [3] * 300]
    assert scored(Cider(references), candidates, range(2)) == pytest.approx(expected(references, candidates))


def test_nothing_to_compare_scores_zero():
    assert scored(Cider([[], [[1, 2]], [[]]]), [[1, 2], [], [1]], range(3)).tolist() == [0, 0, 0]
    assert scored(Cider([[[]]]), [[1]], [0]).tolist() == [0]
    assert Cider([[[1]]]).score(np.zeros((0, 4), int), np.zeros(0, int), np.zeros(0, int)).shape == (0,)


def test_other_references_can_borrow_the_frequencies():
    random = np.random.default_rng(0)
    corpus = [[random.integers(6, size=random.integers(1, 9)).tolist() for _ in range(3)] for _ in range(12)]
    candidates, lengths = random.integers(8, size=(40, 8)), random.integers(1, 9, 40)
    whole, images = Cider(corpus), random.integers(2, size=40)
    expected = whole.score(candidates, lengths, images + 4)
    assert expected.min() < expected.max()
    borrowed = whole.against(corpus[4:6]).score(candidates, lengths, images)
    assert borrowed[(candidates < 6).all(axis=1)] == pytest.approx(expected[(candidates < 6).all(axis=1)])
    assert whole.against([[[7, 7, 9, 1]]]).score(np.array([[7, 7, 9, 1]]), [4], [0]) == pytest.approx(10)
