"""Work replayed as CUDA graphs. A recurrent decoder is thousands of kernels, slower to launch than to run."""

import itertools
from collections.abc import Callable, Generator, Hashable, Iterable, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch import Tensor

from ...core.console import warn
from ...core.device import random_state_lock, seeded, stream_for
from ...core.store.loader import Features
from ..captions import Captions
from ..decoder import Decoder

# Work that may end early. After each stage it yields whether more is needed (None after the last) and its results.
StagedWork = Generator[tuple[Tensor | None, tuple[Tensor, ...]]]

_WARM_UPS = 2
_TOLERANCE = 0.01  # of a result's norm; a GPU adds up gradients in no fixed order, and in 16 bits
_MAX_GRAPHS = 32
_MAX_STEPS = 200  # a longer search would take more time to capture than it saves


def finish(stages: StagedWork) -> tuple[Tensor, ...]:
    """Runs stages until one says that no more are needed, and returns its results."""
    with closing(stages):
        return next(results for more, results in stages if more is None or not more)


def has_fixed_shapes(decoders: Iterable[Decoder], device: torch.device, steps: int = 0) -> bool:
    """Whether to keep finished rows in the batch, so that no step has to wait for the device."""
    capturable = all(decoder.capturable and not decoder.backbone for decoder in decoders)
    return capturable and device.type != "cpu" and steps <= _MAX_STEPS


@dataclass(frozen=True)
class _CapturedStage:
    graph: torch.cuda.CUDAGraph
    more: Tensor | None
    results: tuple[Tensor, ...]


@dataclass
class _Capture:
    stages: list[_CapturedStage]
    confirmed: bool = False  # on other inputs than it was captured with

    def replay(self) -> StagedWork:
        for stage in self.stages:
            stage.graph.replay()
            yield stage.more, stage.results


def _agree(found: Tensor, expected: Tensor) -> bool:
    if not expected.is_floating_point():
        return torch.equal(found, expected)
    finite = expected.isfinite()
    error = (found.double() - expected.double()).where(finite, 0).norm()
    is_close = error <= _TOLERANCE * expected.double().where(finite, 0).norm()
    return torch.equal(found.isfinite(), finite) and bool(is_close)


_stream_owners: WeakValueDictionary[str, "Graphs"] = WeakValueDictionary()


def _claim_role(owner: "Graphs") -> str:
    """The role of a stream that no other living `Graphs` has.

    Destroying a graph frees its stream's cuBLAS workspace, which any other graph of that stream would go on using.
    """
    with random_state_lock:
        roles = (f"graphs {number}" for number in itertools.count())
        role = next(role for role in roles if role not in _stream_owners)
        _stream_owners[role] = owner
    return role


