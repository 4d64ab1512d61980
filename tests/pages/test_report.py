import base64
import json
import re
import tarfile
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import toys
from PIL import Image

from cap.evaluate.runs import evaluate
from cap.evaluate.significance import ScoreEstimate
from cap.infer.explain.explanation import Explanation
from cap.pages.report.charts import ticks
from cap.pages.report.gallery import MOST_IMAGES, GalleryImage, choose_ranks
from cap.pages.report.page import ReportData, RunResults, render
from cap.trained.log import EpochRecord, Log
from cap.trained.run import Run

SHOWN = ("Bleu_1", "Bleu_4", "ROUGE_L", "CIDEr")
MARKUP = "</script><script>document.title='run'</script><img src=x> $text"
BOXES = np.array([[0, 0, 40, 30], [80, 15, 120, 60], [20, 60, 160, 120]], np.float32)  # in 160 × 120 pixels
CELLS = (1, 7, 12)  # of 4 × 4: the one behind each word
STATISTICS = {"length": 9.25, "vocabulary": 1234, "distinct": 0.5, "copied": 0.125, "bad_endings": 0.0}
LOG = [
    {"phase": "xe", "epoch": 1, "loss": 40.0, "val_loss": 38.0, "val_cider": 0.2, "best": True},
    {"phase": "xe", "epoch": 2, "loss": 30.0, "val_loss": 33.0, "val_cider": 0.4, "best": True},
    {"phase": "xe", "epoch": 3, "loss": 25.0, "val_loss": 34.0, "val_cider": 0.3, "best": False},
    {"phase": "scst", "epoch": 1, "reward": 0.5, "val_cider": 0.45, "val_bad_endings": 0.0, "best": True},
]


def attending():
    """Word n attends to CELLS[n], box n and concept 2 - n."""
    return Explanation(
        "a red kite",
        ["a", "red", "kite"],
        patches=0.84 * np.eye(16)[list(CELLS)] + 0.01,
        objects=0.7 * np.eye(3) + 0.05,
        boxes=BOXES,
        labels=["cloud", "ball", "field"],
        concepts=0.7 * np.eye(3)[::-1] + 0.05,
        concept_words=["flying", "colour", "one"],
        gate=np.array([[0.1, 0.3], [0.5, 0.5], [0.8, 1.0]]),
    )


def findings(folder, count=60, explanation=None):
    explanation = explanation or attending()
    entries = [
        GalleryImage(
            rank=rank,
            file=f"{rank % 3}.png",
            path=Path(folder or "absent", f"{rank % 3}.png"),
            context={},
            references=[f"picture number{rank}.", "a kite"],
            captions=[explanation.caption, "another view"],
            ciders=[2 - rank / count, 0.5],
            explanation=explanation,
        )
        for rank in range(1, count + 1)
    ]
    estimate = ScoreEstimate(dict.fromkeys(SHOWN, 0.612), dict.fromkeys(SHOWN, (0.58, 0.645)), {})
    first = RunResults(
        name="runs/han",
        model="han",
        parameters=9,
        log=Log(map(EpochRecord.from_json, LOG)),
        estimate=estimate,
        signature="beam:3",
        statistics=STATISTICS,
        verdict="The model beats them.",
    )
    second = replace(first, name="runs/cnn", estimate=replace(estimate, p_values=dict.fromkeys(SHOWN, 0.031)))
    return ReportData(
        images=count,
        notes=[],
        baselines={"the typical": dict.fromkeys(SHOWN, 0.25)},
        split="val",
        runs=[first, second],
        differences={"model": ["han", "cnn"], "layers": [None, 6]},
        references=STATISTICS | {"length": 11.0},
        entries=entries,
    )


def unpacked(page):
    """The gallery's entries, and the fields of each one's line."""
    text, lines = re.findall(r'type="text/plain">([^<]*)<', page.decode())
    entries = json.loads(zlib.decompress(base64.b64decode(text)))
    return entries, [line.split(",") for line in lines.splitlines()]


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    folder = tmp_path_factory.mktemp("images")
    for number in range(3):
        Image.fromarray(np.random.default_rng(number).integers(256, size=(120, 160, 3), dtype=np.uint8)).save(
            folder / f"{number}.png"
        )
    return folder


