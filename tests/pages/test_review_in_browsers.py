"""What a person does on the review page, in Chromium and in Firefox."""

import csv
import json
import os
import random
import shutil
import time
from pathlib import Path

import pytest
from PIL import Image

from cap.core.files import digest
from cap.dataset import Reader, read_annotations
from cap.pages.review.rows import read_caption_file

MARKUP = '</script></textarea><img src=x onerror="document.title=1"> {{ 7 * 7 }}'
ENTER, TAB, ESCAPE, BACKSPACE = "\ue007", "\ue004", "\ue00c", "\ue003"
SHIFT, CONTROL, ALT = "\ue008", "\ue009", "\ue00a"
SELECT_ALL = CONTROL + "a"

# For sequences that do not turn on how a browser stores work. Firefox takes about twice Chromium's time.
slow_in_firefox = pytest.mark.parametrize(
    "any_browser",
    ["browser", pytest.param("firefox", marks=pytest.mark.slow)],
    ids=["chromium", "firefox"],
    indirect=True,
)


def write_rows(path, rows, delimiter=","):
    with open(path, "w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), delimiter=delimiter)
        writer.writeheader()
        writer.writerows(rows)


def read_rows(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def write_captions(captions, folder="new", path="new.csv"):
    """Draws an image for each caption. An image's content follows from its number."""
    Path(folder).mkdir(exist_ok=True)
    for number in range(len(captions)):
        Image.new("RGB", (40 + number, 30), "red").save(f"{folder}/{number}.png")
    write_rows(path, [{"image": f"{folder}/{number}.png", "caption": text} for number, text in enumerate(captions)])


def captions_on(browser):
    return browser.each("textarea", "it.value")


def correct(browser, place, caption):
    browser.each(f"article:nth-child({place + 1}) textarea", "it.focus()")
    browser.press(SELECT_ALL, (caption or BACKSPACE) + ENTER)


def load(browser, path):
    browser.each("#message", "it.textContent = ''")
    browser.all("#file")[0].send_keys(str(path.resolve()))
    return browser.wait_for(lambda: browser.texts("#message")[0])


@pytest.fixture
def review(cap):
    """Runs `cap review`, and opens its page."""

    def review(browser, *arguments, out="review.html"):
        said = cap("review", *(arguments or ["new.csv"]), "--out", out).err
        browser.visit(out)
        return said

    return review


def test_from_the_keyboard_through_a_reload_to_a_file_that_cap_reads(any_browser, review):
    browser = any_browser
    write_captions(["a dog", "a cat", "a blur", "a bird", "a fox"])
    extras = zip(read_rows("new.csv"), [0.9, 0.1, 0.3, 0.2, 0.4], strict=True)
    write_rows("new.csv", [row | {"confidence": value, "Place": "Oslo, N", "split": "val"} for row, value in extras])
    review(browser)
    assert captions_on(browser) == ["a cat", "a bird", "a blur", "a fox", "a dog"]
    assert browser.each("article img", "it.naturalWidth") == [41, 43, 42, 44, 40]
    browser.press(', "café" 猫' + ENTER, ENTER, BACKSPACE * 6 + ENTER, " oops" + ESCAPE + TAB, " runs")
    browser.reload()
    assert browser.texts(".status") == ["edited", "accepted", "removed", "unchecked", "edited"]
    assert browser.texts("#progress, #unsaved") == ["4 of 5 checked", "4 not saved to a file"]
    assert browser.each(":focus", "it.value") == ["a fox"]

    saved = browser.save()
    assert (saved.name, browser.texts("#unsaved")) == ("new-reviewed.csv", [""])
    assert [(row["caption"], row["status"], row["model_caption"]) for row in read_rows(saved)[2:4]] == [
        ("", "removed", "a blur"),
        ("a fox", "unchecked", "a fox"),
    ]
    entries = read_annotations([saved]).entries
    assert {entry.file: (entry.captions, entry.removed) for entry in entries} == {
        "new/1.png": (('a cat, "café" 猫',), False),
        "new/3.png": (("a bird",), False),
        "new/2.png": ((), True),
        "new/4.png": ((), False),
        "new/0.png": (("a dog runs",), False),
    }
    assert [(entry.split, entry.columns) for entry in entries] == [("val", {"Place": "Oslo, N"})] * 5


def test_corrections_outlive_a_newer_model_a_moved_folder_and_another_page(any_browser, review):
    browser = any_browser
    write_captions(["old 0", "old 1", "old 2"])
    review(browser)
    correct(browser, 0, "mine 0")
    correct(browser, 1, "")
    shutil.rmtree("new")
    write_captions(["new 0", "new 1", "new 2", "new 3"], folder="moved")
    review(browser)
    assert captions_on(browser) == ["mine 0", "", "new 2", "new 3"]
    assert browser.texts(".offered")[0] == "New caption: new 0"
    assert [row["image"] for row in read_rows(browser.save())] == [f"moved/{number}.png" for number in range(4)]

    write_captions(["newest 0", "newest 1", "newest 2"], folder="again")
    said = review(browser, out="elsewhere/other.html")
    assert "Took up 2 checked captions from new-reviewed.csv" in said
    assert captions_on(browser) == ["mine 0", "", "newest 2"]
    browser.centred(".reset").click()
    review(browser, out="elsewhere/other.html")
    assert browser.texts(".status") == ["unchecked", "removed", "unchecked"]
    assert captions_on(browser)[0] == "newest 0"


def test_unsaved_work_is_on_a_page_of_another_name_or_the_page_says_where_it_is(any_browser, review):
    browser = any_browser
    write_captions(["a cat", "a dog"])
    review(browser)
    correct(browser, 0, "mine")
    review(browser, out="other.html")
    if browser.driver.name == "firefox":
        assert browser.all("#firefox")[0].is_displayed()
        assert browser.save("empty").name == "new-unchecked.csv"
        browser.visit("review.html")
        saved = browser.save("away")
        browser.visit("other.html")
        assert "Loaded 1 checked caption" in load(browser, saved)
    assert captions_on(browser) == ["mine", "a dog"]


def test_the_newest_edit_wins_between_the_browser_a_file_and_a_spreadsheet(any_browser, review):
    browser = any_browser
    write_captions(["old 0", "old 1", "old 2", "old 3"])
    review(browser)
    for place in range(3):
        correct(browser, place, f"first café {place}")
    saved = browser.save()
    review(browser, saved)
    correct(browser, 0, "second 0")
    correct(browser, 1, "second 1")

    rows = read_rows(saved)
    for place, caption in ((1, "sheet 1"), (2, ""), (3, "sheet 3")):
        rows[place]["caption"] = caption
    write_rows(saved, rows[::-1], ";")
    write_captions([f"new {number}" for number in range(5)])
    review(browser)
    assert captions_on(browser) == ["second 0", "sheet 1", "", "sheet 3", "new 4"]

    correct(browser, 1, "third 1")
    os.utime(saved, (time.time() + 60,) * 2)  # as copying the file would
    review(browser)
    assert captions_on(browser)[:2] == ["second 0", "third 1"]
    load(browser, saved)
    assert captions_on(browser) == ["second 0", "third 1", "", "sheet 3", "new 4"]


def test_any_caption_comes_back_from_the_saved_file_as_it_was(browser, review):
    pieces = [*"aZ7,;|\"'=+-@ \\é猫😀", '""', "e\u0301"]
    draw = random.Random(0)
    captions = [" ".join(("".join(draw.choices(pieces, k=8)) + " end").split()).lstrip("' ") for _ in range(24)]
    write_captions(captions)
    write_rows("new.csv", [row | {"status": "accepted"} for row in read_rows("new.csv")])
    review(browser)
    saved = browser.save("away")
    decisions = [row.decision for row in read_caption_file(saved, Reader()).rows]
    assert [(decision.caption, decision.undated) for decision in decisions] == [(text, "") for text in captions]

    browser.driver.execute_script("localStorage.clear()")
    write_captions(["a newer caption"] * 24)
    review(browser)
    load(browser, saved)
    assert captions_on(browser) == captions


def test_two_browsers_agree_through_their_files(browser, firefox, review):
    write_captions(["old 0", "old 1", "old 2"])
    review(browser)
    correct(browser, 0, "chromium 0")
    correct(browser, 1, "chromium 1")
    write_captions(["new 0", "new 1", "new 2"])
    review(firefox)
    correct(firefox, 1, "firefox 1")
    correct(firefox, 2, "firefox 2")
    correct(browser, 2, "chromium 2")
    files = [browser.save("first"), firefox.save("second")]

    expected = ["chromium 0", "firefox 1", "chromium 2"]
    load(browser, files[1])
    assert captions_on(browser) == expected
    for order in (1, -1):
        review(firefox, *files[::order], out=f"fresh{order}.html")
        assert captions_on(firefox) == expected


def test_two_tabs_agree(any_browser, review):
    browser = any_browser
    write_captions(["a cat", "a dog", "a fox"])
    review(browser)
    first = browser.driver.current_window_handle
    correct(browser, 0, "first tab")
    browser.driver.switch_to.new_window("tab")
    try:
        browser.visit("review.html")
        correct(browser, 1, "second tab")
    finally:
        browser.driver.close()
        browser.driver.switch_to.window(first)
    browser.wait_for(lambda: captions_on(browser) == ["first tab", "second tab", "a fox"])
    assert [row["caption"] for row in read_rows(browser.save())] == ["first tab", "second tab", "a fox"]


@slow_in_firefox
def test_escape_undoes_this_edit_only_and_a_removal_can_be_undone_later(any_browser, review):
    browser = any_browser
    write_captions(["a cat", "a dog"])
    review(browser)
    browser.press(" naps" + ENTER, SHIFT + TAB, ESCAPE)
    assert captions_on(browser)[0] == "a cat naps"
    browser.press(" oops", CONTROL + "e")
    assert browser.each("dialog[open] img", "it.clientHeight > innerHeight / 2") == [True]
    browser.press(ESCAPE)
    assert (browser.all("dialog[open]"), captions_on(browser)[0]) == ([], "a cat naps oops")
    browser.press(ESCAPE)
    assert captions_on(browser)[0] == "a cat naps"

    browser.press(SELECT_ALL, BACKSPACE + ENTER)
    browser.reload()
    browser.press(SHIFT + TAB, ALT + "r")
    assert captions_on(browser)[0] == "a cat naps"
    browser.press(ALT + "r")
    assert (captions_on(browser)[0], browser.texts("#progress")) == ("a cat", ["0 of 2 checked"])


@slow_in_firefox
def test_each_caption_of_an_image_is_its_own_card(any_browser, review):
    browser = any_browser
    write_captions(["unused"])
    write_rows(
        "new.csv", [{"image": "new/0.png", "caption": text, "score": -1.5} for text in ("same", "same", "third")]
    )
    review(browser)
    correct(browser, 1, "mine")
    correct(browser, 2, "also mine")
    saved = browser.save()
    review(browser, saved)
    assert (captions_on(browser), browser.texts("#count")) == (["same", "mine", "also mine"], ["3 captions"])
    assert {row["score"] for row in read_rows(saved)} == {"-1.5"}
    write_captions(["a newer model's only one"])
    review(browser)
    assert captions_on(browser) == ["mine", "also mine"]


@slow_in_firefox
def test_search_filter_and_paging_from_the_keyboard(any_browser, review):
    browser = any_browser
    write_captions(["a catch", "A cat.", "its location", "一只猫在睡觉", *(f"number {n}" for n in range(4, 26))])
    review(browser)
    held = "it.dispatchEvent(new KeyboardEvent('keydown', {key: 'Enter', repeat: true, bubbles: true}))"
    browser.each(":focus", held)
    assert browser.texts("#progress") == ["0 of 26 checked"]
    correct(browser, 23, "last of the page")
    assert (captions_on(browser), browser.each(":focus", "it.value")) == (["number 24", "number 25"], ["number 24"])
    browser.press(SHIFT + TAB)
    in_view = "it.getBoundingClientRect().top >= 0 && it.getBoundingClientRect().bottom <= innerHeight"
    assert browser.each("html", "scrollY > 0") + browser.each("#progress, #search, :focus", in_view) == [True] * 4

    for query, found in (("cat", ["A cat."]), ("猫", ["一只猫在睡觉"]), ("checked", []), ("locat", ["its location"])):
        browser.press(CONTROL + "f", query)
        assert captions_on(browser) == found
    browser.press(ENTER, ENTER, "/", BACKSPACE)
    browser.all("option[value=checked]")[0].click()
    browser.settle()
    assert captions_on(browser) == ["its location", "last of the page"]


def test_a_page_with_less_work_does_not_offer_the_good_files_name(any_browser, review):
    browser = any_browser
    write_captions(["a cat", "a dog"])
    review(browser)
    browser.press(ENTER, ENTER)
    assert browser.save("unknown to cap").name == "new-reviewed.csv"
    write_captions(["a cat"])
    review(browser)
    assert browser.save().name == "new-reviewed-2.csv"
    assert "new-reviewed.csv holds work on images that are not on this page" in browser.texts("#message")[0]


def test_full_storage_is_said_and_the_work_can_still_be_saved(any_browser, review):
    browser = any_browser
    write_captions(["a cat", "a dog"])
    review(browser)
    browser.driver.execute_script(
        "for (let size = 1 << 22, key = 0; size; key++)"
        "  try { localStorage.setItem(key, 'x'.repeat(size)); } catch { size >>= 1; }"
    )
    correct(browser, 0, "mine")
    assert "storage is full" in browser.all("#problem")[0].text
    assert read_rows(browser.save())[0]["caption"] == "mine"
    browser.driver.execute_script("localStorage.clear()")


def test_unavailable_storage_is_said_from_the_start(browser, review):
    refuse = "Object.defineProperty(window, 'localStorage', {get() { throw new DOMException('', 'SecurityError'); }})"
    script = browser.driver.execute_cdp_cmd("Page.addScriptToEvaluateOnNewDocument", {"source": refuse})
    write_captions(["a cat"])
    try:
        review(browser)
        assert "storage is unavailable" in browser.all("#problem")[0].text
        correct(browser, 0, "mine")
        assert read_rows(browser.save())[0]["caption"] == "mine"
    finally:
        browser.driver.execute_cdp_cmd("Page.removeScriptToEvaluateOnNewDocument", script)
        browser.reload()


def test_work_of_the_earlier_release_carries_over(any_browser, review):
    browser = any_browser
    write_captions(["a cat", "a dog", "a fox"])
    review(browser)
    stored = [("0.png", "a cat", "stored ", "edited"), ("1.png", "a dog", "", "left out")]
    for name, shown, caption, status in stored:
        key = "cap-review:" + digest([os.path.abspath(f"new/{name}"), shown], 16)
        work = json.dumps({"caption": caption, "status": status})
        browser.driver.execute_script("localStorage.setItem(...arguments)", key, work)
    write_rows("new-reviewed.csv", [{"image": "2.png", "caption": "saved", "status": "edited", "confidence": ""}])
    review(browser)
    assert (captions_on(browser), browser.texts(".status")) == (
        ["stored", "", "saved"],
        ["edited", "removed", "edited"],
    )


@pytest.mark.skipif(os.name != "posix", reason="needs such file names")
@slow_in_firefox
def test_markup_and_formulas_stay_text(any_browser, review):
    browser = any_browser
    captions = {"<b onclick=x>.png": MARKUP, "=A1.png": '=HYPERLINK("x")'}
    for width, name in enumerate(captions, 10):
        Image.new("RGB", (width, 10)).save(name)
    write_rows("<i>.csv", [{"image": name, "caption": text, "=B": "@x"} for name, text in captions.items()])
    review(browser, "<i>.csv")
    assert dict(zip(browser.texts(".file"), captions_on(browser), strict=True)) == captions
    assert (len(browser.all("script")), len(browser.all("img")), browser.all("i")) == (2, 2, [])
    browser.press(ENTER, ENTER)
    saved = browser.save()
    row = read_rows(saved)[1]
    assert (row["image"], row["caption"], row["'=B"]) == ("'=A1.png", '\'=HYPERLINK("x")', "'@x")
    assert {entry.file: entry.captions[0] for entry in read_annotations([saved]).entries} == captions
    assert "not a file that this page saved" in load(browser, Path("<i>.csv"))
