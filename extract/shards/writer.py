"""Photographs through the networks into shards. Decoding and writing overlap with the networks."""

from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

import numpy as np

from ...core.prefetch import prefetched
from ...core.store.shards import ShardWriter, writing_shard
from ...vision.batching import BATCHES_WAITING, Batcher, decoding_threads, prepare
from ...vision.images import UnreadableImage
from ...vision.networks import Network


def fill_shards(
    paths: Sequence[Path], targets: Sequence[tuple[Path, Network, str]], advance: Callable[[], None]
) -> dict[int, str]:
    """Writes one shard for each (stem, network, compression), decoding each photograph once.

    Returns why the photographs at some places were skipped.
    """
    chosen, skipped = [network for _, network, _ in targets], {}
    threads, ahead = decoding_threads(chosen)
    with ExitStack() as stack:
        writers = [stack.enter_context(writing_shard(stem, len(paths), codec)) for stem, _, codec in targets]
        scribe = stack.enter_context(ThreadPoolExecutor(1))
        writes: deque[Future[None]] = deque()

        def deliver(writer: ShardWriter, rows: list[int], arrays: dict[str, np.ndarray]) -> None:
            writes.append(scribe.submit(writer.put, rows, arrays))
            if len(writes) > BATCHES_WAITING:
                writes.popleft().result()

        batchers = [Batcher(network, i, partial(deliver, writers[i])) for i, network in enumerate(chosen)]
        decoded = prefetched(lambda path: prepare(str(path), path, chosen), paths, threads=threads, ahead=ahead)
        for place, photograph in enumerate(stack.enter_context(closing(decoded))):
            if isinstance(photograph, UnreadableImage):
                skipped[place] = photograph.reason
            else:
                for batcher in batchers:
                    batcher.add(place - len(skipped), photograph)
            advance()
        for batcher, writer in zip(batchers, writers, strict=True):
            batcher.flush()
            writer.skipped = skipped
        for write in writes:
            write.result()
    return skipped
