"""Images through the networks into shards. Decoding and writing overlap with the networks."""

from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...core.prefetch import prefetched
from ...core.store.shards import ShardWriter, writing_shard
from ...vision.batching import BATCHES_WAITING, Batcher, PreparedImage, decoding_threads, prepare
from ...vision.images import UnreadableImage
from ...vision.networks import Network

Arrays = dict[str, np.ndarray]


class ShardTarget(NamedTuple):
    stem: Path
    network: Network | None  # None if `known` has every image
    compression: str
    known: Callable[[int], Arrays | None] = lambda place: None  # the features of an image, if they exist already


def fill_shards(paths: Sequence[Path], targets: Sequence[ShardTarget], advance: Callable[[], None]) -> dict[int, str]:
    """Writes one shard for each target, decoding each image at most once.

    Returns why the images at some places were skipped.
    """
    networks = [target.network for target in targets if target.network]
    threads, ahead = decoding_threads(networks) if networks else (1, 2)
    skipped = {}

    def fetch(place: int) -> tuple[list[Arrays | None], PreparedImage | UnreadableImage | None]:
        known = [target.known(place) for target in targets]
        return known, None if all(known) else prepare(str(paths[place]), paths[place], networks)

    with ExitStack() as stack:
        writers = [stack.enter_context(writing_shard(to.stem, len(paths), to.compression)) for to in targets]
        write_thread = stack.enter_context(ThreadPoolExecutor(1))
        writes: deque[Future[None]] = deque()

        def deliver(writer: ShardWriter, rows: list[int], arrays: Arrays) -> None:
            writes.append(write_thread.submit(writer.put, rows, arrays))
            if len(writes) > BATCHES_WAITING:
                writes.popleft().result()

        batchers = {
            writer: Batcher(target.network, networks.index(target.network), partial(deliver, writer))
            for target, writer in zip(targets, writers, strict=True)
            if target.network
        }
        fetched = stack.enter_context(closing(prefetched(fetch, range(len(paths)), threads=threads, ahead=ahead)))
        for place, (known, image) in enumerate(fetched):
            advance()
            if isinstance(image, UnreadableImage):
                skipped[place] = image.reason
                continue
            row = place - len(skipped)
            for writer, arrays in zip(writers, known, strict=True):
                if arrays:
                    deliver(writer, [row], {name: values[None] for name, values in arrays.items()})
                elif image:
                    batchers[writer].add(row, image)
        for batcher in batchers.values():
            batcher.flush()
        for writer in writers:
            writer.skipped = skipped
        for write in writes:
            write.result()
    return skipped
