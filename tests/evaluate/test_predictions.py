import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cap.core.errors import CapError
from cap.dataset import Reader
from cap.evaluate import score
from cap.evaluate.predictions import read_predictions

PAIRS = [(42, "A café."), ("猫.jpg", "two\u2028cats\n"), (7, "")]


def read(path):
    return [(image, caption) for image, (caption,) in read_predictions(path, Reader()).predictions]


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
        ("42", "no captions"),
        ('["a dog"]', "no captions"),
        ('[{"image_id": 1, "caption": "a"}, {"caption": "a"}]', "record 2: None names no image"),
        ('[{"image_id": 1}]', "--caption-column"),
        ('[{"image_id": true, "caption": "a"}]', "True names no image"),
        ('[{"image_id": 1.5, "caption": "a"}]', r"1\.5 names no image"),
        ('[{"image_id": 1, "caption": 5}]', "not text"),
        ('[{"image_id": 1, "caption": null}]', "record 1: no caption"),
        pytest.param(as_json([(1, "a" * 10_001)]), "limit of 10,000", id="long"),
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
        read(path)


def test_absent_file(tmp_path):
    with pytest.raises(CapError, match=r"absent\.json"):
        read(tmp_path / "absent.json")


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


CAPTIONS = {"a.jpg": "A red mug stands on the shelf.", "b.jpg": "A green lamp, lit, stands on the table."}
SHAPES = {
    "own.csv": "image,caption\n" + "".join(f'{name},"{text}"\n' for name, text in CAPTIONS.items()),
    "mapping.json": json.dumps(CAPTIONS),
    "one-in-list.json": json.dumps([{"image_id": name, "caption": [text]} for name, text in CAPTIONS.items()]),
    "listed.json": json.dumps([{"img_id": name, "prediction": [text]} for name, text in CAPTIONS.items()]),
    "other-key.jsonl": "\n".join(json.dumps({"image": name, "mine": text}) for name, text in CAPTIONS.items()),
}
FLAGS = {
    "listed.json": ["--image-column", "img_id", "--caption-column", "prediction"],
    "other-key.jsonl": ["--caption-column", "mine"],
}


def bleu_4(cap, predictions, references, *flags):
    return cap("score", predictions, "--references", references, "--metrics", "bleu", "--json", *flags).json["scores"][
        "Bleu_4"
    ]


@pytest.mark.parametrize("name", SHAPES)
def test_predictions_are_read_as_annotations_are(name, cap, tmp_path):
    (tmp_path / name).write_text(SHAPES[name])
    (tmp_path / "references.csv").write_text(SHAPES["own.csv"])
    assert bleu_4(cap, name, "references.csv", *FLAGS.get(name, [])) == pytest.approx(1)


def test_the_flag_that_is_advised_for_the_references_works(cap, tmp_path):
    records = [{"image": name, "gold": [text], "notes": "Taken on a rainy day."} for name, text in CAPTIONS.items()]
    (tmp_path / "references.jsonl").write_text("\n".join(map(json.dumps, records)))
    (tmp_path / "mapping.json").write_text(SHAPES["one-in-list.json"])
    assert "--caption-column" in cap("score", "mapping.json", "--references", "references.jsonl", fails=True).err
    assert bleu_4(cap, "mapping.json", "references.jsonl", "--caption-column", "gold") == pytest.approx(1)


def test_karpathys_imgid_outranks_a_number_in_a_file_name(cap, tmp_path):
    captions = [f"a mug stands on shelf number {number}" for number in range(4)]
    images = [
        {"imgid": number, "filename": f"{number + 1}.tif", "split": "test", "sentences": [{"raw": caption}]}
        for number, caption in enumerate(captions)
    ]
    (tmp_path / "dataset.json").write_text(json.dumps({"images": images}))
    for names in ([1, 2], ["2.tif", "3.tif"]):
        (tmp_path / "p.json").write_text(as_json(zip(names, captions[1:3], strict=True)))
        assert bleu_4(cap, "p.json", "dataset.json") == pytest.approx(1)
    (tmp_path / "p.json").write_text(as_json([(4, captions[3])]))
    assert "not in dataset.json: 4" in cap("score", "p.json", "--references", "dataset.json", fails=True).err


