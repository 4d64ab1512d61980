"""The manual's SLURM scripts, run by bash on this machine. Its "nodes" are processes that talk over loopback."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import toys

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="SLURM is for Linux")]

TESTS = Path(__file__).parents[1]
ARRAY_JOB, MULTI_NODE = re.findall(
    r"^```sh\n(#!/bin/bash.*?)^```", (TESTS.parent / "docs/clusters.md").read_text("utf-8"), re.MULTILINE | re.DOTALL
)
PROGRAMS = {
    "cap": f'exec "{sys.executable}" -m cap.cli "$@"',
    "torchrun": f'exec "{sys.executable}" -m torch.distributed.run --local-addr=127.0.0.1 "$@"',
    "scontrol": "echo 127.0.0.1; echo 127.0.0.1",
    "srun": '"$@" & other=$!; "$@" && wait $other',
}
TOY_NETWORKS = """
import toys
from cap.extract.settings import PRESETS

PRESETS["laptop"] = toys.EXTRACT | {"concepts": 3}
"""


@pytest.fixture
def submit(tiny_scenes, tmp_path):
    """Starts a script as SLURM would, with these variables."""
    shutil.copytree(tiny_scenes, tmp_path / "my-photos")
    (programs := tmp_path / "bin").mkdir()
    for name, line in PROGRAMS.items():
        (programs / name).write_text(f"#!/bin/bash\n{line}\n")
        (programs / name).chmod(0o755)
    (programs / "sitecustomize.py").write_text(TOY_NETWORKS)
    environment = os.environ | {
        "PATH": f"{programs}:{os.environ['PATH']}",
        "PYTHONPATH": ":".join(filter(None, [str(programs), str(TESTS), os.environ.get("PYTHONPATH")])),
        "CAP_CACHE": str(tmp_path / "cache"),
        "CUDA_VISIBLE_DEVICES": "",
        "GLOO_SOCKET_IFNAME": "lo",
    }

    def start(script, **variables):
        given = {name: str(value) for name, value in variables.items()}
        return subprocess.Popen(["bash", "-ec", script], cwd=tmp_path, env=environment | given)

    return start


def on_two_nodes(submit, script):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    job = submit(script, SLURM_NNODES=2, SLURM_GPUS_ON_NODE=1, SLURM_JOB_ID=7, SLURM_JOB_NODELIST="n[1-2]", PORT=port)
    assert job.wait(600) == 0


def test_the_array_job_gives_the_store_of_one_process(submit, tiny_store, tmp_path):
    for numbers in (range(1, 5), range(5, 9)):
        tasks = [submit(ARRAY_JOB, SLURM_ARRAY_TASK_ID=number) for number in numbers]
        assert [task.wait(600) for task in tasks] == [0] * 4
    toys.assert_same_store(tiny_store, tmp_path / "data/my-photos.h5")


def test_two_nodes_extract_and_train(submit, tiny_store, tmp_path):
    on_two_nodes(submit, re.sub("train han .*", "extract my-photos --preset laptop", MULTI_NODE))
    toys.assert_same_store(tiny_store, tmp_path / "data/my-photos.h5")
    on_two_nodes(submit, " ".join([MULTI_NODE.rstrip(), *toys.flags(toys.TRAIN)]))
    log = [json.loads(line) for line in (tmp_path / "runs/many/log.jsonl").open()]
    assert [line["epoch"] for line in log if line["phase"] == "xe"][-2:] == [1, 2]
