"""Two gloo ranks under the real torchrun. Run as a script, this file is what each rank does."""

import json
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
import torch

sys.path.insert(0, str(Path(__file__).parents[1]))
import toys

from cap.train import train
from cap.train.optimiser import Optimiser

TORCHRUN = [
    sys.executable,
    "-m",
    "torch.distributed.run",
    "--nproc-per-node",
    "2",
    "--standalone",
    "--local-addr=127.0.0.1",
]
# 23 images in batches of 11: the ranks get 6 and 5, and at last 1 and none.
TRAIN = toys.TRAIN | {
    "epochs": 1,
    "batch_size": 11,
    "dropout": 0,
    "precision": "fp32",
    "lr": 0,
    "clip": 0,
    "device": "cpu",
}


def work(scenes, folder, run):
    """Extracts, trains and evaluates, and notes the gradients that the optimiser is given."""
    gradients, step = [], Optimiser.step

    def noting(self, number):
        handle = self.adam.register_step_pre_hook(lambda *unused: gradients.append(self.gradients.clone()))
        figure = step(self, number)
        handle.remove()
        return figure

    store = toys.make_store(scenes, folder / "s.h5", concepts=3, device="cpu")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Optimiser, "step", noting)
        train("han", store.path, out=folder / "run", **TRAIN)
    torch.save(
        gradients[:3], folder / f"gradients-{torch.distributed.get_rank() if torch.distributed.is_initialized() else 0}"
    )
    evaluation = ["eval", "--run", run, "--features", store.path, "--split", "train", "--beam", 40, "--device", "cpu"]
    with suppress(SystemExit):
        toys.main(
            list(map(str, [*evaluation, "--metrics", "bleu,cider", "--json", "--predictions", folder / "p.json"]))
        )


@pytest.mark.slow
def test_two_ranks_give_the_store_gradients_and_scores_of_one(scenes, tiny_run, tmp_path, capsys):
    def edit(records):
        del records[0]
        for number, record in enumerate(records):
            record["sentences"] *= 1 + number % 3

    toys.edit_captions(scenes, edit)
    one, two = tmp_path / "one", tmp_path / "two"
    capsys.readouterr()
    work(scenes, one, tiny_run)
    command = [*TORCHRUN, __file__, scenes, two, tiny_run]
    environment = os.environ | {"CAP_CACHE": str(tmp_path / "cache")}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    toys.assert_same_store(one / "s.h5", two / "s.h5")
    expected = torch.stack(torch.load(one / "gradients-0"))
    assert expected.abs().amax(dim=1).min() > 0.01
    for rank in range(2):
        assert torch.allclose(torch.stack(torch.load(two / f"gradients-{rank}")), expected, atol=1e-5)
    assert json.loads(done.stdout[done.stdout.index("{") :]) == json.loads(capsys.readouterr().out)
    assert (one / "p.json").read_text() == (two / "p.json").read_text()
    assert len(json.loads((two / "p.json").read_text())) == 23


@pytest.mark.slow
def test_the_documented_command(tiny_run):
    command = ["-m", "--", "cap.cli", "eval", "--run", tiny_run, "--split", "val", "--metrics", "cider", "--json"]
    done = subprocess.run([*TORCHRUN, *command, "--device", "cpu"], capture_output=True, text=True, timeout=600)
    assert json.loads(done.stdout)["images"] == 6


if __name__ == "__main__":
    work(*map(Path, sys.argv[1:]))
