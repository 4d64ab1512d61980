"""Images to the features that runs read, as `cap extract` would have stored them."""

import threading
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
import torch

from ..core.errors import require
from ..core.prefetch import prefetched
from ..core.store.index import image_checksum
from ..core.store.loader import SOURCES, Features
from ..dataset.packed import open_image
from ..models.context_text import Context
from ..native.int8 import choose_inference_precision, computing_precision
from ..trained.run import Run
from ..vision.batching import Batcher, PreparedImage, decoding_threads
from ..vision.images import ImageSource, UnreadableImage, load_image
from ..vision.networks import Network
from ..vision.recorded_network import load_network
from .confidence import is_blank
from .known_features import Arrays, KnownFeatures, open_stores
from .settings import CaptionSettings

_LARGEST_KNOWN_FILE = 64 << 20  # bytes; a larger file is not read into memory for its checksum


@dataclass
class ImageInput:
    """One image on its way to the decoders. Networks are known by the fingerprint of their provenance."""

    checksum: str = ""  # of its file, where features are reused
    content: bytes = b""  # that file, until it has been decoded
    arrays: dict[str, Arrays] = field(default_factory=dict)  # by network
    waiting: dict[str, PreparedImage] = field(default_factory=dict)  # for the networks that have yet to see it
    blank: bool = False
    context: Context = field(default_factory=dict)  # as `Pipeline.check_context` gives it


