"""Our side of each benchmark, through the code that `cap` runs and with its defaults."""

import itertools
import os
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import workload as w
from workload import Work, Workload

from cap.cli.process import tune_process
from cap.core.device import DTYPES, choose_device
from cap.core.ranks import Ranks
from cap.core.store import FeatureStore
from cap.core.store.loader import Features, Loader
from cap.extract.shards.writer import ShardTarget, fill_shards
from cap.models import Shapes
from cap.models.fast.kernels import load_kernels
from cap.models.fast.session import precision_scope
from cap.models.layers import linear
from cap.models.quantising import quantise
from cap.models.registry import DECODERS
from cap.text.cider import Cider
from cap.text.tokenizers import END, SPECIAL
from cap.text.tokenizers.words import Words
from cap.train.data import Batch, Corpus
from cap.train.loop import Phase
from cap.train.request import TrainRequest
from cap.trained.decoding import DecodeSettings, Ensemble, TrainedModel
from cap.trained.settings import TrainSettings
from cap.vision.backbones import load_backbone

tune_process()  # as the command does


def vocabulary_of(size: int) -> Words:
    return Words(SPECIAL + [w.word(number) for number in range(len(SPECIAL), size)])


def usual_store(load: Workload) -> Path:
    path = load.folder / "usual.h5"
    return (
        path
        if path.exists()
        else w.write_store(path, w.random_grids(32), w.spelled(load.captions[: w.TRAINING_IMAGES]))
    )


class Training:
    """Endless training steps, from the store through the optimiser."""

    def __init__(
        self, load: Workload, store: Path, model: str, *, phase: str = "xe", words: int = w.WORDS, **flags: Any
    ) -> None:
        decoder = DECODERS[model]
        self.device = choose_device(load.device)
        opened = FeatureStore(store)
        request = TrainRequest.of(decoder, flags.pop("recipe", None), flags)
        values = {"max_words": w.MAX_WORDS} | request.recipe | request.asked | {"tokenizer": "words"}
        self.settings = TrainSettings.pick(values | {"precision": load.precision})
        options = decoder.Options.pick(values)
        self.vocabulary = vocabulary_of(words)
        self.reads = decoder.reads(options)
        grid = opened.sets["grid"].provenance
        objects = opened.sets["objects"].provenance
        sizes = {"cells": grid.cells, "channels": grid.channels, "object_channels": objects.channels}
        shapes = Shapes(vocabulary=words, concept_tokens=torch.arange(2, 2002)[:, None], **sizes)
        self.model = decoder(shapes, options).to(self.device)
        self.corpus = Corpus(opened, opened.captioned_rows("train"), self.vocabulary, self.settings.max_words)
        self.loader = Loader(opened, opened.sets, self.reads - {"concepts"}, self.device)
        self.phase = Phase(phase, self.model, self.corpus, self.settings, Ranks())
        self.steps = itertools.count()
        self.waited = 0.0
        self._batches = self._endless()

    def _endless(self) -> Iterator[tuple[Batch, Features]]:
        size = self.settings.batch_size
        epochs = (self.corpus.batches(size, Ranks(), shuffle=(0,), epoch=epoch) for epoch in itertools.count())
        batches, ahead = itertools.tee(batch for epoch in epochs for batch in epoch if len(batch.images) == size)
        concepts = torch.randint(2000, (size, 10), device=self.device) if "concepts" in self.reads else None
        for batch, features in zip(batches, self.loader.batches(coming.images for coming in ahead), strict=True):
            yield batch, replace(features, concepts=concepts)

    def __call__(self) -> int:
        steps = 2 if self.device.type == "cpu" else 40
        for _ in range(steps):
            start = time.perf_counter()
            batch, features = next(self._batches)
            self.waited += time.perf_counter() - start
            self.phase.step(next(self.steps), features, batch)
        return steps * self.settings.batch_size

    def never_end(self) -> "Training":
        """Makes every caption as long as it may be, as on the peer's side."""
        with torch.no_grad():
            self.model.word_layer().get_parameter("bias")[END] = -1e4
        return self


def train(load: Workload, batch: int) -> Work:
    return Training(load, usual_store(load), "updown", batch_size=batch)


