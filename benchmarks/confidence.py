"""How well `--confidence` and the search's own score rank a run's validation captions by their CIDEr.

python benchmarks/confidence.py RUN
"""

import argparse

import numpy as np
import torch
from PIL import Image

from cap.cli.process import tune_process
from cap.core.store import FeatureStore
from cap.core.store.loader import Loader
from cap.evaluate import score
from cap.evaluate.runs import references_of
from cap.infer.pipeline import Pipeline


def spearman(first: list[float], second: list[float]) -> float:
    def ranks(values: list[float]) -> np.ndarray:
        _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
        return (counts.cumsum() - (counts - 1) / 2)[places]

    return float(np.corrcoef(ranks(first), ranks(second))[0, 1])


def meaningless_pictures() -> dict[str, Image.Image]:
    """Only the first two are among those that the confidence itself is built from."""
    random = np.random.default_rng(1)
    blank = {colour: Image.new("RGB", (640, 480), colour) for colour in ("white", "black", "gray", "skyblue", "green")}
    noise = {
        "uniform noise": random.integers(256, size=(480, 640, 3)),
        "grey noise": random.normal(128, 40, (224, 224)).clip(0, 255),
    }
    return blank | {name: Image.fromarray(values.astype(np.uint8)) for name, values in noise.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    tune_process()
    pipeline = Pipeline.open(parser.parse_args().run, {"device": "cpu"})
    (run,) = pipeline.runs
    store = FeatureStore(run.store_path())
    rows, sets = store.captioned_rows("val"), {kind: store.sets[each.set] for kind, each in run.config.features.items()}
    loader, captions, confidences = Loader(store, sets, run.config.fields, torch.device("cpu")), [], []
    for batch in loader.batches(np.array_split(rows, len(rows) // 50 + 1)):
        for row, found in enumerate(pipeline._ensemble.decode([batch], pipeline.settings)):
            captions.append(found[0])
            confidences += pipeline._confidence([batch.select(slice(row, row + 1))], found[:1])
    references = references_of(store, rows)
    predictions = dict(zip(references, (each.text for each in captions), strict=True))
    per_image = score(predictions, references, metrics="cider").per_image["CIDEr"]
    ciders = [per_image[image] for image in references]
    print(f"Spearman, the search's score: {spearman([each.score for each in captions], ciders):.3f}")
    print(f"Spearman, the confidence: {spearman(confidences, ciders):.3f}")
    pictures = meaningless_pictures()
    for name, result in zip(pictures, pipeline.stream(pictures.values(), confidence=True), strict=True):
        print(f"{name}: above {np.mean(np.array(confidences) < result.confidences[0]):.1%} of the photographs")


if __name__ == "__main__":
    main()
