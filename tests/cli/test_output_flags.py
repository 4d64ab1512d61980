"""Every flag that names something to write: other files survive, cap's own results too, and a second run works."""

import contextlib
import fnmatch
import json
import shutil
from pathlib import Path

import flaky_server
import numpy as np
import pytest
import toys
from advice import options_of

from cap.cli.app import COMMANDS

STRANGER = b"image,caption\ncat.jpg,My own words\n"
TRAIN = " ".join(toys.flags({"width": 8, "epochs": 1, "scst_epochs": 0, "batch_size": 24, "beam": 1}))
EXTRACT = " ".join(toys.flags(toys.EXTRACT | {"detector": "none", "shard_size": 36}))

# A command whose last two words are an output flag and its value.
WRITERS = [
    "download flickr8k --splits-only --mirror {mirror} --out set",
    f"extract {{scenes}} {EXTRACT} --out set.h5",
    "import {npz} --annotations {scenes}/captions.json --features set.h5",
    f"train nic --features {{store}} {TRAIN} --resume --out run",
    f"ablate han-levels --rows patch --features {{store}} {TRAIN} --out runs",
    f"distill {{run}} --features {{unlabelled}} {TRAIN} --resume --out run",
    "eval --run {run} --split val --metrics cider --predictions found.json",
    "eval --run {run} --split val --metrics cider --per-image scores.csv",
    "score {captions} --references {scenes}/captions.json --metrics cider --per-image scores.csv",
    *(f"caption {{image}} --run {{run}} --out captions.{kind}" for kind in ("csv", "json", "jsonl")),
    "caption {image} --run {run} --explain pictures",
    "review {captions} --out page.html",
    "report {run} --out page.html",
    "export {run} --out model",
]
DEMO = "demo --out demo"  # which needs published weights to run to its end
INPUTS = {"--run", "--from", "--features", "--images", "--weights", "--detector-weights", "--annotations"}
INPUTS |= {"--references", "--instances", "--context-from"}


@pytest.fixture(scope="module")
def words(tiny_scenes, tiny_store, tiny_run, tmp_path_factory):
    """Turns one of `WRITERS` into arguments."""
    folder = tmp_path_factory.mktemp("inputs")
    image = tiny_scenes / "images/00001.png"
    (folder / "captions.jsonl").write_text(json.dumps({"image": str(image), "caption": "a red circle"}))
    (folder / "npz").mkdir()
    for number in range(36):
        np.savez(folder / f"npz/{number:05}.npz", feat=np.ones((2, 4), np.float32))
    texts = ["Flickr8k.token.txt", *(f"Flickr_8k.{split}Images.txt" for split in ("train", "dev", "test"))]
    with flaky_server.serving() as server:
        server.files["Flickr8k_text.zip"] = flaky_server.zipped(dict.fromkeys(texts, b"theirs"))
        values = {"scenes": tiny_scenes, "store": tiny_store, "run": tiny_run, "image": image, "mirror": server.url}
        values |= {"captions": folder / "captions.jsonl", "npz": folder / "npz"}
        values["batch"] = toys.make_scenes(folder / "batch", 3, 1, 1, seed=1)
        values["unlabelled"] = make_store_with_unlabelled(folder / "partly")
        yield lambda command: [word.format(**values) for word in command.split()]


def make_store_with_unlabelled(folder):
    toys.make_scenes(folder, 5, 2, 0, seed=2)
    toys.edit_captions(folder, lambda records: records.pop(0))
    return toys.make_store(folder, folder.with_suffix(".h5"), uncaptioned=True).path


def plant(paths):
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(STRANGER)


def test_every_flag_that_takes_a_path_is_an_input_or_is_walked():
    walked = {(command.split()[0], command.split()[-2]) for command in (*WRITERS, DEMO)}
    for name in COMMANDS:
        for flag, option in options_of(name).items():
            kind = getattr(option, "type_descriptor", None) or getattr(option, "type", None)  # by Typer's version
            if "Path" in str(kind):
                assert flag in INPUTS or (name, flag) in walked, f"cap {name} {flag}"


@pytest.mark.parametrize("command", WRITERS, ids=lambda command: " ".join([command.split()[0], *command.split()[-2:]]))
def test_a_command_replaces_its_own_files_and_no_others(command, words, cap):
    arguments = words(command)
    out = Path(arguments[-1])
    cap(*arguments)
    cap(*arguments)
    written = [path for path in out.rglob("*") if path.is_file() and not path.name.endswith("lock")]

    if written:
        plant(written)
        cap(*arguments, fails=None)
        assert [path for path in written if path.read_bytes() != STRANGER] == []
        shutil.rmtree(out)
    plant([out])
    assert out.name in cap(*arguments, fails=True).err
    assert out.read_bytes() == STRANGER


