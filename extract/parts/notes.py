"""What parts leave for the last of them: the images that they read, and that they have ended.

Nothing in it depends on where a machine has the images, and it is cleared when the index is written.
"""

import json
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ...core.files import write_bytes
from ...core.store.index import Source
from ...core.store.records import ImageRecord
from ..contents.fingerprints import Fingerprint, Fingerprints


class PartNotes:
    def __init__(self, shard_folder: Path) -> None:
        self.folder = shard_folder / "parts"

    def write_images(self, process: str, shards: Mapping[int, Mapping[ImageRecord, Fingerprint]]) -> None:
        """Notes the images of one process's shards."""

        def as_row(image: ImageRecord, found: Fingerprint) -> list[Any]:
            return [image.source, image.file, found.checksum, found.signature.hex(), found.stamp]

        rows = [[number, [as_row(*pair) for pair in images.items()]] for number, images in shards.items()]
        write_bytes(self.folder / f"images-{process}.json", json.dumps(rows).encode())

    def teach(self, fingerprints: Fingerprints, sources: Sequence[Source], process: str = "*") -> None:
        """Hands on what one process, or all, found in the files that lie under `sources` on this machine."""
        roots = {number: Path(source.root or "") for number, source in enumerate(sources)}
        for _, rows in self._read_images(process):
            for source, file, checksum, signature, stamp in rows:
                if source in roots:
                    fingerprint = Fingerprint(checksum, bytes.fromhex(signature), stamp=stamp)
                    fingerprints.learn(roots[source] / file, fingerprint)

    def shards(self) -> list[tuple[int, list[ImageRecord]]]:
        """The number and the images of each shard that a part has planned."""
        return [
            (number, [ImageRecord(source=source, file=file, checksum=checksum) for source, file, checksum, *_ in rows])
            for number, rows in self._read_images("*")
        ]

    def reopen(self, part: int) -> None:
        """The index must wait for this part, even if it has ended before. Call it under the index's lock."""
        for path in self.folder.glob(f"done-{part}-*"):
            path.unlink()

    def close(self, part: int, parts: int, task: str) -> list[int]:
        """Notes that `part` has done `task`, and returns those that have not. Call it under the index's lock."""
        write_bytes(self.folder / f"done-{part}-{task}", b"")
        names = {path.name for path in self.folder.iterdir()}
        return [other for other in range(parts) if f"done-{other}-{task}" not in names]

    def clear(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    def _read_images(self, process: str) -> Iterator[Any]:
        for path in sorted(self.folder.glob(f"images-{process}.json")):
            yield from json.loads(path.read_bytes())
