import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cap.core.errors import CapError
from cap.evaluate import score
from cap.evaluate.predictions import read_predictions

PAIRS = [(42, "A café."), ("猫.jpg", "two\u2028cats\n"), (7, "")]


def read(path):
    return [(image, caption) for image, (caption,) in read_predictions(path).predictions]


def as_json(pairs):
    return json.dumps([{"image_id": i, "caption": c} for i, c in pairs], ensure_ascii=False, indent=1)


def as_lines(pairs):
    return "\n\n".join(json.dumps({"image": i, "caption": c}, ensure_ascii=False) for i, c in pairs)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("predictions") / "results.json"


@pytest.mark.parametrize("write", [as_json, as_lines])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_files_as_people_save_them(path, write, encoding, newline):
    path.write_text(write(PAIRS), encoding=encoding, newline=newline)
    assert read(path) == read(str(path)) == PAIRS


@given(
    st.lists(st.tuples(st.integers() | st.from_regex(r"\w+\.jpg", fullmatch=True), st.text()), min_size=1),
    st.sampled_from([as_json, as_lines]),
)
def test_round_trip(path, pairs, write):
    path.write_text(write(pairs), encoding="utf-8")
    assert read(path) == pairs


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("[]", "nothing to score"),
        ("42", "not a list"),
        ('["a dog"]', "entry 1: not an object"),
        ('[{"image_id": 1, "caption": "a"}, {"caption": "a"}]', 'entry 2: no "image_id"'),
        ('[{"image_id": 1}]', 'no "caption"'),
        ('[{"image_id": true, "caption": "a"}]', "True names no image"),
        ('[{"image_id": 1.5, "caption": "a"}]', r"1\.5 names no image"),
        ('[{"image_id": 1, "caption": ["a"]}]', "not text"),
        ('[{"image_id": 1, "caption": null}]', "not text"),
        pytest.param(as_json([(1, "a" * 10_001)]), "limit is 10,000", id="long"),
        ('{"images": [], "annotations": []}', "--references"),
        ('{\n"images": [],\n"annotations": []\n}', "--references"),
        ('{"image": 1, "caption": "a"}\n\n{"image": 2, "capt', "line 3: not valid JSON"),
        pytest.param('{"a":' * 100_000, "nested", id="deep object"),
        pytest.param("[" * 100_000, "nest", id="deep list"),
    ],
)
def test_refusals_name_the_file_and_the_cause(path, content, message):
    path.write_text(content)
    with pytest.raises(CapError, match=rf"results\.json.*{message}"):
        read_predictions(path)


def test_absent_file(tmp_path):
    with pytest.raises(CapError, match=r"absent\.json"):
        read_predictions(tmp_path / "absent.json")


@given(
    st.sampled_from([as_json, as_lines]),
    st.lists(st.tuples(st.integers(0, 150), st.integers(0, 6), st.binary(max_size=3)), min_size=1, max_size=3),
)
def test_mutated_files_score_or_raise_our_error(path, write, edits):
    content = bytearray(write(PAIRS).encode())
    for start, length, replacement in edits:
        content[start : start + length] = replacement
    path.write_bytes(content)
    try:
        result = score(path, {image: ["a cat"] for image, _ in PAIRS}, metrics="bleu,rouge,cider")
    except CapError as error:
        assert "results.json" in str(error)
    else:
        assert result.images + result.missing == 3
