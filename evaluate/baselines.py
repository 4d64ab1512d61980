"""Captions that take no training, chosen from the `train` split alone. A model should beat them."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from ..core.store import FeatureStore
from ..models.context_text import pick_values
from ..text.cider import Cider
from ..text.vocabulary import Encoded
from .corpus import ReferenceSet
from .metrics.base import Score
from .metrics.cider import WordIds
from .pairing import pair
from .predictions import Prediction, System
from .scoring import measure
from .significance import SIGNIFICANT, bootstrap

DESCRIPTIONS = {
    "typical": "the most typical training caption",
    "nearest": "the consensus of the nearest training images",
    "group": "the most typical training caption of each image's group",
}
NEIGHBOURS = 10
MOST_IMAGES = 20_000  # of the training split, taken at even steps
_MOST_IN_POOL = 1000  # captions
_BLOCK = 256  # scored images at a time, which bounds memory


def baseline_captions(
    store: FeatureStore, rows: np.ndarray, by: str | None = None, context: Sequence[str] = ()
) -> dict[str, list[str]]:
    """Each baseline's caption for each of the rows. A store without training captions has no baselines.

    Images are grouped by the column `by` or, without it, by the `context` that the model reads.
    """

    def group_of(row: int) -> tuple[str, ...]:
        columns = store.columns(row)
        return (columns.get(by, ""),) if by else tuple(pick_values(columns, context).values())

    training_rows = _thin(store.captioned_rows("train"), MOST_IMAGES)
    if not len(training_rows):
        return {}
    consensus = Consensus(ReferenceSet.of_store(store, training_rows))
    [typical] = consensus.choose([range(len(training_rows))])
    baselines = {"typical": [typical] * len(rows)}
    if grids := [features for features in store.sets_of("grid") if "global" in features.arrays]:
        neighbours = _nearest(store, grids[0].name, rows, training_rows)
        baselines["nearest"] = [caption or typical for caption in consensus.choose(neighbours)]
    if by or context:
        members = defaultdict(list)
        for place, row in enumerate(training_rows):
            members[group_of(row)].append(place)
        of_group = dict(zip(members, consensus.choose(list(members.values())), strict=True))
        baselines["group"] = [of_group.get(group_of(row), typical) for row in rows]
    return baselines


class Consensus:
    """Chooses the caption that agrees most, by CIDEr, with all the captions of some training images."""

    def __init__(self, training: ReferenceSet) -> None:
        self._images = training.images
        word_ids = WordIds()
        self._token_ids = [list(map(word_ids.encode, captions)) for captions in training.tokenized]
        self._frequencies = Cider(self._token_ids)

    def choose(self, image_sets: Sequence[Sequence[int]]) -> list[str]:
        """A caption for each set of places among the training images, and "" for an empty set."""
        chosen = []
        for start in range(0, len(image_sets), _BLOCK):
            chosen += self._choose_at_once(image_sets[start : start + _BLOCK])
        return chosen

    def _choose_at_once(self, image_sets: Sequence[Sequence[int]]) -> list[str]:
        pools = [self._pool(images) for images in image_sets]
        token_ids = [[self._token_ids[image][number] for image, number in pool] for pool in pools]
        sizes = [len(pool) for pool in pools]
        flat = Encoded.of(caption for pool in token_ids for caption in pool)
        pool_of = np.repeat(np.arange(len(pools)), sizes)
        agreement = self._frequencies.against(token_ids).score_flat(flat.tokens, np.diff(flat.offsets), pool_of)
        chosen = []
        for pool, values in zip(pools, np.split(agreement, np.cumsum(sizes)[:-1]), strict=True):
            if not pool:
                chosen.append("")
                continue
            image, number = pool[values.argmax()]
            chosen.append(self._images[image].captions[number])
        return chosen

    def _pool(self, images: Sequence[int]) -> list[tuple[int, int]]:
        """Captions, each as its image's place and its number in that image."""
        captions = [(image, number) for image in images for number in range(len(self._token_ids[image]))]
        return [captions[place] for place in _thin(np.arange(len(captions)), _MOST_IN_POOL)]


def _thin(values: np.ndarray, most: int) -> np.ndarray:
    """At most so many, at even steps."""
    return values[np.linspace(0, len(values) - 1, min(most, len(values))).astype(int)]


def _nearest(store: FeatureStore, feature_set: str, rows: np.ndarray, training_rows: np.ndarray) -> list[list[int]]:
    """Each row's nearest training rows outside its own group, by the cosine of centred features."""
    keys = store.read(feature_set, "global", training_rows).astype(np.float32)
    centre = keys.mean(axis=0)
    keys -= centre
    keys /= np.linalg.norm(keys, axis=1, keepdims=True).clip(1e-12)
    groups = np.asarray(store.groups)
    neighbours = []
    for block in np.split(rows, range(_BLOCK, len(rows), _BLOCK)):
        similarity = (store.read(feature_set, "global", block) - centre) @ keys.T
        similarity[groups[block, None] == groups[training_rows]] = -np.inf
        for values in similarity:
            nearest = np.argsort(-values, kind="stable")[:NEIGHBOURS]
            neighbours.append(nearest[np.isfinite(values[nearest])].tolist())
    return neighbours


def measure_baselines(
    references: ReferenceSet, baselines: dict[str, list[str]], metrics: Sequence[str]
) -> dict[str, dict[str, Score]]:
    """Takes each baseline's caption for each of the references' images."""
    if not baselines:
        return {}
    systems = [
        System(name, [Prediction(image.id, [text]) for image, text in zip(references.images, texts, strict=True)])
        for name, texts in baselines.items()
    ]
    measurements, _ = measure(pair(systems, references, "the references"), metrics)
    return {name: measurement.scores for name, measurement in zip(baselines, measurements, strict=True)}


def judge_captions(store: FeatureStore, rows: np.ndarray, captions: Sequence[str], context: Sequence[str] = ()) -> str:
    """Says whether a model's captions of these rows beat the baselines, and how varied they are."""
    scored = [place for place, row in enumerate(rows) if store.captions(row)]
    if not scored:
        return ""
    rows = np.asarray(rows)[scored]
    references = ReferenceSet.of_store(store, rows)
    return verdict(references, [captions[place] for place in scored], baseline_captions(store, rows, context=context))


def verdict(references: ReferenceSet, captions: Sequence[str], baselines: dict[str, list[str]]) -> str:
    """Sets the model's CIDEr against the best baseline's, in a paired test."""
    if len(captions) < 2:  # CIDEr is 0 for any caption of a single image
        return ""
    distinct = len(set(map(references.tokenize, captions)))
    variety = f"wrote {distinct:,} different {'caption' if distinct == 1 else 'captions'} for {len(captions):,} images"
    if not baselines:
        return f"The model {variety}."

    scores = measure_baselines(references, {**baselines, "model": list(captions)}, ["cider"])
    best = max(baselines, key=lambda name: scores[name]["CIDEr"].value)
    baseline, model = bootstrap([[scores[best]], [scores["model"]]], references.resampling_order())
    p = model.p_values.get("CIDEr", 1)
    if model.scores["CIDEr"] <= baseline.scores["CIDEr"]:
        outcome = "does not beat the no-training baselines"
    elif p < SIGNIFICANT:
        outcome = "beats the no-training baselines"
    else:
        outcome = "is ahead of the no-training baselines, but within noise"
    figures = f"CIDEr {100 * model.scores['CIDEr']:.1f} against {100 * baseline.scores['CIDEr']:.1f}"
    return f"The model {outcome}: {figures} for {DESCRIPTIONS[best]} (p = {p:.3f}). It {variety}."
