"""Every GPU test and benchmark, into one JSON file, with no download and no Java. `make gpu-check` runs it."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import torch

ROOT = Path(__file__).parents[1]
BUDGET = 460  # seconds for all of it on a GPU; a part that is cut off is reported as such
SCALE = ("decoders", "loader", "compression")  # a part each, so that running out of time loses only the last


def importable(folder: Path) -> str:
    """A PYTHONPATH on which this checkout is `cap`, so that nothing has to be installed."""
    (folder / "cap").mkdir()
    (folder / "cap/__init__.py").write_text(f"__path__ = [{str(ROOT)!r}]\n")
    return os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))


def test_outcomes(report: Path) -> dict[str, Any]:
    cases = list(ElementTree.parse(report).iter("testcase"))
    faults = {case.get("name"): fault.text for case in cases for fault in case if fault.tag in ("failure", "error")}
    skipped = sum(case.find("skipped") is not None for case in cases)
    return {"passed": len(cases) - skipped - len(faults), "skipped": skipped, "failed": faults}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("gpu-check.json"))
    parser.add_argument("--peer", type=Path, help="as for run.py")
    parser.add_argument("--device", default="cuda", help="cpu tries out the check itself, for as long as it takes")
    arguments = parser.parse_args()
    end = time.monotonic() + BUDGET
    if arguments.device != "cpu" and not torch.cuda.is_available():
        sys.exit("PyTorch finds no CUDA device here, so there is nothing to check.")
    name = "cpu" if arguments.device == "cpu" else torch.cuda.get_device_name()
    results: dict[str, Any] = {"device": name, "torch": torch.__version__}
    with tempfile.TemporaryDirectory() as scratch:
        report = Path(scratch) / "tests.xml"
        shared = ["--json", "--seeded", "--device", arguments.device]
        marked = [path for path in sorted(ROOT.glob("tests/**/test_*.py")) if "gpu" in path.read_text("utf-8").lower()]
        parts = {
            "tests": ["-m", "pytest", "-q", "-m", "gpu", f"--junitxml={report}", *marked],
            "speed": ["benchmarks/run.py", *shared, *(["--peer", arguments.peer.resolve()] if arguments.peer else [])],
            **{part: ["benchmarks/scale.py", *shared, "--only", part] for part in SCALE},
        }
        environment = os.environ | {"PYTHONPATH": importable(Path(scratch)), "HF_HUB_OFFLINE": "1"}
        for part, command in parts.items():
            try:
                left = None if arguments.device == "cpu" else max(1, end - time.monotonic())
                done = subprocess.run(
                    [sys.executable, *command], cwd=ROOT, env=environment, capture_output=True, text=True, timeout=left
                )
                results[part] = test_outcomes(report) if part == "tests" else json.loads(done.stdout)
            except subprocess.TimeoutExpired:
                results[part] = {"failed": "ran out of time"}
            except (OSError, ValueError):
                results[part] = {"failed": (done.stdout + done.stderr)[-4000:]}
            arguments.out.write_text(json.dumps(results, indent=1))
    failed = [part for part in parts if results[part].get("failed")]
    print(f"{arguments.out}: " + (f"{', '.join(failed)} failed" if failed else "all passed"))
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
