"""`hf:USER/NAME`, against a stand-in for the Hub that each test starts on 127.0.0.1."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

import huggingface_hub
import pytest
import toys

from cap.core.errors import CapError
from cap.export import ExportSettings, export
from cap.infer import Captioner
from cap.trained.hub import locate_run
from cap.trained.run import Run

NAME = "hf:someone/captioner"


class HubHandler(BaseHTTPRequestHandler):
    """The Hub's routes that a download needs, for the one repository whose files are in `server.folder`."""

    def do_GET(self):
        route = unquote(urlsplit(self.path).path)
        self.server.requests.append(route)
        folder = self.server.folder
        paths = sorted(path for path in folder.rglob("*") if path.is_file())
        files = {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}
        commit = hashlib.sha1(b"".join(files.values())).hexdigest()
        if route == f"/api/models/someone/captioner/tree/{commit}":
            tree = [{"type": "file", "path": name, "size": 1, "oid": "0"} for name in [*files, *self.server.listed]]
            return self.answer(200, json.dumps(tree).encode(), {})
        if not route.startswith("/someone/captioner/resolve/"):
            return self.answer(404, b"", {"X-Error-Code": "RepoNotFound"})
        revision, name = route.split("/", 5)[4:]
        if revision not in ("main", commit):
            return self.answer(404, b"", {"X-Error-Code": "RevisionNotFound"})
        if name not in files:
            return self.answer(404, b"", {"X-Error-Code": "EntryNotFound"})
        self.answer(200, files[name], {"X-Repo-Commit": commit, "ETag": f'"{hashlib.sha1(files[name]).hexdigest()}"'})

    do_HEAD = do_GET

    def answer(self, status, body, headers):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@pytest.fixture(scope="module")
