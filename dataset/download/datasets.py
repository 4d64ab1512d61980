"""The public data sets that `cap download` fetches."""

import json
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from ...core.console import notice, size
from ...core.errors import CapError, require, require_choice, short_list
from ...core.files import locked, write_json
from .archives import DamagedArchive, unpack
from .transfer import download

_RECEIPTS = ".downloaded"  # a folder with, for each unpacked archive, the list of its files


@dataclass(frozen=True)
class _Archive:
    base: str
    name: str
    packed: int  # bytes
    members: tuple[str, ...]  # patterns, each of which must match something

    @property
    def has_images(self) -> bool:
        return self.members[0].endswith(".jpg")


_COCO = "http://images.cocodataset.org/zips"  # COCO's own address; the checksums stand in for TLS
_KARPATHY = "https://cs.stanford.edu/people/karpathy/deepimagesent"
_FLICKR8K = "https://github.com/jbrownlee/Datasets/releases/download/Flickr8k"
_FLICKR8K_TEXTS = ("Flickr8k.token.txt", *(f"Flickr_8k.{split}Images.txt" for split in ("train", "dev", "test")))

# Captions come first, so that a wrong address or folder shows within seconds.
_DATASETS = {
    "coco": (
        _Archive(_KARPATHY, "caption_datasets.zip", 36_745_453, ("dataset_coco.json",)),
        _Archive(_COCO, "train2014.zip", 13_510_573_713, ("train2014/*.jpg",)),
        _Archive(_COCO, "val2014.zip", 6_645_013_297, ("val2014/*.jpg",)),
    ),
    "flickr8k": (
        _Archive(_FLICKR8K, "Flickr8k_text.zip", 2_340_801, _FLICKR8K_TEXTS),
        _Archive(_FLICKR8K, "Flickr8k_Dataset.zip", 1_115_419_746, ("Flicker8k_Dataset/*.jpg",)),  # sic
    ),
}
# As TensorFlow Datasets records them. Flickr8k's archives, of which several copies circulate, rest on their own CRCs.
_SHA256 = {
    "caption_datasets.zip": "4cfd70132527b80933105e5829dc9034eaab9573482e2e680abbab6130244817",
    "train2014.zip": "ede4087e640bddba550e090eae701092534b554b42b05ac33f0300b984b31775",
    "val2014.zip": "fe9be816052049c34717e077d9e34aa60814a55679f804cd043e3cbee3b9fde0",
}


def download_dataset(
    name: str, out: Path | None = None, *, splits_only: bool = False, mirror: str | None = None
) -> Path:
    """Fetches and unpacks whatever `out` (by default `data/<name>`) still lacks, and returns that folder."""
    require_choice("cap download", name, _DATASETS)
    folder = out or Path("data") / name
    wanted = [archive for archive in _DATASETS[name] if not (splits_only and archive.has_images)]
    refusal = f"{folder}: another `cap download` is filling it. Wait for that one to end."
    if not all(_is_unpacked(archive, folder) for archive in wanted):
        with locked(folder / _RECEIPTS / "lock", refusal):
            missing = [archive for archive in wanted if not _is_unpacked(archive, folder)]
            for archive in missing:
                _fetch(archive, folder, (mirror or archive.base).rstrip("/"))
    return folder


def _receipt(archive: _Archive, folder: Path) -> Path:
    return folder / _RECEIPTS / f"{archive.name}.files"


def _is_unpacked(archive: _Archive, folder: Path) -> bool:
    try:
        return all((folder / name).stat().st_size for name in json.loads(_receipt(archive, folder).read_bytes()))
    except (OSError, ValueError, TypeError):
        return False


def _fetch(archive: _Archive, folder: Path, base: str) -> None:
    url = f"{base}/{archive.name}"
    path = folder / archive.name
    was_there = path.exists()
    notice(f"Using {path}" if was_there else f"Fetching {url} ({size(archive.packed)})")
    download(url, path, sha256=_SHA256.get(archive.name))
    try:
        files = unpack(path, folder, members=lambda name: any(fnmatchcase(name, kind) for kind in archive.members))
    except DamagedArchive as error:
        if was_there:
            raise
        path.unlink()
        raise CapError(f"{url}: what arrived is no whole zip archive. Try again, or use another --mirror.") from error
    names = [file.relative_to(folder).as_posix() for file in files]
    absent = [kind for kind in archive.members if not any(fnmatchcase(name, kind) for name in names)]
    require(
        not absent, f"{path}: holds no {short_list(absent)}. Delete it and fetch the original, or use another --mirror."
    )
    write_json(_receipt(archive, folder), names)
    try:
        path.unlink()
    except OSError as error:
        notice(f"{path}: is unpacked, but cannot be removed ({error.strerror}). Delete it to make room.")
