"""The page of `cap serve`, in Chromium, against a server on 127.0.0.1."""

import base64

import pytest
from server.servers import pipeline_with_context, serving

from cap.infer import Captioner
from cap.infer.pipeline import Pipeline

SEND_FILE = """
const [kind, name, content] = arguments, transfer = new DataTransfer();
transfer.items.add(new File([Uint8Array.from(atob(content), letter => letter.charCodeAt(0))], name));
const options = {dataTransfer: transfer, clipboardData: transfer, bubbles: true, cancelable: true};
document.body.dispatchEvent(kind === "drop" ? new DragEvent(kind, options) : new ClipboardEvent(kind, options));
"""


@pytest.fixture(scope="module")
def pipeline(tiny_run):
    return Pipeline.open(tiny_run, {})


@pytest.fixture(scope="module")
def images(tiny_scenes):
    return sorted(tiny_scenes.rglob("*.png"))[:8]


def open_page(browser, server):
    browser.faults()
    browser.visited |= {f"{server.url}/", f"{server.url}/caption"}
    browser.driver.get(server.url)


def captions(browser, count):
    browser.wait_for(lambda: len(browser.all("article:not(.waiting)")) == count)
    return browser.texts(".caption")


def send_file(browser, kind, name, content):
    browser.driver.execute_script(SEND_FILE, kind, name, base64.b64encode(content).decode())


def test_chosen_dropped_and_pasted_images_get_their_captions(browser, pipeline, images):
    captioner = Captioner(pipeline)
    with serving(pipeline) as server:
        open_page(browser, server)
        browser.all("#files")[0].send_keys("\n".join(map(str, images)))
        assert captions(browser, 8) == captioner.caption(images)
        assert browser.each("article img", "it.naturalWidth") == [64] * 8

        send_file(browser, "drop", "<b>cat.png", images[1].read_bytes())
        assert captions(browser, 9)[0] == captioner.caption(images[1])
        assert browser.texts(".file")[0] == "<b>cat.png"

        browser.all("#confidence")[0].click()
        send_file(browser, "paste", "image.png", images[2].read_bytes())
        caption, confidence = captioner.caption_with_confidence(images[2])
        assert captions(browser, 10)[0] == caption
        assert float(browser.texts(".confidence")[0].split()[1]) == pytest.approx(confidence, abs=0.006)


def test_the_page_has_a_field_for_each_context(browser, images, tmp_path_factory):
    with serving(pipeline_with_context(tmp_path_factory.getbasetemp())) as server:
        open_page(browser, server)
        (field,) = browser.all(".context")
        field.send_keys("wild")
        send_file(browser, "drop", "cat.png", images[0].read_bytes())
        assert captions(browser, 1) == ["wild shapes lie here"]
        field.clear()
        field.send_keys("grim")
        browser.centred(".again").click()
        assert captions(browser, 1) == ["grim shapes lie here"]


def test_the_page_asks_for_the_key_and_shows_refusals(chromium, pipeline, images):
    with serving(pipeline, api_key="right-key") as server:
        open_page(chromium, server)
        assert "right-key" not in chromium.driver.page_source
        send_file(chromium, "drop", "cat.png", images[0].read_bytes())
        assert "Enter the right API key" in captions(chromium, 1)[0]
        chromium.all("#key")[0].send_keys("right-key")
        chromium.centred(".again").click()
        assert captions(chromium, 1) == [Captioner(pipeline).caption(images[0])]
        send_file(chromium, "drop", "notes.txt", b"hello")
        assert "Not an image" in captions(chromium, 2)[0]
    chromium.centred(".again").click()
    assert "did not answer" in captions(chromium, 2)[0]
