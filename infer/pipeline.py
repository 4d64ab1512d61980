"""Photographs to captions, with a run's folder and no store."""

from collections import defaultdict
from collections.abc import Generator, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch

from ..core.device import choose_device, seeded
from ..core.errors import require
from ..core.prefetch import prefetched
from ..core.settings import refuse_unknown, setting
from ..core.store.loader import SOURCES, Features
from ..native.int8 import choose_inference_precision
from ..text.cider import Cider
from ..trained.decoding import Caption
from ..trained.loading import RunSettings, ensemble_of, load_trained
from ..trained.run import Run, open_runs
from ..vision.backbones import Backbone
from ..vision.batching import Batcher, Photograph, PreparedImage, decoding_threads, prepare
from ..vision.images import UnreadableImage
from ..vision.networks import Network
from ..vision.recorded_network import load_network
from .confidence import Confidence, empty_pictures, is_blank
from .explain.attention_trace import trace
from .explain.explanation import Explanation

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True, kw_only=True)
class CaptionSettings(RunSettings):
    detector_weights: Path | None = setting(None, "The detector's weights, if they are not where they were.")


@dataclass(frozen=True)
class Captioned:
    captions: list[Caption]  # best first
    explanation: Explanation | None = None
    confidences: Sequence[float] = ()  # one for each caption


class Pipeline:
    """The runs' networks and decoders, loaded once."""

    def __init__(self, runs: Sequence[Run], settings: CaptionSettings) -> None:
        self.runs, self.settings, device = runs, settings, choose_device(settings.device)
        self._networks: dict[str, Network] = {}  # by their provenance, so an ensemble shares them
        self._frozen: set[str] = set()  # those whose features some run reads
        self._tuned: set[str] = set()  # those that some run holds a copy of, which reads the pixels
        members = []
        for run in runs:
            run.decoder_class(settings.decoder)  # the quick refusals come before any network is loaded
            run.weights_path(settings.phase)
            networks = {kind: self._network(run, kind, device) for kind in run.config.networks}
            grid = networks.get("grid")
            members.append(load_trained(run, settings, device, grid if isinstance(grid, Backbone) else None))
        self._ensemble = ensemble_of(runs, members, settings, device)

    @classmethod
    def open(cls, runs: str | Path | Sequence[str | Path] | None, options: Mapping[str, Any]) -> Self:
        refuse_unknown(options, CaptionSettings.names(), "Captioning")
        opened = open_runs(runs)
        with seeded(torch.device("cpu"), 0):  # building layers draws random numbers, which are the caller's
            return cls(opened, CaptionSettings.for_run(opened[0].config.training, options))

    @property
    def chunk_size(self) -> int:
        return self._ensemble.batch_size(self.settings)

    def stream(
        self, photographs: Iterable[Photograph], *, explain: bool = False, confidence: bool = False
    ) -> Generator[Captioned | UnreadableImage]:
        """A result for each photograph, in order. It depends only on those in the same chunk of `chunk_size`."""
        networks = list(self._networks.values())
        threads, ahead = decoding_threads(networks)

        def prepared(source: Photograph) -> PreparedImage | UnreadableImage:
            return prepare(str(source) if isinstance(source, str | Path) else "the image", source, networks)

        with closing(prefetched(prepared, photographs, threads=threads, ahead=ahead)) as decoded:
            while results := self._chunk(islice(decoded, self.chunk_size), explain, confidence):
                yield from results

    def _chunk(
        self, photographs: Iterable[PreparedImage | UnreadableImage], explain: bool, confidence: bool
    ) -> list[Captioned | UnreadableImage]:
        blank: list[bool] = []  # for each readable photograph

        def noted(photograph: PreparedImage | UnreadableImage) -> PreparedImage | UnreadableImage:
            if confidence and isinstance(photograph, PreparedImage):
                blank.append(is_blank(photograph.pixels[0]))
            return photograph

        arrays, failures = self._extract(map(noted, photographs))
        results: list[Captioned | UnreadableImage] = []
        if arrays:
            features = [self._features(run, arrays) for run in self.runs]
            found = self._ensemble.decode(features, self.settings)
            explained = [None] * len(found)
            if explain:
                best, objects = [captions[0] for captions in found], _by_kind(self.runs[0], arrays).get("objects", {})
                explained = trace(self._ensemble, self.runs[0], features[0], best, objects)
            for row, (captions, explanation) in enumerate(zip(found, explained, strict=True)):
                confidences: Sequence[float] = ()
                if confidence:
                    image = [each.select(slice(row, row + 1)) for each in features]
                    confidences = [0.0] * len(captions) if blank[row] else self._confidence(image, captions)
                results.append(Captioned(captions, explanation, confidences))
        for place, failure in failures.items():
            results.insert(place, failure)
        return results

    @cached_property
    def _confidence(self) -> Confidence:
        networks = list(self._networks.values())
        arrays, _ = self._extract(prepare("an empty picture", each, networks) for each in empty_pictures())
        frequencies = Cider.from_arrays(**self.runs[0].references(), end=self._ensemble.tokenizer.special.end)
        empty = [self._features(run, arrays) for run in self.runs]
        return Confidence(self._ensemble, frequencies, self.settings.max_words, empty)

    def _extract(
        self, photographs: Iterable[PreparedImage | UnreadableImage]
    ) -> tuple[dict[str, Arrays], dict[int, UnreadableImage]]:
        """Each network's arrays for the readable photographs, rounded as a store would; and the others' places."""
        rows: dict[str, dict[int, Arrays]] = defaultdict(lambda: defaultdict(dict))  # by network, then by place

        def deliver(key: str, places: list[int], arrays: Arrays) -> None:
            for row, place in enumerate(places):
                rows[key][place] |= {name: values[row] for name, values in arrays.items()}

        keys = list(self._networks)
        batchers = [Batcher(self._networks[key], keys.index(key), partial(deliver, key)) for key in self._frozen]
        failures: dict[int, UnreadableImage] = {}
        for place, photograph in enumerate(photographs):
            if isinstance(photograph, UnreadableImage):
                failures[place] = photograph
                continue
            for key in self._tuned:
                rows[key][place]["pixels"] = photograph.pixels[keys.index(key)].numpy()
            for batcher in batchers:
                batcher.add(place, photograph)
        for batcher in batchers:
            batcher.flush()
        return {key: _stack(found) for key, found in rows.items()}, failures

    def _features(self, run: Run, arrays: dict[str, Arrays]) -> Features:
        by_kind = _by_kind(run, arrays)
        tensors = {name: torch.from_numpy(by_kind[kind][array]) for name, (kind, array) in sources_of(run).items()}
        return Features(**tensors).to(self._ensemble.device)

    def _network(self, run: Run, kind: str, device: torch.device) -> Network:
        key = run.config.networks[kind].fingerprint()
        if key not in self._networks:
            self._networks[key] = network_of(run, kind, self.settings, device)
        users = self._tuned if kind == "grid" and run.config.training.finetune else self._frozen
        users.add(key)
        return self._networks[key]


