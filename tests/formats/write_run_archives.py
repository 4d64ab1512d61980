"""Writes the archives in `runs/` with whichever `cap` is importable, such as a checkout of a release.

    PYTHONPATH=FOLDER_THAT_HOLDS_THE_CHECKOUT python tests/formats/write_run_archives.py NAME [light] [vlm]

It uses only the command line, `Captioner` and that checkout's own test helpers.
"""

import contextlib
import json
import os
import runpy
import shutil
import signal
import sys
import tempfile
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch.optim.optimizer import register_optimizer_step_post_hook

import cap.cli
from cap.extract import concepts
from cap.infer import Captioner

TESTS = Path(cap.cli.__file__).resolve().parents[1] / "tests"
sys.path.insert(0, str(TESTS))
import toys  # noqa: E402

ARCHIVES = Path(__file__).resolve().parent / "runs"
LIGHT = "--width 4 --epochs 2 --scst-epochs 1 --batch-size 4 --samples 3 --lr 0.05 --precision fp32 --fast torch"
VLM = "--epochs 3 --batch-size 4 --lr 0.02 --rank 2 --precision fp32"


def run_cap(command):
    with contextlib.suppress(SystemExit):
        toys.main(command.split())


def stop_after(steps, command):
    taken = []

    def count(*arguments):
        taken.append(1)
        if len(taken) == steps:
            signal.raise_signal(signal.SIGINT)

    with register_optimizer_step_post_hook(count):
        run_cap(command)


def prune_concept_predictors():
    """Mostly zeros, so that the archive stays small."""
    fit = concepts._fit

    def fit_and_prune(*arguments, **options):
        predictor = fit(*arguments, **options)
        for weight in predictor.parameters():
            weight.data[16:] = 0
            weight.data[..., 24:] = 0
        return predictor

    concepts._fit = fit_and_prune


def write_light():
    prune_concept_predictors()
    toys.make_store(toys.make_scenes(Path("scenes"), 8, 3, 2), "scenes.h5", concepts=3)
    train = f"train --features scenes.h5 {LIGHT}"
    run_cap(f"{train} han --out han")
    Path("small.toml").write_text("hidden = 8")
    run_cap(f"{train} cnn --out cnn --layers 2 --project 8 --recipe small.toml")
    run_cap(f"{train} transformer --out transformer --layers 1 --heads 2 --tokenizer subword")
    run_cap(f"{train} nic --out unbroken")
    stop_after(3, f"{train} nic --out stopped")
    run_cap("export han --out export")
    return ["han", "cnn", "transformer", "unbroken", "export"]


def write_vlm():
    runpy.run_path(str(TESTS / "vlm/conftest.py"))["save_tiny_model"](Path("model"))
    weights = load_file("model/model.safetensors")
    coarse = {name: torch.round(weight * 16) / 16 for name, weight in weights.items()}  # so that they compress
    save_file(coarse, "model/model.safetensors", {"format": "pt"})
    scenes = toys.make_scenes(Path("scenes"), 8, 3, 2)
    toys.make_store(scenes, "scenes.h5", backbone="vlm:tiny/smol", weights="model", detector="none")
    train = f"train vlm --features scenes.h5 {VLM}"
    run_cap(f"{train} --out unbroken")
    stop_after(3, f"{train} --out stopped")
    run_cap("export unbroken --out export")
    return ["unbroken", "export"]


def write_archive(name, write):
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        runs = write()
        images = sorted(Path("scenes/images").iterdir())[-4:]
        expected = {}
        for run in runs:
            expected[run] = [found[0] for found in Captioner.load(run, precision="fp32").candidates(images)]
        Path("expected.json").write_text(json.dumps(expected))
        for board in Path().glob("*/tensorboard"):
            shutil.rmtree(board)
        shutil.make_archive(str(ARCHIVES / name), "xztar", os.curdir, owner="root", group="root")


if __name__ == "__main__":
    for kind in sys.argv[2:]:
        write_archive(f"{sys.argv[1]}-{kind}", {"light": write_light, "vlm": write_vlm}[kind])
