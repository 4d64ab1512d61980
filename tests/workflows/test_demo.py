import re
import shlex
from pathlib import Path

from cap.workflows.demo import walkthrough


def test_the_demo_prints_commands_that_work_when_pasted(cap, monkeypatch):
    monkeypatch.setattr(walkthrough, "SCENES", {"train": 16, "val": 4, "test": 4})
    monkeypatch.setattr(walkthrough, "EXTRACT_FLAGS", re.sub(r"timm:\S+", "toy:a", walkthrough.EXTRACT_FLAGS))
    monkeypatch.setattr(walkthrough, "TRAIN_FLAGS", walkthrough.TRAIN_FLAGS + " --width 16 --epochs 1")
    shown = cap("demo", "--out", "my demo").out
    assert re.search(r"\d of 4 unseen scenes", shown)
    assert Path(shown.splitlines()[-1].partition(": ")[2]).is_file()
    commands = [shlex.split(line)[2:] for line in shown.splitlines() if line.startswith("$ cap ")]
    assert [command[0] for command in commands] == ["extract", "train", "eval", "caption"]
    for command in commands:
        cap(*command)
