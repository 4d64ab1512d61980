"""Predictions paired with their references, tokenized for the metrics."""

import unicodedata
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from ..core.errors import require, require_choice, some
from ..core.files import digest
from ..core.text import ptb
from ..dataset import match_names
from .predictions import ImageId, Predictions, read_predictions, source_name
from .references import Image, References, read_references

if TYPE_CHECKING:
    from ..core.store import FeatureStore


def _characters(caption: str) -> list[str]:
    return [c for c in caption.lower() if unicodedata.category(c)[0] not in "CPZ"]


TOKENIZERS = {"ptb": ptb.tokenize, "chars": _characters}


@dataclass(frozen=True)
class ImageSource:
    """Where a metric that needs more than text finds the images."""

    photographs: Path | None = None
    store: "FeatureStore | None" = None


@dataclass(frozen=True)
class PairedCaptions:
    """The scored images, in the references' order."""

    ids: list[ImageId]
    texts: list[str]  # the predictions as written
    images: list[Image]  # with their file names, and their references as written
    candidates: list[str]  # the predictions' tokens, joined by spaces
    references: list[list[str]]  # likewise
    tokenizer: str
    source: ImageSource
    missing: int
    notes: list[str]

    def fingerprint(self) -> str:
        """A hash of the references that does not depend on their order or on the file they came from."""
        return digest(sorted(map(sorted, self.references)), 8)


def pair(
    predictions: Predictions, references: References, tokenizer: str, source: ImageSource | None = None
) -> PairedCaptions:
    require_choice("--tokenizer", tokenizer, TOKENIZERS)
    predicted = read_predictions(predictions)
    images = read_references(references)
    origin = source_name(references, "the references")
    captions = _match(predicted, images, source_name(predictions, "The predictions"), origin)

    scored = [row for row in sorted(captions) if images[row].captions]
    require(scored, f"{origin}: no captions for any of the predicted images. Give references that have some.")
    missing = [image.id for row, image in enumerate(images) if image.captions and row not in captions]
    unscored = [images[row].id for row in captions if not images[row].captions]
    ids = [images[row].id for row in scored]
    candidates = [_tokenized(captions[row], tokenizer) for row in scored]
    empty = [image for image, candidate in zip(ids, candidates, strict=True) if not candidate]

    notes = [
        f"{len(listed):,} {'image' if len(listed) == 1 else 'images'} {what}: {some(listed)}."
        for listed, what in (
            (missing, "with references but no prediction, left out"),
            (unscored, "with a prediction but no reference caption, left out"),
            (empty, "with a prediction that has no words, scored as it is"),
        )
        if listed
    ]
    if tokenizer == "ptb" and _needs_chars([images[row].captions[0] for row in scored]):
        notes.append(
            "The references seem to be in a script written without spaces, so whole phrases count as single words. "
            "Use --tokenizer chars."
        )
    tokenized = [[_tokenized(caption, tokenizer) for caption in images[row].captions] for row in scored]
    texts, kept, source = [captions[row] for row in scored], [images[row] for row in scored], source or ImageSource()
    return PairedCaptions(ids, texts, kept, candidates, tokenized, tokenizer, source, len(missing), notes)


def _tokenized(caption: str, tokenizer: str) -> str:
    # "é" may be one character or two, depending on the program that wrote it.
    return " ".join(TOKENIZERS[tokenizer](unicodedata.normalize("NFC", caption)))


def _match(predicted: list[tuple[ImageId, str]], images: list[Image], name: str, source: str) -> dict[int, str]:
    """Each prediction under its image's row."""
    ids = [None if image.id == image.file else image.id for image in images]
    matches = match_names([image for image, _ in predicted], [image.file for image in images], ids)
    captions: dict[int, str] = {}
    unknown, ambiguous, repeated = [], [], []
    for (image, caption), rows in zip(predicted, matches, strict=True):
        if len(rows) != 1:
            (ambiguous if rows else unknown).append(image)
        elif rows[0] in captions:
            repeated.append(image)
        else:
            captions[rows[0]] = caption
    require(
        not unknown,
        f"{name}: images that are not in {source}: {some(unknown)}. Give the references of the same data set and "
        f"split; these have {some((image.id for image in images), 3)}.",
    )
    require(
        not ambiguous,
        f"{name}: names that fit several images in {source}: {some(ambiguous)}. Give each with its folder.",
    )
    require(not repeated, f"{name}: more than one caption for {some(dict.fromkeys(repeated))}. Keep one an image.")
    return captions


def _needs_chars(captions: list[str]) -> bool:
    """Whether the captions are in a script without spaces and have not been split into words beforehand."""
    from ..core.text.vocabulary import lacks_spaces  # loads NumPy

    return lacks_spaces(captions) and sum(len(caption.split()) for caption in captions) < 4 * len(captions)
