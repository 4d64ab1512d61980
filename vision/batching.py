"""Images through a network, in batches of one shape."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ..core.console import notice
from ..core.errors import CapError, is_out_of_memory
from ..core.prefetch import cores
from .images import ImageSource, UnreadableImage, load_image
from .networks import Network

_STORED_AS_FLOAT16 = ("grid", "global", "objects")
BATCHES_WAITING = 4


@dataclass(frozen=True)
class PreparedImage:
    """An image, resized for each network."""

    name: str
    size: tuple[int, int]
    pixels: list[Tensor]


def prepare(name: str, source: ImageSource, networks: Sequence[Network]) -> PreparedImage | UnreadableImage:
    try:
        image = load_image(source)
    except UnreadableImage as error:
        return error
    return PreparedImage(name, image.size, [network.prepare(image) for network in networks])


def decoding_threads(networks: Sequence[Network]) -> tuple[int, int]:
    """How many threads decode, and how many images they work ahead."""
    on_cpu = all(network.device.type == "cpu" for network in networks)
    threads = max(1, cores() // 4) if on_cpu else min(32, cores())
    return threads, 2 * max(threads, *(network.batch_size for network in networks))


def to_float16(arrays: Mapping[str, Tensor], names: Sequence[str]) -> dict[str, np.ndarray]:
    """A batch's arrays as the store keeps them. `names` are the images', for the error."""
    stored = {name: values.half() if name in _STORED_AS_FLOAT16 else values for name, values in arrays.items()}
    for name in stored.keys() & _STORED_AS_FLOAT16:
        extremes = torch.stack(stored[name].flatten(1).aminmax(dim=1))
        finite = extremes.isfinite().all(dim=0).tolist()
        if not all(finite):
            raise CapError(
                f"{names[finite.index(False)]}: a feature is not finite or lies beyond float16's range of "
                "±65,504, so it cannot be stored. Check the weights, or try --precision fp32."
            )
    return {name: values.contiguous().numpy() for name, values in stored.items()}


class Batcher:
    """Gathers images of one shape for a network, since padding would change their features."""

    def __init__(
        self, network: Network, which: int, deliver: Callable[[list[int], dict[str, np.ndarray]], None]
    ) -> None:
        """`which` is the network's place in `PreparedImage.pixels`; `deliver` takes rows and their arrays."""
        self.network = network
        self.which = which
        self.deliver = deliver
        self._waiting: dict[torch.Size, dict[int, PreparedImage]] = {}

    def add(self, row: int, image: PreparedImage) -> None:
        self._waiting.setdefault(image.pixels[self.which].shape, {})[row] = image
        fullest = max(self._waiting, key=lambda shape: len(self._waiting[shape]))
        crowded = sum(map(len, self._waiting.values())) > BATCHES_WAITING * self.network.batch_size
        if crowded or len(self._waiting[fullest]) >= self.network.batch_size:
            self._run(self._waiting.pop(fullest))

    def flush(self) -> None:
        while self._waiting:
            _, batch = self._waiting.popitem()
            self._run(batch)

    def _run(self, batch: dict[int, PreparedImage]) -> None:
        rows = list(batch)
        while rows:
            taken = rows[: self.network.batch_size]
            if arrays := self._extract([batch[row] for row in taken]):
                self.deliver(taken, arrays)
                rows = rows[len(taken) :]

    def _extract(self, images: list[PreparedImage]) -> dict[str, np.ndarray] | None:
        """If the memory runs out, halves the network's batches for good and returns None."""
        try:
            pixels = torch.stack([image.pixels[self.which] for image in images])
            arrays = self.network.extract(pixels, [image.size for image in images])
        except (MemoryError, RuntimeError) as error:
            if len(images) == 1 or not is_out_of_memory(error):
                raise
            self.network.batch_size = len(images) // 2
            notice(f"Out of memory. {self.network.provenance.model} goes on in batches of {self.network.batch_size}.")
            return None
        return to_float16(arrays, [image.name for image in images])
