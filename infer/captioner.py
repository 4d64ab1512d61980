"""Captioning from Python."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Self, overload

import numpy as np
from PIL import Image

from ..vision.images import Photograph, UnreadableImage
from .explain.explanation import Explanation
from .pipeline import Captioned, Pipeline


class Captioner:
    """Captions photographs, given as paths, bytes, open files, PIL images or uint8 arrays.

    captioner = Captioner.load("runs/han")
    captioner.caption(["cat.jpg", "dog.jpg"])
    """

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline

    @classmethod
    def load(cls, run: str | Path | Sequence[str | Path] | None = None, **options: Any) -> Self:
        """Takes a run or an export, several for an ensemble, or none for the newest.

        `options` are the flags of `cap caption`, such as `beam=1` or `device="cpu"`.
        """
        return cls(Pipeline.open(run, options))

    @overload
    def caption(self, photographs: Photograph) -> str: ...
    @overload
    def caption(self, photographs: Iterable[Photograph]) -> list[str]: ...
    def caption(self, photographs: Any) -> str | list[str]:
        """A caption for each photograph. One that cannot be read raises a `CapError` that gives its place."""
        captions = [result.captions[0].text for result in self._results(photographs)]
        return captions[0] if _is_one(photographs) else captions

    @overload
    def caption_with_confidence(self, photographs: Photograph) -> tuple[str, float]: ...
    @overload
    def caption_with_confidence(self, photographs: Iterable[Photograph]) -> list[tuple[str, float]]: ...
    def caption_with_confidence(self, photographs: Any) -> tuple[str, float] | list[tuple[str, float]]:
        """As `caption`, with the number from 0 to 1 that `cap caption --confidence` gives."""
        results = self._results(photographs, confidence=True)
        pairs = [(result.captions[0].text, result.confidences[0]) for result in results]
        return pairs[0] if _is_one(photographs) else pairs

    def candidates(self, photographs: Iterable[Photograph]) -> list[list[tuple[str, float]]]:
        """For each photograph, as many captions as `captions=N` asked for, with their scores, best first."""
        return [[(each.text, each.score) for each in result.captions] for result in self._results(photographs)]

    def explain(self, photograph: Photograph) -> Explanation:
        """The caption, and what the model attended to for each word."""
        explanation = next(self._results(photograph, explain=True)).explanation
        assert explanation
        return explanation

    def _results(self, photographs: Any, **wanted: bool) -> Iterator[Captioned]:
        one = _is_one(photographs)
        for place, result in enumerate(self._pipeline.stream([photographs] if one else photographs, **wanted)):
            if isinstance(result, UnreadableImage):
                raise result if one else UnreadableImage(f"{result.name} (photographs[{place}])", result.reason)
            yield result


def _is_one(photographs: object) -> bool:
    """Bytes, files and arrays are iterable too. An array of four dimensions is a batch, and one of paths a list."""
    if isinstance(photographs, np.ndarray):
        return photographs.ndim < 4 and photographs.dtype.kind not in "OU"
    kinds = str | os.PathLike | bytes | bytearray | memoryview | Image.Image
    return isinstance(photographs, kinds) or hasattr(photographs, "read")
