"""A training step as one CUDA graph. A recurrent decoder is thousands of kernels, slower to launch than to run."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from ..core.store.loader import Features
from ..models.captions import Captions

_WARM_UPS = 2
_MOST_GRAPHS = 32


class Graphs:
    """Calls `learn` through a graph for each shape of batch. It may only add to `gradients`, which start at zero."""

    def __init__(self, learn: Callable[[Features, Captions], None], gradients: Tensor) -> None:
        self._learn, self._gradients = learn, gradients
        self._stream, self._pool = torch.cuda.Stream(gradients.device), torch.cuda.graph_pool_handle()
        self._graphs: dict[tuple[int, int, int], tuple[torch.cuda.CUDAGraph, Captions]] = {}
        self._features: dict[int, Features] = {}  # shared by the graphs for one number of images

    def __call__(self, features: Features, captions: Captions) -> None:
        shape = len(features), captions.rows, captions.steps
        if shape not in self._graphs:
            if len(self._graphs) == _MOST_GRAPHS:
                return self._learn(features, captions)
            self._graphs[shape] = self._capture(features, captions)
        graph, fixed = self._graphs[shape]
        for source, target in ((features, self._features[len(features)]), (captions, fixed)):
            for name, tensor in source.tensors().items():
                getattr(target, name).copy_(tensor, non_blocking=True)
        graph.replay()

    def _capture(self, features: Features, captions: Captions) -> tuple[torch.cuda.CUDAGraph, Captions]:
        features = self._features.setdefault(len(features), replace(features, **_copies(features.tensors())))
        captions = replace(captions, **_copies(captions.tensors()))
        graph, random = torch.cuda.CUDAGraph(), torch.cuda.get_rng_state()
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            for _ in range(_WARM_UPS):  # libraries choose algorithms and allocate at first, which cannot be captured
                self._learn(features, captions)
        torch.cuda.current_stream().wait_stream(self._stream)
        with torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local"):
            self._learn(features, captions)
        self._gradients.zero_()
        torch.cuda.set_rng_state(random)
        return graph, captions


def _copies(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name: tensor.clone() for name, tensor in tensors.items()}
