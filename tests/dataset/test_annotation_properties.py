"""Random captions through every reader, written by the standard library's writers; and damaged files."""

import csv
import io
import json
import random
import re
import unicodedata
from contextlib import suppress

import openpyxl
import pytest
from builders import chat, task
from hypothesis import given, settings
from hypothesis import strategies as st

from cap.core.errors import CapError
from cap.dataset import read_annotations


def pairs(data):
    return [(name, caption) for name, captions in data.items() for caption in captions]


def table(delimiter):
    def write(data):
        csv.writer(text := io.StringIO(), delimiter=delimiter).writerows([("image", "caption"), *pairs(data)])
        return text.getvalue()

    return write


def workbook(data):
    book = openpyxl.Workbook()
    for row in [("image", "caption"), *pairs(data)]:
        book.active.append(row)
        book.active.cell(book.active.max_row, 2).data_type = "s"  # or a leading = would make it a formula
    book.save(content := io.BytesIO())
    return content.getvalue()


def karpathy(data):
    images = [{"filename": name, "split": "val", "sentences": [{"raw": raw} for raw in data[name]]} for name in data]
    return json.dumps({"images": images})


def coco(data):
    ids = {name: id for id, name in enumerate(data)}
    annotations = [{"image_id": ids[name], "caption": caption} for name, caption in pairs(data)]
    return json.dumps({"images": [{"id": ids[name], "file_name": name} for name in data], "annotations": annotations})


def paragraphs(data):
    ids = {name: id for id, name in enumerate(data)}
    return json.dumps([{"url": f"x/{name}", "image_id": ids[name], "paragraph": text} for name, text in pairs(data)])


def metadata(data):
    return "\n".join(json.dumps({"file_name": name, "text": text}, ensure_ascii=False) for name, text in pairs(data))


WRITERS = {
    "karpathy": karpathy,
    "coco": coco,
    "paragraphs": paragraphs,
    "blip": lambda data: json.dumps([{"image": name, "caption": data[name]} for name in data]),
    "metadata": metadata,
    "llava": lambda data: json.dumps([chat(name, text) for name, text in pairs(data)]),
    "label studio": lambda data: json.dumps([task(name, *data[name]) for name in data]),
    "by split": lambda data: json.dumps({"train": data}),
    "commas": table(","),
    "semicolons": table(";"),
    "tabs": table("\t"),
    "pipes": table("|"),
    "workbook": workbook,
    "tokens": lambda data: "".join(f"{name}#0\t{caption}\n" for name, caption in pairs(data)),
    "lines": lambda data: "".join(f"{name} {caption}\n" for name, caption in pairs(data)),
}
ONE_LINE = ("tokens", "lines")
CHARACTERS = st.sampled_from("\"',;|\t\n #=\\[]{}\u2028\x85") | st.characters(exclude_categories=["C"])
NOISE = st.lists(CHARACTERS, max_size=12).map("".join)
CAPTIONS = st.builds(lambda before, after: f"{before}red ball{after}".strip(), NOISE, NOISE)
CAPTIONS = CAPTIONS.filter(lambda caption: not re.match(r"'\s*[-=+@]", caption))  # a spreadsheet's escape
CAPTIONS = CAPTIONS.map(lambda caption: unicodedata.normalize("NFC", caption.replace("\xa0", " ")))
NAMES = st.sampled_from(["a.jpg", "B.PNG", "007.jpg", "Café 猫.jpg", "x_1-2.webp"])
DATA = st.dictionaries(NAMES, st.lists(CAPTIONS, min_size=1, max_size=3), min_size=1, max_size=4)


def as_bytes(content):
    return content if isinstance(content, bytes) else content.encode()


@pytest.mark.parametrize("format", WRITERS)
@settings(max_examples=25)
@given(data=DATA)
def test_captions_come_back_as_written(tmp_path, format, data):
    if format in ONE_LINE:
        data = {name: [f"An old {' '.join(text.split())}" for text in texts] for name, texts in data.items()}
    (path := tmp_path / "captions").write_bytes(as_bytes(WRITERS[format](data)))
    assert {entry.file: list(entry.captions) for entry in read_annotations([path]).entries} == data


def outcome(path, content):
    """Whether the file was read. Any exception but our own fails the test."""
    path.write_bytes(content)
    with suppress(CapError):
        for entry in read_annotations([path]).entries:
            assert entry.file.encode()
            assert all(caption.encode() for caption in entry.captions)
        return True
    return False


SAMPLE = {"a.jpg": ['A "red" ball, here.', "A café\nin town"], "b.jpg": ["Two dogs run."]}
PIECES = [b"", b'"', b",", b"\n", b"\t", b"[", b"{", b"}", b"]", b"\0", b"\xff", b"\\ud800", b"#", b"1e999", b".jpg"]


@pytest.mark.parametrize("format", WRITERS)
def test_damaged_files_raise_only_our_error(tmp_path, format):
    rng, whole, outcomes = random.Random(format), as_bytes(WRITERS[format](SAMPLE)), set()
    for _ in range(100):
        content = bytearray(whole)
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(content) + 1)
            content[at : at + rng.choice([0, 1, 5, 1000])] = rng.choice(PIECES)
        outcomes.add(outcome(tmp_path / "train.xlsx", content))
    assert False in outcomes


def replacements(value):
    """Copies of a JSON value with one part replaced by a value of each type."""
    yield from (None, True, -1, 2.5, 10**30, "", "\ud800", [], [[]], {}, {"raw": {}})
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        for new in replacements(value[key]):
            copy = value.copy()
            copy[key] = new
            yield copy


@pytest.mark.parametrize("format", ["karpathy", "coco", "paragraphs", "blip", "llava", "label studio", "by split"])
def test_values_of_the_wrong_type_raise_only_our_error(tmp_path, format):
    changed = replacements(json.loads(WRITERS[format](SAMPLE)))
    assert {outcome(tmp_path / "train.json", json.dumps(value).encode()) for value in changed} == {True, False}