def network_of(run: Run, kind: str, settings: CaptionSettings, device: torch.device) -> Network:
    """The backbone (`grid`) or the detector (`objects`) that a run was trained on."""
    provenance = run.config.networks[kind]
    require(
        not provenance.imported,
        f"{run.folder}: was trained on imported object features ({provenance.imported}). cap does not have the "
        "detector that made them, so it cannot caption new photographs. Import their features and use "
        "`cap eval --predictions`, or train on features from `cap extract`.",
    )
    given = settings.weights if kind == "grid" else settings.detector_weights
    precision = choose_inference_precision("int8", device) if settings.precision == "int8" else None
    return load_network(provenance, weights=given or run.origin(kind), device=device, precision=precision)


def sources_of(run: Run) -> dict[str, tuple[str, str]]:
    """For each field of `Features` that the run must be given, the kind of network and its array."""
    sources = {name: SOURCES[name] for name in sorted(run.config.fields)}
    if not run.config.training.finetune:
        return sources
    return {name: source for name, source in sources.items() if source[0] != "grid"} | {"pixels": ("grid", "pixels")}


def _by_kind(run: Run, arrays: dict[str, Arrays]) -> dict[str, Arrays]:
    return {kind: arrays[provenance.fingerprint()] for kind, provenance in run.config.networks.items()}


def _stack(rows: dict[int, Arrays]) -> Arrays:
    ordered = [rows[place] for place in sorted(rows)]
    return {name: np.stack([row[name] for row in ordered]) for name in ordered[0]}
