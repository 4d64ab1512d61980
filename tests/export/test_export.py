import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import toys

from cap.infer import Captioner
from cap.train import train


def test_an_export_is_a_run_with_a_card(tiny_run, tiny_scenes, cap):
    cap("export", tiny_run, "--out", "model")
    card = Path("model/README.md").read_text("utf-8")
    cider = cap("eval", "--run", tiny_run, "--split", "test", "--metrics", "cider", "--json").json["scores"]["CIDEr"]
    assert all(text in card for text in ("24 train", f"| {100 * cider:.1f} |", "toy licence"))
    assert not any(str(tiny_run.parent).encode() in path.read_bytes() for path in Path("model").glob("*.*"))
    assert Captioner.load("model").caption([tiny_scenes / "images/00001.png"])[0]


def test_exporting_again_replaces_only_the_export(tiny_run, cap):
    Path("mine.partial").mkdir()
    Path("mine.partial/notes.txt").write_text("mine")
    for _ in range(2):
        cap("export", tiny_run, "--out", "mine")
    Path("mine/README.md").write_text("my own card")
    assert "(README.md)" in cap("export", tiny_run, "--out", "mine", fails=True).err
    assert Path("mine/README.md").read_text() == "my own card"
    Path("mine/LICENSE").write_text("mine")
    cap("export", tiny_run, "--out", "mine", "--overwrite")
    assert Path("mine/README.md").read_text("utf-8").startswith("# Image captioner")
    assert Path("mine/LICENSE").read_text() == Path("mine.partial/notes.txt").read_text() == "mine"
    assert "the run itself" in cap("export", "mine", "--out", "mine", "--overwrite", fails=True).err
    assert sorted(os.listdir()) == ["mine", "mine.partial"]


@pytest.mark.slow
def test_an_export_captions_with_empty_caches_and_the_hub_off(tiny_scenes, tmp_path, cap):
    networks = {"backbone": "timm:resnet18.a1_in1k", "image_size": 64, "detector": "detr", "detector_size": 64}
    run = train("han", toys.make_store(tiny_scenes, "s.h5", concepts=3, **networks).path, **toys.TRAIN)
    expected = cap("caption", tiny_scenes, "--captions", 2, "--json").json
    cap("export", run, "--out", "model")
    for folder in ("runs", "s.shards"):
        shutil.rmtree(folder)
    empty = {name: str(tmp_path / "empty") for name in ("HOME", "HF_HOME", "TORCH_HOME", "XDG_CACHE_HOME", "CAP_CACHE")}
    command = [
        sys.executable,
        "-m",
        "cap.cli",
        "caption",
        tiny_scenes,
        "--run",
        Path("model").rename("moved"),
        "--captions",
        "2",
        "--json",
    ]
    done = subprocess.run(command, env=os.environ | empty | {"HF_HUB_OFFLINE": "1"}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == expected
