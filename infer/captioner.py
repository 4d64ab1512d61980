"""Captioning from Python."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import repeat
from pathlib import Path
from typing import Any, Self, overload

import numpy as np
from PIL import Image

from ..core.console import warn
from ..core.errors import CapError, require
from ..core.settings import refuse_unknown
from ..trained.decoding import DecodeSettings
from ..vision.images import ImageSource, UnreadableImage
from .explain.explanation import Explanation
from .pipeline import CaptionResult, Pipeline

Contexts = Mapping[str, object] | Iterable[Mapping[str, object] | None] | None


class Captioner:
    """Captions images, given as paths, bytes, open files, PIL images or uint8 arrays. Threads may share one.

    captioner = Captioner.load("runs/han")
    captioner.caption(["cat.jpg", "dog.jpg"], beam=5)

    Each method takes the decoding flags of `cap caption`, which then hold for that call alone.
    For a run that reads context, `context` maps its columns to values: one mapping for all images, or one for each.
    """

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline

    @classmethod
    def load(cls, run: str | Path | Sequence[str | Path] | None = None, **options: Any) -> Self:
        """Takes a run or an export, several for an ensemble, or none for the newest.

        `options` are the flags of `cap caption`, such as `device="cpu"`. Decoding flags become every call's defaults.
        """
        return cls(Pipeline.open(run, options))

    @overload
    def caption(self, images: ImageSource, *, context: Contexts = None, **decoding: Any) -> str: ...
    @overload
    def caption(self, images: Iterable[ImageSource], *, context: Contexts = None, **decoding: Any) -> list[str]: ...
    def caption(self, images: Any, *, context: Contexts = None, **decoding: Any) -> str | list[str]:
        """A caption for each image. One that cannot be read raises a `CapError` that gives its place."""
        _refuse_several(decoding)
        captions = [result.captions[0].text for result in self._results(images, context, decoding)]
        return captions[0] if _is_one(images) else captions

    @overload
    def caption_with_confidence(
        self, images: ImageSource, *, context: Contexts = None, **decoding: Any
    ) -> tuple[str, float]: ...
    @overload
    def caption_with_confidence(
        self, images: Iterable[ImageSource], *, context: Contexts = None, **decoding: Any
    ) -> list[tuple[str, float]]: ...
    def caption_with_confidence(
        self, images: Any, *, context: Contexts = None, **decoding: Any
    ) -> tuple[str, float] | list[tuple[str, float]]:
        """As `caption`, with the number from 0 to 1 that `cap caption --confidence` gives."""
        _refuse_several(decoding)
        results = self._results(images, context, decoding, confidence=True)
        pairs = [(result.captions[0].text, result.confidences[0]) for result in results]
        return pairs[0] if _is_one(images) else pairs

    def candidates(
        self, images: Iterable[ImageSource], *, context: Contexts = None, **decoding: Any
    ) -> list[list[tuple[str, float]]]:
        """For each image, as many captions as `captions=N` asks for, with their scores, best first."""
        results = self._results(images, context, decoding)
        return [[(caption.text, caption.score) for caption in result.captions] for result in results]

    def explain(self, image: ImageSource, *, context: Contexts = None, **decoding: Any) -> Explanation:
        """The caption, and what the model attended to for each word."""
        _refuse_several(decoding)
        require(_is_one(image), "Captioner.explain takes one image. Call it for each.")
        (result,) = self._results(image, context, decoding, explain=True)
        assert result.explanation
        return result.explanation

    def _results(
        self,
        images: Any,
        context: Contexts,
        decoding: Mapping[str, Any],
        *,
        explain: bool = False,
        confidence: bool = False,
    ) -> Iterator[CaptionResult]:
        settings = self._settings(decoding)
        one = _is_one(images)
        images = [images] if one else images
        if context is None or isinstance(context, Mapping):
            checked = [self._pipeline.check_context(context or {})]
            contexts = repeat(checked[0])
        else:
            images = list(images)
            contexts = checked = self._check_each(context, len(images))
        for note in self._pipeline.context_notes(checked):
            warn(note)
        results = self._pipeline.stream(images, settings, contexts=contexts, explain=explain, confidence=confidence)
        for place, result in enumerate(results):
            if isinstance(result, UnreadableImage):
                raise result if one else UnreadableImage(f"{result.name} (images[{place}])", result.reason)
            yield result

    def _check_each(self, contexts: object, images: int) -> list[dict[str, str]]:
        expected = "context: expected a mapping of names to values, or a list with one for each image"
        if isinstance(contexts, str) or not isinstance(contexts, Iterable):
            raise CapError(f"{expected}, not {type(contexts).__name__}.")
        checked = [self._pipeline.check_context({} if context is None else context) for context in contexts]
        require(len(checked) == images, f"{expected}. There are {len(checked):,} for {images:,} images.")
        return checked

    def _settings(self, decoding: Mapping[str, Any]) -> DecodeSettings:
        loaded = self._pipeline.settings
        refuse_unknown(decoding, loaded.names(), "Captioning")
        for name in decoding:
            require(
                name in DecodeSettings.names(), f"{name}: is fixed once a run is loaded. Give it to Captioner.load."
            )
        return loaded.with_options(decoding)


def _refuse_several(decoding: Mapping[str, Any]) -> None:
    count = decoding.get("captions", 1)
    require(count == 1, f"captions={count}: this method gives one caption for an image. Use Captioner.candidates.")


def _is_one(images: object) -> bool:
    """Bytes, files and arrays are iterable too. An array of four dimensions is a batch, and one of paths a list."""
    if isinstance(images, np.ndarray):
        return images.ndim < 4 and images.dtype.kind not in "OU"
    kinds = str | os.PathLike | bytes | bytearray | memoryview | Image.Image
    return isinstance(images, kinds) or hasattr(images, "read")
