"""Fitting the concept predictor on a store's global features, and caching what it predicts."""

import math
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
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
from ..core.store.shards import publish, writing_shard
from ..models.derived.concepts import ConceptPredictor
from ..text.stop_words import STOP_WORDS
from ..text.vocabulary import lacks_spaces, split_words

WORDS = 2000
FOLDS = 4
EPOCHS = 12
LEARNING_RATE = 1e-3
INPUT_DROPOUT = 0.3
MOST_IMAGES = 120_000  # fitted on: all of COCO's, and a sample of anything larger
_ROWS_AT_ONCE = 1024


def concept_set(store: FeatureStore, grid: FeatureSet, count: int, device: torch.device) -> FeatureSet | None:
    """The concepts of `grid`: the store's own if they are whole and up to date, else newly fitted."""
    name = f"concepts-{grid.name}"
    rows = store.captioned_rows("train")
    if len(rows) > MOST_IMAGES:
        rows = np.sort(np.random.default_rng(0).choice(rows, MOST_IMAGES, replace=False))
    captions = [store.captions(row) for row in rows]
    groups = np.unique(store.groups[rows], return_inverse=True)[1]
    shared_groups = [groups.tolist()] if len(set(groups)) < len(rows) else []
    basis = digest([[shard.name for shard in grid.shards], rows.tolist(), captions, count, *shared_groups])
    old = store.sets.get(name)
    if old and old.provenance.basis == basis and all((store.folder / file.name).exists() for file in old.files):
        return old
    words, targets = concept_words(captions)
    if not words:
        notice("There are no training captions, so no concepts are fitted. A run brings its own predictor.")
        return None

    def means_of(some_rows: np.ndarray) -> Tensor:
        return torch.from_numpy(store.read(grid.name, "global", some_rows)).to(device)

    kept = min(count, len(words))
    scores = np.empty((len(store), kept), np.float32)
    numbers = np.empty((len(store), kept), np.int32)
    predictor, scores[rows], numbers[rows] = fit_and_predict(means_of(rows), targets, groups, words, kept)
    others = np.setdiff1d(np.arange(len(store)), rows)
    for start in range(0, len(others), _ROWS_AT_ONCE):
        part = others[start : start + _ROWS_AT_ONCE]
        scores[part], numbers[part] = (values.cpu() for values in predictor.top(means_of(part), kept))
    provenance = Provenance(kind="concepts", model=grid.provenance.model, source=grid.name, concepts=count, basis=basis)
    return _write(store, name, provenance, grid, predictor.cpu(), scores, numbers)


def concept_words(captions: Sequence[Sequence[str]]) -> tuple[list[str], np.ndarray]:
    """The commonest content words of each image's captions, and which image uses which, as a row of packed bits."""
    split = list if lacks_spaces([texts[0] for texts in captions]) else split_words
    counts = Counter(word for texts in captions for text in texts for word in split(text))
    content = [word for word in counts if word not in STOP_WORDS and any(map(str.isalnum, word))]
    words = sorted(content, key=lambda word: (-counts[word], word))[:WORDS]
    numbers = {word: number for number, word in enumerate(words)}
    targets = np.empty((len(captions), math.ceil(len(words) / 8)), np.uint8)
    for row, texts in enumerate(captions):
        used = np.zeros(len(words), bool)
        used[[numbers[word] for text in texts for word in split(text) if word in numbers]] = True
        targets[row] = np.packbits(used)
    return words, targets


