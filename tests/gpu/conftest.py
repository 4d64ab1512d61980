"""Whole runs on the device that CAP_TEST_DEVICE names, which `make gpu-check` sets. On the CPU they are small."""

import asyncio
import os
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from cap.infer.pipeline import Pipeline
from cap.infer.server.batching import BatchQueue, Job


@pytest.fixture(scope="session")
def device():
    return os.environ.get("CAP_TEST_DEVICE") or pytest.skip("run by `make gpu-check`")


@pytest.fixture(scope="session")
def small(device):
    """CAP_TEST_SIZE, `small` or `full`, overrides the device's own."""
    return os.environ.get("CAP_TEST_SIZE", "small" if device == "cpu" else "full") == "small"


@pytest.fixture
def graphs_stay_on(caplog):
    yield
    assert [record.message for record in caplog.get_records("call") if "CUDA graphs" in record.message] == []


@pytest.fixture
def check_batching(device, monkeypatch):
    """Sends images through the server's queue at once, with no HTTP. Each must get what it gets alone."""

    def check(run, images, **options):
        pipeline = Pipeline.open(run, {"device": device, "precision": "fp32", **options})
        assert pipeline.device.type == torch.device(device).type
        alone = [next(pipeline.stream([image])).captions[0] for image in images]
        sizes, caption_batch = [], pipeline.caption_batch

        def noting(batch, *arguments, **more):
            sizes.append(len(batch))
            return caption_batch(batch, *arguments, **more)

        async def serve(thread):
            queue = BatchQueue(pipeline, thread)
            jobs = [Job(image.read_bytes(), pipeline.settings, {}, False) for image in images]
            return await asyncio.gather(*map(queue.caption, jobs))

        monkeypatch.setattr(pipeline, "caption_batch", noting)
        with ThreadPoolExecutor(1) as thread:
            served = [result.captions[0] for result in asyncio.run(serve(thread))]
        assert max(sizes) > 1
        assert [caption.score for caption in served] == pytest.approx([caption.score for caption in alone], abs=0.02)
        same = sum(one.text == other.text for one, other in zip(served, alone, strict=True))
        assert same >= len(images) - 1  # rounding may decide a tie

    return check
