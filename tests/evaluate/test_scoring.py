import json
import subprocess
import sys

import numpy as np
import pytest
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge

from cap.core.errors import CapError
from cap.evaluate import score

PLAIN = "bleu,rouge,cider"
REFERENCES = {
    42: ["A dog runs on the grass.", "The dog's running on grass"],
    7: ["Two cats sleep on a red sofa.", "Cats asleep,\non a sofa"],
    9: ["A man rides a wave."],
}
PREDICTIONS = {42: "A dog runs on the beach!", 7: "two cats\r\nsleep on a sofa", 9: "A man."}


def test_equals_pycocoevalcap_and_prints_nothing(capfd):
    result = score(PREDICTIONS, REFERENCES, metrics=["CIDEr", "rouge", "bleu"])
    assert capfd.readouterr() == ("", "")
    truth = {
        0: ["a dog runs on the grass", "the dog 's running on grass"],
        1: ["two cats sleep on a red sofa", "cats asleep on a sofa"],
        2: ["a man rides a wave"],
    }
    ours = {0: ["a dog runs on the beach"], 1: ["two cats sleep on a sofa"], 2: ["a man"]}
    bleu, rouge, cider = (scorer.compute_score(truth, ours)[0] for scorer in (Bleu(), Rouge(), Cider()))
    assert list(result.scores) == ["Bleu_1", "Bleu_2", "Bleu_3", "Bleu_4", "ROUGE_L", "CIDEr"]
    assert list(result.scores.values()) == pytest.approx([*bleu, rouge, cider], abs=1e-12)
    assert json.loads(json.dumps(result.to_json())) == {
        "images": 3,
        "scores": result.scores,
        "skipped": {},
        "missing": 0,
        "notes": [],
        "signature": result.signature,
    }


@pytest.mark.parametrize(
    ("name", "metrics"),
    [("coco", PLAIN), *(pytest.param(name, None, marks=pytest.mark.slow) for name in ("coco", "paragraph"))],
)
def test_published_results(real_data, name, metrics):
    folder = real_data / "scoring"
    expected = json.loads((folder / "expected.json").read_bytes())[name]
    if metrics:
        del expected["METEOR"]
    result = score(folder / f"{name}-predictions.json", folder / f"{name}-references.json", metrics=metrics)
    assert result.scores == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("spelling", ["42", " 042", 42.0, "42.0", np.int64(42)])
def test_spellings_of_an_id_match(spelling):
    predictions = {7: PREDICTIONS[7], 9: PREDICTIONS[9], spelling: PREDICTIONS[42]}
    expected = score(PREDICTIONS, REFERENCES, metrics=PLAIN)
    assert score(predictions, REFERENCES, metrics=PLAIN) == expected
    assert score(predictions, {str(key): value for key, value in REFERENCES.items()}, metrics=PLAIN) == expected


FILES = {"a/x.jpg": ["one"], "b/x.jpg": ["two"], "b/Café.JPG": ["three"], "1007.jpg": ["four"]}


@pytest.mark.parametrize(
    ("name", "caption"),
    [("a/x.jpg", "one"), ("C:\\set\\b\\x.jpg", "two"), ("cafe\u0301.jpg", "three"), ("Café", "three"), (1007, "four")],
)
def test_file_names_match(name, caption):
    assert score({name: caption}, FILES, metrics="rouge").scores == {"ROUGE_L": 1}


def test_a_file_name_stands_for_an_id_but_a_number_never_for_a_name(tmp_path):
    path = tmp_path / "captions.json"
    images = [{"id": 1, "file_name": "val/2.jpg"}, {"id": 2, "file_name": "val/3.jpg"}]
    annotations = [{"image_id": 1, "id": 1, "caption": "one"}, {"image_id": 2, "id": 2, "caption": "two"}]
    path.write_text(json.dumps({"images": images, "annotations": annotations}))
    assert score({"2.jpg": "one", "2": "two"}, path, metrics="rouge").scores == {"ROUGE_L": 1}
    with pytest.raises(CapError, match=r"not in .*captions\.json: 3"):
        score({3: "two"}, path)


