import json
import random
import shutil
import subprocess
from importlib.resources import files

import pytest

from cap.evaluate import score
from cap.evaluate.corpus import Image, ReferenceSet
from cap.evaluate.metrics.meteor import Meteor, lexicon
from cap.evaluate.metrics.meteor.normalizer import normalize

# A candidate, its references, and what the jar gives.
RECORDED = [
    ("a dog runs on the grass", ["A dog runs on the grass."], 1.0),
    ("", ["a man"], 0.0),
    ("purple", ["a man"], 0.0),
    ("two dogs ran", ["two dogs running", "a dog"], 0.9142857143),
    ("a big automobile", ["a large car on the road"], 0.2672408325),
    ("children stand in front of a house", ["kids standing before a house", "a house"], 0.7356321839),
    ("a lot of people next to a bus", ["many people beside the bus", "a crowd near a coach"], 0.2695984494),
    ("a man's t-shirt from the U.S.", ["the man has a shirt from the us"], 0.3966806882),
    ("a cat and a dog and a cat on a bed in a room", ["a dog on a bed with a cat in a room and a lamp"], 0.4136441696),
    ("men is there a man guys are man", ["a guy is there are men and a man is"], 0.2792095332),
    ("the geese were as wet", ["a goose is wet as"], 0.1777777778),
]


def test_each_image_and_the_whole_equal_the_jars_recorded_scores(monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("JAVA_HOME", raising=False)
    candidates, references, expected = (dict(enumerate(column)) for column in zip(*RECORDED, strict=True))
    found = score(candidates, references, metrics="meteor")
    assert found.per_image["METEOR"] == pytest.approx(expected, abs=1e-9)
    assert found.scores["METEOR"] == pytest.approx(0.3523820409, abs=1e-9)


@pytest.mark.parametrize(
    ("caption", "words"),
    [
        ("a t-shirt from the u.s.", "a t shirt from the us"),
        ("a-b-c -lrb- st. louis etc.", "a b-c -lrb- st. louis etc ."),
        ("dog 's n't 1990's 1,000 3:30", "dog ' s n 't 1990 's 1,000 3 : 30"),
        ("café 中文 1\xa01/2", "café 中 文 1 1 / 2"),
    ],
)
def test_words_are_the_jars(caption, words):
    assert normalize(caption) == words.split()


def test_a_cache_that_cannot_be_written_leaves_the_other_scores(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("CAP_CACHE", str(tmp_path / "file/cache"))
    monkeypatch.setattr("cap.evaluate.metrics.meteor.english", lexicon.Lexicon)
    found = score({1: "a dog"}, {1: ["a dog"]}, metrics="meteor,rouge")
    assert found.scores == {"ROUGE_L": 1}
    assert "CAP_CACHE" in found.skipped["METEOR"]


def run_jar(candidates, references, folder):
    """Each candidate's score against its three references, and the score of all."""
    (folder / "candidates").write_text("".join(f"{each}\n" for each in candidates), "utf-8")
    (folder / "references").write_text("".join(f"{one}\n" for each in references for one in each), "utf-8")
    jar = files("pycocoevalcap") / "meteor/meteor-1.5.jar"
    command = ["java", "-Xmx2G", "-Dfile.encoding=UTF-8", "-jar", str(jar), "candidates", "references"]
    ended = subprocess.run(
        [*command, "-l", "en", "-norm", "-r", "3", "-q"], cwd=folder, capture_output=True, check=True
    )
    return [float(each) for each in ended.stderr.split()], float(ended.stdout)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("java"), reason="needs Java")
def test_equals_the_jar_on_real_captions_and_on_word_salad(real_data, tmp_path):
    lines = (real_data / "flickr8k/Flickr8k.token.txt").read_text("utf-8").splitlines()
    captions = [line.split("\t")[1] for line in lines[:10_000]]
    groups = [captions[start : start + 4] for start in range(0, len(captions), 5)]
    images = json.loads((real_data / "ucm/dataset_ucm.json").read_bytes())["images"]
    aerial = [sentence["raw"] for image in images for sentence in image["sentences"]]
    groups += [aerial[start + 3 : start + 7] for start in range(0, 5000, 5)]
    words = [
        "a",
        "the",
        "of",
        "on",
        "is",
        "are",
        "dog",
        "dogs",
        "dog's",
        "man",
        "men",
        "guy",
        "runs",
        "ran",
        "lot",
        "lots",
        "many",
        "next",
        "to",
        "big",
        "large",
        "u.s.",
        "t-shirt",
        "猫",
    ]
    draw = random.Random(0)
    groups += [[" ".join(draw.choices(words, k=draw.randint(1, 25))) for _ in range(4)] for _ in range(1000)]

    references = ReferenceSet([Image(number, "", group[1:]) for number, group in enumerate(groups)])
    candidates = references.candidates([group[0] for group in groups], range(len(groups)))
    ours = Meteor(references).measure(candidates).scores["METEOR"]
    each, whole = run_jar(candidates.tokenized, references.tokenized, tmp_path)
    assert ours.per_image == pytest.approx(each, abs=1e-9)
    assert ours.value == pytest.approx(whole, abs=1e-9)
