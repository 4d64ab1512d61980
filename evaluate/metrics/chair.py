"""CHAIR (Rohrbach et al., 2018): how often captions name objects that are not in the image."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ...core.errors import CapError, require, short_list
from ...core.files import digest
from ...core.text_files import parse_json, read_text
from ...text import ptb
from ..corpus import Candidates, Image, ReferenceSet
from ..references import find_images
from .base import Measurement, Metric, Score
from .chair_words import NO_OBJECTS, SYNONYMS, plurals

_USED_KEYS = ("images", "annotations", "categories", "id", "file_name", "image_id", "category_id", "name")


class Chair(Metric):
    needs_references = False
    english_only = True

    @classmethod
    def check(cls, references: ReferenceSet) -> None:
        settings = references.settings
        remedy = "Name a file of annotated objects with --instances, such as COCO's instances_val2014.json."
        require(settings.instances, f"chair must know what each image shows. {remedy}")
        require(Path(settings.instances or "").is_file(), f"{settings.instances}: no such file. {remedy}")

    def __init__(self, references: ReferenceSet) -> None:
        super().__init__(references)
        self.check(references)
        classes, annotated = _read_instances(Path(references.settings.instances or ""), references.images)
        self._names = ObjectNames(classes)
        # An object that a reference names counts as present, though nobody drew its outline.
        self._present = [
            objects.union(*map(self._names.find, image.captions))
            for objects, image in zip(annotated, references.images, strict=True)
        ]

    def measure(self, candidates: Candidates) -> Measurement:
        rows = []
        for text, image in zip(candidates.texts, candidates.images, strict=True):
            mentions = self._names.find(text)
            rows.append([sum(name not in self._present[image] for name in mentions), len(mentions)])
        counts = np.array(rows, float)
        scores = {
            "CHAIRs": Score.mean((counts[:, 0] > 0).astype(float), lower_is_better=True),
            "CHAIRi": Score.pooled(counts, lambda sums: sums[:, 0] / np.maximum(sums[:, 1], 1), lower_is_better=True),
        }
        notes = [] if counts.any() else ["CHAIR is 0 only because no prediction names any of the annotated classes."]
        return Measurement(f"objects-{digest(sorted(map(sorted, self._present)), 8)}", scores, notes)


class ObjectNames:
    """Finds the classes that a caption names. The longest phrase wins, so that a hot dog is no dog."""

    def __init__(self, classes: Collection[str]) -> None:
        meanings: dict[str, str | None] = dict.fromkeys(NO_OBJECTS)
        for name, synonyms in SYNONYMS.items():
            meanings |= dict.fromkeys([name, *synonyms], name if name in classes else None)
        meanings |= {name: name for name in classes}
        forms = {plural: meaning for phrase, meaning in meanings.items() for plural in plurals(phrase)} | meanings
        self._phrases = {tuple(ptb.tokenize(phrase)): meaning for phrase, meaning in forms.items()}
        self._longest = max(map(len, self._phrases))

    def find(self, caption: str) -> list[str]:
        """The class of each mention, with repeats."""
        words = ptb.tokenize(caption)
        if {"toilet", "toilets"} & set(words):  # its seat is no chair
            words = [word for word in words if word not in ("seat", "seats")]
        found = []
        start = 0
        while start < len(words):
            phrases = [tuple(words[start : start + length]) for length in range(self._longest, 0, -1)]
            phrase = next((phrase for phrase in phrases if phrase in self._phrases), phrases[-1])
            if name := self._phrases.get(phrase):
                found.append(name)
            start += len(phrase)
        return found


def _read_instances(path: Path, images: Sequence[Image]) -> tuple[set[str], list[set[str]]]:
    """The file's classes, and those annotated in each of the images."""
    content = parse_json(read_text(path), path, object_hook=_without_outlines)
    try:
        classes = {category["id"]: category["name"].lower().replace("_", " ") for category in content["categories"]}
        listed = [Image(image["id"], str(image.get("file_name", "")), ()) for image in content["images"]]
        objects = defaultdict(set)
        for annotation in content["annotations"]:
            objects[annotation["image_id"]].add(classes[annotation["category_id"]])
    except (KeyError, TypeError, AttributeError) as error:
        raise CapError(
            f"{path}: not annotated objects in COCO's format, with images, categories and annotations. "
            "Give --instances a file such as instances_val2014.json."
        ) from error
    by_name = all(image.file for image in listed)
    found = find_images([image.file if by_name and image.file else image.id for image in images], listed)
    lacking = [image.id for image, rows in zip(images, found, strict=True) if len(rows) != 1]
    require(
        not lacking, f"{path}: does not list {short_list(lacking)}. Give --instances the file of the scored images."
    )
    return set(classes.values()), [objects[listed[rows[0]].id] for rows in found]


def _without_outlines(value: dict[str, Any]) -> dict[str, Any]:
    """COCO's outlines would take a gigabyte."""
    return {key: value[key] for key in _USED_KEYS if key in value}
