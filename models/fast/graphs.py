"""Work replayed as CUDA graphs. A recurrent decoder is thousands of kernels, slower to launch than to run."""

from collections.abc import Callable, Generator, Hashable, Iterable
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from ...core.device import seeded
from ...core.store.loader import Features
from ..captions import Captions
from ..decoder import Decoder

# Work that may end early. After each stage it yields whether more is needed (None after the last) and its results.
Stages = Generator[tuple[Tensor | None, tuple[Tensor, ...]]]

_WARM_UPS = 2
_MOST_GRAPHS = 32
_MOST_STEPS = 200  # a longer search would take more time to capture than it saves


def finish(stages: Stages) -> tuple[Tensor, ...]:
    with closing(stages):
        return next(results for more, results in stages if more is None or not more)


def has_fixed_shapes(decoders: Iterable[Decoder], device: torch.device, steps: int = 0) -> bool:
    """Whether to keep finished rows in the batch, so that no step has to wait for the device."""
    return device.type != "cpu" and steps <= _MOST_STEPS and all(x.capturable and not x.backbone for x in decoders)


@dataclass(frozen=True)
class _Stage:
    graph: torch.cuda.CUDAGraph
    more: Tensor | None
    results: tuple[Tensor, ...]


class Graphs:
    """Calls functions through graphs, captured for each key and each shape of input. Without `capture`, plainly.

    A function must open its own `precision_scope`, so that casting the weights is part of the graph. Capturing runs
    it a few times, after which `undo` is called.
    """

    def __init__(self, device: torch.device, *, capture: bool, undo: Callable[[], object] = lambda: None) -> None:
        self.captures = capture and device.type == "cuda"
        self._device, self._undo = device, undo
        self._graphs: dict[Hashable, list[_Stage]] = {}
        self._buffers: dict[Hashable, Tensor] = {}  # the graphs' inputs, shared where shapes agree
        if self.captures:
            self._stream, self._pool = torch.cuda.Stream(device), torch.cuda.graph_pool_handle()

    def run(self, key: Hashable, function: Callable[..., None], *inputs: Features | Captions) -> None:
        def one_stage(*arguments: Any) -> Stages:
            function(*arguments)
            yield None, ()

        self.run_stages(key, one_stage, *inputs)

    def run_stages(
        self, key: Hashable, function: Callable[..., Stages], *inputs: Features | Captions
    ) -> tuple[Tensor, ...]:
        """The results hold until the next call."""
        key = key, *((name, x.shape, x.dtype) for each in inputs for name, x in each.tensors().items())
        if not self.captures or (key not in self._graphs and len(self._graphs) == _MOST_GRAPHS):
            return finish(function(*inputs))
        fixed = [self._in_buffers(place, each) for place, each in enumerate(inputs)]
        if key not in self._graphs:
            with seeded(self._device, 0):  # the caller's random numbers are for the replay
                self._graphs[key] = self._capture(lambda: function(*fixed))
            self._undo()
        return finish(self._replay(self._graphs[key]))

    def _in_buffers(self, place: int, given: Features | Captions) -> Features | Captions:
        copies: dict[str, Any] = {}
        for name, tensor in given.tensors().items():
            key = place, name, tensor.shape, tensor.dtype
            if key not in self._buffers:
                self._buffers[key] = torch.empty_like(tensor)
            copies[name] = self._buffers[key].copy_(tensor, non_blocking=True)
        return replace(given, **copies)

    def _capture(self, start: Callable[[], Stages]) -> list[_Stage]:
        self._stream.wait_stream(torch.cuda.current_stream(self._device))
        with torch.cuda.stream(self._stream):
            for _ in range(_WARM_UPS):  # libraries choose algorithms and allocate at first, which cannot be captured
                list(start())
        torch.cuda.current_stream(self._device).wait_stream(self._stream)
        captured: list[_Stage] = []
        with closing(start()) as stages:
            while not captured or captured[-1].more is not None:
                graph = torch.cuda.CUDAGraph()
                with torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local"):
                    captured.append(_Stage(graph, *next(stages)))
        return captured

    def _replay(self, stages: list[_Stage]) -> Stages:
        for stage in stages:
            stage.graph.replay()
            yield stage.more, stage.results