class FeatureExtractor:
    """The runs' backbones and detectors. An ensemble shares those that are the same. Threads may use it at once.

    With `reuse`, an image file's features come from a run's store or the feature cache where they can, new ones go
    into that cache, and the networks are loaded only once an image needs them.
    """

    def __init__(self, runs: Sequence[Run], settings: CaptionSettings, device: torch.device, *, reuse: bool) -> None:
        self._settings = settings
        self._device = device
        self._lock = threading.Lock()
        self._users: dict[str, tuple[Run, str]] = {}  # for each network, a run that uses it, and as which kind
        self._frozen: set[str] = set()  # the networks whose features some run reads
        self._tuned: set[str] = set()  # those that some run holds a copy of, which reads the pixels
        for run in runs:
            for kind, provenance in run.config.networks.items():
                self._users.setdefault(provenance.fingerprint(), (run, kind))
                tuned = kind == "grid" and run.config.training.finetune
                (self._tuned if tuned else self._frozen).add(provenance.fingerprint())

        provenances = {key: run.config.networks[kind] for key, (run, kind) in self._users.items()}
        stores = open_stores(runs) if reuse else []
        self._known = {key: KnownFeatures(provenances[key], stores) for key in self._frozen if reuse}
        self.networks: dict[str, Network] = {}
        # Weights that the user named are checked, and imported features are refused, before any work.
        imported = any(provenance.imported for provenance in provenances.values())
        if not reuse or self._tuned or imported or settings.weights or settings.detector_weights:
            self._load_networks()

    def read(self, images: Iterable[ImageSource], *, find_blank: bool) -> Generator[ImageInput | UnreadableImage]:
        """Looks the images up, or decodes and resizes them, a few ahead of the caller."""
        images = iter(images)
        if not self.networks:
            for source in images:
                image = self._look_up(source)
                if image.arrays.keys() < self._frozen:
                    self._load_networks()
                    images = chain([source], images)
                    break
                yield self._prepare(image, source, find_blank)
            else:
                return

        def read_one(source: ImageSource) -> ImageInput | UnreadableImage:
            return self._prepare(self._look_up(source), source, find_blank)

        threads, ahead = decoding_threads(list(self.networks.values()))
        yield from prefetched(read_one, images, threads=threads, ahead=ahead)

    def extract(
        self, images: Iterable[ImageInput | UnreadableImage], advance: Callable[[], object]
    ) -> list[ImageInput | UnreadableImage]:
        """Completes each image's `arrays`. Calls `advance` for each image that it takes."""
        taken: list[ImageInput | UnreadableImage] = []
        batchers: dict[str, Batcher] = {}
        for place, image in enumerate(images):
            taken.append(image)
            while isinstance(image, ImageInput) and image.waiting:
                key, prepared = image.waiting.popitem()
                if key not in batchers:
                    batchers[key] = Batcher(self.networks[key], 0, partial(self._keep, key, taken))
                with self._lock:
                    batchers[key].add(place, prepared)
            advance()
        with self._lock:
            for batcher in batchers.values():
                batcher.flush()
        return taken

    def _load_networks(self) -> None:
        self.networks = {
            key: network_of(run, kind, self._settings, self._device) for key, (run, kind) in self._users.items()
        }

    def _look_up(self, source: ImageSource) -> ImageInput:
        image = ImageInput()
        if self._known and isinstance(source, str | Path):
            with suppress(OSError), open_image(source) as file:  # decoding will say what is wrong
                image.content = file.read(_LARGEST_KNOWN_FILE)
        if len(image.content) in (0, _LARGEST_KNOWN_FILE):
            return ImageInput()
        image.checksum = image_checksum(image.content)
        for key, known in self._known.items():
            if arrays := known.get(image.checksum):
                image.arrays[key] = arrays
        return image

    def _prepare(self, image: ImageInput, source: ImageSource, find_blank: bool) -> ImageInput | UnreadableImage:
        """Decodes and resizes the image, unless all that is needed of it is known."""
        name = str(source) if isinstance(source, str | Path) else "The image"
        content = image.content
        image.content = b""
        missing = self._frozen - image.arrays.keys()
        if not (missing or self._tuned or find_blank):
            return image
        try:
            decoded = load_image(content or source)  # the very bytes that the checksum is of
        except UnreadableImage as error:
            return UnreadableImage(name, error.reason)
        image.blank = find_blank and is_blank(decoded)
        for key in missing | self._tuned:
            pixels = self.networks[key].prepare(decoded)
            if key in missing:
                image.waiting[key] = PreparedImage(name, decoded.size, [pixels])
            if key in self._tuned:
                image.arrays.setdefault(key, {})["pixels"] = pixels.numpy()
        return image

    def _keep(self, key: str, images: list[ImageInput | UnreadableImage], places: list[int], batch: Arrays) -> None:
        """Hands a batch's features to its images, and to the cache if they are exactly what a store would hold."""
        recorded = self.networks[key].provenance.precision
        asked = "int8" if self._settings.precision == "int8" else recorded
        exact = asked == recorded == computing_precision(recorded, self._device)
        for row, place in enumerate(places):
            image = images[place]
            assert isinstance(image, ImageInput)
            arrays = {name: values[row] for name, values in batch.items()}
            image.arrays.setdefault(key, {}).update(arrays)
            if exact and image.checksum:
                self._known[key].cache.put(image.checksum, arrays)


def network_of(run: Run, kind: str, settings: CaptionSettings, device: torch.device) -> Network:
    """The backbone (`grid`) or the detector (`objects`) that a run was trained on."""
    provenance = run.config.networks[kind]
    require(
        not provenance.imported,
        f"{run.folder}: was trained on imported object features ({provenance.imported}). cap does not have the "
        "detector that made them, so it cannot caption new images. Import their features and use "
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


def stack_array(run: Run, kind: str, array: str, images: Sequence[ImageInput]) -> np.ndarray:
    """[images, ...]: one array of the run's network of this kind."""
    key = run.config.networks[kind].fingerprint()
    return np.stack([image.arrays[key][array] for image in images])


def collate(run: Run, images: Sequence[ImageInput]) -> Features:
    """What the run's decoder reads of the images."""
    arrays = {name: stack_array(run, kind, array, images) for name, (kind, array) in sources_of(run).items()}
    return Features(**{name: torch.from_numpy(values) for name, values in arrays.items()})
