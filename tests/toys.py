"""A backbone and a detector that load at once, and small data sets. Run as a script, this is `cap` with them added."""

import json
import sys
from pathlib import Path

import h5py
import numpy as np
import torch
from safetensors.torch import load_file
from torch import nn

from cap.cli import main
from cap.core.store import feature_cache
from cap.extract import extract
from cap.vision import backbones, detectors
from cap.vision.backbones.base import GridShape, LoadedBackbone
from cap.vision.detectors.base import Detector, DetectorRequest
from cap.vision.regions import Regions
from cap.workflows.demo.scenes import draw_scenes

backbones.FAMILIES["toy:NAME"] = detectors.FAMILIES["toy"] = "toys"

EXTRACT = {"backbone": "toy:a", "detector": "toy", "objects": 4, "concepts": 0, "shard_size": 8, "precision": "fp32"}
TRAIN = {"width": 16, "epochs": 2, "scst_epochs": 1, "batch_size": 8, "samples": 3, "lr": 0.01}


def flags(options):
    return [word for name, value in options.items() for word in ("--" + name.replace("_", "-"), str(value))]


def measure(name, size):
    return (6, True) if name in ("toy", "detr") else GridShape((size or 48) // 16, 24)


def load(name, source=None, size=None):
    if isinstance(name, DetectorRequest):
        return ToyDetector(name)
    body = nn.Sequential(nn.Conv2d(3, 24, 16, stride=16), nn.ReLU())
    random = torch.Generator().manual_seed(sum(name.encode()))
    for parameter in body.parameters():
        parameter.data.normal_(0, 1e6 if name == "huge" else 0.03, generator=random)
    preprocessing = {"size": size or 48, "mean": (0.8,) * 3, "std": (0.3,) * 3, "interpolation": "bilinear"}
    return LoadedBackbone(body=body.eval(), weights=name, licence="toy licence", save=Path.mkdir, **preprocessing)


class ToyDetector(Detector):
    """Finds the quarters that are not of one colour."""

    def __init__(self, request):
        super().__init__(request, weights="toy", size=request.size or 32, channels=6)
        self.licence, self.label_names = "toy licence", ["top left", "top right", "bottom left", "bottom right"]

    def _detect(self, pixels, sizes):
        corners = torch.tensor([[0, 0], [0.5, 0], [0, 0.5], [0.5, 0.5]])
        found = []
        for image in pixels.float().cpu() / 255:
            quarters = [part.flatten(1) for half in image.chunk(2, 1) for part in half.chunk(2, 2)]
            features = torch.stack([torch.cat([part.mean(1), part.std(1)]) for part in quarters])
            scores, order = features[:, 3:].mean(1).sort(descending=True, stable=True)
            order = order[scores > 0.02][: self.provenance.objects]
            boxes = torch.cat([corners, corners + 0.5], 1)
            found.append(Regions(features[order], boxes[order], scores[: len(order)], order))
        return found

    def save(self, folder):
        folder.mkdir()


def make_scenes(folder, train=24, val=6, test=6, seed=0):
    draw_scenes(folder, train=train, val=val, test=test, seed=seed, size=64)
    return folder


def make_store(scenes, path, **options):
    return extract(scenes, out=path, **{**EXTRACT, **options})


def edit_captions(scenes, edit):
    """Calls `edit` on the list of Karpathy records, and saves them."""
    path = scenes / "captions.json"
    content = json.loads(path.read_text())
    edit(content["images"])
    path.write_text(json.dumps(content))


def shard_files(store):
    """Each of a store's data files with its inode, which a rewrite changes."""
    folder = Path(store).with_suffix(".shards")
    return {path.name: path.stat().st_ino for path in folder.iterdir() if path.suffix in (".h5", ".safetensors")}


def contents(store):
    """Every dataset of a store, read with plain h5py."""
    found = {}
    with h5py.File(store) as file:
        file.visititems(lambda name, item: found.update({name: item[:]}) if isinstance(item, h5py.Dataset) else None)
    return found


def assert_same_store(one, other):
    first, second = contents(one), contents(other)
    assert first.keys() == second.keys()
    for name, values in first.items():
        assert np.array_equal(values, second[name]), name
    assert shard_files(one).keys() == shard_files(other).keys()  # the names hold the checksums
    assert not list(Path(other).with_suffix(".shards").glob("*.partial"))


def assert_same_run(one, other):
    names = sorted(path.name for path in one.glob("*.safetensors"))
    assert names == sorted(path.name for path in other.glob("*.safetensors"))
    for name in names:
        first, second = load_file(one / name), load_file(other / name)
        assert first.keys() == second.keys()
        assert all(torch.equal(first[key], second[key]) for key in first), name
    logs = [[json.loads(line) | {"seconds": 0} for line in (run / "log.jsonl").open()] for run in (one, other)]
    assert logs[0] == logs[1]


def run_cap(arguments, save_always=False):
    """The target of a test's child process."""
    if save_always:
        from cap.train import loop

        loop.SECONDS_BETWEEN_SAVES = 0
    torch.set_num_threads(1)
    feature_cache.FeatureCache.get = lambda self, checksum: None  # or other tests' features would shorten its work
    main([str(word) for word in arguments])


if __name__ == "__main__":
    main(sys.argv[1:])
