"""Fitting the concept predictor on a store's global features, and caching what it predicts."""

import math
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from threading import Event

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ..core.console import Progress, notice
from ..core.device import autocast, choose_precision
from ..core.files import digest, scratch_file
from ..core.prefetch import cores
from ..core.store import FeatureStore
from ..core.store.index import FeatureSet, StoreFile
from ..core.store.provenance import Provenance
from ..core.store.shards import is_intact, publish, writing_shard
from ..core.text.stop_words import STOP_WORDS
from ..core.text.vocabulary import lacks_spaces, split_words
from ..models.derived.concepts import ConceptPredictor

WORDS, FOLDS, EPOCHS, RATE, INPUT_DROPOUT = 2000, 4, 12, 1e-3, 0.3
_ROWS_AT_ONCE = 4096


def concept_set(store: FeatureStore, grid: FeatureSet, count: int, device: torch.device) -> FeatureSet | None:
    """The concepts of `grid`: the store's own if they are whole and up to date, else newly fitted."""
    name, rows = f"concepts-{grid.name}", store.captioned_rows("train")
    captions = [store.captions(row) for row in rows]
    basis = digest([[shard.name for shard in grid.shards], rows.tolist(), captions, count])
    old = store.sets.get(name)
    if old and old.provenance.basis == basis:
        paths = [store.folder / file.name for file in old.files]
        if all(path.exists() and is_intact(path) for path in paths):
            return old
    words, targets = concept_words(captions)
    if not words:
        notice("There are no training captions, so no concepts are fitted. A run brings its own predictor.")
        return None
    means = torch.from_numpy(store.read(grid.name, "global", np.arange(len(store)))).to(device)
    predictor, scores, numbers = fit_and_predict(means, torch.from_numpy(rows).to(device), targets, words, count)
    provenance = Provenance(kind="concepts", model=grid.provenance.model, source=grid.name, concepts=count, basis=basis)
    return _write(store, name, provenance, grid, predictor.cpu(), scores.cpu().numpy(), numbers.int().cpu().numpy())


def concept_words(captions: Sequence[Sequence[str]]) -> tuple[list[str], Tensor]:
    """The commonest content words of each image's captions, and [images, words]: which image uses which."""
    split = list if lacks_spaces([texts[0] for texts in captions]) else split_words
    used = [list(chain.from_iterable(map(split, texts))) for texts in captions]
    counts = Counter(chain.from_iterable(used))
    content = [word for word in counts if word not in STOP_WORDS and any(map(str.isalnum, word))]
    words = sorted(content, key=lambda word: (-counts[word], word))[:WORDS]
    numbers = {word: number for number, word in enumerate(words)}
    targets = np.zeros((len(captions), len(words)), bool)
    for row, tokens in enumerate(used):
        targets[row, [numbers[token] for token in tokens if token in numbers]] = True
    return words, torch.from_numpy(targets)


def fit_and_predict(
    means: Tensor, train: Tensor, targets: Tensor, words: list[str], count: int
) -> tuple[ConceptPredictor, Tensor, Tensor]:
    """Returns the final predictor and every image's top concepts, those of `train` from folds that never saw it.

    A predictor is too right on its own training images, and a decoder would learn to trust it too much.
    """
    count, targets = min(count, len(words)), targets.to(means.device)
    folds = torch.randperm(len(train), generator=torch.Generator().manual_seed(0)).to(means.device) % FOLDS
    held_out = [folds < 0] + ([folds == fold for fold in range(FOLDS)] if len(train) >= FOLDS else [])
    stop, threads = Event(), torch.get_num_threads()

    def fit_one(seed: int) -> tuple[ConceptPredictor, Tensor, Tensor, Tensor]:
        # One thread for each fit is faster than sharing each, and makes the result the same on any number of cores.
        torch.set_num_threads(1)
        seen = ~held_out[seed]
        predictor = _fit(means[train[seen]], targets[seen], words, seed, stop, progress)
        rows = train[~seen] if seed else torch.arange(len(means), device=means.device)
        scores, numbers = zip(*(predictor.top(means[part], count) for part in rows.split(_ROWS_AT_ONCE)), strict=True)
        return predictor, rows, torch.cat(scores), torch.cat(numbers)

    pool = ThreadPoolExecutor(cores() if means.is_cpu else 1)
    try:
        with Progress("fitting concepts", EPOCHS * len(held_out), "epochs") as progress:
            (predictor, _, scores, numbers), *others = pool.map(fit_one, range(len(held_out)))
    finally:
        stop.set()
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)
    for _, rows, fold_scores, fold_numbers in others:
        scores[rows], numbers[rows] = fold_scores, fold_numbers
    return predictor, scores, numbers


