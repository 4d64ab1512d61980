"""What metrics are given: the images with their references, and candidate captions for them."""

import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Self

from ..core.errors import require_choice
from ..core.files import digest
from ..core.settings import Settings, setting
from ..text import ptb

if TYPE_CHECKING:
    from ..core.store import FeatureStore

ImageId = int | str
CLIP = "openai/clip-vit-base-patch32"


def _characters(caption: str) -> list[str]:
    return [c for c in caption.lower() if unicodedata.category(c)[0] not in "CPZ"]


TOKENIZERS = {"ptb": ptb.tokenize, "chars": _characters}


@dataclass(frozen=True, kw_only=True)
class MetricSettings(Settings):
    """What some metrics need besides text."""

    images: Path | None = setting(None, "The photographs' folder, for clipscore.")
    clip_model: str = setting(CLIP, "For clipscore: a CLIP or SigLIP model, as a Hugging Face name or a folder.")
    instances: Path | None = setting(None, "For chair: the images' objects, as in COCO's instances_val2014.json.")
    device: str = setting("auto", "auto, cpu, mps, cuda or cuda:N.")

    def for_store(self, store: "FeatureStore") -> Self:
        return replace(self, images=self.images or store.index.photographs)


class Image(NamedTuple):
    id: ImageId  # the data set's id where it has one, else the file name
    file: str
    captions: Sequence[str]  # as written


@dataclass(frozen=True)
class Candidates:
    """Captions to score. An image may have any number of them."""

    texts: Sequence[str]  # as written
    tokenized: list[str]  # their tokens, joined by spaces
    images: Sequence[int]  # the place of each one's image in the reference set
    runners_up: Sequence[Sequence[str]] = ()  # the other captions that were written with each, if any were


@dataclass(frozen=True)
class ReferenceSet:
    images: Sequence[Image]
    tokenizer: str = "ptb"
    settings: MetricSettings = field(default_factory=MetricSettings)
    store: "FeatureStore | None" = None  # the images' features, where a run is scored
    training_captions: Callable[[], Iterable[str]] = tuple  # the data set's, where they are known

    def __post_init__(self) -> None:
        require_choice("--tokenizer", self.tokenizer, TOKENIZERS)

    @classmethod
    def of_store(cls, store: "FeatureStore", rows: Iterable[int], settings: MetricSettings | None = None) -> Self:
        def training_captions() -> Iterable[str]:
            return (caption for row in store.rows("train") for caption in store.captions(row))

        images = [Image(store.index.ids[row], store.index.files[row], store.captions(row)) for row in rows]
        settings = (settings or MetricSettings()).for_store(store)
        return cls(images, fitting_tokenizer(image.captions for image in images), settings, store, training_captions)

    def tokenize(self, caption: str) -> str:
        # "é" may be one character or two, depending on the program that wrote it.
        return " ".join(TOKENIZERS[self.tokenizer](unicodedata.normalize("NFC", caption)))

    @cached_property
    def tokenized(self) -> list[list[str]]:
        return [[self.tokenize(caption) for caption in image.captions] for image in self.images]

    def candidates(
        self, texts: Sequence[str], images: Sequence[int], runners_up: Sequence[Sequence[str]] = ()
    ) -> Candidates:
        return Candidates(texts, [self.tokenize(text) for text in texts], images, runners_up)

    def fingerprint(self) -> str:
        """A hash of the references that does not depend on their order or on the file they came from."""
        return digest(sorted(map(sorted, self.tokenized)), 8)


def fitting_tokenizer(references: Iterable[Sequence[str]]) -> str:
    """`chars` for a script written without spaces, even if somebody has put them in. Takes each image's captions."""
    from ..text.vocabulary import lacks_spaces  # loads NumPy

    return "chars" if lacks_spaces([captions[0].replace(" ", "") for captions in references if captions]) else "ptb"
