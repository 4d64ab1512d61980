"""`cap review` up to the page: what it reads, takes up and advises."""

import base64
import json
import re
import shlex
import shutil
import subprocess
import sys
import zlib
from pathlib import Path

import pytest
from PIL import Image

from cap.core.files import checksum
from cap.core.store import FeatureStore
from cap.pages.review import page

HEADER = "image,caption,status,model_caption,checked_at,checksum\n"


def draw(path, width):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (width, 30), "red").save(path)


def reviewed_row(path, caption):
    return f"{path},{caption},edited,old words,2024-05-01T10:00:00.000Z,{checksum(Path(path))[:20]}\n"


def page_data():
    text = re.search(r'id="text"[^>]*>([^<]*)', Path("review.html").read_text("utf-8"))[1]
    return json.loads(zlib.decompress(base64.b64decode(text)))


def offers(*keys):
    return [tuple(offer[key] for key in keys) for image in page_data()["images"] for offer in image["offers"]]


def corrections():
    return {image["offers"][0]["file"]: edit["caption"] for image in page_data()["images"] for edit in image["edits"]}


def hint(said):
    return shlex.split(re.search("Next: cap (.*)", said)[1])


@pytest.fixture
def batch(cap):
    draw("new/a.png", 40)
    draw("new/b.png", 41)
    Path("new.csv").write_text("image,caption\nnew/a.png,a new cat\nnew/b.png,a new dog\n")


@pytest.mark.parametrize("name", ["c.jsonl", "c.csv", "c.json"])
def test_every_file_of_cap_caption_is_read(name, tiny_run, tiny_scenes, cap):
    images = sorted((tiny_scenes / "images").iterdir())[:2]
    command = ["caption", *images, "--run", tiny_run, "--confidence"]
    cap(*command, "--out", name)
    cap("review", name, *(["--images", tiny_scenes] if name == "c.json" else []))
    records = sorted(cap(*command, "--json").json, key=lambda record: record["confidence"])
    expected = [(record["image"], record["caption"], record["confidence"], {}) for record in records]
    assert offers("file", "caption", "confidence", "columns") == expected


def test_an_owners_table_keeps_its_columns_and_what_is_left_out_is_said(cap, monkeypatch):
    draw("shop/images/1.png", 40)
    table = Path("shop/mine.csv")
    table.write_text("Image;Caption;Split;Confidence;Status\n1.png;one;train;0,5;sold\ngone.png;two;val;25%;new\n")
    assert "1 image (gone.png)" in cap("review", table).err
    assert offers("file", "confidence", "columns") == [
        ("gone.png", 0.25, {"split": "val", "input_Status": "new"}),
        ("shop/images/1.png", 0.5, {"split": "train", "input_Status": "sold"}),
    ]
    monkeypatch.setattr(page, "MAX_IMAGES", 1)
    assert "leave out 1 unchecked image of 2" in cap("review", table).err
    Path("empty").mkdir()
    assert "--images" in cap("review", table, "--images", "empty", fails=True).err
    table.write_text("image,caption,confidence\n1.png,one,NA\n1.png,two,high\n")
    assert "line 3: the confidence 'high'" in cap("review", table, fails=True).err


def test_a_newer_models_captions_replace_a_reviews_unchecked_ones(tiny_run, scenes, cap):
    image = scenes / "images/00001.png"
    cap("caption", image, "--run", tiny_run, "--out", "new.csv")
    Path("mine.csv").write_text(f"{HEADER}{image},old words,unchecked,old words,,\n")
    cap("review", "mine.csv", "new.csv")
    assert offers("caption") == [(cap("caption", image, "--run", tiny_run, "--json").json[0]["caption"],)]


@pytest.mark.parametrize("order", [1, -1])
def test_new_captions_fill_in_around_a_review_of_moved_images(order, batch, cap, monkeypatch):
    draw("old/x.png", 41)
    draw("old/y.png", 40)
    unchecked = reviewed_row("old/y.png", "old words").replace("edited", "unchecked")
    Path("mine.csv").write_text(HEADER + reviewed_row("old/x.png", "my dog") + re.sub("2024.*Z", "", unchecked))
    shutil.rmtree("old")
    monkeypatch.setattr(page, "MAX_IMAGES", 1)  # which never costs a correction
    cap("review", *["new.csv", "mine.csv"][::order])
    assert offers("file", "caption") == [("new/a.png", "a new cat"), ("new/b.png", "a new dog")]
    assert corrections() == {"new/b.png": "my dog"}


def test_numbered_downloads_are_taken_up(batch, cap, downloads_folder):
    downloads_folder.mkdir()
    (downloads_folder / "new-reviewed (1).csv").write_text(HEADER + reviewed_row("new/a.png", "my cat"))
    Path("new-reviewed.csv").write_text(HEADER + reviewed_row("new/b.png", "my dog"))
    assert cap("review", "new.csv").err.count("Took up 1 checked caption") == 2
    assert corrections() == {"new/a.png": "my cat", "new/b.png": "my dog"}
    assert page_data()["savedName"] == "new-reviewed.csv"


def test_another_batch_with_the_same_names_gets_no_corrections_and_another_file(batch, cap):
    Path("new-reviewed.csv").write_text(HEADER + reviewed_row("new/a.png", "my cat"))
    draw("new/a.png", 50)
    for files in (["new.csv"], ["new.csv", "new-reviewed.csv"]):
        assert hint(cap("review", *files).err)[-1] == page_data()["savedName"] == "new-reviewed-2.csv"
        assert corrections() == {}
    assert "have changed since their review (new/a.png)" in cap("review", "new-reviewed.csv", fails=True).err


def test_a_damaged_earlier_review_is_named_and_left_alone(batch, cap):
    Path("new-reviewed.csv").write_bytes(b"")
    assert "not taken up. new-reviewed.csv" in cap("review", "new.csv").err
    assert page_data()["savedName"] == "new-reviewed-2.csv"


def test_the_next_command_adds_the_corrections_to_the_newest_runs_store(cap, tiny_run, store_copy):
    shutil.copytree(tiny_run, "runs/han")
    config = Path("runs/han/config.json")
    config.write_text(config.read_text().replace('"../scenes.h5"', '"../../scenes.h5"'))
    draw("my batch/day 1/a.png", 40)
    draw("my batch/day 2/a.png", 41)
    Path("new.csv").write_text("image,caption\nday 1/a.png,old words\nday 2/a.png,old words\n")
    command = hint(cap("review", "new.csv", "--images", "my batch").err)
    assert command == ["add", "scenes.h5", "my batch", "--annotations", "new-reviewed.csv"]

    files = [file for (file,) in offers("file")]
    Path("new-reviewed.csv").write_text(HEADER + "".join(reviewed_row(file, f"seen on {file[9:14]}") for file in files))
    cap(*command)
    store = FeatureStore(store_copy)
    rows = [store.row_of(checksum(Path(file))[:20]) for file in files]
    assert [list(store.captions(row)) for row in rows] == [["seen on day 1"], ["seen on day 2"]]


def test_without_a_run_the_next_command_names_the_only_store_or_makes_one(batch, cap):
    assert hint(cap("review", "new.csv").err) == ["extract", "new", "--annotations", "new-reviewed.csv"]
    Path("data").mkdir()
    Path("data/mine.h5").touch()
    assert hint(cap("review", "new.csv").err)[:3] == ["add", str(Path("data/mine.h5")), "new"]


def test_reviewing_imports_no_torch():
    code = "import sys, cap.cli.reviewing; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
