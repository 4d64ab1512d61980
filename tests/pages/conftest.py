import json
import os
import re
import shutil
import time
from pathlib import Path

import platformdirs
import pytest

CONTROL = "\ue009"


class Browser:
    """One session. `hover`, `tap` and `faults` need Chromium."""

    def __init__(self, driver, folder, downloads):
        self.driver = driver
        self.folder = folder
        self.downloads = downloads
        self.visited = set()

    def open(self, page):
        """Opens a page's bytes under a path that is new to the browser."""
        path = self.folder / f"{len(list(self.folder.iterdir()))}.html"
        path.write_bytes(page)
        self.visit(path)

    def visit(self, path):
        address = Path(path).resolve().as_uri()
        self.visited.add(address)
        self.driver.get(address)
        self.settle()

    def save(self, folder="."):
        """Presses Ctrl+S, and moves the file that the browser then writes into `folder`."""
        self.press(CONTROL + "s")

        def finished():
            files = list(self.downloads.iterdir())
            return len(files) == 1 and files[0].suffix == ".csv" and files[0].stat().st_size and files[0]

        file = self.wait_for(finished)
        Path(folder).mkdir(exist_ok=True)
        return Path(shutil.move(file, Path(folder, file.name)))

    def wait_for(self, condition):
        deadline = time.monotonic() + 30
        while not (result := condition()):
            assert time.monotonic() < deadline, "the browser never got there"
            time.sleep(0.02)
        return result

    def reload(self):
        self.driver.refresh()
        self.settle()

    def press(self, *keys):
        """Types into whatever has the focus."""
        for key in keys:
            self.driver.switch_to.active_element.send_keys(key)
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
        requests = [event["params"]["request"] for event in events if event["method"] == "Network.requestWillBeSent"]
        urls = [request["url"] for request in requests if request["url"] not in self.visited]
        return self.driver.get_log("browser") + [url for url in urls if not re.match("data:|blob:", url)]


@pytest.fixture(scope="session")
def chromium(tmp_path_factory):
    webdriver = pytest.importorskip("selenium.webdriver")
    binary = shutil.which("chromium") or shutil.which("chromium-browser")
    driver_binary = shutil.which("chromedriver")
    if not (binary and driver_binary):
        pytest.skip("chromium and chromedriver are not both on PATH")
    downloads = tmp_path_factory.mktemp("downloads")
    options = webdriver.ChromeOptions()
    options.binary_location = binary
    flags = ["headless", "disable-gpu", "disable-quic", "no-first-run", "disable-background-networking"]
    flags += ["disable-component-update", "disable-sync", "disable-dev-shm-usage", "window-size=1100,800"]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags.append("no-sandbox")
    for flag in (*flags, f"user-data-dir={tmp_path_factory.mktemp('profile')}"):
        options.add_argument(f"--{flag}")
    preferences = {
        # With a profile of its own, Chromium would start on its new-tab page, which asks the network.
        "session": {"restore_on_startup": 4, "startup_urls": ["data:,"]},
        "download": {"default_directory": str(downloads)},
        "profile": {"default_content_setting_values": {"automatic_downloads": 1}},
    }
    options.add_experimental_option("prefs", preferences)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver_binary)) as driver:
        yield Browser(driver, tmp_path_factory.mktemp("pages"), downloads)


@pytest.fixture(scope="session")
def firefox(tmp_path_factory):
    webdriver = pytest.importorskip("selenium.webdriver")
    binary = shutil.which("firefox-esr") or shutil.which("firefox")
    driver_binary = shutil.which("geckodriver")
    if not (binary and driver_binary):
        pytest.skip("firefox and geckodriver are not both on PATH")
    downloads = tmp_path_factory.mktemp("downloads")
    options = webdriver.FirefoxOptions()
    options.binary_location = binary
    options.add_argument("-headless")
    switched_off = [
        *["app.update.auto", "app.normandy.enabled", "extensions.update.enabled", "media.gmp-manager.updateEnabled"],
        *["toolkit.telemetry.enabled", "datareporting.policy.dataSubmissionEnabled"],
        *["datareporting.healthreport.uploadEnabled", "browser.region.update.enabled", "dom.push.connection.enabled"],
        *["network.captive-portal-service.enabled", "network.connectivity-service.enabled"],
        *["browser.download.alwaysOpenPanel", "dom.ipc.processPrelaunch.enabled"],
    ]
    preferences = dict.fromkeys(switched_off, False) | {
        "network.dns.disabled": True,
        "network.proxy.type": 0,
        "browser.download.folderList": 2,
        "browser.download.dir": str(downloads),
        "security.fileuri.strict_origin_policy": True,  # as for users: geckodriver would turn it off
    }
    for name, value in preferences.items():
        options.set_preference(name, value)
    with webdriver.Firefox(options, webdriver.FirefoxService(driver_binary)) as driver:
        yield Browser(driver, tmp_path_factory.mktemp("pages"), downloads)


@pytest.fixture
def browser(chromium):
    """Chromium with an empty storage. No page may log an error or make a request."""
    chromium.driver.execute_script("if (location.protocol === 'file:') localStorage.clear()")
    chromium.faults()
    yield chromium
    assert chromium.faults() == []


@pytest.fixture(params=["browser", "firefox"], ids=["chromium", "firefox"])
def any_browser(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(autouse=True)
def downloads_folder(tmp_path, monkeypatch):
    """Stands in for the user's own, where `cap review` looks for saved files."""
    folder = tmp_path / "Downloads"
    monkeypatch.setattr(platformdirs, "user_downloads_path", lambda: folder)
    return folder