def test_a_code_page_is_asked_for(cap, tmp_path):
    (tmp_path / "p.csv").write_text("image,caption\na.jpg,masada kırmızı bir kupa var\n", "cp1254")
    (tmp_path / "r.json").write_text(json.dumps({"a.jpg": ["masada kırmızı bir kupa var"]}))
    assert "--encoding cp1254" in cap("score", "p.csv", "--references", "r.json", fails=True).err
    assert bleu_4(cap, "p.csv", "r.json", "--encoding", "cp1254") == pytest.approx(1)


def test_pythons_values():
    references = {image: [caption] for image, caption in CAPTIONS.items()}
    records = [{"image": image, "caption": caption} for image, caption in CAPTIONS.items()]
    for predictions in (CAPTIONS, references, records):
        assert score(predictions, references, metrics="rouge").scores == {"ROUGE_L": 1}
    with pytest.raises(CapError, match=r'entry 2: no "caption"'):
        score([records[0], {"image": "b.jpg"}], references)


GUESSES = {"a.jpg": "A mug stands on a table.", "b.jpg": "A lamp stands on the shelf."}
BOTH = [{"image": name, "caption": CAPTIONS[name], "blip": GUESSES[name]} for name in CAPTIONS]


def rouge(predictions, references, **flags):
    return score(predictions, references, metrics="rouge", **flags).scores["ROUGE_L"]


@pytest.mark.parametrize("flag", ["blip", "blip,caption"])
def test_references_beside_the_predictions_are_never_scored_as_them(tmp_path, flag):
    (both := tmp_path / "both.json").write_text(json.dumps(BOTH))
    (references := tmp_path / "references.json").write_text(json.dumps(CAPTIONS))
    with pytest.raises(CapError, match="--caption-column: caption, blip"):
        rouge(both, references)
    true_score = rouge(GUESSES, references)
    assert rouge(both, references, caption_column=flag) == rouge(both, both, caption_column=flag) == true_score < 0.9


def test_flags_for_nested_predictions_leave_a_large_coco_file_alone(tmp_path):
    names = [*CAPTIONS, *(f"{number}.jpg" for number in range(3000))]
    images = [{"id": id, "file_name": name} for id, name in enumerate(names)]
    annotations = [{"image_id": id, "caption": CAPTIONS.get(name, "A dog.")} for id, name in enumerate(names)]
    (coco := tmp_path / "coco.json").write_text(json.dumps({"images": images, "annotations": annotations}))
    rows = [{"doc": {"file": name}, "target": [CAPTIONS[name]], "resps": [[text]]} for name, text in GUESSES.items()]
    (samples := tmp_path / "samples.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert rouge(samples, coco, image_column="doc.file", caption_column="resps") == rouge(GUESSES, coco)


@pytest.mark.parametrize(
    "form", ["startseq {} endseq", "<start> {} <end>", "{}</s><pad>", "[CLS] {} [SEP]", "sos {} eos .", "start {} end"]
)
def test_markers_change_no_score_and_are_said(form):
    references = {name: [text] for name, text in CAPTIONS.items()}
    marked_references = {name: [form.format(text)] for name, text in CAPTIONS.items()}
    marked = score({name: form.format(text) for name, text in GUESSES.items()}, marked_references, metrics="rouge")
    assert marked.scores["ROUGE_L"] == rouge(GUESSES, references)
    assert sum("removed the markers" in note for note in marked.notes) == 2


def test_words_that_may_be_markers_stay_in_ordinary_captions():
    texts = {1: "A Canon EOS", 2: "start line at the far end", 3: "SOS on a beach", 4: "A sign says [OPEN]"}
    assert not score(texts, {id: [text] for id, text in texts.items()}, metrics="rouge").notes


def test_an_unusual_column_of_references_beside_the_predictions_is_asked_for(tmp_path):
    (both := tmp_path / "both.json").write_text(json.dumps(BOTH).replace('"caption"', '"gold"'))
    with pytest.raises(CapError, match="--caption-column blip,gold"):
        rouge(both, both, caption_column="blip")
    assert rouge(both, both, caption_column="blip,gold") < 0.9
