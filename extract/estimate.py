"""What an extraction will cost, told before any network is loaded."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from ..core.console import Progress, duration, notice
from ..core.device import has_native_bfloat16
from ..core.errors import short_list
from ..core.limits import free_space, require_space
from ..core.prefetch import cores
from ..core.store import codecs
from ..core.store.index import SPLITS
from ..core.store.index_file import shard_folder
from ..dataset.dataset import Dataset
from ..models.derived.concepts import EMBEDDING
from ..vision.backbones import estimate_backbone
from ..vision.batching import PreparedImage, prepare, to_float16
from ..vision.detectors import estimate_detector
from ..vision.images import check_image
from ..vision.networks import Network, NetworkCost
from .settings import PRESETS, ExtractSettings
from .shards.checksums import Checksums, shared_between_splits
from .shards.plan import STORE_FILE, slug

# Rough rates of one core on convolutions, with and without native bfloat16. They only decide on a warning.
_GFLOP_A_SECOND = {True: 150, False: 40}
_LONG = 1.5 * 3600
_BEST_COMPRESSION = 0.1
_SAMPLES = 4
SPACE_REMEDY = "Make room, choose another --out, or keep less with --grid, --objects or --preset laptop."


def estimates(settings: ExtractSettings) -> dict[str, NetworkCost]:
    """Each network's cost for a photograph. This also checks their settings."""
    found = {settings.backbone: estimate_backbone(settings.backbone, settings.image_size, settings.grid)}
    if settings.detector != "none":
        found[settings.detector] = estimate_detector(settings.detector, settings.detector_size, settings.objects)
    return found


def concept_bytes(settings: ExtractSettings) -> int:
    return settings.concepts * (2 * EMBEDDING + 8)


def refuse_hopeless(path: Path, dataset: Dataset, settings: ExtractSettings, device: torch.device) -> None:
    """Refuses a disk that even the best compression would fill, and warns of hours on a CPU."""
    folder = shard_folder(path)
    begun = {match["set"] for file in folder.glob("*.h5") if (match := STORE_FILE.match(file.name))}
    new = [cost for model, cost in estimates(settings).items() if slug(model) not in begun]
    kept = 1 if settings.compress == "none" else _BEST_COMPRESSION
    least = len(dataset.images) * kept * sum(cost.bytes_per_image for cost in new if cost.exact)
    require_space(folder, least, "extracting", SPACE_REMEDY)
    if warning := slowness(new, len(dataset.images), settings, device):
        notice(warning)


def slowness(costs: Sequence[NetworkCost], images: int, settings: ExtractSettings, device: torch.device) -> str | None:
    rate = cores() * _GFLOP_A_SECOND[settings.precision in ("auto", "bf16") and has_native_bfloat16(device)]
    seconds = images * sum(cost.gflop_per_image for cost in costs) / rate
    if device.type != "cpu" or seconds < _LONG:
        return None
    small = any(preset.items() <= asdict(settings).items() for preset in PRESETS.values())
    remedy = "`--detector none` is quicker" if small else "`--preset laptop` takes a small backbone and detector"
    return f"On this CPU, extraction will take hours: very roughly {duration(seconds)}. {remedy}."


def stored_bytes(network: Network, paths: Sequence[Path], compression: str) -> float:
    """What an image takes on disk, measured on a few of `paths`: compression depends on the weights."""
    sizes = []
    for path in paths[:: max(1, len(paths) // _SAMPLES)][:_SAMPLES]:
        if isinstance(photograph := prepare(str(path), path, [network]), PreparedImage):
            arrays = to_float16(network.extract(photograph.pixels[0][None], [photograph.size]), [str(path)])
            sizes.append(sum(len(codecs.compress(each, compression) or each.tobytes()) for each in arrays.values()))
    return sum(sizes) / max(len(sizes), 1)


def duplicates_notice(dataset: Dataset, checksums: dict[str, str]) -> str | None:
    groups = shared_between_splits(dataset.images, checksums)
    named = short_list(" = ".join(f"{image.file} ({image.split})" for image in group[:3]) for group in groups)
    return f"Identical photographs lie in different splits, which flatters the scores: {named}." if groups else None


def survey(path: Path, dataset: Dataset, settings: ExtractSettings, device: torch.device) -> dict[str, Any]:
    """What `cap extract --dry-run` reports. It writes nothing."""
    costs, skipped = estimates(settings), {image.file: image.reason for image in dataset.skipped}
    with Progress("reading headers", len(dataset.images)) as progress:
        for image in dataset.images:
            if reason := check_image(dataset.root / image.file):
                skipped[image.file] = reason
            progress.advance()
    images = [image for image in dataset.images if image.file not in skipped]
    checksums = Checksums(shard_folder(path)).of(dataset.root, [image.file for image in dataset.images])
    warnings = duplicates_notice(dataset, checksums), slowness(list(costs.values()), len(images), settings, device)
    splits = Counter(image.split for image in images)
    return {
        "store": str(path),
        "photographs": str(dataset.root),
        "annotations": [str(source) for source in dataset.sources],
        "images": len(images),
        "captions": sum(len(image.captions) for image in images),
        "splits": {name: splits[name] for name in SPLITS if splits[name]},
        "skipped": [{"file": file, "reason": reason} for file, reason in skipped.items()],
        "bytes": len(images) * (sum(cost.bytes_per_image for cost in costs.values()) + concept_bytes(settings)),
        "exact": all(cost.exact for cost in costs.values()),
        "free": free_space(shard_folder(path)),
        "notices": [*dataset.notices, *filter(None, warnings)],
    }
