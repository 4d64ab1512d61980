"""The package as users get it: installed outside the checkout, from a wheel or a git URL."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest
import toys

ROOT = Path(__file__).parents[2]
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not (ROOT / ".git").exists(), reason="needs the git checkout")]


def run(*command, cwd):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_cap_runs_the_pipeline(source, tmp_path):
    requirement = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        run("git", "clone", ROOT, "clone", cwd=tmp_path)
        run(sys.executable, "-m", "pip", "wheel", "--no-deps", "./clone", cwd=tmp_path)
        shutil.rmtree(tmp_path / "clone")
        (requirement,) = tmp_path.glob("*.whl")
    venv.create(tmp_path / "env")
    scripts = tmp_path / "env" / ("Scripts" if os.name == "nt" else "bin")
    run(sys.executable, "-m", "pip", "--python", tmp_path / "env", "install", "--no-deps", requirement, cwd=tmp_path)
    # The dependencies are borrowed from this environment. Its .pth files, and so its own cap, are not.
    packages = Path(
        run(scripts / "python", "-c", "import sysconfig; print(sysconfig.get_path('purelib'))", cwd=tmp_path).strip()
    )
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    assert str(packages) in run(scripts / "python", "-c", "import cap.train as m; print(m.__file__)", cwd=tmp_path)
    for kernels in run("git", "ls-files", "*.c", cwd=ROOT).split():
        assert (packages / "cap" / kernels).exists()

    def cap(*arguments):
        return run(scripts / "cap", *arguments, cwd=tmp_path)

    toys.make_scenes(tmp_path / "scenes", 6, 2, 2)
    networks = {"backbone": "timm:resnet18.a1_in1k", "image_size": 64, "detector": "detr", "detector_size": 64}
    cap("extract", "scenes", *toys.flags(networks))
    cap("train", "han", "--features", "data/scenes.h5", *toys.flags(toys.TRAIN))
    assert json.loads(cap("eval", "--split", "test", "--metrics", "cider", "--json"))["images"] == 2
    assert len(json.loads(cap("caption", "scenes", "--json"))) == 10
    cap("report", "runs/han")
    assert (tmp_path / "report.html").stat().st_size > 10_000
