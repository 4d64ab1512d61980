import json
import os
import shutil
import subprocess
import sys
import zipfile
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path
from threading import Thread

import pytest

from cap.evaluate import score
from cap.evaluate.metrics import spice

REFERENCES = {1: ["A dog runs.", "The dog is running"], 2: ["Two cats sleep in a café."]}
PREDICTIONS = {1: "a dog ran", 2: "cats in a café"}

SPICE = """
call = {"arguments": sys.argv[1:], "input": json.load(open(sys.argv[-1])), "folder": os.getcwd()}
json.dump(call, open(sys.argv[0] + ".json", "w"))
print("All tuples\\n  f-score:\\t0.123 (SPICE metric)\\n  precision:\\t0.500")
"""


@pytest.fixture(autouse=True)
def site(tmp_path, monkeypatch):
    """A folder served over HTTP in place of Stanford's site, and an empty cache."""
    (tmp_path / "site").mkdir()
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path / "site")) as server:
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setattr(spice, "CORENLP_URL", f"http://127.0.0.1:{server.server_port}/corenlp.zip")
        monkeypatch.setenv("CAP_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield tmp_path / "site"
        server.shutdown()


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    """Makes a Python script the only `java`."""
    if os.name == "nt":
        pytest.skip("needs scripts that can be executed")
    path = tmp_path / "bin" / "java"
    path.parent.mkdir()
    monkeypatch.setenv("PATH", str(path.parent))
    monkeypatch.delenv("JAVA_HOME", raising=False)

    def install(code):
        path.write_text(f"#!{sys.executable} -S\nimport json, os, sys, time\n{code}")
        path.chmod(0o755)
        return path

    return install


def test_without_java_the_other_metrics_are_given(stand_in, tmp_path):
    result = score(PREDICTIONS, REFERENCES, metrics="cider,spice")
    assert list(result.scores) == ["CIDEr"]
    assert "Java was not found" in result.skipped["SPICE"]
    assert "spice" not in result.signature
    assert not (tmp_path / "cache").exists()


@pytest.fixture
def corenlp(tmp_path):
    (tmp_path / "cache/corenlp").mkdir(parents=True)
    for name in spice.CORENLP_JARS:
        zipfile.ZipFile(tmp_path / "cache/corenlp" / name, "w").close()


def test_java_home_is_tried_after_path(stand_in, corenlp, tmp_path, monkeypatch):
    stand_in(SPICE)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("JAVA_HOME", str(tmp_path))
    assert score(PREDICTIONS, REFERENCES, metrics="spice").scores == {"SPICE": 0.123}


@pytest.mark.parametrize(
    ("code", "patience", "reason"),
    [
        ("sys.exit('java.lang.OutOfMemoryError: heap\\n\\tat Main')", 30, "(java.lang.OutOfMemoryError: heap)"),
        ("print('Could not reserve enough space')", 30, "(Could not reserve enough space)"),
        ("time.sleep(60)", 0.2, "no answer"),
        ("while True: print('busy', flush=True); time.sleep(0.01)", 0.2, "no answer"),
    ],
)
def test_a_jar_that_dies_or_hangs_is_reported_and_ended(stand_in, corenlp, monkeypatch, code, patience, reason):
    stand_in(code)
    started = []
    start = subprocess.Popen
    monkeypatch.setattr(subprocess, "Popen", lambda *a, **k: started.append(start(*a, **k)) or started[-1])
    monkeypatch.setattr(spice, "PATIENCE_SECONDS", patience)
    monkeypatch.setattr(spice, "SECONDS_PER_CAPTION", 0)
    unread = dict.fromkeys(range(10), "dog " * 2000)
    result = score(unread, {image: ["a dog"] for image in unread}, metrics="spice,cider")
    assert reason in result.skipped["SPICE"]
    assert list(result.scores) == ["CIDEr"]
    assert started[0].poll() is not None


def test_a_java_that_cannot_start(stand_in, corenlp):
    stand_in("").write_bytes(b"\0not a program")
    assert "could not be run" in score(PREDICTIONS, REFERENCES, metrics="spice").skipped["SPICE"]


def test_spice_fetches_corenlp_once(stand_in, site, tmp_path):
    script = stand_in(SPICE)
    with zipfile.ZipFile(site / "corenlp.zip", "w") as archive:
        for name in spice.CORENLP_JARS:
            archive.writestr(f"corenlp/{name}", name)
    assert score(PREDICTIONS, REFERENCES, metrics="spice").scores == {"SPICE": 0.123}
    (site / "corenlp.zip").unlink()
    assert score(PREDICTIONS, REFERENCES, metrics="spice").scores == {"SPICE": 0.123}

    call = json.loads(script.with_suffix(".json").read_text())
    assert call["input"][1] == {"image_id": 1, "test": "cats in a café", "refs": ["two cats sleep in a café"]}
    assert "--add-opens=java.base/java.lang=ALL-UNNAMED" in call["arguments"]
    *corenlp, scorer = map(Path, call["arguments"][call["arguments"].index("-cp") + 1].split(os.pathsep))
    assert [jar.read_text() for jar in corenlp] == list(spice.CORENLP_JARS)
    assert all(jar.is_relative_to(tmp_path / "cache") for jar in corenlp)
    assert scorer.is_file()
    assert not Path(call["folder"]).exists()


@pytest.mark.parametrize(("content", "reason"), [(None, "404"), (b"<html>", "not a whole zip archive")])
def test_spice_without_corenlp_is_skipped(stand_in, site, content, reason):
    stand_in(SPICE)
    if content:
        (site / "corenlp.zip").write_bytes(content)
    assert reason in score(PREDICTIONS, REFERENCES, metrics="spice").skipped["SPICE"]


@pytest.mark.skipif(not shutil.which("java"), reason="needs Java")
def test_the_real_spice_jar_starts_and_names_what_it_lacks(corenlp):
    assert "edu/stanford/nlp" in score(PREDICTIONS, REFERENCES, metrics="spice").skipped["SPICE"]
