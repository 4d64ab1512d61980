"""The CPU time of `cap extract` in several parts, over that of one process. Both must give the same store.

python benchmarks/parts.py --json

Each part is a process of its own, and pays for its own start. The backbone is ResNet-18 at 64 pixels, so that
what parts repeat weighs far more than it does at a usual size. No concepts are fitted, for the same reason.
"""

import argparse
import csv
import io
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import h5py
import numpy as np
from PIL import Image

SIDE = 64
BACKBONE = "timm:resnet18.a1_in1k"
NETWORKS = ["--backbone", BACKBONE, "--image-size", SIDE, "--detector", "none", "--concepts", 0, "--device", "cpu"]
INDEXED = ("images/file", "images/split", "images/group", "images/checksum", "images/signature", "captions/text")


def write_images(folder: Path, count: int) -> None:
    """JPEGs with a caption each. One in a thousand is a copy, and one file is no image."""
    (folder / "images").mkdir(parents=True)
    random = np.random.default_rng(0)
    names = [f"images/{number:07}.jpg" for number in range(count)]
    for number, name in enumerate(names):
        if number % 1000 == 999:
            content = (folder / names[number // 2]).read_bytes()
        else:
            buffer = io.BytesIO()
            noise = Image.fromarray(random.integers(256, size=(16, 16, 3), dtype=np.uint8))
            noise.resize((SIDE, SIDE), Image.Resampling.NEAREST).save(buffer, "JPEG")
            content = buffer.getvalue()
        (folder / name).write_bytes(content)
    (folder / names[1]).write_bytes(b"no image")
    with open(folder / "captions.csv", "w", newline="") as file:
        csv.writer(file).writerows([("image", "caption"), *((name, f"a picture called {name}") for name in names)])


def cpu_seconds(*arguments: object) -> float:
    """Of `cap` with these arguments, in a process with one thread for the networks."""
    command = [sys.executable, "-m", "cap.cli", *map(str, arguments)]
    before = os.times()
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    after = os.times()
    if done.returncode:
        sys.exit(done.stderr)
    return after.children_user + after.children_system - before.children_user - before.children_system


def describe(store: Path) -> list[object]:
    """A shard's name holds the checksum of its features."""
    with h5py.File(store) as file:
        columns = [file[name][:].tolist() for name in INDEXED]
    return [*columns, sorted(path.name for path in store.with_suffix(".shards").glob("*.h5"))]


def compare(folder: Path, images: int, parts: int) -> dict[str, float]:
    write_images(folder / "data", images)
    command = ["extract", folder / "data", *NETWORKS, "--out"]

    def run_parts(numbers: range) -> list[float]:
        return [cpu_seconds(*command, folder / "parts.h5", "--part", f"{number + 1}/{parts}") for number in numbers]

    # The one process runs in the middle, so that a machine whose speed drifts favours neither side.
    each = run_parts(range(parts // 2))
    one = cpu_seconds(*command, folder / "one.h5")
    each += run_parts(range(parts // 2, parts))
    if describe(folder / "one.h5") != describe(folder / "parts.h5"):
        sys.exit("The parts made another store than the one process.")
    start = cpu_seconds("extract", "--help")
    return {"one": one, "parts": sum(each), "ratio": sum(each) / one, "last_part": each[-1], "start": start}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--images", type=int, default=100_000)
    parser.add_argument("--parts", type=int, default=8)
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        seconds = compare(Path(folder), arguments.images, arguments.parts)
    text = ", ".join(f"{name} {value:,.2f}" for name, value in seconds.items())
    print(json.dumps({"parts": seconds}, indent=1) if arguments.json else text)


if __name__ == "__main__":
    main()
