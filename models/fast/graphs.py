"""Work replayed as CUDA graphs. A recurrent decoder is thousands of kernels, slower to launch than to run."""

import itertools
from collections.abc import Callable, Generator, Hashable, Iterable
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch import Tensor

from ...core.device import random_state_lock, seeded, stream_for
from ...core.store.loader import Features
from ..captions import Captions
from ..decoder import Decoder

# Work that may end early. After each stage it yields whether more is needed (None after the last) and its results.
StagedWork = Generator[tuple[Tensor | None, tuple[Tensor, ...]]]

_WARM_UPS = 2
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

    A function must open its own `precision_scope`, so that casting the weights is part of the graph. Capturing runs
    it a few times, after which `undo` is called.
    """

    def __init__(self, device: torch.device, *, capture: bool, undo: Callable[[], object] = lambda: None) -> None:
        self.captures = capture and device.type == "cuda"
        self._device = device
        self._undo = undo
        self._graphs: dict[Hashable, list[_CapturedStage]] = {}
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
            if key not in self._graphs:
                with seeded(self._device, 0):  # the caller's random numbers are for the replay
                    self._graphs[key] = self._capture(lambda: function(*buffered))
                self._undo()
            return tuple(result.clone() for result in finish(self._replay(self._graphs[key])))

    def _copy_to_buffers(self, place: int, given: Features | Captions) -> Features | Captions:
        copies: dict[str, Any] = {}
        for name, tensor in given.tensors().items():
            key = (place, name, tensor.shape, tensor.dtype)
            if key not in self._buffers:
                self._buffers[key] = torch.empty_like(tensor)
            copies[name] = self._buffers[key].copy_(tensor, non_blocking=True)
        return replace(given, **copies)

    def _capture(self, start: Callable[[], StagedWork]) -> list[_CapturedStage]:
        self._stream.wait_stream(torch.cuda.current_stream(self._device))
        with torch.cuda.stream(self._stream):
            for _ in range(_WARM_UPS):  # libraries choose algorithms and allocate at first, which cannot be captured
                list(start())
        torch.cuda.current_stream(self._device).wait_stream(self._stream)
        captured: list[_CapturedStage] = []
        with closing(start()) as stages:
            while not captured or captured[-1].more is not None:
                graph = torch.cuda.CUDAGraph()
                with torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local"):
                    captured.append(_CapturedStage(graph, *next(stages)))
        return captured

    def _replay(self, stages: list[_CapturedStage]) -> StagedWork:
        for stage in stages:
            stage.graph.replay()
            yield stage.more, stage.results
