"""cap against the peer, in turn and in one run. `docs/speed.md` describes the work and gives the figures.

python benchmarks/run.py --peer DIR --json
"""

import argparse
import importlib
import multiprocessing
import os
import statistics
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import workload as w

from cap.core.device import PRECISIONS, choose_device
from cap.native.int8 import has_native_int8

# Each benchmark's batch sizes, of which each side gets its better, and its rounds.
BENCHMARKS = {
    "train": ((10, 32), 3),
    "train_same_precision": ((10, 32), 3),
    "scst": ((10, 32), 3),
    "reward": ((0,), 7),
    "beam": ((10, w.BEAM_IMAGES), 3),
    "beam_int8": ((10, w.BEAM_IMAGES), 3),
    "extract": ((0,), 3),
}
OWN_PEERS = ("vlm_whole", "vlm_caption", "extract_best")  # each is a module. They are slow, so they run only by name
_work: list[w.Work] = []  # in a side's process


def _call(module: str, name: str, *arguments: Any) -> Any:
    return getattr(importlib.import_module(module), name)(*arguments)


def _prepare(module: str, name: str, load: w.Workload, batch: int) -> None:
    _work[:] = [_call(module, name, load, batch)]
    for _ in range(4 if module == "ours" else 1):  # ours meets new shapes at first, and oneDNN compiles for each
        _work[0]()


def _round() -> float:
    return w.rate(_work[0])


def measure(
    sides: dict[str, ProcessPoolExecutor], name: str, load: w.Workload, batch: int, rounds: int
) -> dict[str, float]:
    for module, process in sides.items():
        process.submit(_prepare, module, name, load, batch).result()
    found = [{side: process.submit(_round).result() for side, process in sides.items()} for _ in range(rounds)]
    return {side: statistics.median(rates[side] for rates in found) for side in sides}


def compare(load: w.Workload, peer: Path | None, names: list[str]) -> Iterator[tuple[str, dict[str, float]]]:
    # A process for each side, or the peer would gain from the way that cap sets up its allocator.
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn) as ours, ProcessPoolExecutor(1, spawn) as theirs:
        sides = {"ours": ours, "peer": theirs} if peer else {"ours": ours}
        if peer:
            theirs.submit(_call, "peer", "set_up", peer.resolve(), load).result()
        for name in (name for name in BENCHMARKS if name in names):
            sizes, rounds = BENCHMARKS[name]
            found = [measure(sides, name, load, size, rounds) for size in sizes]
            result = {side: max(rates[side] for rates in found) for side in sides}
            result |= {"ratio": result["ours"] / result["peer"]} if peer else {}
            if name == "train":
                result["share_of_limit"] = (
                    result["ours"] / measure({"ours": ours}, "matrix_products", load, 0, 9)["ours"]
                )
                result["compile_seconds"] = ours.submit(_call, "ours", "compile_seconds", load).result()
            yield name, result
        if "cnn_against_nic" in names:
            yield "cnn_against_nic", ours.submit(_call, "ours", "cnn_against_nic", load).result()
        if "vlm" in names:  # its peer is transformers and peft, which need no checkout
            yield "vlm", ours.submit(_call, "vlm", "compare", load).result()
    for name in (name for name in OWN_PEERS if name in names):
        yield name, w.apart(_call, name, "compare", load)


def common_arguments(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "--data", type=Path, default=os.environ.get("CAP_TEST_DATA") or None, help="default: $CAP_TEST_DATA"
    )
    parser.add_argument("--device", default="auto")
    parser.add_argument(
        "--precision", choices=PRECISIONS, default="auto", help="cap's; ImageCaptioning.pytorch ships with fp32"
    )
    parser.add_argument(
        "--seeded",
        action="store_true",
        help="download nothing: a random ResNet-50, and no row that needs other weights",
    )
    parser.add_argument("--json", action="store_true")
    return parser


def workload_for(arguments: argparse.Namespace, folder: str) -> w.Workload:
    if not arguments.data:
        print("No --data, so captions and images are made up.", file=sys.stderr)
    data = arguments.data and arguments.data.resolve()
    return w.make_workload(Path(folder), data, arguments.device, arguments.precision, seeded=arguments.seeded)


def main() -> None:
    parser = common_arguments(__doc__)
    names = [*BENCHMARKS, "cnn_against_nic", "vlm", *OWN_PEERS]
    parser.add_argument("--peer", type=Path, help="a folder with the checkouts ImageCaptioning.pytorch and cider")
    parser.add_argument("--only", nargs="+", choices=names, default=[name for name in names if name not in OWN_PEERS])
    arguments = parser.parse_args()
    for name in ("ImageCaptioning.pytorch/captioning", "cider/pyciderevalcap") if arguments.peer else ():
        if not (arguments.peer / name).is_dir():
            parser.error(f"{arguments.peer / name}: no such folder. --peer holds both checkouts under their own names.")
    possible = dict.fromkeys(("vlm", *OWN_PEERS), not arguments.seeded)
    possible["beam_int8"] = has_native_int8(choose_device(arguments.device))
    chosen = [name for name in arguments.only if possible.get(name, True)]
    results = {}
    with tempfile.TemporaryDirectory() as folder:
        for name, result in compare(workload_for(arguments, folder), arguments.peer, chosen):
            print(w.describe(name, result), file=sys.stderr)  # at once, in case a later row fails
            results[name] = result
    w.show(results, arguments.json)


if __name__ == "__main__":
    main()
