"""What both sides work on: captions, images, weights and stores of made-up features."""

import json
import multiprocessing
import statistics
import threading
import time
from collections.abc import Callable, Generator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from cap.core.store.provenance import Provenance

WORDS = 9487
MAX_WORDS = 16
WIDTH = 512
CELLS = 196
CHANNELS = 2048
DROPOUT = 0.5
SAMPLES = 5
TRAINING_IMAGES = 320
BEAM_IMAGES = 50
REWARD_IMAGES = 120
EXTRACTED_IMAGES = 16
BACKBONE = "timm:resnet50.a1_in1k"

Work = Callable[[], int]  # does one round, and returns how many images or captions that was


@dataclass(frozen=True)
class Workload:
    folder: Path
    captions: list[list[list[int]]]  # five for each image, as ids from 2, cut at MAX_WORDS
    images: list[Path]
    device: str
    precision: str  # ours

    @property
    def weights(self) -> Path:
        return self.folder / "resnet50.safetensors"

    def samples(self) -> list[list[int]]:
        """Five for each of the first images, which share their beginnings with the references, as a model's do."""
        pairs = zip(self.captions[:REWARD_IMAGES], self.captions[REWARD_IMAGES:], strict=False)
        return [own[:5] + other[5:] for image, next_ in pairs for own, other in zip(image, next_, strict=True)]


def seconds(work: Callable[[], object]) -> float:
    import torch

    start = time.perf_counter()
    work()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() - start


def rate(work: Work) -> float:
    done = []
    return 1 / seconds(lambda: done.append(work())) * done[0]


def median_rates(works: Mapping[str, Work], rounds: int = 5) -> dict[str, float]:
    """Runs the works in turn, so that a slow moment falls on all alike. The first two rounds only warm up."""
    names = list(works) * 2  # each goes first in its turn, since the first compiles kernels that the others reuse
    turns = [names[turn % len(works) :][: len(works)] for turn in range(rounds + 2)]
    found = [{name: rate(works[name]) for name in turn} for turn in turns][2:]
    return {name: statistics.median(rates[name] for rates in found) for name in works}


def apart(function: Callable[..., Any], *arguments: Any) -> Any:
    """Calls it in a process of its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


@contextmanager
def peak_memory() -> Generator[dict[str, float]]:
    """Fills in `memory_gb`: the most that this process held, without mapped files."""
    found = {"memory_gb": 0.0}
    stop = threading.Event()
    process = psutil.Process()

    def watch() -> None:
        while not stop.wait(0.02):
            held = process.memory_info()
            found["memory_gb"] = max(found["memory_gb"], (held.rss - getattr(held, "shared", 0)) / 1e9)

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield found
    finally:
        stop.set()


def caption_ids(data: Path | None) -> list[list[list[int]]]:
    """COCO's captions from `data`; without it, Zipf-distributed words in captions of about COCO's lengths."""
    if data is None:
        random = np.random.default_rng(0)
        words = iter(2 + np.exp(random.random(5000 * 5 * MAX_WORDS) * np.log(WORDS - 2)).astype(int))
        lengths = np.minimum(8 + random.poisson(2.5, (5000, 5)), MAX_WORDS)
        return [[[int(next(words)) for _ in range(length)] for length in image] for image in lengths]
    from cap.dataset import read_annotations
    from cap.text.tokenizers.words import Words

    images = [entry.captions[:5] for entry in read_annotations([data / "scoring/coco-references.json"]).entries]
    vocabulary = Words.fit([caption for image in images for caption in image], size=WORDS)
    return [[vocabulary.encode(caption)[:MAX_WORDS] for caption in image] for image in images if len(image) == 5]


def make_workload(folder: Path, data: Path | None, device: str, precision: str, *, seeded: bool) -> Workload:
    import timm
    from PIL import Image
    from safetensors.torch import save_file

    from cap.core.device import choose_device, choose_precision

    images = sorted((data / "coco-100/val2017").glob("*.jpg")) if data else []
    for number in range(len(images), EXTRACTED_IMAGES):
        images.append(folder / f"{number}.jpg")
        noise = np.random.default_rng(number).integers(256, size=(60, 80, 3), dtype=np.uint8)
        Image.fromarray(noise).resize((640, 480)).save(images[-1], quality=90)
    chosen = choose_device(device)
    workload = Workload(folder, caption_ids(data), images, str(chosen), choose_precision(precision, chosen))
    save_file(timm.create_model(BACKBONE.partition(":")[2], pretrained=not seeded).state_dict(), workload.weights)
    return workload


def random_grids(count: int, cells: int = CELLS, channels: int = CHANNELS) -> np.ndarray:
    return np.random.default_rng(0).standard_normal((count, cells, channels), np.float32).clip(0).astype(np.float16)


def write_store(
    path: Path,
    grids: np.ndarray,
    captions: Sequence[Sequence[str]],
    *,
    compression: str = "none",
    shard_size: int = 256,
    object_channels: int = 1024,
    held_out: int = 0,
) -> Path:
    """A store with an image for each list of captions, which take `grids` in turn. It has objects too.

    Validation and the test each get `held_out` images.
    """
    from cap.core.store.index import FeatureSet, Index
    from cap.core.store.index_file import shard_folder, write_index
    from cap.core.store.shards import writing_shard

    count = len(captions)
    means = grids.mean(axis=1, dtype=np.float32).astype(np.float16)
    objects = random_grids(len(grids), 15, min(object_channels, grids.shape[2]))
    arrays = {
        "grid": {"grid": grids, "global": means},
        "objects": {"objects": objects, "count": np.full(len(grids), 15, np.int32)},
    }
    sets = {}
    for kind, values in arrays.items():
        paths = []
        for start in range(0, count, shard_size):
            rows = min(shard_size, count - start)
            with writing_shard(shard_folder(path) / f"{kind}-{start}", rows, compression) as writer:
                for row in range(rows):
                    writer.put([row], {name: array[None, (start + row) % len(grids)] for name, array in values.items()})
            paths.append(writer.path)
        _, cells, channels = values[kind].shape
        provenance = Provenance(kind=kind, model=kind, cells=cells, channels=channels)
        sets[kind] = FeatureSet(name=kind, provenance=provenance, compression=compression).over(paths)
    index = Index.plain(
        id="0" * 8,
        folder=shard_folder(path).name,
        karpathy=False,
        ids=range(count),
        files=[f"{row}.jpg" for row in range(count)],
        splits=["train"] * (count - 2 * held_out) + ["val"] * held_out + ["test"] * held_out,
        shard_numbers=np.arange(count) // shard_size,
        checksums=[""] * count,
        caption_images=np.repeat(np.arange(count), [len(image) for image in captions]),
        caption_texts=[caption for image in captions for caption in image],
        skipped=[],
        sets=sets,
    )
    write_index(path, index)
    return path


def spelled(captions: Sequence[Sequence[Sequence[int]]]) -> list[list[str]]:
    return [[" ".join(map(word, caption)) for caption in image] for image in captions]


def word(number: int) -> str:
    return "w" + str(number).translate(str.maketrans("0123456789", "abcdefghij"))


def describe(name: str, row: Mapping[str, float]) -> str:
    return f"{name}: " + ", ".join(f"{key} {value:,.3f}" for key, value in row.items())


def show(results: Mapping[str, Mapping[str, float]], as_json: bool) -> None:
    lines = [describe(name, row) for name, row in results.items()]
    print(json.dumps(results, indent=1) if as_json else "\n".join(lines))
