"""What metrics are given: the images with their references, and candidate captions for them."""

import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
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
_PANEL = "For some metrics"


def _characters(caption: str) -> list[str]:
    return [character for character in caption.lower() if unicodedata.category(character)[0] not in "CPZ"]


TOKENIZERS = {"ptb": ptb.tokenize, "chars": _characters}


@dataclass(frozen=True, kw_only=True)
class MetricSettings(Settings):
    """What some metrics need besides text."""

    images: Path | None = setting(None, "For clipscore: the images' folder.", panel=_PANEL)
    clip_model: str = setting(
        CLIP, "For clipscore: a CLIP or SigLIP model, as a Hugging Face name or a folder.", panel=_PANEL
    )
    instances: Path | None = setting(
        None, "For chair: the images' objects, as in COCO's instances_val2014.json.", panel=_PANEL
    )
    device: str = setting("auto", "For clipscore: auto, cpu, mps, cuda or cuda:N.", panel=_PANEL)

    def paths(self) -> list[Path | None]:
        """Those that a note might name."""
        return [self.images, self.instances, Path(self.clip_model) if Path(self.clip_model).exists() else None]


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
        tokenizer = fitting_tokenizer(image.captions for image in images)
        return cls(images, tokenizer, settings or MetricSettings(), store, training_captions)

    @property
    def has_captions(self) -> bool:
        return any(image.captions for image in self.images)

    def paths_in_store(self) -> list[Path]:
        assert self.store is not None
        row_of = {image: row for row, image in enumerate(self.store.index.ids)}
        return [self.store.image_path(row_of[image.id], self.settings.images) for image in self.images]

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

    def resampling_order(self) -> list[int]:
        """The images' places, in an order that does not depend on their file's, so that no interval does."""

        def content(place: int) -> tuple[list[str], str]:
            image = self.images[place]
            return sorted(self.tokenized[place]), Path(image.file or str(image.id)).name

        return sorted(range(len(self.images)), key=content)

    def fingerprint(self) -> str:
        """A hash of the references that does not depend on their order or on the file they came from."""
        return digest(sorted(map(sorted, self.tokenized)), 8)


def fitting_tokenizer(references: Iterable[Sequence[str]]) -> str:
    """`chars` for a script written without spaces, even if somebody has put them in. Takes each image's captions."""
    from ..text.vocabulary import lacks_spaces  # loads NumPy

    first_captions = [captions[0].replace(" ", "") for captions in references if captions]
    return "chars" if lacks_spaces(first_captions) else "ptb"


def in_latin_script(captions: Sequence[str]) -> bool:
    """Whether at least half of the letters are Latin ones."""
    sample = "".join(captions[:: max(1, len(captions) // 200)])
    letters = [unicodedata.name(character, "") for character in sample if character.isalpha()]
    return 2 * sum("LATIN" in name for name in letters) >= len(letters)
