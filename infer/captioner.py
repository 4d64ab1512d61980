"""Captioning from Python."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self, overload

import numpy as np
from PIL import Image

from ..core.errors import require
from ..core.settings import refuse_unknown
from ..trained.decoding import DecodeSettings
from ..vision.images import ImageSource, UnreadableImage
from .explain.explanation import Explanation
from .pipeline import CaptionResult, Pipeline


class Captioner:
    """Captions images, given as paths, bytes, open files, PIL images or uint8 arrays. Threads may share one.

    captioner = Captioner.load("runs/han")
    captioner.caption(["cat.jpg", "dog.jpg"], beam=5)

    Each method takes the decoding flags of `cap caption`, which then hold for that call alone.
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
    def caption(self, images: ImageSource, **decoding: Any) -> str: ...
    @overload
    def caption(self, images: Iterable[ImageSource], **decoding: Any) -> list[str]: ...
    def caption(self, images: Any, **decoding: Any) -> str | list[str]:
        """A caption for each image. One that cannot be read raises a `CapError` that gives its place."""
        _refuse_several(decoding)
        captions = [result.captions[0].text for result in self._results(images, decoding)]
        return captions[0] if _is_one(images) else captions

    @overload
    def caption_with_confidence(self, images: ImageSource, **decoding: Any) -> tuple[str, float]: ...
    @overload
    def caption_with_confidence(self, images: Iterable[ImageSource], **decoding: Any) -> list[tuple[str, float]]: ...
    def caption_with_confidence(self, images: Any, **decoding: Any) -> tuple[str, float] | list[tuple[str, float]]:
        """As `caption`, with the number from 0 to 1 that `cap caption --confidence` gives."""
        _refuse_several(decoding)
        results = self._results(images, decoding, confidence=True)
        pairs = [(result.captions[0].text, result.confidences[0]) for result in results]
        return pairs[0] if _is_one(images) else pairs

    def candidates(self, images: Iterable[ImageSource], **decoding: Any) -> list[list[tuple[str, float]]]:
        """For each image, as many captions as `captions=N` asks for, with their scores, best first."""
        results = self._results(images, decoding)
        return [[(caption.text, caption.score) for caption in result.captions] for result in results]

    def explain(self, image: ImageSource, **decoding: Any) -> Explanation:
        """The caption, and what the model attended to for each word."""
        _refuse_several(decoding)
        require(_is_one(image), "Captioner.explain takes one image. Call it for each.")
        (result,) = self._results(image, decoding, explain=True)
        assert result.explanation
        return result.explanation

    def _results(
        self, images: Any, decoding: Mapping[str, Any], *, explain: bool = False, confidence: bool = False
    ) -> Iterator[CaptionResult]:
        settings = self._settings(decoding)
        one = _is_one(images)
        results = self._pipeline.stream([images] if one else images, settings, explain=explain, confidence=confidence)
        for place, result in enumerate(results):
            if isinstance(result, UnreadableImage):
                raise result if one else UnreadableImage(f"{result.name} (images[{place}])", result.reason)
            yield result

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
