"""Predictions through the reader of annotations, flags shared by several files, and the rule for names."""

import os
import sys

import pytest
from builders import TEXT, table

from cap.core.errors import CapError
from cap.dataset import Reader, ReadSettings, match_names

PAIRS = [("a.jpg", "A dog."), ("b.jpg", "")]
SHAPES = {
    "results": [{"image_id": name, "caption": text} for name, text in PAIRS],
    "one in a list": [{"img_id": name, "caption": [text]} for name, text in PAIRS],
    "mapping": dict(PAIRS),
    "table": "image,caption,confidence\na.jpg,A dog.,0.5\nb.jpg,,0.1\n",
    "runners-up": [{"image": n, "caption": t, "captions": [{"caption": "Other.", "score": -1}]} for n, t in PAIRS],
    "keyed results": {name: [{"image_id": name, "caption": text}] for name, text in PAIRS},
}


@pytest.mark.parametrize("content", SHAPES.values(), ids=SHAPES)
def test_predictions_of_every_shape(make, content):
    assert Reader().predictions(make({"p": content}) / "p") == PAIRS


def test_predictions_keep_ids_order_and_repeats(make):
    content = [{"image_id": id, "caption": "=A dog."} for id in (9, "42", 7.0, 9)]
    assert [name for name, _ in Reader().predictions(make({"p": content}) / "p")] == [9, "42", 7, 9]
    assert Reader().predictions(make({"p": "image,caption\n'-1.jpg,'=A dog.\n"}) / "p") == [("-1.jpg", "=A dog.")]


def test_the_truth_beside_a_prediction_is_not_scored_as_it(make):
    path = make({"p": [{"image": "a.jpg", "caption": TEXT, "prediction": "A cat sits."}]}) / "p"
    with pytest.raises(CapError, match="--caption-column: caption, prediction"):
        Reader().predictions(path)
    assert Reader(ReadSettings(caption_column="prediction")).predictions(path) == [("a.jpg", "A cat sits.")]


def test_a_column_flag_goes_to_the_files_that_have_the_column(make):
    files = {"hyp": [{"image": "a.jpg", "hyp": "A dog."}], "refs": [{"image": "a.jpg", "refs": [TEXT]}]}
    folder = make(files | {"usual": table(["a.jpg"]), "tokens": f"a.jpg#0\t{TEXT}\n"})

    def both(references, flag):
        reader = Reader(ReadSettings(caption_column=flag))
        found = reader.predictions(folder / "hyp"), reader.annotations([folder / references]).entries[0].captions
        reader.finish()
        return found

    assert both("usual", "hyp") == both("tokens", "hyp") == both("refs", "hyp,refs") == (PAIRS[:1], (TEXT,))
    with pytest.raises(CapError, match=r"refs: no column 'hyp' .* image, refs"):
        both("refs", "hyp")
    with pytest.raises(CapError, match="no column 'captoin'"):
        both("usual", "hyp,captoin")


def test_a_code_page_leaves_unicode_files_alone(make):
    text = "image,caption\na.jpg,kırmızı\n"
    folder, reader = make({"old": text.encode("cp1254"), "new": text}), Reader(ReadSettings(encoding="cp1254"))
    assert reader.predictions(folder / "old") == reader.predictions(folder / "new") == [("a.jpg", "kırmızı")]
    with pytest.raises(CapError, match="--encoding turkish: unknown"):
        ReadSettings(encoding="turkish")


def test_the_encoding_is_told_where_the_first_accent_is(make, monkeypatch):
    monkeypatch.setattr("cap.core.text_files._BLOCK", 256)
    for encoding in ("utf-8", "cp1252", "utf-16-le"):
        content = (table(range(40)) + "a.jpg,A café\n").encode(encoding)
        assert Reader().predictions(make({"p": content}) / "p")[-1] == ("a.jpg", "A café")


def test_what_does_not_show_is_made_uniform(make):
    (entry,) = Reader().annotations([make({"p": {"a.jpg": "A\xa0cafe\u0301"}}) / "p"]).entries
    assert entry.captions == ("A café",)


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/fd")
def test_a_pipe(make):
    out, into = os.pipe()
    os.write(into, table(["a.jpg"]).encode())
    os.close(into)
    assert Reader().predictions(f"/dev/fd/{out}") == [("a.jpg", TEXT)]
    os.close(out)


@pytest.mark.parametrize("key", ["imgid", "img_id", "id"])
def test_a_number_is_never_a_file_name_where_the_file_gives_other_ids(make, key):
    images = [{key: id, "filename": f"{id + 1}.tif", "sentences": [{"raw": TEXT}]} for id in range(7)]
    entries = Reader().annotations([make({"r": {"images": images} if key == "imgid" else images}) / "r"]).entries
    files, ids = [entry.file for entry in entries], [entry.key for entry in entries]
    assert match_names([5, "5", "6.tif", 7], files, ids) == [[5], [5], [5], []]
    assert {entry.id for entry in entries} == {None}


def test_ids_that_number_captions_are_not_those_of_images(make):
    rows = f"id,image,caption\n1,2.jpg,{TEXT}\n2,2.jpg,{TEXT}\n3,1.jpg,{TEXT}\n"
    assert [entry.key for entry in Reader().annotations([make({"r": rows}) / "r"]).entries] == [None, None]


@pytest.mark.parametrize(
    ("name", "rows"),
    [
        (42, [0]),
        ("cat", [1, 2]),
        ("B\\CAT.JPG", [2]),
        ("/home/ann/a/cat.jpg", [1]),
        ("cat.png", []),
        ("b/00042.jpg", []),
        ("val2014/COCO_val2014_000000000009.jpg", [3]),
    ],
)
def test_names(name, rows):
    assert match_names([name], ["a/00042.jpg", "a/cat.jpg", "b/cat.jpg", "000000000009.jpg"]) == [rows]