def _fit(
    means: Tensor, targets: Tensor, words: list[str], seed: int, stop: Event, progress: Progress
) -> ConceptPredictor:
    """Binary cross-entropy (HAN, eq. 9)."""
    device, random = means.device, torch.Generator().manual_seed(seed)
    predictor = ConceptPredictor(means.shape[1], words)
    with torch.no_grad():
        for layer in (predictor.first, predictor.second, predictor.last):
            layer.weight.uniform_(-1, 1, generator=random).div_(math.sqrt(layer.in_features))
            layer.bias.zero_()
        predictor.to(device)
        predictor.centre.copy_(means.mean(0, dtype=torch.float32))
        predictor.spread.copy_(
            (means[:_ROWS_AT_ONCE].float() - predictor.centre).square().mean().sqrt().clamp(min=1e-6)
        )
        predictor.last.bias.copy_(((targets.sum(0) + 0.5) / (len(targets) + 1)).logit())
    batch = min(256, max(16, len(means) // 16))
    optimiser = torch.optim.Adam(predictor.parameters(), RATE, fused=True)
    precision = "bf16" if choose_precision("auto", device) == "bf16" else "fp32"
    for epoch in range(EPOCHS):
        optimiser.param_groups[0]["lr"] = RATE * (1 - epoch / EPOCHS)
        for rows in torch.randperm(len(means), generator=random).to(device).split(batch):
            if stop.is_set():
                return predictor
            kept = (torch.rand(len(rows), means.shape[1], generator=random) > INPUT_DROPOUT).to(device)
            noisy = predictor.centre + (means[rows] - predictor.centre) * kept / (1 - INPUT_DROPOUT)
            with autocast(device, precision):
                logits = predictor(noisy)
            F.binary_cross_entropy_with_logits(logits.float(), targets[rows].float(), reduction="sum").backward()
            optimiser.step()
            optimiser.zero_grad()
        progress.advance()
    return predictor.eval()


def _write(
    store: FeatureStore,
    name: str,
    provenance: Provenance,
    grid: FeatureSet,
    predictor: ConceptPredictor,
    scores: np.ndarray,
    numbers: np.ndarray,
) -> FeatureSet:
    prefix, embeddings = f"{store.index.id}-{name}", predictor.embeddings.half().numpy()
    paths, start = [], 0
    for place, shard in enumerate(grid.shards):
        rows = slice(start, start := start + shard.rows)
        with writing_shard(store.folder / f"{prefix}-{place:04}-{provenance.basis}", shard.rows, "none") as writer:
            if shard.rows:
                arrays = {"concepts": numbers[rows], "scores": scores[rows], "embeddings": embeddings[numbers[rows]]}
                writer.put(range(shard.rows), arrays)
        paths.append(writer.path)
    stem = store.folder / f"{prefix}-predictor-{provenance.basis}"
    with scratch_file(stem) as partial:
        partial.write_bytes(predictor.to_bytes())
        path = publish(partial, stem, ".safetensors")
    file = StoreFile(path.name, path.stat().st_size)
    return FeatureSet(name=name, provenance=provenance, compression="none", predictor=file, names=predictor.words).over(
        paths
    )
