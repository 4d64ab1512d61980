"""Captioning from Python."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Self, overload

from PIL import Image

from ..vision.batching import Photograph
from ..vision.images import UnreadableImage
from .explain.explanation import Explanation
from .pipeline import Captioned, Pipeline


class Captioner:
    """Captions photographs, given as paths, bytes or PIL images.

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
    def caption(self, photographs: Photograph | Iterable[Photograph]) -> str | list[str]:
        """A caption for each photograph. One that cannot be read raises a `CapError`."""
        if isinstance(photographs, str | Path | bytes | Image.Image):
            return self.caption([photographs])[0]
        return [found[0][0] for found in self.candidates(photographs)]

    def candidates(self, photographs: Iterable[Photograph]) -> list[list[tuple[str, float]]]:
        """For each photograph, as many captions as `captions=N` asked for, with their scores, best first."""
        return [
            [(each.text, each.score) for each in _sure(result).captions]
            for result in self._pipeline.stream(photographs)
        ]

    def explain(self, photograph: Photograph) -> Explanation:
        """The caption, and what the model attended to for each word."""
        explanation = _sure(next(self._pipeline.stream([photograph], explain=True))).explanation
        assert explanation
        return explanation


def _sure(result: Captioned | UnreadableImage) -> Captioned:
    if isinstance(result, UnreadableImage):
        raise result
    return result
