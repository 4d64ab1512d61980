"""Every GPU test and benchmark, into one JSON file. `make gpu-check` runs it, and `docs/gpu.md` describes it.

It needs no network, no Java and no installation. The file names what was skipped or stood in for.
"""

import argparse
import importlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import psutil
import stand_ins
import stock_image

ROOT = Path(__file__).parents[1]
BUDGET = 570  # seconds for all of it on a GPU; a part that is cut off has failed
TESTS_BUDGET = 300  # of those, so that a test that hangs leaves time for the benchmarks
WHOLE_RUNS = ("han", "vlm", "graphs")  # each a file of tests/gpu, in a process of its own: a CUDA error outlasts a test
ROWS = ("train", "scst", "reward", "beam", "extract")
SMALL_ROWS = ("reward",)
TESTS = ("tests", *WHOLE_RUNS)
BENCHMARKS = ("speed", "decoders", "loader", "compression")

Outcome = dict[str, Any]


def is_missing(module: str) -> bool:
    try:
        importlib.import_module(module)
    except ImportError:
        return True
    return False


def make_importable(folder: Path, stood_in: Sequence[str]) -> None:
    """With `folder` on its path, any process finds this checkout as `cap`, and with it the stand-ins."""
    shutil.copy(stand_ins.__file__, folder)
    (folder / "cap").mkdir()
    lines = ["import stand_ins", f"stand_ins.install({list(stood_in)!r})", f"__path__ = [{str(ROOT)!r}]"]
    (folder / "cap/__init__.py").write_text("\n".join(lines), "utf-8")


def read_junit(report: Path) -> Outcome:
    cases = list(ElementTree.parse(report).iter("testcase"))
    failed = {case.get("name"): fault.text for case in cases for fault in case if fault.tag in ("failure", "error")}
    reasons = [skip.get("message") for case in cases for skip in case.iter("skipped")]
    figures = {
        case.get("name"): {figure.get("name"): float(figure.get("value", "")) for figure in case.iter("property")}
        for case in cases
    }
    return {
        "passed": sum(all(child.tag not in ("failure", "error", "skipped") for child in case) for case in cases),
        "failed": failed,
        "skipped": {reason: reasons.count(reason) for reason in reasons},
        "figures": {name: found for name, found in figures.items() if found},
    }


@dataclass(frozen=True)
class Check:
    arguments: argparse.Namespace
    scratch: Path
    start: float

    @property
    def on_cpu(self) -> bool:
        return self.arguments.device == "cpu"

    def run_tests(self, part: str) -> Outcome:
        others = [path for path in sorted(ROOT.glob("tests/**/test_*.py")) if path.parent.name != "gpu"]
        marked = [path for path in others if "mark.gpu" in path.read_text("utf-8")]
        files = marked if part == "tests" else [ROOT / f"tests/gpu/test_{part}.py"]
        report = self.scratch / f"{part}.xml"
        options = ["-q", "-m", "gpu", "-p", "no:cacheprovider", "-o", "junit_family=legacy", f"--junitxml={report}"]
        command = ["-m", "pytest", *options, f"--basetemp={self.scratch / part}", *files]
        _, failure = self._run(command, TESTS_BUDGET)
        outcome = read_junit(report) if report.exists() else {}
        return outcome | {"failed": outcome.get("failed") or failure}

    def run_benchmark(self, part: str) -> Outcome:
        if part == "compression" and (lacking := list(filter(is_missing, ("deflate", "cramjam")))):
            return {"skipped": {f"it measures {' and '.join(lacking)}, which this machine lacks": 1}}
        if part == "speed":
            peer = ["--peer", self.arguments.peer.resolve()] if self.arguments.peer else []
            command = ["benchmarks/run.py", *peer, "--only", *(SMALL_ROWS if self.on_cpu else ROWS)]
        else:
            command = ["benchmarks/scale.py", *(["--small"] if self.on_cpu else []), "--only", part]
        output, failure = self._run([*command, "--json", "--seeded", "--device", self.arguments.device], BUDGET)
        return {"failed": failure} if failure else {"figures": json.loads(output)}

    def _run(self, command: Sequence[str | Path], budget: float) -> tuple[str, str]:
        """Its output, and why it failed if it did."""
        seconds = None if self.on_cpu else self.start + budget - time.monotonic()
        if seconds is not None and seconds <= 0:
            return "", "no time was left"
        environment = os.environ | {
            "PYTHONPATH": os.pathsep.join(filter(None, [str(self.scratch), os.environ.get("PYTHONPATH")])),
            "HF_HUB_OFFLINE": "1",
            "CAP_CACHE": str(self.scratch / "cache"),
            "CAP_TEST_DEVICE": self.arguments.device,
            "TMPDIR": str(self.scratch),
        }
        pipes: dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "errors": "replace"}
        with subprocess.Popen([sys.executable, *command], cwd=ROOT, env=environment, **pipes) as process:
            try:
                output, errors = process.communicate(timeout=seconds)
            except subprocess.TimeoutExpired:
                kill_with_children(process.pid)
                return "", f"ran out of time, after: {''.join(process.communicate())[-2000:]}"
        return output, f"exit status {process.returncode}: {(output + errors)[-4000:]}" if process.returncode else ""