class Graphs:
    """Calls functions through graphs, captured for each key and each shape of input. Without `capture`, plainly.

    A function must open its own `precision_scope`, so that casting the weights is part of the graph. It may change
    nothing but the `accumulators`, to which it adds.

    Each graph is checked against the plain function at its first call, and at its second, whose new inputs and weights
    show a value that the capture froze. If a check or a capture fails, all further calls are plain.
    """

    def __init__(self, device: torch.device, *, capture: bool, accumulators: Sequence[Tensor] = ()) -> None:
        self.captures = capture and device.type == "cuda"
        self._device = device
        self._accumulators = accumulators
        self._graphs: dict[Hashable, _Capture] = {}
        self._buffers: dict[Hashable, Tensor] = {}  # the graphs' inputs, shared where shapes agree
        if self.captures:
            self._stream = stream_for(device, _claim_role(self))
            self._pool = torch.cuda.graph_pool_handle()

    def run(self, key: Hashable, function: Callable[..., None], *inputs: Features | Captions) -> None:
        def one_stage(*arguments: Any) -> StagedWork:
            function(*arguments)
            yield None, ()

        self.run_stages(key, one_stage, *inputs)

    def run_stages(
        self, key: Hashable, function: Callable[..., StagedWork], *inputs: Features | Captions
    ) -> tuple[Tensor, ...]:
        layouts = [(name, tensor.shape, tensor.dtype) for given in inputs for name, tensor in given.tensors().items()]
        key = (key, *layouts)
        if not self.captures or (key not in self._graphs and len(self._graphs) >= _MAX_GRAPHS):
            return finish(function(*inputs))
        with random_state_lock:  # every replay uses the same buffers, and the device's own generator
            buffered = [self._copy_to_buffers(place, given) for place, given in enumerate(inputs)]
            if key not in self._graphs or not self._graphs[key].confirmed:
                self._capture_and_check(key, partial(function, *buffered))
            if self.captures:
                return tuple(result.clone() for result in finish(self._graphs[key].replay()))
        return finish(function(*inputs))

    def _copy_to_buffers(self, place: int, given: Features | Captions) -> Features | Captions:
        copies: dict[str, Any] = {}
        for name, tensor in given.tensors().items():
            key = (place, name, tensor.shape, tensor.dtype)
            if key not in self._buffers:
                self._buffers[key] = torch.empty_like(tensor)
            copies[name] = self._buffers[key].copy_(tensor, non_blocking=True)
        return replace(given, **copies)

    def _capture_and_check(self, key: Hashable, start: Callable[[], StagedWork]) -> None:
        # A fault in the warm-up is the function's own, such as a lack of memory, and is for the caller.
        expected = None if key in self._graphs else self._warm_up(start)
        try:
            if expected is None:
                expected = self._try_out(start)
                self._graphs[key].confirmed = True
            else:
                self._graphs[key] = self._capture(start)
            if not all(map(_agree, self._try_out(self._graphs[key].replay), expected)):
                raise RuntimeError("a replay gave other results than the plain path")
        except RuntimeError as error:
            cause = str(error).partition("\n")[0].rstrip(".")
            warn(f"CUDA graphs are switched off: {cause}. The work goes on without them, more slowly.")
            self.captures = False
            self._graphs.clear()
            self._buffers.clear()

    def _try_out(self, start: Callable[[], StagedWork]) -> list[Tensor]:
        """All that the work gives in any stage, and all that it adds, with fixed random numbers."""
        with self._without_effect():
            given = [tensor.clone() for more, results in start() for tensor in (more, *results) if tensor is not None]
            return given + [accumulator.clone() for accumulator in self._accumulators]

    @contextmanager
    def _without_effect(self) -> Generator[None]:
        """The accumulators start at zero. Afterwards they and the random numbers are as they were."""
        held = [accumulator.clone() for accumulator in self._accumulators]
        for accumulator in self._accumulators:
            accumulator.zero_()
        try:
            with seeded(self._device, 0):
                yield
        finally:
            for accumulator, values in zip(self._accumulators, held, strict=True):
                accumulator.copy_(values)

    def _warm_up(self, start: Callable[[], StagedWork]) -> list[Tensor]:
        """Libraries choose algorithms and allocate at first, which cannot be captured. Returns as `_try_out`."""
        self._stream.wait_stream(torch.cuda.current_stream(self._device))
        try:
            with torch.cuda.stream(self._stream):
                for _ in range(_WARM_UPS - 1):
                    self._try_out(start)
                return self._try_out(start)
        finally:
            torch.cuda.current_stream(self._device).wait_stream(self._stream)

    def _capture(self, start: Callable[[], StagedWork]) -> _Capture:
        captured: list[_CapturedStage] = []
        # A capture that fails would leave its stream the current one.
        with self._without_effect(), torch.cuda.stream(torch.cuda.current_stream(self._device)):
            try:
                with closing(start()) as stages:
                    while not captured or captured[-1].more is not None:
                        graph = torch.cuda.CUDAGraph()
                        with torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local"):
                            captured.append(_CapturedStage(graph, *next(stages)))
            except RuntimeError:
                # It also leaves the device's generator in capture mode, until another capture has ended.
                with suppress(RuntimeError), torch.cuda.graph(torch.cuda.CUDAGraph(), stream=self._stream):
                    torch.zeros(1, device=self._device)
                raise
        return _Capture(captured)
