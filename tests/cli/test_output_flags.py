"""Every flag that names something to write: a stranger's file survives, and running a command twice works."""

import json
import shutil
from pathlib import Path
from typing import get_args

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
    "eval --run {run} --split val --metrics cider --predictions found.json",
    "eval --run {run} --split val --metrics cider --per-image scores.csv",
    "score {captions} --references {scenes}/captions.json --metrics cider --per-image scores.csv",
    *(f"caption {{photo}} --run {{run}} --out captions.{kind}" for kind in ("csv", "json", "jsonl")),
    "caption {photo} --run {run} --explain pictures",
    "review {captions} --out page.html",
    "report {run} --out page.html",
    "export {run} --out model",
]
DEMO = "demo --out demo"  # which needs published weights to run to its end
INPUTS = {"--run", "--from", "--features", "--images", "--weights", "--detector-weights", "--annotations"}
INPUTS |= {"--references", "--instances"}


@pytest.fixture(scope="module")
def words(tiny_scenes, tiny_store, tiny_run, tmp_path_factory):
    """Turns one of `WRITERS` into arguments."""
    folder, photo = tmp_path_factory.mktemp("inputs"), tiny_scenes / "images/00001.png"
    (folder / "captions.jsonl").write_text(json.dumps({"image": str(photo), "caption": "a red circle"}))
    (folder / "npz").mkdir()
    for number in range(36):
        np.savez(folder / f"npz/{number:05}.npz", feat=np.ones((2, 4), np.float32))
    texts = ["Flickr8k.token.txt", *(f"Flickr_8k.{split}Images.txt" for split in ("train", "dev", "test"))]
    with flaky_server.serving() as server:
        server.files["Flickr8k_text.zip"] = flaky_server.zipped(dict.fromkeys(texts, b"theirs"))
        values = {"scenes": tiny_scenes, "store": tiny_store, "run": tiny_run, "photo": photo, "mirror": server.url}
        values |= {"captions": folder / "captions.jsonl", "npz": folder / "npz"}
        yield lambda command: [word.format(**values) for word in command.split()]


def plant(paths):
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(STRANGER)


def test_every_flag_that_takes_a_path_is_an_input_or_is_walked():
    walked = {(command.split()[0], command.split()[-2]) for command in (*WRITERS, DEMO)}
    for name in COMMANDS:
        for flag, kind in options_of(name).items():
            if "Path" in str((kind, get_args(kind))):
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
