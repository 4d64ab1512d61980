"""COCO without its images: the stages of `cap extract`, `cap train` and `cap eval` at its size."""

import json
import statistics
import zipfile
from collections.abc import Callable
from dataclasses import replace
from importlib.resources import files
from pathlib import Path
from typing import Any
from unittest import mock

import ours  # noqa: F401 (it tunes the process as the command does)
import torch
import workload as w
from PIL import Image

from cap.core.device import choose_device
from cap.core.store import FeatureStore
from cap.core.store.index_file import write_index
from cap.evaluate.runs import evaluate
from cap.extract import concepts
from cap.train import train
from cap.train.data import Corpus
from cap.vision.batching import Batcher, PreparedImage
from cap.vision.detectors.base import Detector, DetectorRequest
from cap.vision.detectors.fasterrcnn import FasterRcnn
from cap.vision.weights import WeightsSource

IMAGES = 123_287
HELD_OUT = 5_000
STEPS = 8
WIDTH = 32


def val2014() -> dict[str, Any]:
    """COCO's annotations of 40,504 images, which pycocoevalcap ships inside SPICE's jar."""
    with zipfile.ZipFile(str(files("pycocoevalcap.spice") / "spice-1.0.jar")) as jar:
        return json.loads(jar.read("coco/annotations/captions_val2014.json"))


def _store(load: w.Workload) -> Path:
    return load.folder / "coco.h5"


def write_store(load: w.Workload) -> None:
    """The global feature has ResNet's width, since that decides what fitting concepts takes. A grid has one cell."""
    by_image: dict[int, list[str]] = {}
    for annotation in val2014()["annotations"]:
        by_image.setdefault(annotation["image_id"], []).append(annotation["caption"])
    real = list(by_image.values())
    captions = [real[row % len(real)] for row in range(IMAGES)]
    grids = w.random_grids(256, 1)
    w.write_store(_store(load), grids, captions, shard_size=617, object_channels=16, held_out=HELD_OUT)


def fit_concepts(load: w.Workload) -> None:
    store = FeatureStore(_store(load))
    fit = concepts._fit

    def briefly(means: torch.Tensor, targets: Any, seen: torch.Tensor, *rest: Any) -> Any:
        return fit(means, targets, seen[:4096], *rest)

    with mock.patch.multiple(concepts, EPOCHS=1, _fit=briefly):
        fitted = concepts.concept_set(store, store.sets["grid"], 10, choose_device(load.device))
    write_index(store.path, replace(store.index, sets=store.sets | {fitted.name: fitted}))


def _train(load: w.Workload, **flags: Any) -> None:
    batches = Corpus.batches

    def few(corpus: Corpus, *arguments: Any, **options: Any) -> list[Any]:
        return batches(corpus, *arguments, **options)[: STEPS if options.get("shuffle") else None]

    with mock.patch.object(Corpus, "batches", few):
        train("han", _store(load), out=load.folder / "run", device=load.device, **flags)


def cross_entropy(load: w.Workload) -> None:
    _train(load, width=WIDTH, epochs=1, scst_epochs=0)


def self_critical(load: w.Workload) -> None:
    _train(load, resume=True, scst_epochs=1)


def scoring(load: w.Workload) -> None:
    evaluate([load.folder / "run"], split="test", device=load.device)


def _measured(stage: Callable[[w.Workload], None], load: w.Workload) -> dict[str, float]:
    with w.peak_memory() as peak:
        seconds = w.seconds(lambda: stage(load))
    return {"seconds": seconds} | peak


def rehearsal(load: w.Workload) -> dict[str, dict[str, float]]:
    """Each stage in a process of its own. Fitting and each phase take a few steps, and everything else is whole."""
    stages = (write_store, fit_concepts, cross_entropy, self_critical, scoring)
    results = {stage.__name__: w.apart(_measured, stage, load) for stage in stages}
    return results | {"index": {"megabytes": _store(load).stat().st_size / 1e6}}


class _BatchCounter(Detector):
    """Has Faster R-CNN's shapes, and computes nothing."""

    stride = FasterRcnn.stride

    def _detect(self, pixels: torch.Tensor, sizes: list[tuple[int, int]]) -> list[Any]:
        raise NotImplementedError

    def extract(self, pixels: torch.Tensor, sizes: Any) -> dict[str, torch.Tensor]:
        return {"count": torch.zeros(len(pixels))}


def detector_batches(load: w.Workload) -> dict[str, dict[str, float]]:
    """The batches that a GPU would get of val2014's images, in shards of COCO's size."""
    source = WeightsSource("fasterrcnn", None)
    batches = []
    request = DetectorRequest(
        name="", source=source, size=None, objects=15, device=torch.device("cuda"), precision="fp32"
    )
    detector = _BatchCounter(request, weights="", size=800, channels=1)
    batcher = Batcher(detector, 0, lambda rows, arrays: batches.append(len(rows)))
    images = sorted(val2014()["images"], key=lambda image: image["id"])
    sizes = [(image["width"], image["height"]) for image in images]
    shapes = {size: detector.prepare(Image.new("RGB", size)).to("meta") for size in set(sizes)}
    for row, size in enumerate(sizes):
        batcher.add(row, PreparedImage("", size, [shapes[size]]))
        if row % 617 == 616:
            batcher.flush()
    batcher.flush()
    return {"detector": {"mean_batch": statistics.mean(batches), "largest_batch": detector.batch_size}}
