"""The row of `benchmarks/run.py` that takes its settings from recipes."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

RUN = Path(__file__).parents[2] / "benchmarks/run.py"


@pytest.mark.slow
def test_the_papers_recipes_can_be_timed():
    command = [sys.executable, RUN, "--seeded", "--json", "--device", "cpu", "--only", "cnn_against_nic"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["cnn_against_nic"].keys() == {"ours", "nic", "ratio"}
    assert "cnn_against_nic: ours" in done.stderr