def fit_and_predict(
    means: Tensor, targets: np.ndarray, groups: np.ndarray, words: list[str], count: int
) -> tuple[ConceptPredictor, Tensor, Tensor]:
    """Returns the final predictor, and each image's top scores and concepts from a fold that never saw its group.

    The predictor overfits its training images, and a decoder would learn to trust it too much. `groups` counts from 0.
    """
    everyone = torch.arange(len(means))
    group_count = int(groups.max()) + 1
    fold_of_group = torch.randperm(group_count, generator=torch.Generator().manual_seed(0)) % FOLDS
    folds = fold_of_group[torch.from_numpy(groups)]
    held_out = [torch.zeros(len(means), dtype=torch.bool)]  # the final predictor sees every image
    if group_count >= FOLDS:
        held_out += [folds == fold for fold in range(FOLDS)]
    scores = torch.empty(len(means), count)
    numbers = torch.empty(len(means), count, dtype=torch.long)
    stop = Event()
    threads = torch.get_num_threads()

    def fit_one(seed: int) -> ConceptPredictor:
        # One thread for each fit is faster than sharing each, and makes the result the same on any number of cores.
        torch.set_num_threads(1)
        predictor = _fit(means, targets, everyone[~held_out[seed]], words, seed, stop, progress)
        predicted = everyone[held_out[seed]] if len(held_out) > 1 else everyone
        for rows in predicted.split(_ROWS_AT_ONCE):
            scores[rows], numbers[rows] = (values.cpu() for values in predictor.top(means[rows], count))
        return predictor

    pool = ThreadPoolExecutor(cores())
    map_fits = pool.map if means.is_cpu else map  # a GPU takes them one after another
    try:
        with Progress("fitting concepts", EPOCHS * len(held_out), "epochs") as progress:
            predictor, *_ = map_fits(fit_one, range(len(held_out)))
    finally:
        stop.set()
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)
    return predictor, scores, numbers


def _fit(
    means: Tensor, targets: np.ndarray, seen: Tensor, words: list[str], seed: int, stop: Event, progress: Progress
) -> ConceptPredictor:
    """Binary cross-entropy (HAN, eq. 9) on the rows `seen`. All fits share `means` and `targets`, and copy neither."""

    def used(rows: Tensor) -> Tensor:
        return torch.from_numpy(np.unpackbits(targets[rows.numpy()], axis=1, count=len(words))).to(device).float()

    device = means.device
    random = torch.Generator().manual_seed(seed)
    predictor = ConceptPredictor(means.shape[1], words)
    with torch.no_grad():
        for layer in (predictor.first, predictor.second, predictor.last):
            layer.weight.uniform_(-1, 1, generator=random).div_(math.sqrt(layer.in_features))
            layer.bias.zero_()
        predictor.to(device)
        parts = seen.split(_ROWS_AT_ONCE)
        predictor.centre.copy_(torch.stack([means[rows].float().sum(0) for rows in parts]).sum(0) / len(seen))
        predictor.spread.copy_((means[seen[:4096]] - predictor.centre).square_().mean().sqrt().clamp(min=1e-6))
        uses = torch.stack([used(rows).sum(0) for rows in parts]).sum(0)
        predictor.last.bias.copy_(((uses + 0.5) / (len(seen) + 1)).logit())
    batch = min(256, max(16, len(seen) // 16))
    optimiser = torch.optim.Adam(predictor.parameters(), LEARNING_RATE, fused=True)
    precision = "bf16" if choose_precision("auto", device) == "bf16" else "fp32"
    for epoch in range(EPOCHS):
        optimiser.param_groups[0]["lr"] = LEARNING_RATE * (1 - epoch / EPOCHS)
        for rows in seen[torch.randperm(len(seen), generator=random)].split(batch):
            if stop.is_set():
                return predictor
            kept = (torch.rand(len(rows), means.shape[1], generator=random) > INPUT_DROPOUT).to(device)
            noisy = predictor.centre + (means[rows] - predictor.centre) * kept / (1 - INPUT_DROPOUT)
            with autocast(device, precision):
                logits = predictor(noisy)
            F.binary_cross_entropy_with_logits(logits.float(), used(rows), reduction="sum").backward()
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
    prefix = f"{store.index.id}-{name}"
    embeddings = predictor.embeddings.half().numpy()
    paths = []
    start = 0
    for place, shard in enumerate(grid.shards):
        rows = slice(start, start + shard.rows)
        start = rows.stop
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
    features = FeatureSet(name=name, provenance=provenance, compression="none", predictor=file, names=predictor.words)
    return features.over(paths)