def lit(browser):
    """The word, the clearest cell, the boxes' labels and the concepts."""
    pixels = browser.each("canvas.lit", "[...it.getContext('2d').getImageData(0, 0, it.width, it.height).data]")
    cells = [int(np.argmin(each[3::4])) for each in pixels]
    return browser.texts(".word.lit"), cells, browser.texts(".box"), browser.texts(".chips .lit")


def behind(step):
    shown = attending()
    return [shown.words[step]], [CELLS[step]], [f"{shown.labels[step]} 75%"], [shown.concept_words[2 - step]]


def test_pointing_lights_the_cell_box_and_concept_behind_a_word(browser, images):
    browser.open(render(findings(images, 2)))
    assert browser.each("img", "it.naturalWidth") == [160, 160]
    for step in range(3):
        browser.hover(f".word:nth-of-type({step + 1})")
        assert lit(browser) == behind(step)
        assert browser.texts(".balance.lit b") == [("0.20", "0.50", "0.90")[step]]
        image, canvas, box = browser.each("article:first-child :is(img, canvas, .box)", "it.getBoundingClientRect()")
        assert canvas == image
        corners = np.array([[box["left"], box["top"]], [box["right"], box["bottom"]]]) - [image["x"], image["y"]]
        assert (corners / [image["width"], image["height"]] * [160, 120]).ravel() == pytest.approx(BOXES[step], abs=0.5)
    browser.hover("#key")
    assert lit(browser) == ([], [], [], [])

    browser.all("#page")[0].send_keys("\t")
    assert lit(browser) == behind(0)
    browser.driver.switch_to.active_element.send_keys("\ue014")  # the right arrow
    assert lit(browser) == behind(1)
    browser.tap(".word:nth-of-type(3)")
    browser.driver.execute_async_script(
        "const done = arguments[0], word = document.querySelector('.word:nth-of-type(3)');"
        "document.activeElement === word ? done() : word.addEventListener('focus', () => done());"
    )
    assert lit(browser) == behind(2)


def test_the_gallery_turns_pages_and_searches(browser):
    browser.open(render(findings(None)))
    assert browser.texts(".rank") == [f"#{rank}" for rank in range(1, 25)]
    for button, first, last in (("#next", 25, 48), ("#last", 49, 60), ("#first", 1, 24)):
        browser.centred(button).click()
        browser.settle()
        assert browser.texts(".rank") == [f"#{rank}" for rank in range(first, last + 1)]
    browser.centred("#worst").click()
    browser.settle()
    assert browser.texts(".rank") == [f"#{rank}" for rank in range(60, 36, -1)]
    browser.centred("#best").click()
    browser.settle()
    assert browser.texts(".rank")[0] == "#1"
    browser.all("#search")[0].send_keys("Number45 red")
    browser.settle()
    assert browser.texts(".rank") == ["#45"]
    assert [text.strip() for text in browser.texts(".caption p")] == ["a red kite", "another view"]
    assert browser.texts(".caption b") == ["125.0", "50.0"]
    assert browser.texts("ul.references li") == ["picture number45.", "a kite"]


def test_tables_and_attention_show_without_images_on_a_narrow_screen(browser, tmp_path):
    size = {"width": 360, "height": 700, "deviceScaleFactor": 1, "mobile": False}
    browser.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
    try:
        browser.open(render(findings(tmp_path, 2)))
        assert browser.each("html", "it.scrollWidth <= it.clientWidth") == [True]
        browser.hover(".word:nth-of-type(2)")
        assert lit(browser) == behind(1)
    finally:
        browser.driver.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})
    assert "2 of the images could not be read (1.png, 2.png)" in browser.texts("#notes")[0]
    assert browser.texts("#scores > .table td:nth-of-type(1)") == ["61.2 58.0–64.5", "61.2 58.0–64.5p = 0.031"]
    assert browser.texts("#baselines td") == ["25.0"] * 4
    assert browser.texts(".legend li") == ["runs/han", "runs/cnn", "best epoch"] * 2
    assert browser.texts("#differences td") == ["han", "cnn", "–", "6"]
    assert browser.texts("tr.references td") == ["11.0", "1,234", "50.0%", "12.5%", "0.0%"]


