"""The decoders, the loader and the store, on our side alone. It needs 12 GB in the temporary folder.

python benchmarks/scale.py --json
"""

import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import ours
import torch
import workload as w
from PIL import Image
from rehearsal import detector_batches, rehearsal
from run import common_arguments, workload_for

from cap.core.device import choose_device
from cap.core.store import FeatureStore
from cap.core.store.loader import Loader
from cap.vision.backbones import load_backbone

Results = dict[str, dict[str, float]]
SMALL = {"width": 16, "batch_size": 2}


def decoders(load: w.Workload, small: bool = False) -> Results:
    """Images a second of each decoder at its full size, by each fast path."""
    results = {}
    flags = SMALL if small else {}
    for model in ("han",) if small else ("updown", "han", "cnn", "transformer"):
        store = ours.usual_store(load)
        paths = {fast: ours.Training(load, store, model, fast=fast, **flags) for fast in ("auto", "torch", "none")}
        rates = w.median_rates(paths, 3)
        results[model] = rates | {"ratio": rates["auto"] / rates["none"]}
    return results


def reading(load: w.Workload, path: Path) -> w.Work:
    """A shuffled pass of the loader alone."""
    store = FeatureStore(path)
    loader = Loader(store, store.sets, ["grid", "mean"], choose_device(load.device))
    random = np.random.default_rng(0)
    return lambda: sum(map(len, loader.batches(np.array_split(random.permutation(len(store)), len(store) // 32))))


def _one_size(load: w.Workload, path: Path, small: bool) -> dict[str, float]:
    with w.peak_memory() as peak:
        loader = w.median_rates({"loader": reading(load, path)}, 3)
        training = ours.Training(load, path, "updown", **(SMALL if small else {}))
        for _ in range(4):
            training()
        training.waited = 0.0
        rates = []
        spent = w.seconds(lambda: rates.extend(w.rate(training) for _ in range(9)))
    return loader | {"training": statistics.median(rates), "waiting": training.waited / spent} | peak


def loader(load: w.Workload, small: bool = False) -> Results:
    """Uncompressed 196×2048 grids from the page cache, each size in a process of its own."""
    results = {}
    for count in (32, 320) if small else (1000, 10_000):
        path = w.write_store(load.folder / f"{count}.h5", w.random_grids(32), w.spelled((load.captions * 3)[:count]))
        results[f"{count} images"] = w.apart(_one_size, load, path, small)
        shutil.rmtree(path.with_suffix(".shards"))
    fewer, more = results.values()
    return results | {
        "ten times the images": {key: more[key] / fewer[key] for key in ("loader", "training", "memory_gb")}
    }


def compression(load: w.Workload, small: bool = False) -> Results:
    """ResNet-50's grids at 448 px: their share of float32, and the rates of the loader and of training on them."""
    device = choose_device(load.device)
    network = load_backbone(
        w.BACKBONE, weights=load.weights, size=64 if small else 448, device=device, precision=load.precision
    )
    pixels = torch.stack([network.prepare(Image.open(path).convert("RGB")) for path in load.images])
    grids = torch.cat([network.extract(part, [])["grid"] for part in pixels.split(4)]).half().numpy()
    captions = w.spelled(load.captions[: w.TRAINING_IMAGES])
    names = ("none", "gzip", "lz4", "zstd")
    paths = {name: w.write_store(load.folder / f"{name}.h5", grids, captions, compression=name) for name in names}
    read = w.median_rates({name: reading(load, path) for name, path in paths.items()})
    flags = SMALL if small else {}
    trained = w.median_rates({name: ours.Training(load, path, "updown", **flags) for name, path in paths.items()}, 7)
    sizes = {name: sum(file.size for file in FeatureStore(path).sets["grid"].files) for name, path in paths.items()}
    whole = 4 * grids[0].size * len(captions)
    return {
        name: {"size": sizes[name] / whole, "loader": read[name], "training": trained[name] / trained["none"]}
        for name in names
    }


def start_up(load: w.Workload) -> Results:
    command = [sys.executable, "-m", "cap.cli", "--help"]
    times = [w.seconds(lambda: subprocess.run(command, check=True, capture_output=True)) for _ in range(7)]
    return {"help": {"seconds": statistics.median(times)}}


PARTS = {part.__name__: part for part in (decoders, loader, rehearsal, detector_batches, compression, start_up)}


def main() -> None:
    parser = common_arguments(__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--small", action="store_true", help="only try out decoders, loader and compression")
    arguments = parser.parse_args()
    results = {}
    with tempfile.TemporaryDirectory() as folder:
        load = workload_for(arguments, folder)
        for name in arguments.only:
            part = PARTS[name]
            results |= part(load, arguments.small) if part in (decoders, loader, compression) else part(load)
            print(f"{name}: done", file=sys.stderr)
    w.show(results, arguments.json)


if __name__ == "__main__":
    main()
