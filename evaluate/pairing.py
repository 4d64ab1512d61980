"""Pairing predictions with their references, and what a reader must be told about the two."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ..core.errors import require, short_list
from ..dataset.entries import counted
from ..text.markers import MarkerRemover
from .corpus import Candidates, Image, ImageId, ReferenceSet, fitting_tokenizer
from .predictions import Prediction, System
from .references import find_images


@dataclass(frozen=True)
class Pairing:
    """The images that every system captioned, in the references' order."""

    references: ReferenceSet
    systems: list[Candidates]
    missing: int  # images with references that were left out
    notes: list[str]

    @property
    def ids(self) -> list[ImageId]:
        return [image.id for image in self.references.images]


def pair(systems: Sequence[System], references: ReferenceSet, origin: str) -> Pairing:
    """`origin` is what messages call the references."""
    notes: list[str] = []
    systems = [_system_without_markers(system, notes) for system in systems]
    images = _images_without_markers(references.images, origin, notes)
    matched = [_match(system, images, origin) for system in systems]
    shared = set(matched[0]).intersection(*matched)
    names = short_list(system.name for system in systems)
    require(shared, f"{names}: no image has a caption from each of these. Caption the same split with all of them.")
    scored = sorted(row for row in shared if images[row].captions) or sorted(shared)
    kept = replace(references, images=[images[row] for row in scored])
    candidates = [
        kept.candidates([captions[row][0] for row in scored], range(len(scored)), [captions[row][1:] for row in scored])
        for captions in matched
    ]

    missing = [image.id for row, image in enumerate(images) if image.captions and row not in shared]
    whose = "" if len(systems) == 1 else " from one of the systems or more"
    notes += _count_images(missing, f"with references but no prediction{whose}, left out")
    unscored = [images[row].id for row in sorted(shared.difference(scored))]
    notes += _count_images(unscored, "with a prediction but no reference caption, left out")
    for system, written in zip(systems, candidates, strict=True):
        whose = "" if len(systems) == 1 else f" from {system.name}"
        empty = [image.id for image, caption in zip(kept.images, written.tokenized, strict=True) if not caption]
        notes += _count_images(empty, f"with a prediction{whose} that has no words, scored as it is")
        notes += _numbers_note(system, kept)
    if kept.tokenizer == "ptb" and fitting_tokenizer(image.captions for image in kept.images) == "chars":
        notes.append(
            "The references are in a script written without spaces, so scores by words depend on how each side was "
            "split, and are 0 where only one was. Use --tokenizer chars, which is the default for such text."
        )
    return Pairing(kept, candidates, len(missing), notes)


def _system_without_markers(system: System, notes: list[str]) -> System:
    markers = MarkerRemover()
    predictions = [Prediction(image, list(map(markers.remove, captions))) for image, captions in system.predictions]
    if markers.count:
        notes.append(f"{system.name}: {markers.summary()}.")
    return system._replace(predictions=predictions)


def _images_without_markers(images: Sequence[Image], origin: str, notes: list[str]) -> list[Image]:
    """A file's references lost theirs when it was read. Those of Python's values or of an old store may have them."""
    markers = MarkerRemover()
    images = [image._replace(captions=list(map(markers.remove, image.captions))) for image in images]
    if markers.count:
        notes.append(f"In {origin}: {markers.summary()}.")
    return images


def _match(system: System, images: Sequence[Image], origin: str) -> dict[int, Sequence[str]]:
    """Each prediction's captions under its image's row."""
    captions: dict[int, Sequence[str]] = {}
    unknown = []
    ambiguous = []
    repeated = []
    found = find_images([prediction.image for prediction in system.predictions], images)
    for prediction, rows in zip(system.predictions, found, strict=True):
        if len(rows) != 1:
            (ambiguous if rows else unknown).append(prediction.image)
        elif rows[0] in captions:
            repeated.append(prediction.image)
        else:
            captions[rows[0]] = prediction.captions
    name = system.name
    require(
        not unknown,
        f"{name}: images that are not in {origin}: {short_list(unknown)}. Give the references of the same data set and "
        f"split; these have {short_list((image.id for image in images), 3)}.",
    )
    require(
        not ambiguous,
        f"{name}: names that fit several images in {origin}: {short_list(ambiguous)}. Give each with its folder.",
    )
    require(
        not repeated,
        f"{name}: more than one caption for {short_list(dict.fromkeys(repeated))}. Keep one for each image.",
    )
    return captions


def _count_images(images: Sequence[ImageId], what: str) -> list[str]:
    return [f"{counted(len(images), 'image')} {what}: {short_list(images)}."] if images else []


def _numbers_note(system: System, references: ReferenceSet) -> list[str]:
    """A store keeps no `imgid`, so it cannot tell whether 5 is `5.tif` or the sixth image."""
    number = system.predictions[0].image
    image = references.images[0]
    if references.store is None or not isinstance(number, int) or isinstance(image.id, int):
        return []
    return [
        f"The numbers in {system.name} were taken for file names, as {number} for {number}{Path(image.file).suffix}. "
        "If they are the ids of an annotation file, give that file as --references."
    ]