@pytest.mark.parametrize(
    ("predictions", "references", "options", "message"),
    [
        ({**PREDICTIONS, 5: "a", "q.jpg": "b"}, REFERENCES, {}, r"not in the references: 5, q\.jpg"),
        ({**PREDICTIONS, "42": "again"}, REFERENCES, {}, "more than one caption for 42"),
        ([{"image_id": 7, "caption": "a"}] * 3, REFERENCES, {}, r"more than one caption for 7\."),
        ({"x.jpg": "one"}, FILES, {}, r"several images in the references: x\.jpg"),
        ({1: "a"}, {1: ["..."]}, {}, "no captions"),
        ({1: "a"}, {1: "a dog"}, {}, "image 1: give a list"),
        ({1: "a"}, {}, {}, "no images"),
        (PREDICTIONS, REFERENCES, {"metrics": "bleu,wer"}, "wer: unknown"),
        (PREDICTIONS, REFERENCES, {"metrics": ""}, "none given"),
        (PREDICTIONS, REFERENCES, {"tokenizer": "bytes"}, "bytes: unknown"),
    ],
)
def test_refusals(predictions, references, options, message):
    with pytest.raises(CapError, match=message):
        score(predictions, references, **options)


def test_images_without_a_prediction_or_a_reference_are_left_out_and_counted():
    two = {42: PREDICTIONS[42], 7: PREDICTIONS[7]}
    result = score({**two, 1: "a bird"}, {**REFERENCES, 1: [" . "], 2: []}, metrics=PLAIN)
    assert (result.images, result.missing) == (2, 1)
    assert result.scores == score(two, {key: REFERENCES[key] for key in two}, metrics=PLAIN).scores
    assert result.notes == [
        "1 image with references but no prediction, left out: 9.",
        "1 image with a prediction but no reference caption, left out: 1.",
    ]


def test_empty_predictions_score_zero():
    result = score({42: "", 7: "...", 9: "\n"}, REFERENCES, metrics=PLAIN)
    assert set(result.scores.values()) == {0}
    assert "3 images with a prediction that has no words" in result.notes[0]


@pytest.mark.parametrize("tokenizer", ["ptb", "chars"])
def test_composed_and_decomposed_accents_match(tokenizer):
    assert score({1: "Cafe\u0301"}, {1: ["café"]}, metrics="rouge", tokenizer=tokenizer).scores == {"ROUGE_L": 1}


def test_one_image_explains_its_cider():
    result = score({1: "a dog"}, {1: ["a dog"]}, metrics="cider")
    assert result.scores == {"CIDEr": 0}
    assert "single image" in result.notes[0]


def test_scripts_without_spaces():
    predictions, references = {1: "一只猫在跑", 2: "两个人"}, {1: ["一只狗在跑。"], 2: ["两个人"]}
    assert "--tokenizer chars" in score(predictions, references, metrics="bleu").notes[0]
    by_character = score(predictions, references, metrics="bleu", tokenizer="chars")
    assert by_character.scores["Bleu_1"] == pytest.approx(7 / 8)
    assert not by_character.notes
    assert not score({1: "狗"}, {1: ["一只 小狗 在 草地上 奔跑"]}, metrics="bleu").notes


def test_signature_follows_the_references_only():
    def signature(predictions, references):
        return score(predictions, references, metrics="cider").signature

    usual = signature(PREDICTIONS, REFERENCES)
    assert usual.startswith("tokenizer:ptb|cider:cider-d|images:3|references:")
    assert signature(dict.fromkeys(PREDICTIONS, "a"), {k: v[::-1] for k, v in reversed(REFERENCES.items())}) == usual
    assert signature(PREDICTIONS, {**REFERENCES, 9: ["A woman rides a wave."]}) != usual


def test_imports_stay_light():
    code = (
        "import sys, cap.evaluate; assert 'numpy' not in sys.modules; import cap.evaluate.significance;"
        "cap.evaluate.score({1: 'a'}, {1: ['a']}, metrics='cider'); assert 'torch' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", code], timeout=60).returncode == 0
