"""The queue of requests, which one thread takes through the pipeline in batches."""

import asyncio
from collections.abc import Generator, Sequence
from concurrent.futures import Executor
from contextlib import closing, suppress
from dataclasses import dataclass, field

from ...models.context_text import Context
from ...trained.decoding import DecodeSettings
from ..pipeline import CaptionResult, Pipeline

# Clients that were answered together come back together. Waiting for a pause keeps them in one batch.
_PAUSE_SECONDS = 0.005
_MOST_PAUSES = 10


@dataclass(frozen=True, eq=False)
class Job:
    image: bytes
    settings: DecodeSettings
    context: Context
    confidence: bool
    result: asyncio.Future[CaptionResult] = field(default_factory=asyncio.Future)

    def can_join(self, first: "Job") -> bool:
        """Samples depend on an image's place in its batch. Alone, a request always gets the same ones for its seed."""
        samples = self.settings.sampler or self.settings.consensus
        return not samples and (self.settings, self.confidence) == (first.settings, first.confidence)


class _Abandoned(Exception):
    """Nobody waits for a batch any longer."""


class BatchQueue:
    """Its methods are for the event loop's thread. The pipeline runs in `thread`."""

    def __init__(self, pipeline: Pipeline, thread: Executor) -> None:
        self._pipeline = pipeline
        self._waiting: list[Job] = []
        self._thread = thread
        self._worker: asyncio.Task[None] | None = None

    async def caption(self, job: Job) -> CaptionResult:
        """Cancelling this takes the job out of the queue."""
        self._waiting.append(job)
        if not self._worker or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        try:
            return await job.result
        finally:
            with suppress(ValueError):
                self._waiting.remove(job)

    async def _work(self) -> None:
        while batch := await self._next_batch():
            outcomes = await asyncio.get_running_loop().run_in_executor(self._thread, self._caption_apart, batch)
            for job, outcome in outcomes.items():
                if job.result.cancelled():
                    continue
                if isinstance(outcome, Exception):
                    job.result.set_exception(outcome)
                else:
                    job.result.set_result(outcome)

    async def _next_batch(self) -> list[Job]:
        """The oldest job, and those that can be decoded with it."""
        for _ in range(_MOST_PAUSES):
            count = len(self._waiting)
            await asyncio.sleep(_PAUSE_SECONDS)
            if len(self._waiting) == count:
                break
        if not self._waiting:
            return []
        first, *others = self._waiting
        batch = [first, *(job for job in others if job.can_join(first))]
        batch = batch[: self._pipeline.ensemble.batch_size(first.settings)]
        self._waiting = [job for job in others if job not in batch]
        return batch

    def _caption_apart(self, batch: Sequence[Job]) -> dict[Job, CaptionResult | Exception]:
        """If the batch fails, each job is tried alone, so that one request's fault is never another's."""
        try:
            return self._caption_together(batch)
        except _Abandoned:
            return {}
        except Exception as error:
            if len(batch) == 1:
                return {batch[0]: error}
        return {job: outcome for alone in batch for job, outcome in self._caption_apart([alone]).items()}

    def _caption_together(self, batch: Sequence[Job]) -> dict[Job, CaptionResult | Exception]:
        started: list[Job] = []

        def wanted_images() -> Generator[bytes]:
            for job in batch:
                if not job.result.cancelled():
                    started.append(job)
                    yield job.image

        def stop_if_abandoned(share: float) -> None:
            if all(job.result.cancelled() for job in batch):
                raise _Abandoned

        first = batch[0]
        stream = self._pipeline.stream(  # it reads an image's context after the image
            wanted_images(),
            first.settings,
            contexts=(job.context for job in started),
            confidence=first.confidence,
            advance=stop_if_abandoned,
        )
        with closing(stream):
            results = list(stream)
        return dict(zip(started, results, strict=True))
