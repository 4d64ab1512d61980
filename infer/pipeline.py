"""Images to captions, with a run's folder and no store."""

import threading
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import islice, repeat
from pathlib import Path
from typing import Any, Self

import torch

from ..core.device import choose_device, seeded
from ..core.errors import require
from ..core.settings import refuse_unknown
from ..core.store.loader import Features
from ..models.context_text import Context
from ..trained.decoding import Caption, DecodeSettings
from ..trained.loading import ensemble_of, load_trained
from ..trained.run import Run, open_runs
from ..vision.backbones import Backbone
from ..vision.images import ImageSource, UnreadableImage
from .confidence import confidences
from .context import check_context, context_columns
from .explain.attention_trace import trace
from .explain.explanation import Explanation
from .features import FeatureExtractor, ImageInput, collate, stack_array
from .settings import CaptionSettings


@dataclass(frozen=True)
class CaptionResult:
    captions: list[Caption]  # best first
    explanation: Explanation | None = None
    confidences: Sequence[float] = ()  # one for each caption


class Pipeline:
    """The runs' networks and decoders, loaded once. Threads may call it at once, and take turns at the models."""

    def __init__(self, runs: Sequence[Run], settings: CaptionSettings, *, reuse_features: bool = False) -> None:
        """`FeatureExtractor` says what `reuse_features` does."""
        _check_runs(runs, settings)
        self.runs = runs
        self.settings = settings
        self.context_columns = context_columns(runs)
        self.device = choose_device(settings.device)
        with seeded(torch.device("cpu"), 0):  # building layers draws random numbers, which are the caller's
            self.extractor = FeatureExtractor(runs, settings, self.device, reuse=reuse_features)
            loading = settings.for_ensemble(runs, self.device)
            members = [load_trained(run, loading, self.device, self._backbone_of(run)) for run in runs]
        self.ensemble = ensemble_of(runs, members, settings, self.device)
        self._lock = threading.Lock()

    @classmethod
    def open(
        cls,
        runs: str | Path | Sequence[str | Path] | None,
        options: Mapping[str, Any],
        *,
        reuse_features: bool = False,
    ) -> Self:
        """Loads the runs, by default the newest, with a user's `options` over the first one's defaults."""
        refuse_unknown(options, CaptionSettings.names(), "Captioning")
        opened = open_runs(runs)
        settings = CaptionSettings.for_run(opened[0].config.training, options)
        return cls(opened, settings, reuse_features=reuse_features)

    def check_context(self, given: Mapping[Any, object]) -> dict[str, str]:
        """One image's values under the runs' own names. Refuses a name that no run reads."""
        return check_context(self.runs, given)

    def context_notes(self, contexts: Sequence[Context]) -> list[str]:
        """What the decoders will not read of these values, such as the end of an overlong one."""
        encoders = [member.context for member in self.ensemble.members if member.context]
        return list(dict.fromkeys(note for encoder in encoders for note in encoder.notes(contexts)))

    def stream(
        self,
        images: Iterable[ImageSource],
        settings: DecodeSettings | None = None,
        *,
        contexts: Iterable[Context] | None = None,
        explain: bool = False,
        confidence: bool = False,
        advance: Callable[[float], object] = lambda share: None,
    ) -> Generator[CaptionResult | UnreadableImage]:
        """A result for each image, in order. They are decoded in batches of `ensemble.batch_size(settings)`.

        `contexts` has one for each image, as `check_context` gives them.
        `advance` is told of each half of an image's work: its features, and its caption.
        """
        settings = settings or self.settings
        self.ensemble.check(settings)
        batch_size = self.ensemble.batch_size(settings)
        contexts = repeat({}) if contexts is None else iter(contexts)
        with closing(self.extractor.read(images, find_blank=confidence)) as inputs:
            while batch := self.extractor.extract(islice(inputs, batch_size), lambda: advance(0.5)):
                for image, context in zip(batch, islice(contexts, len(batch)), strict=True):
                    if isinstance(image, ImageInput):
                        image.context = context
                readable = [image for image in batch if isinstance(image, ImageInput)]
                results = iter(self.caption_batch(readable, settings, explain=explain) if readable else [])
                for image in batch:
                    result = image if isinstance(image, UnreadableImage) else next(results)
                    if confidence and isinstance(image, ImageInput) and isinstance(result, CaptionResult):
                        result = replace(result, confidences=self._confidences(image, result.captions, settings))
                    advance(0.5)
                    yield result

    def caption_batch(
        self, images: Sequence[ImageInput], settings: DecodeSettings, *, explain: bool = False
    ) -> list[CaptionResult]:
        """Decodes images whose features `extractor` has completed."""
        features = self._features(images)
        with self._lock:
            found = self.ensemble.decode(features, settings)
            if not explain:
                return [CaptionResult(captions) for captions in found]
            best = [captions[0] for captions in found]
            run = self.runs[0]
            names = ("count", "boxes", "labels") if "objects" in run.config.networks else ()
            objects = {name: stack_array(run, "objects", name, images) for name in names}
            return list(map(CaptionResult, found, trace(self.ensemble, run, features[0], best, objects)))

    def _features(self, images: Sequence[ImageInput]) -> list[Features]:
        """What each run's decoder reads."""
        features = []
        for run, member in zip(self.runs, self.ensemble.members, strict=True):
            context = member.context and member.context(image.context for image in images)
            features.append(replace(collate(run, images), context=context).to(self.device))
        return features

    def _confidences(self, image: ImageInput, captions: Sequence[Caption], settings: DecodeSettings) -> list[float]:
        if image.blank:
            return [0.0] * len(captions)
        features = self._features([image])
        with self._lock:
            return confidences(self.ensemble, features, captions, settings.max_words)

    def _backbone_of(self, run: Run) -> Backbone | None:
        """The published backbone, if the run holds a tuned copy of it."""
        if not run.config.training.finetune:
            return None
        backbone = self.extractor.networks[run.config.networks["grid"].fingerprint()]
        assert isinstance(backbone, Backbone)
        return backbone


def _check_runs(runs: Sequence[Run], settings: CaptionSettings) -> None:
    """The quick refusals, which come before any network is loaded."""
    for run in runs:
        run.decoder_class(settings.decoder)
        run.weights_path(settings.phase)
    kinds = {kind for run in runs for kind in run.config.networks}
    require(
        "grid" in kinds or not settings.weights,
        f"--weights {settings.weights}: {runs[0].folder} uses no backbone. Leave the flag out.",
    )
    require(
        "objects" in kinds or not settings.detector_weights,
        f"--detector-weights {settings.detector_weights}: {runs[0].folder} uses no detector. Leave the flag out.",
    )