def exported(tiny_run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("hub") / "export"
    export(Run(tiny_run), folder, ExportSettings())
    return folder


@pytest.fixture
def hub(exported, tmp_path, monkeypatch):
    """huggingface_hub has read the environment by now, so its constants are set too."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), HubHandler)
    server.folder = Path(shutil.copytree(exported, tmp_path / "repository"))
    server.requests = []
    server.listed = []
    endpoint = f"http://127.0.0.1:{server.server_port}"
    for name, value in {"HF_ENDPOINT": endpoint, "HF_HOME": tmp_path / "hf", "HF_HUB_OFFLINE": 0}.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hf/hub"))
    monkeypatch.setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")
    constants = {
        "ENDPOINT": endpoint,
        "HUGGINGFACE_CO_URL_TEMPLATE": endpoint + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_CACHE": str(tmp_path / "hf/hub"),
        "HF_HUB_OFFLINE": False,
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
    }
    for name, value in constants.items():
        monkeypatch.setattr(huggingface_hub.constants, name, value)
    monkeypatch.setattr("cap.trained.hub.cache_folder", lambda: tmp_path / "cache")
    assert huggingface_hub.hf_hub_url("a/b", "c").startswith(endpoint)
    assert huggingface_hub.HfApi().endpoint == endpoint
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def edit_config(hub, edit):
    config = json.loads((hub.folder / "config.json").read_text())
    edit(config)
    (hub.folder / "config.json").write_text(json.dumps(config))


def add_files(hub, files):
    for name, content in files.items():
        (hub.folder / name).write_text(content if isinstance(content, str) else json.dumps(content))


def test_an_export_on_the_hub_gives_its_runs_captions(hub, tiny_run, tiny_scenes):
    images = sorted(tiny_scenes.rglob("*.png"))[:6]
    folder = locate_run(Path(NAME))
    assert Captioner.load(NAME).caption(images) == Captioner.load(tiny_run).caption(images)
    assert folder.name == "captioner"
    assert locate_run("hf://someone/captioner") == locate_run(f"{NAME}@main") == folder


def test_every_command_that_names_a_run_takes_one(hub, tiny_run, tiny_store, cap):
    store = ["--features", tiny_store]
    scoring = ["--split", "val", "--metrics", "cider", "--json"]
    scores = cap("eval", "--run", NAME, *store, *scoring).json["scores"]
    assert scores == cap("eval", "--run", tiny_run, *scoring).json["scores"]
    assert "captioner" in cap("compare", NAME, tiny_run, *store, "--metrics", "cider").out
    assert cap("info", NAME, "--json").json["model"] == "han"
    cap("train", "--from", NAME, *store, "--out", "child", "--epochs", 1, "--scst-epochs", 0)
    assert Run("child").parent_folder == locate_run(NAME).resolve()
    cap("export", NAME, "--out", "again")
    assert Path("again/vocabulary.json").read_bytes() == (tiny_run / "vocabulary.json").read_bytes()


def test_a_tuned_vlm_opens_from_what_is_fetched(hub, vlm_run, tiny_scenes):
    shutil.rmtree(hub.folder)
    export(Run(vlm_run), hub.folder, ExportSettings())
    images = sorted(tiny_scenes.rglob("*.png"))[:3]
    assert Captioner.load(NAME).caption(images) == Captioner.load(vlm_run).caption(images)


def test_a_path_is_left_alone(hub):
    assert locate_run("runs/han") == Path("runs/han")
    assert hub.requests == []


def test_it_is_fetched_once_opens_offline_and_follows_the_branch(hub, monkeypatch):
    first = locate_run(NAME)
    hub.requests.clear()
    assert locate_run(NAME) == first
    assert hub.requests == ["/someone/captioner/resolve/main/config.json"]
    with monkeypatch.context() as patch:
        patch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
        assert locate_run(NAME) == first

    add_files(hub, {"log.jsonl": ""})
    assert (locate_run(NAME) / "log.jsonl").read_text() == ""
    assert locate_run(f"{NAME}@{first.parents[1].name}") == first
    assert (first / "log.jsonl").read_text()


def test_a_download_that_broke_off_is_completed(hub):
    hub.listed = ["zzz.safetensors"]
    with pytest.raises(CapError):
        locate_run(NAME)
    hub.listed = []
    Run(locate_run(NAME)).check()


def test_neither_code_nor_pickles_nor_stray_paths_are_fetched(hub):
    unwanted = ["model.py", "backbone/modeling.py", "backbone/pytorch_model.bin", "backbone/adapter_config.json"]
    add_files(hub, dict.fromkeys(unwanted, "{}"))
    hub.listed = ["../outside.safetensors", "backbone/../../outside.json", "backbone/..\\outside.json"]
    locate_run(NAME)
    assert any(route.endswith("/model.safetensors") for route in hub.requests)
    assert not [route for route in hub.requests if route.endswith(tuple(unwanted)) or "outside" in route]


def test_no_path_in_its_settings_is_kept(hub, tiny_run, tiny_store):
    store = {"path": str(tiny_store), "relative": str(tiny_store)}
    edit_config(hub, lambda config: config.update(parent=str(tiny_run), store=config["store"] | store))
    pointers = {"auto_map": {"AutoModel": "a.B"}, "tokenizer_file": str(tiny_store), "_attn_implementation": "a/b"}
    index = {"weight_map": {"weight": str(tiny_run / "model.safetensors")}}
    add_files(hub, {"backbone/config.json": {"text": pointers | {"size": 3}}, "backbone/model.index.json": index})
    run = Run(locate_run(NAME))
    assert run.parent_folder is None
    with pytest.raises(CapError, match="no longer there"):
        run.open_store()
    assert json.loads((run.origin("grid") / "config.json").read_text()) == {"text": {"size": 3}}
    index = json.loads((run.origin("grid") / "model.index.json").read_text())
    assert index == {"weight_map": {"weight": "model.safetensors"}}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda hub: (hub.folder / "config.json").unlink(), "not an export of the format cap"),
        (lambda hub: add_files(hub, {"config.json": {"model_type": "idefics3"}}), "not an export of the format cap"),
        (lambda hub: add_files(hub, {"config.json": "<html>"}), "not an export of the format cap"),
        (lambda hub: (hub.folder / "model.safetensors").unlink(), "has no model.safetensors"),
        (lambda hub: edit_config(hub, lambda c: c["features"]["grid"].update(origin=None)), "not the run's folder"),
        (lambda hub: edit_config(hub, lambda c: c["features"]["grid"].update(origin="../x")), "its own networks"),
        (lambda hub: edit_config(hub, lambda c: c["checksums"].update({"../x": "0"})), "which no export holds"),
        (lambda hub: add_files(hub, {"detector/config.yaml": "_BASE_: ../x.yaml"}), "includes another file"),
    ],
)
def test_anything_but_a_whole_export_is_refused_by_name(hub, change, message):
    change(hub)
    for _ in range(2):  # nothing that the first attempt left counts as a run
        with pytest.raises(CapError, match=f"^{NAME}: .*{message}"):
            locate_run(NAME)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("hf:someone/else", "no such repository"),
        (f"{NAME}@v9", "no such branch, tag or commit"),
        ("hf:captioner", "Write hf:USER/NAME"),
        ("hf:../captioner", "Write hf:USER/NAME"),
    ],
)
def test_a_wrong_name_is_explained(hub, name, message):
    with pytest.raises(CapError, match=message):
        locate_run(name)


@pytest.mark.slow
def test_the_command_follows_hf_endpoint(hub, tiny_run, tiny_scenes, tmp_path):
    image = next(tiny_scenes.rglob("*.png"))
    command = [sys.executable, toys.__file__, "caption", image, "--run", NAME]
    environment = os.environ | {"CAP_CACHE": str(tmp_path / "cache")}
    printed = subprocess.run(command, env=environment, capture_output=True, text=True, check=True).stdout
    assert printed == f"{image}\t{Captioner.load(tiny_run).caption(image)}\n"