train_same_precision = train


def scst(load: Workload, batch: int) -> Work:
    return Training(load, usual_store(load), "updown", phase="scst", batch_size=batch, samples=w.SAMPLES).never_end()


def reward(load: Workload, batch: int) -> Work:
    scorer = Cider([[[*caption, END] for caption in image] for image in load.captions])
    samples = load.samples()
    tokens = np.array([sample + [END] * (w.MAX_WORDS + 1 - len(sample)) for sample in samples])
    lengths = np.array([len(sample) + 1 for sample in samples])
    images = np.arange(len(samples)) // w.SAMPLES
    return lambda: len(scorer.score(tokens, lengths, images))


def beam(load: Workload, batch: int, *, int8: bool = False) -> Work:
    training = Training(load, usual_store(load), "updown").never_end()
    if int8:
        quantise(training.model)
    precision = "fp32" if int8 else load.precision
    ensemble = Ensemble([TrainedModel(training.model.eval())], training.vocabulary, training.device, precision)
    settings = DecodeSettings(beam=3, max_words=w.MAX_WORDS)
    rows = np.arange(w.BEAM_IMAGES)

    def work() -> int:
        found = ensemble.decode_rows([training.loader], rows, settings, Ranks())
        assert all(len(captions[0].tokens) == w.MAX_WORDS for captions in found)
        return len(found)

    return work


beam_int8 = partial(beam, int8=True)


def extract(load: Workload, batch: int) -> Work:
    device = choose_device(load.device)
    network = load_backbone(w.BACKBONE, weights=load.weights, size=448, device=device, precision=load.precision)
    paths = load.images[: w.EXTRACTED_IMAGES] * (1 if device.type == "cpu" else 16)

    def work() -> int:
        with tempfile.TemporaryDirectory(dir=load.folder) as folder:
            fill_shards(paths, [ShardTarget(Path(folder) / "shard", network, "auto")], lambda: None)
        return len(paths)

    return work


def matrix_products(load: Workload, batch: int) -> Work:
    """A large product, counted in images: `train` at this rate would spend all its time on products at their best."""
    tokens = np.mean([sum(len(caption) + 1 for caption in image) for image in load.captions[: w.TRAINING_IMAGES]])
    # Multiply-adds. A product counts three times with its two gradients; the features themselves need none.
    for_a_token = 3 * (6 * w.WIDTH * 4 * w.WIDTH + w.WIDTH * w.WIDTH + w.WIDTH * w.WORDS)
    an_image = tokens * for_a_token + w.CELLS * w.WIDTH * (2 * w.CHANNELS + 3 * w.WIDTH)
    device = choose_device(load.device)
    side = 3072 if device.type == "cpu" else 16384
    matrix = torch.randn(side, side, device=device).to(DTYPES[load.precision])

    def work() -> int:
        with precision_scope(device, load.precision):
            linear(matrix, matrix, None)
        return side**3 / an_image

    return work


def compile_seconds(load: Workload) -> float:
    """Building the CPU kernels with an empty cache, which a machine does once."""

    usual = os.environ.copy()
    os.environ["CAP_CACHE"] = str(load.folder / "cache")
    try:
        return w.seconds(lambda: load_kernels.__wrapped__(DTYPES[load.precision]))
    finally:
        os.environ.clear()
        os.environ.update(usual)


def cnn_against_nic(load: Workload) -> dict[str, float]:
    """Batches a second as the paper timed them: 32 captions of different images, no hierarchy, VGG's shapes."""
    captions = w.spelled([image[:1] for image in load.captions[: w.TRAINING_IMAGES]])
    store = w.write_store(load.folder / "vgg.h5", w.random_grids(32, channels=512), captions)
    flags = {"batch_size": 32}
    cnn = Training(load, store, "cnn", words=10_000, recipe="paper", hierarchical=False, **flags)
    rates = w.median_rates({"ours": cnn, "nic": Training(load, store, "nic", words=10_000, recipe="paper", **flags)}, 9)
    return {name: rate / 32 for name, rate in rates.items()} | {"ratio": rates["ours"] / rates["nic"]}
