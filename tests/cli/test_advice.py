"""Every flag that a message advises exists. The `cap` fixture checks that for whatever any test's command says."""

import ast
import re
import shutil
from pathlib import Path

import pytest
import torch
import typer
from advice import FLAG, absent_flags, command_of, flags_of_other_commands, options_of

from cap.cli import app
from cap.core.errors import CapError
from cap.models.registry import DECODERS

ROOT = Path(__file__).parents[2]

# Each command that takes a run, with `run` in its place.
WITH_A_RUN = [
    "eval --split val --metrics cider --run run",
    "compare run run",
    "report run",
    "caption photo.png --run run",
    "export run --out export",
    "train han --features {store} --from run --epochs 1 --scst-epochs 0",
    "info run --verify",
]


def test_the_check_finds_a_flag_that_is_not_there():
    assert absent_flags(["caption"], "Lower --beam or --batch-size.") == ["--batch-size"]
    assert absent_flags(["caption"], "Try `cap train --batch-size 2` or `pip install --pre`. Or --beam.") == []
    assert absent_flags(["caption"], "Next: cap eval --explain") == ["cap eval --explain"]


def test_every_flag_in_the_source_belongs_to_a_command():
    known = {"--version"}.union(*map(options_of, app.COMMANDS), *(options_of("train", model) for model in DECODERS))
    sources = [path for package in ROOT.glob("*/__init__.py") for path in package.parent.rglob("*.py")]
    assert len(sources) > 100
    for path in sources:
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Constant) and isinstance(node.value, str) and " " in node.value:
                for_cap = re.sub(r"(pip install|curl) .*", "", node.value)
                assert set(FLAG.findall(for_cap)) <= known, f"{path}:{node.lineno}"


@pytest.mark.parametrize("name", app.COMMANDS)
def test_out_of_memory_advises_the_commands_own_flags(name, monkeypatch):
    def exhausted(*arguments, **options):
        raise torch.OutOfMemoryError("CUDA out of memory")

    command = command_of(name)
    monkeypatch.setattr(command, "callback", exhausted)
    with pytest.raises(CapError) as raised:
        command.invoke(typer.Context(command))
    said = str(raised.value)
    assert "Out of memory" in said
    assert ("--batch-size" in said) == ("--batch-size" in options_of(name))
    assert flags_of_other_commands(said) == []


# What goes wrong with a run, the commands that it stops, and what their message says.
MISHAPS = {
    "no weights": ({"eval", "compare", "report", "caption", "export", "train", "info"}, "model.safetensors"),
    "no store": ({"eval", "compare", "report"}, "--features"),
    "own decoder": ({"eval", "compare", "report", "caption", "export", "train"}, "--decoder|same model"),
}


@pytest.mark.parametrize("command", WITH_A_RUN)
@pytest.mark.parametrize("mishap", MISHAPS)
def test_a_run_in_trouble_stops_just_the_commands_that_need_what_it_lacks(
    command, mishap, tiny_run, tiny_store, tiny_scenes, cap
):
    shutil.copy(tiny_scenes / "images/00001.png", "photo.png")
    config = Path(shutil.copytree(tiny_run, "run")) / "config.json"
    changes = {"no store": ("scenes.h5", "gone.h5"), "own decoder": ('"own_code": false', '"own_code": true')}
    if mishap in changes:
        assert changes[mishap][0] in config.read_text()
        config.write_text(config.read_text().replace(*changes[mishap]))
    else:
        Path("run/model.safetensors").unlink()

    arguments = [word.format(store=tiny_store) for word in command.split()]
    stopped, remedy = MISHAPS[mishap]
    said = cap(*arguments, fails=arguments[0] in stopped).err
    assert arguments[0] not in stopped or re.search(remedy, said.splitlines()[-1])
