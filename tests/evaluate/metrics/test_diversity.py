import json

import pytest
from pycocoevalcap.bleu.bleu import Bleu

from cap.evaluate import score
from cap.evaluate.corpus import Image, ReferenceSet
from cap.evaluate.metrics.diversity import Diversity


def test_one_caption_an_image(tmp_path):
    predictions = {"1.jpg": "A dog runs.", "2.jpg": "a dog runs", "3.jpg": "A cat", "4.jpg": "Two birds"}
    assert score(predictions, metrics="diversity").scores == {"Vocabulary": 6, "Distinct": 3 / 4}
    images = [{"filename": name, "split": "test", "sentences": [{"raw": "Two birds"}]} for name in predictions]
    images.append({"filename": "5.jpg", "split": "train", "sentences": [{"raw": "A dog runs!"}]})
    (tmp_path / "dataset.json").write_text(json.dumps({"images": images}))
    assert score(predictions, tmp_path / "dataset.json", metrics="diversity").scores["Novel"] == 2 / 4


def test_several_captions_an_image():
    group = ["a dog runs on the grass", "a dog runs on the sand", "one dog sleeps"]
    references = ReferenceSet([Image(1, "", [])])
    found = Diversity(references).measure(references.candidates(group[:1], [0], [group[1:]])).scores
    assert (found["Div_1"].value, found["Div_2"].value) == (9 / 15, 8 / 15)
    others = {place: group[:place] + group[place + 1 :] for place in range(3)}
    expected = Bleu().compute_score(others, {place: [group[place]] for place in range(3)}, verbose=0)[0][3]
    assert found["mBleu_4"].value == pytest.approx(expected)
