import json
import os
import re
import shutil

import pytest


class Browser:
    def __init__(self, driver, folder):
        self.driver, self.folder = driver, folder

    def open(self, page):
        path = self.folder / f"{len(list(self.folder.iterdir()))}.html"
        path.write_bytes(page)
        self.driver.get(path.as_uri())
        self.settle()

    def reload(self):
        self.driver.refresh()
        self.settle()

    def press(self, *keys):
        """Types into whatever has the focus."""
        for each in keys:
            self.driver.switch_to.active_element.send_keys(each)
            self.settle()

    def settle(self):
        self.driver.execute_async_script(
            "const done = arguments[0], cards = document.getElementById('cards');"
            "(function look() { cards.ariaBusy === 'false' ? done() : setTimeout(look, 5); })();"
        )

    def all(self, selector):
        return self.driver.find_elements("css selector", selector)

    def each(self, selector, expression):
        script = f"return [...document.querySelectorAll(arguments[0])].map(it => {expression})"
        return self.driver.execute_script(script, selector)

    def texts(self, selector):
        return self.each(selector, "it.textContent")

    def centred(self, selector):
        self.driver.execute_script("document.querySelector(arguments[0]).scrollIntoView({block: 'center'})", selector)
        return self.all(selector)[0]

    def middle(self, selector):
        self.centred(selector)
        box = self.each(selector, "it.getBoundingClientRect()")[0]
        return {"x": box["x"] + box["width"] / 2, "y": box["y"] + box["height"] / 2}

    def hover(self, selector):
        self.driver.execute_cdp_cmd("Input.dispatchMouseEvent", {"type": "mouseMoved", **self.middle(selector)})

    def tap(self, selector):
        for kind, points in (("touchStart", [self.middle(selector)]), ("touchEnd", [])):
            self.driver.execute_cdp_cmd("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})

    def faults(self):
        """Console messages, and requests for anything but the page and what it holds."""
        events = [json.loads(entry["message"])["message"] for entry in self.driver.get_log("performance")]
        urls = [each["params"]["request"]["url"] for each in events if each["method"] == "Network.requestWillBeSent"]
        own = re.escape(self.folder.as_uri()) + r"/\d+\.html$|data:|blob:"
        return self.driver.get_log("browser") + [url for url in urls if not re.match(own, url)]


@pytest.fixture(scope="session")
def chromium(tmp_path_factory):
    webdriver = pytest.importorskip("selenium.webdriver")
    binary, driver_binary = shutil.which("chromium") or shutil.which("chromium-browser"), shutil.which("chromedriver")
    if not (binary and driver_binary):
        pytest.skip("chromium and chromedriver are not both on PATH")
    options = webdriver.ChromeOptions()
    options.binary_location = binary
    flags = ["headless", "disable-gpu", "disable-quic", "no-first-run", "disable-background-networking"]
    flags += ["disable-component-update", "disable-sync", "disable-dev-shm-usage", "window-size=1100,800"]
    flags += ["no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    for flag in (*flags, f"user-data-dir={tmp_path_factory.mktemp('profile')}"):
        options.add_argument(f"--{flag}")
    # With a profile of its own, Chromium would start on its new-tab page, which asks the network.
    options.add_experimental_option("prefs", {"session": {"restore_on_startup": 4, "startup_urls": ["data:,"]}})
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver_binary)) as driver:
        yield Browser(driver, tmp_path_factory.mktemp("pages"))


@pytest.fixture
def browser(chromium):
    chromium.faults()
    yield chromium
    assert chromium.faults() == []
