"""The disk that an extraction will need."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..core.limits import require_space
from ..core.store import codecs
from ..core.store.index import FeatureSet
from ..models.derived.concepts import EMBEDDING
from ..vision.batching import PreparedImage, prepare, to_float16
from ..vision.networks import Network
from .sets import NetworkChoice
from .shards.plan import STORE_FILE, slug

_BEST_COMPRESSION = 0.1
_SAMPLES = 4
SPACE_REMEDY = "Make room, or keep less with `cap extract --grid`, `cap extract --objects` or a smaller backbone."


def concept_bytes(concepts: int) -> int:
    """Of one image."""
    return concepts * (2 * EMBEDDING + 8)


def uncompressed_bytes(features: FeatureSet) -> int:
    """Of one image."""
    return sum(math.prod(shape) * np.dtype(dtype).itemsize for shape, dtype in features.arrays.values())


def refuse_hopeless(folder: Path, choices: Sequence[NetworkChoice], images: int, compression: str) -> None:
    """Refuses, before any network is loaded, a disk that even the best compression would fill."""
    begun = {match["set"] for file in folder.glob("*.h5") if (match := STORE_FILE.match(file.name))}
    costs = {slug(str(choice.model)): choice.estimate() for choice in choices}
    new_bytes = sum(cost.bytes_per_image for name, cost in costs.items() if cost.exact and name not in begun)
    kept = 1 if compression == "none" else _BEST_COMPRESSION
    require_space(folder, images * kept * new_bytes, "extracting", SPACE_REMEDY)


def measure_stored_bytes(network: Network, paths: Sequence[Path], compression: str) -> float:
    """What an image takes on disk, measured on a few of `paths`: compression depends on the weights."""
    sizes = []
    for path in paths[:: max(1, len(paths) // _SAMPLES)][:_SAMPLES]:
        if isinstance(image := prepare(str(path), path, [network]), PreparedImage):
            arrays = to_float16(network.extract(image.pixels[0][None], [image.size]), [str(path)])
            sizes.append(sum(len(codecs.compress(array, compression) or array.tobytes()) for array in arrays.values()))
    return sum(sizes) / max(len(sizes), 1)
