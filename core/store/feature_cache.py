"""Features that `cap caption` computed, kept so that `cap add` need not compute them again."""

from collections.abc import Mapping
from contextlib import suppress

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load, save

from ..errors import CapError
from ..files import cache_folder, write_bytes
from .provenance import Provenance

MAX_BYTES = 2_000_000_000


class FeatureCache:
    """One network's features, by image checksum. A cache that cannot be read or written is merely empty."""

    def __init__(self, provenance: Provenance) -> None:
        self._folder = cache_folder() / "features"
        self._prefix = provenance.fingerprint(20)
        self._written = 0

    def get(self, checksum: str) -> dict[str, np.ndarray] | None:
        try:
            return load((self._folder / f"{self._prefix}-{checksum}").read_bytes())
        except (OSError, SafetensorError):
            return None

    def put(self, checksum: str, arrays: Mapping[str, np.ndarray]) -> None:
        """Takes one image's arrays as a store keeps them, without the batch dimension."""
        if self._written > MAX_BYTES / 2:  # a job this large would only push out its own features
            return
        content = save({name: np.array(values, order="C") for name, values in arrays.items()})
        with suppress(OSError, CapError):
            if not self._written:
                self._make_room()
            self._written += len(content)
            write_bytes(self._folder / f"{self._prefix}-{checksum}", content)

    def _make_room(self) -> None:
        """Deletes the oldest files, until half of the cache is free."""
        files = [(path.stat(), path) for path in self._folder.glob("*")]
        kept = 0
        for status, path in sorted(files, key=lambda file: -file[0].st_mtime_ns):
            kept += status.st_size
            if kept > MAX_BYTES / 2:
                path.unlink(missing_ok=True)