def kill_with_children(process_id: int) -> None:
    parent = psutil.Process(process_id)
    for process in [parent, *parent.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def summarise(part: str, outcome: Outcome) -> str:
    words = [f"{outcome['passed']} passed"] if "passed" in outcome else []
    words += [f"{count} skipped ({reason})" for reason, count in outcome.get("skipped", {}).items()]
    words += ["FAILED"] if outcome.get("failed") else []
    return f"{part}: {', '.join(words) or 'done'}"


def describe_machine(device: str) -> Outcome:
    import torch

    if device != "cpu" and not torch.cuda.is_available():
        sys.exit("PyTorch finds no CUDA device here. `--device cpu` tries out the check itself.")
    name = "cpu" if device == "cpu" else torch.cuda.get_device_name(device)
    stood_in = {module: what for module, (what, _) in stand_ins.STAND_INS.items() if is_missing(module)}
    return {"device": name, "torch": torch.__version__, "stood_in": stood_in}


def run_check(check: Check) -> bool:
    """Whether nothing failed. The file is written after each part."""
    out = check.arguments.out
    chosen = check.arguments.only
    results = describe_machine(check.arguments.device)
    make_importable(check.scratch, results["stood_in"])
    for module, what in results["stood_in"].items():
        print(f"{module} is missing. In its place: {what}.", flush=True)

    def record(part: str, outcome: Outcome) -> None:
        results[part] = {name: value for name, value in outcome.items() if value or name == "passed"}
        out.write_text(json.dumps(results, indent=1))
        print(summarise(part, outcome), flush=True)

    # Tests leave a GPU mostly idle, so they run at once. A benchmark has it to itself.
    tests = [part for part in TESTS if part in chosen]
    with ThreadPoolExecutor(1 if check.on_cpu else len(TESTS)) as threads:
        for part, outcome in zip(tests, threads.map(check.run_tests, tests), strict=True):
            record(part, outcome)
    for part in (part for part in BENCHMARKS if part in chosen):
        record(part, check.run_benchmark(part))
    failed = [part for part in chosen if "failed" in results[part]]
    print(f"{out}: " + (f"{', '.join(failed)} failed" if failed else "nothing failed"))
    return not failed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--out", type=Path, default=Path("gpu-check.json"))
    parser.add_argument("--peer", type=Path, help="as for run.py")
    parser.add_argument("--device", default="cuda", choices=("cuda", "cpu"), help="cpu tries the check on small work")
    parser.add_argument("--only", nargs="+", choices=TESTS + BENCHMARKS, default=TESTS + BENCHMARKS)
    parser.add_argument("--stock", action="store_true", help="hide every package that a stock PyTorch image lacks")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if arguments.stock:
            python = stock_image.make_environment(Path(scratch))
            sys.exit(subprocess.run([python, *(word for word in sys.argv if word != "--stock")]).returncode)
        sys.exit(not run_check(Check(arguments, Path(scratch), time.monotonic())))


if __name__ == "__main__":
    main()