def test_a_token_that_is_only_a_space_is_not_shown(browser):
    browser.open(render(findings(None, 1, replace(attending(), caption="a kite", words=["a", "␣", "kite"]))))
    assert browser.texts(".caption p")[0] == "a kite"
    browser.hover(".word:nth-of-type(2)")
    assert lit(browser) == behind(2)


def test_markup_stays_text(browser):
    shown = replace(attending(), caption=MARKUP * 3, words=[MARKUP] * 3, labels=[MARKUP] * 3)
    found = findings(None, 1, replace(shown, concept_words=[MARKUP] * 3))
    entry = replace(found.entries[0], file=MARKUP, references=[MARKUP], captions=[MARKUP * 3, MARKUP])
    entry = replace(entry, context={"name": MARKUP})
    runs = [replace(run, name=MARKUP, model=MARKUP, signature=MARKUP + "\udcff") for run in found.runs]
    browser.open(render(replace(found, notes=[MARKUP], runs=runs, entries=[entry], differences={MARKUP: [MARKUP, 1]})))
    browser.hover(".word")
    assert (len(browser.all("script")), browser.all("img")) == (3, [])
    assert browser.texts(".caption p") == [MARKUP * 3, MARKUP]
    for selector in (
        "title",
        ".note",
        ".name",
        "dd code",
        "#differences td",
        "#notes",
        ".file",
        ".box",
        ".chips",
        "ul.references",
        "ul.context",
    ):
        assert MARKUP in browser.texts(selector)[0], selector


def test_only_the_parts_that_a_model_has_are_shown(browser, images):
    full = attending()
    browser.open(render(findings(images, 1, Explanation(full.caption, full.words))))
    assert browser.all(".word, canvas, .chips, .balance, #key li") == []
    assert browser.texts(".caption p")[0] == full.caption
    assert "no attention" in browser.texts("#gallery > p")[0]

    browser.open(render(findings(images, 1, replace(full, patches=None, objects=None, gate=None))))
    browser.hover(".word:nth-of-type(3)")
    assert lit(browser) == (["kite"], [], [], ["flying"])
    assert browser.each("#key li", "it.className") == ["concepts"]


@pytest.mark.parametrize("total", [1, 2, MOST_IMAGES, MOST_IMAGES + 1, 40_504])
def test_the_gallery_holds_a_fixed_number_of_images_with_the_best_and_the_worst(total):
    ranks = choose_ranks(total)
    assert (ranks[0], ranks[-1], len(set(ranks))) == (1, total, min(total, MOST_IMAGES))


def test_a_thinned_gallery_says_so_and_attention_keeps_its_shape():
    patches = np.random.default_rng(0).random((3, 1024))
    page = render(replace(findings(None, 10, replace(attending(), patches=patches)), images=5000))
    assert b"holds 10 of the 5,000 images" in page
    packed = unpacked(page)[1][0][3]
    stored = np.frombuffer(zlib.decompress(base64.b64decode(packed)), np.uint8)[: patches.size].reshape(3, -1)
    assert np.abs(stored - 63 * patches / patches.max(axis=1, keepdims=True)).max() <= 0.5


def test_an_image_is_turned_upright_and_a_damaged_one_is_named(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (60, 20)).save(tmp_path / "1.png", "JPEG", exif=exif)
    (tmp_path / "2.png").write_bytes(b"")
    page = render(findings(tmp_path, 2))
    assert [line[:2] for line in unpacked(page)[1]] == [["20", "60"], ["0", "0"]]
    assert b"1 of the images could not be read (2.png)" in page


def test_images_inside_a_tar_are_shown(images, tmp_path):
    with tarfile.open(tmp_path / "set.tar", "w") as archive:
        for path in images.iterdir():
            archive.add(path, path.name)
    assert unpacked(render(findings(tmp_path / "set.tar", 3))) == unpacked(render(findings(images, 3)))


