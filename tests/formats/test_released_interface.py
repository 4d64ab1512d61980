"""What a release offered must stay: its flags, its Python names, and what seeded training learns.

Run as a script at a release, this records them in `released.json`.
"""

import contextlib
import inspect
import io
import json
import pkgutil
import re
import shutil
import sys
import tempfile
from pathlib import Path

import pytest
from safetensors.torch import load_file

sys.path.insert(0, str(Path(__file__).parents[1]))
import toys

from cap.cli import main
from cap.infer import Captioner
from cap.train import train

HERE = Path(__file__).parent
RECORD = HERE / "released.json"

COMMANDS = [
    *"demo download extract import info drop eval score caption export compare report".split(),  # noqa: SIM905
    *(f"train {model}" for model in ("han", "cnn", "updown", "nic", "transformer")),
    "ablate han-levels",
]
MEMBERS = {
    "cap.core.errors": "CapError",
    "cap.core.store": "FeatureStore",
    "cap.core.store:FeatureStore": "rows captions read describe __len__",
    "cap.evaluate": "score Scores",
    "cap.evaluate.runs": "evaluate",
    "cap.extract": "extract import_features drop tunable",
    "cap.infer:Captioner": "load caption candidates explain",
    "cap.train": "train",
    "cap.models": "AdditiveAttention Decoder Dropout Features Linear Memory Settings Shapes check_decoder setting",
    "cap.models:Decoder": "encode start step forward reads defaults",
    "cap.models:Memory": "rows group ungroup show __len__ __getitem__",
    "cap.models:AdditiveAttention": "forward",
}
TRAINED = {
    "han": {"spare_slots": True},
    "han --recipe paper": {"recipe": "paper", "min_count": 1},
    "cnn": {"layers": 2, "hidden": 8, "project": 8},
    "nic": {},
    "transformer": {"layers": 1, "heads": 2},
}


def flags_of(command):
    shown = io.StringIO()
    with contextlib.redirect_stdout(shown), pytest.raises(SystemExit):
        main([*command.split(), "--help"])
    options = re.findall(r"^  (--\S+(?: / --\S+)?)", shown.getvalue(), re.MULTILINE)
    return sorted(flag for option in options for flag in option.split(" / "))


def parameters_of(owner, name):
    """The names that may be given by position, in order, and those that need their keyword."""
    member = getattr(pkgutil.resolve_name(owner), name)
    if isinstance(member, type) and issubclass(member, Exception):
        return [], []
    parameters = [each for each in inspect.signature(member).parameters.values() if not each.name.startswith("_")]
    positional = [each.name for each in parameters if each.kind == each.POSITIONAL_OR_KEYWORD]
    return positional, [each.name for each in parameters if each.kind == each.KEYWORD_ONLY]


def seeded_training(folder, name):
    """The size of every tensor after both phases, and each epoch's loss or reward."""
    options = toys.TRAIN | TRAINED[name] | {"precision": "fp32", "fast": "torch", "stop_on": "cider"}
    run = train(name.split()[0], folder / "scenes.h5", out=folder / "seeded" / name.replace(" ", ""), **options)
    log = [json.loads(line) for line in (run / "log.jsonl").read_text().splitlines()]
    figures = {f"{each['phase']} {each['epoch']}": each.get("loss", each.get("reward")) for each in log}
    weights = load_file(run / "last.safetensors")
    # Attention ignores a key's bias, so its gradient is rounding noise, which Adam scales up.
    return figures | {key: float(tensor.norm()) for key, tensor in weights.items() if tensor.dim() > 1}


@pytest.fixture(scope="module")
def released():
    return json.loads(RECORD.read_text())


@pytest.fixture(scope="module")
def archived(tmp_path_factory):
    folder = tmp_path_factory.mktemp("archived")
    shutil.unpack_archive(HERE / "store-1-run-1.zip", folder)
    return folder


@pytest.mark.parametrize("command", COMMANDS)
def test_a_command_keeps_its_flags(command, released):
    assert set(released["flags"][command]) <= set(flags_of(command))


@pytest.mark.parametrize("owner", MEMBERS)
def test_a_name_keeps_its_parameters(owner, released):
    for name, (old_positional, old_keywords) in released["names"][owner].items():
        positional, keywords = parameters_of(owner, name)
        assert positional[: len(old_positional)] == old_positional, name
        assert set(old_keywords) <= {*positional, *keywords}, name


@pytest.mark.parametrize("name", TRAINED)
def test_seeded_training_learns_the_same_weights(name, released, archived):
    assert seeded_training(archived, name) == pytest.approx(released["trained"][name], rel=1e-3)


def test_an_export_captions_as_it_did(released, archived, tmp_path):
    shutil.unpack_archive(HERE / "exports" / "export-1.zip", tmp_path)
    photographs = sorted((archived / "scenes" / "images").iterdir())
    assert Captioner.load(tmp_path).caption(photographs) == released["exported"]


def record(folder):
    shutil.unpack_archive(HERE / "store-1-run-1.zip", folder)
    with contextlib.suppress(SystemExit):
        main(["export", str(folder / "han"), "--out", str(folder / "export")])
    shutil.make_archive(str(HERE / "exports" / "export-1"), "zip", folder / "export")
    found = {
        "flags": {command: flags_of(command) for command in COMMANDS},
        "names": {
            owner: {name: parameters_of(owner, name) for name in names.split()} for owner, names in MEMBERS.items()
        },
        "trained": {name: seeded_training(folder, name) for name in TRAINED},
        "exported": Captioner.load(folder / "export").caption(sorted((folder / "scenes" / "images").iterdir())),
    }
    RECORD.write_text(json.dumps(found, indent=1) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        record(Path(scratch))
