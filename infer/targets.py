"""The images that `cap caption` was given."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from ..core.errors import require, short_list
from ..core.outputs import is_own
from ..core.settings import parse_part
from ..dataset.folders import list_images
from ..dataset.names import coco_id
from ..dataset.packed import image_exists, is_packed, stat_image


@dataclass(frozen=True, slots=True)
class Target:
    path: str
    id: int | str  # in a COCO results file

    def stamp(self) -> list[object]:
        """Changes when the image does."""
        try:
            status = stat_image(self.path)
        except OSError:
            return [self.path]
        return [self.path, status.st_size, status.st_mtime_ns]


def find_targets(sources: Sequence[Path], part: str | None = None, explain: Path | None = None) -> list[Target]:
    """The files, and the images in folders, tars and Parquet files, each once, but no attention pictures."""
    index, count = parse_part(part)
    found: dict[str, Target] = {}
    pictures = explain and os.path.abspath(explain)
    for source in sources:
        holds_many = source.is_dir() or is_packed(source)
        for name in list_images(source) if holds_many else [source.name]:
            path = source / name if holds_many else source
            absolute = os.path.abspath(path)
            number = coco_id(PurePosixPath(name).name)
            if not (os.path.dirname(absolute) == pictures and is_own(path)):
                found.setdefault(absolute, Target(str(path), name if number is None else number))
    require(any(map(image_exists, found)), f"{short_list(sources)}: no images there. Check the path.")
    targets = list(found.values())
    if len({target.id for target in targets}) < len(targets):
        targets = [Target(target.path, Path(target.path).as_posix()) for target in targets]
    return targets[index::count]
