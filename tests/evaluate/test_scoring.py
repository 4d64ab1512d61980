import csv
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
from cap.evaluate.corpus import Image, ReferenceSet
from cap.evaluate.metrics import METRICS, load_metric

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
        "intervals": {name: list(ends) for name, ends in result.intervals.items()},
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
        ({1: "a"}, None, {"metrics": "bleu,diversity"}, "No references for bleu. .*--references"),
        (PREDICTIONS, REFERENCES, {"metrics": "chair"}, "--instances"),
        (PREDICTIONS, REFERENCES, {"metrics": "clipscore"}, "--images"),
        (PREDICTIONS, REFERENCES, {"instances": "a.json"}, "only chair reads it"),
        (PREDICTIONS, REFERENCES, {"images": "."}, "only clipscore reads it"),
        (PREDICTIONS, REFERENCES, {"clip_model": "other"}, "only clipscore reads it"),
        (PREDICTIONS, REFERENCES, {"instance": "a.json"}, "Did you mean instances"),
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


def test_a_script_without_spaces_is_scored_by_character_and_without_english_metrics():
    predictions, references = {1: "一只猫在跑", 2: "两个人"}, {1: ["一只狗在跑。"], 2: ["两个人"]}
    found = score(predictions, references, metrics="bleu,meteor,spice")
    assert found.scores["Bleu_1"] == pytest.approx(7 / 8)
    assert found.signature.startswith("tokenizer:chars|bleu:pycocoevalcap-1.2|images")
    assert (list(found.skipped), found.notes) == (["METEOR", "SPICE"], [])
    assert score(predictions, metrics="diversity").scores["Vocabulary"] == 8


@pytest.mark.parametrize(("caption", "tokenizer"), [("собака бежит", None), ("两个人", "ptb"), ("a dog", "chars")])
def test_meteor_is_only_for_english_words(caption, tokenizer):
    found = score({1: caption}, {1: [caption]}, metrics="meteor,rouge", tokenizer=tokenizer)
    assert found.scores == {"ROUGE_L": 1}
    assert "English" in found.skipped["METEOR"]


@pytest.mark.parametrize("reference", ["桌子 上 放着 一个 杯子", "桌 子 上 放 着 一 个 杯 子 。"])
def test_segmented_references_are_scored_by_character_too(reference):
    assert score({1: "桌子上放着一个杯子"}, {1: [reference]}, metrics="rouge").scores == {"ROUGE_L": 1}


def test_ordinary_words_are_no_markers():
    assert not score({1: "Start of a race at the end of a road"}, {1: ["A dead end"]}, metrics="bleu").notes


def test_per_image_table(tmp_path):
    path, predictions = tmp_path / "each.csv", PREDICTIONS | {9: "=A man, riding."}
    for _ in range(2):
        found = score(predictions, REFERENCES, metrics=PLAIN, per_image=path)
    rows = list(csv.DictReader(path.open(newline="")))
    assert [row["image_id"] for row in rows] == ["42", "7", "9"]
    assert [row["caption"] for row in rows] == [PREDICTIONS[42], PREDICTIONS[7], "'=A man, riding."]
    assert np.mean([float(row["CIDEr"]) for row in rows]) == pytest.approx(found.scores["CIDEr"])
    assert float(rows[0]["Bleu_1"]) == pytest.approx(5 / 6)

    path.write_text("mine")
    with pytest.raises(CapError, match="--overwrite"):
        score(predictions, REFERENCES, metrics=PLAIN, per_image=path)
    with pytest.raises(CapError, match="named twice"):
        score(path, REFERENCES, per_image=path, overwrite=True)
    assert path.read_text() == "mine"


@pytest.mark.parametrize(("metric", "name"), [("bleu", "Bleu_4"), ("rouge", "ROUGE_L"), ("cider", "CIDEr")])
def test_a_reward_is_each_images_score_in_any_order(metric, name):
    each = score(PREDICTIONS, REFERENCES, metrics=metric).per_image[name]
    ready = load_metric(metric)(ReferenceSet([Image(key, "", captions) for key, captions in REFERENCES.items()]))
    texts = [PREDICTIONS[7], "", PREDICTIONS[42], PREDICTIONS[7]]
    assert ready.reward(texts, np.array([1, 2, 0, 1])) == pytest.approx([each[7], 0, each[42], each[7]])


LENGTH = """
import numpy as np
from cap.evaluate.metrics.base import Measurement, Metric, Score

class Length(Metric):
    def measure(self, candidates):
        return Measurement("1", {"Length": Score.mean(np.array([len(text) for text in candidates.texts]))})
"""


def test_a_metric_is_one_file_and_one_line(tmp_path, monkeypatch):
    (tmp_path / "length_metric.py").write_text(LENGTH)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(METRICS, "length", ("length_metric", "Length"))
    references = {image: ["a dog"] for image in range(20)}
    found = score({image: "A" * (image + 1) for image in references}, references, metrics="length")
    assert found.scores == {"Length": 10.5}
    assert found.per_image["Length"][3] == 4
    assert found.intervals["Length"] == pytest.approx((8, 13), abs=0.3)
    assert "|length:1|" in found.signature


def test_signature_follows_the_references_only():
    def signature(predictions, references):
        return score(predictions, references, metrics="cider").signature

    usual = signature(PREDICTIONS, REFERENCES)
    assert usual.startswith("tokenizer:ptb|cider:cider-d|images:3|references:")
    assert signature(dict.fromkeys(PREDICTIONS, "a"), {k: v[::-1] for k, v in reversed(REFERENCES.items())}) == usual
    assert signature(PREDICTIONS, {**REFERENCES, 9: ["A woman rides a wave."]}) != usual


def test_the_help_and_text_metrics_import_no_torch(tmp_path):
    (tmp_path / "p.json").write_text(json.dumps({"a.jpg": "a dog"}))
    code = """
import contextlib, sys, cap.evaluate
assert "numpy" not in sys.modules
from cap.cli.app import main
for arguments in ("--help", "p.json --references p2.json --metrics bleu,rouge,cider,diversity"):
    with contextlib.suppress(SystemExit):
        main(["score", *arguments.split()])
assert "torch" not in sys.modules
"""
    (tmp_path / "p2.json").write_text(json.dumps({"a.jpg": ["a dog runs"]}))
    ended = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert ended.returncode == 0, ended.stderr
    assert "--references" in ended.stdout and "CIDEr" in ended.stdout
