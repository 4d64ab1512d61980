"""The captions that a teacher wrote for a student. They belong to the student's run, and never enter a store."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ..core.store import FeatureStore
from ..core.store.index import HELD_OUT, UNLABELLED


@dataclass(frozen=True)
class TeacherCaptions:
    teacher: str  # a hash of its weights and of how it wrote
    captions: Mapping[str, list[str]]  # by `image_key`

    @classmethod
    def from_json(cls, value: Mapping[str, Any]) -> Self:
        return cls(value["teacher"], dict(value["captions"]))

    def to_json(self) -> dict[str, Any]:
        return {"teacher": self.teacher, "captions": self.captions}

    def over(self, store: FeatureStore) -> FeatureStore:
        """The store as the student sees it, in memory: the images that the teacher captioned are in `train`."""
        index = store.index
        splits = list(index.splits)
        images = index.caption_images.tolist()
        texts = list(index.caption_texts)
        for row in teachable_rows(store):
            if written := self.captions.get(image_key(store, row)):
                splits[row] = "train"
                images += [row] * len(written)
                texts += written
        by_model = np.concatenate([index.caption_by_model, np.ones(len(texts) - len(index.caption_texts), bool)])
        order = np.argsort(images, kind="stable")
        taught = replace(
            index,
            splits=splits,
            caption_images=np.array(images, index.caption_images.dtype)[order],
            caption_texts=[texts[place] for place in order],
            caption_by_model=by_model[order],
        )
        return FeatureStore(store.path, _index=taught)


def teachable_rows(store: FeatureStore) -> np.ndarray:
    """The unlabelled images, without copies of a `val` or `test` image and others of its group."""
    held_out = np.concatenate([store.rows(split) for split in HELD_OUT])
    rows = store.rows(UNLABELLED)
    return rows[~np.isin(store.groups[rows], store.groups[held_out])]


def image_key(store: FeatureStore, row: int) -> str:
    """A store of imported features has never seen its images, so there the file's name stands in."""
    return store.index.checksums[row] or store.index.files[row]