@pytest.mark.parametrize(
    "paths", [["demo"], ["demo/scenes/captions.json"], ["demo/scenes/captions.json", "demo/made-by-cap-demo"]]
)
def test_the_demo_spares_them_too(paths, cap):
    plant(map(Path, paths))
    assert "demo" in cap(*DEMO.split(), fails=True).err
    assert Path(paths[0]).read_bytes() == STRANGER


# Each command aimed at `results`, and the files there that it may make or change.
RUN_FILES = "config.json vocabulary.json log.jsonl *.safetensors *.lock tensorboard/*"
AIMED = {
    "export {run} --out results": f"{RUN_FILES} README.md .cap-files.sha256",
    **{
        f"caption {{image}} --run {{run}} --out results/new.{kind}": f"new.{kind} .*"
        for kind in ("csv", "json", "jsonl")
    },
    "caption results/dog.png --run {run} --out .txt": "dog.txt .cap*",
    "caption {image} --run {run} --explain results": "00001.png",
    "eval --run {run} --split val --metrics cider --predictions results/a.json --per-image results/a.csv": "a.* .cap*",
    "score {captions} --references {scenes}/captions.json --metrics cider --per-image results/new.csv": "new.csv",
    "report {run} --out results/new.html": "new.html",
    "review {captions} --out results/new.html": "new.html",
    f"train nic --features {{store}} {TRAIN} --out results": RUN_FILES,
    f"train nic --features {{store}} {TRAIN} --out results/new": "new/*",
    f"distill {{run}} --features {{unlabelled}} {TRAIN} --out results": RUN_FILES,
    f"ablate han-levels --rows patch --features {{store}} {TRAIN} --out results": "han-patch/*",
    f"extract {{scenes}} {EXTRACT} --out results/new.h5": "new.h5 new.shards/*",
    "add results/old.h5 {batch}": "old.h5 old.shards/*",
    "import {npz} --annotations {scenes}/captions.json --features results/new.h5": "new.h5 new.shards/*",
    "download flickr8k --splits-only --mirror {mirror} --out results": "Flickr* *.lock .*",
    "demo --out results": "made-by-cap-demo scenes/* scenes.* run/* attention/* predictions.json .cap*",
}


def snapshot(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def earlier_results(words, tiny_scenes, tmp_path_factory):
    """A folder whose `results` the commands themselves filled, with a copy to restore it from."""
    folder = tmp_path_factory.mktemp("earlier")
    plant([folder / "results/notes.md", folder / "results/.DS_Store"])
    for name in ("cat.png", "dog.png"):
        shutil.copy(tiny_scenes / "images/00002.png", folder / "results" / name)
    commands = [
        "eval --run {run} --split val --metrics cider --predictions results/old.json --per-image results/scores.csv",
        "caption results/cat.png --run {run} --out .txt",
        "caption results/cat.png --run {run} --out results/old.csv --explain results/pictures",
        "review results/old.csv --out results/old.html",
        "export {run} --out results/model",
        f"extract {{scenes}} {EXTRACT} --out results/old.h5",
    ]
    with contextlib.chdir(folder):
        for command in commands:
            with pytest.raises(SystemExit, match="0"):
                toys.main(words(command))
    shutil.copytree(folder / "results", folder / "copy")
    return folder


def test_every_command_that_writes_is_aimed_at_earlier_results():
    assert {command.split()[0] for command in AIMED} >= COMMANDS.keys() - {"info", "compare", "drop", "serve"}


@pytest.mark.parametrize("overwrite", [False, True], ids=["plain", "overwrite"])
@pytest.mark.parametrize(
    "command",
    [pytest.param(command, marks=pytest.mark.slow if command.startswith("demo") else ()) for command in AIMED],
    ids=lambda command: f"{command.split()[0]} {command.split()[-1]}",
)
def test_only_the_named_outputs_change(command, overwrite, words, earlier_results, cap, monkeypatch):
    arguments = words(command)
    if overwrite and "--overwrite" not in options_of(arguments[0]):
        assert "--overwrite" in cap(*arguments, "--overwrite", fails=True).err
        return
    monkeypatch.chdir(earlier_results)
    shutil.rmtree("results")
    results = Path(shutil.copytree("copy", "results"))
    before = snapshot(results)

    # A command that takes a whole folder may refuse one that holds other files.
    may_refuse = arguments[-2:] == ["--out", "results"] and (not overwrite or arguments[0] in ("train", "distill"))
    cap(*arguments, *(["--overwrite"] if overwrite else []), fails=None if may_refuse else False)

    after = snapshot(results)
    changed = {name for name in before.keys() | after.keys() if before.get(name) != after.get(name)}
    assert changed or may_refuse
    named = {name for pattern in AIMED[command].split() for name in fnmatch.filter(changed, pattern)}
    assert changed == named
    replaced = {name for name in changed & before.keys() if not name.startswith(".cap")}  # cap's lists of its files
    assert not replaced or arguments[0] == "add"
    assert sorted(path.name for path in earlier_results.iterdir()) == ["copy", "results"]
