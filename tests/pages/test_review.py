import csv
import json
import os
import time
from pathlib import Path

import pytest
from PIL import Image

from cap.dataset import ReadSettings, read_annotations
from cap.pages.review import page as job
from cap.pages.review.captions import read_items

MARKUP = '</script></textarea><img src=x onerror="document.title=1"> {{ 7 * 7 }}'
ENTER, TAB, ESCAPE, BACKSPACE = "\ue007", "\t", "\ue00c", "\ue003"
SHIFT, CONTROL = "\ue008", "\ue009"


@pytest.fixture
def make(cap):
    """Writes a photograph for each caption, and the file that `cap caption --confidence` would. Returns the page."""

    def make(captions, names=()):
        Path("photos").mkdir(exist_ok=True)
        with open("captions.jsonl", "w") as file:
            for number, (caption, confidence) in enumerate(captions):
                path = names[number] if names else f"photos/{number}.png"
                Image.new("RGB", (40 + number, 30), "red").save(path)
                print(json.dumps({"image": path, "caption": caption, "confidence": confidence}), file=file)
        cap("review", "captions.jsonl")
        return Path("review.html").read_bytes()

    return make


def saved(browser, folder):
    """Presses Ctrl+S, and returns the file that the browser then writes."""
    browser.driver.execute_cdp_cmd("Browser.setDownloadBehavior", {"behavior": "allow", "downloadPath": str(folder)})
    browser.press(CONTROL + "s")
    path, deadline = folder / "captions-reviewed.csv", time.monotonic() + 60
    while not (path.exists() and path.stat().st_size) and time.monotonic() < deadline:
        time.sleep(0.02)
    return path


def rows(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


def test_from_the_keyboard_through_a_reload_to_a_file_that_extract_reads(browser, make, tmp_path):
    browser.open(make([("a dog", 0.9), ("a cat", 0.1), ("a blur", 0.3), ("a bird", 0.2), ("a fox", 0.4)]))
    assert browser.each("textarea", "it.value") == ["a cat", "a bird", "a blur", "a fox", "a dog"]
    assert browser.each("img", "it.naturalWidth") == [41, 43, 42, 44, 40]
    browser.press(', "café" 猫' + ENTER, ENTER, BACKSPACE * 6 + ENTER, " oops" + ESCAPE + TAB, " runs")
    browser.reload()
    assert browser.texts(".status") == ["edited", "accepted", "left out", "unchecked", "edited"]
    assert browser.texts("#progress") == ["4 of 5 checked"]
    assert browser.each(":focus", "it.value") == ["a fox"]

    path = saved(browser, tmp_path / "all")
    assert rows(path)[:2] == [
        ["image", "caption", "status", "confidence"],
        ["photos/1.png", 'a cat, "café" 猫', "edited", "0.1"],
    ]
    expected = {1: 'a cat, "café" 猫', 3: "a bird", 4: "a fox", 0: "a dog runs"}
    read = {entry.file: list(entry.captions) for entry in read_annotations([path]).entries}
    assert read == {f"photos/{number}.png": [caption] for number, caption in expected.items()}
    assert [item.status for item in read_items(path, None, ReadSettings())] == [
        "edited",
        "accepted",
        "unchecked",
        "edited",
    ]
    browser.centred("#only-checked").click()
    assert [row[1] for row in rows(saved(browser, tmp_path / "checked"))[1:]] == [expected[1], "a bird", "a dog runs"]


def test_the_keys_turn_pages_and_work_outlives_making_the_page_again(browser, make):
    captions = [(f"number {number}", number / 100) for number in range(50)]
    browser.open(make(captions))
    browser.all("textarea")[23].send_keys(ENTER)
    browser.settle()
    assert (browser.texts(".rank")[0], browser.each(":focus", "it.value")) == ("#25", ["number 24"])
    browser.press(SHIFT + TAB, "!")
    assert browser.each(":focus", "it.value") == ["number 23!"]
    browser.open(make([*captions, ("a new one", 0)]))
    browser.all("#search")[0].send_keys("edited")
    browser.settle()
    assert browser.each("textarea", "it.value") == ["number 23!"]


@pytest.mark.skipif(os.name != "posix", reason="needs such file names")
def test_markup_and_formulas_stay_text(browser, make, tmp_path):
    names, captions = ["<b onclick=x>.png", "=A1.png"], [MARKUP, '=HYPERLINK("x")']
    browser.open(make([(caption, 0.5) for caption in captions], names))
    assert (browser.texts(".file"), browser.each("textarea", "it.value")) == (names, captions)
    assert (len(browser.all("script")), len(browser.all("img"))) == (2, 2)
    path = saved(browser, tmp_path / "saved")
    assert [row[:2] for row in rows(path)[1:]] == [[names[0], MARKUP], ["'=A1.png", "'" + captions[1]]]
    assert {entry.file: entry.captions[0] for entry in read_annotations([path]).entries} == dict(
        zip(names, captions, strict=True)
    )


@pytest.mark.parametrize("name", ["c.jsonl", "c.csv", "c.json"])
def test_each_file_of_cap_caption_gives_one_item_a_photograph(name, tiny_run, tiny_scenes, cap):
    photographs = sorted((tiny_scenes / "images").iterdir())[:2]
    command = ["caption", *photographs, "--run", tiny_run, "--confidence", "--captions", 2]
    cap(*command, "--out", name)
    items = read_items(Path(name), tiny_scenes if name == "c.json" else None, ReadSettings())
    expected = [(Path(each["image"]), each["caption"], each["confidence"]) for each in cap(*command, "--json").json]
    assert [(item.photograph, item.caption, item.confidence) for item in items] == expected


def test_an_owners_table_keeps_its_splits_and_what_is_lost_is_said(cap, scenes, monkeypatch):
    table = scenes / "mine.csv"
    table.write_text(
        "Image;Caption;Split;Confidence\n00001.png;one;train;0,5\ngone.png;two;val;0,25\n00001.png;three;train;\n"
    )
    items = read_items(table, None, ReadSettings())
    assert [(item.file, item.split, item.confidence) for item in items] == [
        ("images/00001.png", "train", 0.5),
        ("gone.png", "val", 0.25),
        ("images/00001.png", "train", None),
    ]
    monkeypatch.setattr(job, "MOST_CAPTIONS", 2)
    said = cap("review", table).err
    assert "first 2 of 3" in said and "(gone.png)" in said
    Path("empty").mkdir()
    assert "--images" in cap("review", table, "--images", "empty", fails=True).err
    table.write_text("image,caption,confidence\n00001.png,one,high\n")
    assert "line 2: the confidence 'high'" in cap("review", table, fails=True).err
