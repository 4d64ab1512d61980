"""CLIPScore and RefCLIPScore (Hessel et al., 2021), with any CLIP or SigLIP model."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from ...core.errors import CapError, require, short_list
from ...dataset import match_names
from ...dataset.folders import list_images
from ...dataset.packed import image_exists
from ..corpus import CLIP, Candidates, Image, ReferenceSet
from .base import Measurement, Metric, Score, Unavailable
from .image_text import ImageTextModel

PREFIX = "A photo depicts "
SCALE = 2.5


class ClipScore(Metric):
    needs_references = False

    @classmethod
    def check(cls, references: ReferenceSet) -> None:
        folder = references.settings.images
        remedy = "Name the images' folder with --images."
        require(folder or references.store is not None, f"clipscore looks at the images. {remedy}")
        require(not folder or folder.exists(), f"{folder}: no such folder. {remedy}")
        if references.store is not None:
            lacking = [path for path in references.paths_in_store() if not image_exists(path)]
            require(not lacking, f"{short_list(lacking, 3)}: not found, and clipscore looks at the images. {remedy}")

    def __init__(self, references: ReferenceSet) -> None:
        super().__init__(references)
        self.check(references)
        settings = references.settings
        if references.store is not None:
            self._paths = references.paths_in_store()
        else:
            self._paths = _find_images(references.images, Path(settings.images or ""))
        try:
            self._model = ImageTextModel(settings.clip_model, settings.device)
        except CapError as error:
            raise Unavailable(str(error)) from error
        self._embedded: dict[int, np.ndarray] = {}  # each image that has been needed

    def measure(self, candidates: Candidates) -> Measurement:
        texts = self._embed(candidates.texts)
        clipscore = self._against_images(texts, candidates.images)
        model = self.references.settings.clip_model
        # Under another model it is another metric, on another scale.
        suffix = "" if model == CLIP else f"[{Path(model).name}]"
        scores = {f"CLIPScore{suffix}": Score.mean(clipscore)}
        if all(image.captions for image in self.references.images):
            nearest = self._against_references(texts, candidates.images)
            harmonic_mean = 2 * clipscore * nearest / np.maximum(clipscore + nearest, 1e-12)
            scores[f"RefCLIPScore{suffix}"] = Score.mean(harmonic_mean)
        limit = self._model.most_tokens
        cut = sum(self._model.count_tokens(PREFIX + text) > limit for text in candidates.texts)
        notes = [f"clipscore read only the first {limit} tokens of {cut:,} of the predictions."] if cut else []
        return Measurement(self._model.name, scores, notes)

    def reward(self, texts: Sequence[str], images: Sequence[int]) -> np.ndarray:
        return self._against_images(self._embed(texts), images)

    def _embed(self, texts: Sequence[str]) -> np.ndarray:
        places = {text: place for place, text in enumerate(dict.fromkeys(texts))}
        return self._model.embed_texts([PREFIX + text for text in places])[[places[text] for text in texts]]

    def _against_images(self, texts: np.ndarray, images: Sequence[int]) -> np.ndarray:
        if new := sorted(set(images) - set(self._embedded)):
            embedded = self._model.embed_images([self._paths[image] for image in new])
            self._embedded |= zip(new, embedded, strict=True)
        cosines = (texts * np.stack([self._embedded[image] for image in images])).sum(axis=1, dtype=float)
        return SCALE * np.maximum(cosines, 0)

    def _against_references(self, texts: np.ndarray, images: Sequence[int]) -> np.ndarray:
        """Each text's cosine with the nearest of its references."""
        pairs = zip(texts, images, strict=True)
        return np.array([(self._reference_embeddings[image] @ text).max(initial=0) for text, image in pairs], float)

    @cached_property
    def _reference_embeddings(self) -> list[np.ndarray]:
        images = self.references.images
        embedded = self._embed([caption for image in images for caption in image.captions])
        return np.split(embedded, np.cumsum([len(image.captions) for image in images])[:-1])


def _find_images(images: Sequence[Image], folder: Path) -> list[Path]:
    files = list_images(folder)
    found = match_names([image.file or image.id for image in images], files)
    lacking = [image.file or image.id for image, rows in zip(images, found, strict=True) if len(rows) != 1]
    require(not lacking, f"{folder}: no image, or several, for {short_list(lacking)}. Name their folder with --images.")
    return [folder / files[rows[0]] for rows in found]