def test_curves_follow_the_log():
    def charts(*logs):
        found = findings(None, 1)
        return render(
            replace(found, runs=[replace(found.runs[0], log=Log(map(EpochRecord.from_json, log))) for log in logs])
        ).decode()

    drawn = charts(LOG)
    assert len(re.findall("<figure>", drawn)) == 6
    loss = np.array([point.split(",") for point in re.findall(r'points="([^"]*)"', drawn)[0].split()], float)
    assert np.diff(loss[:, 1]) / (loss[2, 1] - loss[0, 1]) == pytest.approx([10 / 15, 5 / 15], abs=0.01)
    assert re.findall(r'class="best"[^>]*><title>([^<]*)', drawn)[:3] == ["Epoch 2: 30", "Epoch 2: 33", "Epoch 2: 40"]
    unvalidated = charts([{"phase": "xe", "epoch": 1, "loss": 3.0, "best": True}], [])
    assert re.findall("<figcaption>([^<]*)", unvalidated) == ["Training loss"]


@pytest.mark.parametrize(("low", "high"), [(0, 0), (3, 3), (0.1 + 0.2, 0.3 + 1e-16), (27.3, 41.9), (-0.02, 900)])
def test_ticks_cover_the_values(low, high):
    found = ticks(low, high)
    assert 2 <= len(found) <= 7
    assert found[0] - 1e-9 <= low <= high <= found[-1] + 1e-9


def test_a_report_of_a_trained_run_agrees_with_eval(tiny_run, tmp_path, cap):
    run = Run(tiny_run)
    cap("report", tiny_run, tiny_run, "--out", "new/report.html", "--beam", 2)
    page = (tmp_path / "new" / "report.html").read_bytes()
    scores = evaluate(
        tiny_run, split="val", metrics="cider", baselines=True, predictions=tmp_path / "found.json", beam=2
    )
    assert f"<b>{100 * scores.scores['CIDEr']:.1f}</b>".encode() in page
    assert scores.verdict.encode() in page
    assert f"<td>{100 * scores.baselines['nearest']['scores']['CIDEr']:.1f}</td>".encode() in page

    store = run.open_store()
    entries, lines = unpacked(page)
    expected = {each["image_id"]: each["caption"] for each in json.loads((tmp_path / "found.json").read_text())}
    ciders = [entry["ciders"][0] for entry in entries]
    assert (len(entries), ciders) == (len(expected), sorted(ciders, reverse=True))
    objects = next(name for name, found in store.sets.items() if found.kind == "objects")
    for entry, (_, _, webp, packed) in zip(entries, lines, strict=True):
        row = store.index.files.index(entry["file"])
        assert entry["captions"] == [expected[store.index.ids[row]]] * 2
        assert re.sub("[ ␣]", "", "".join(entry["words"])) == entry["captions"][0].replace(" ", "")
        assert entry["references"] == store.captions(row)
        boxes = store.read(objects, "boxes", [row])[0, : store.read(objects, "count", [row])[0]]
        assert entry["boxes"] == boxes.round().tolist()
        assert webp and entry["side"] and entry["concepts"]
        a_word = entry["side"] ** 2 + len(boxes) + len(entry["concepts"]) + 1
        assert len(zlib.decompress(base64.b64decode(packed))) == len(entry["words"]) * a_word


def test_images_overrides_the_stores_folder(tiny_run, tmp_path, cap):
    cap("report", tiny_run, "--images", tmp_path, "--beam", 1, "--names", "Ours")
    page = Path("report.html").read_bytes()
    assert {webp for _, _, webp, _ in unpacked(page)[1]} == {""}
    assert b"<title>Ours" in page
    assert "absent: no such folder" in cap("report", tiny_run, "--images", "absent", fails=True).err
    assert "is a folder" in cap("report", tiny_run, "--out", tmp_path, fails=True).err


@pytest.mark.parametrize(("model", "attends"), [(["nic"], False), (["cnn", "--finetune"], True)])
def test_the_command_reports_on_runs_without_attention_or_with_a_tuned_backbone(cap, store_copy, model, attends):
    options = toys.TRAIN | {"epochs": 1, "scst_epochs": 0, "precision": "fp32"}
    cap("train", *model, "--features", store_copy, "--out", "run", *toys.flags(options))
    cap("report", "run")
    page = Path("report.html").read_bytes()
    entries, lines = unpacked(page)
    assert {bool(entry["side"]) for entry in entries} == {bool(line[3]) for line in lines} == {attends}
    assert (b"no attention to show" not in page) == attends
