"""Networks and decoders as ONNX graphs, each for one image."""

import logging
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import Dim

from ...core.store.loader import Features
from ...models.memory import Memory
from ...trained.decoding import TrainedModel
from .int8 import quantise


class _Network(nn.Module):
    def __init__(self, network: nn.Module, outputs: Sequence[str]) -> None:
        super().__init__()
        self.network = network
        self.outputs = outputs

    def forward(self, pixels: Tensor) -> list[Tensor]:
        arrays = self.network(pixels)
        return [arrays[name] for name in self.outputs]


class _Encoder(nn.Module):
    """From features to the memory, then the first state of each beam."""

    def __init__(self, trained: TrainedModel, fields: Sequence[str], beam: int) -> None:
        super().__init__()
        self.trained = trained
        self.fields = fields
        self.beam = beam
        self.weights = nn.ModuleList([trained.decoder, *trained.derived.values()])

    def memory(self, *features: Tensor) -> Memory:
        given = Features(**dict(zip(self.fields, features, strict=True)))
        return self.trained.decoder.encode_images(self.trained.complete(given), self.beam)

    def forward(self, *features: Tensor) -> list[Tensor]:
        memory = self.memory(*features)
        # Copies, since one tensor may serve twice and a graph's outputs must be distinct.
        return [tensor.clone() for tensor in (*memory.tensors.values(), *self.trained.decoder.start(memory))]


class _Step(nn.Module):
    """From each beam's last word, the memory and the state to log-probabilities, then the next state."""

    def __init__(self, trained: TrainedModel, names: Sequence[str], beam: int) -> None:
        super().__init__()
        self.decoder = trained.decoder
        self.names = names
        self.beam = beam

    def forward(self, words: Tensor, tensors: list[Tensor], state: list[Tensor]) -> list[Tensor]:
        memory = Memory.of(dict(zip(self.names, tensors, strict=True)), self.beam)
        hidden, next_state = self.decoder.step(memory, tuple(state), words)
        return [self.decoder.output(hidden).log_softmax(dim=-1), *(tensor.clone() for tensor in next_state)]


@torch.no_grad()
def write_network(
    network: nn.Module, pixels: Tensor, outputs: Sequence[str], path: Path, precision: str, *, any_size: bool
) -> dict[str, Tensor]:
    """Returns the graph's outputs for `pixels`."""
    module = _Network(network, outputs)
    pixels = pixels.contiguous()
    sides = {2: Dim.DYNAMIC, 3: Dim.DYNAMIC} if any_size else None
    _convert(module, (pixels,), ["pixels"], outputs, path, precision, [sides])
    return dict(zip(outputs, module(pixels), strict=True))


@torch.no_grad()
def write_decoder(
    trained: TrainedModel, features: Mapping[str, Tensor], beam: int, folder: Path, precision: str
) -> None:
    """Writes `encoder.onnx` and `step.onnx`."""
    encoder = _Encoder(trained, list(features), beam)
    memory = encoder.memory(*features.values())
    step = _Step(trained, list(memory.tensors), beam)
    tensors = [tensor.clone() for tensor in memory.tensors.values()]
    words = torch.full((beam,), trained.decoder.shapes.special.start)
    # A cache grows with each word. The example is two words in, as torch.export takes sizes of 0 and 1 for constants.
    first = list(trained.decoder.start(memory))
    state = first
    for _ in range(2):
        state = step(words, tensors, state)[1:]
    # Context has any number of tokens, and the memory a slot for each.
    longer = [tensor.repeat(1, 1, 2) if field == "context" else tensor for field, tensor in features.items()]
    longer_memory = encoder.memory(*longer).tensors.values()
    shared = [f"memory{number}" for number in range(len(tensors))]
    states = [f"state{number}" for number in range(len(state))]
    dynamic = [tuple(_changing_axes(features.values(), longer))]
    path = folder / "encoder.onnx"
    _convert(encoder, tuple(features.values()), list(features), [*shared, *states], path, precision, dynamic)
    inputs = ["words", *shared, *states]
    outputs = ["log_probabilities", *(f"next_{name}" for name in states)]
    dynamic = [None, _changing_axes(tensors, longer_memory), _changing_axes(first, state)]
    _convert(step, (words, tensors, state), inputs, outputs, folder / "step.onnx", precision, dynamic)


def _changing_axes(some: Iterable[Tensor], others: Iterable[Tensor]) -> list[dict[int, Any]]:
    return [
        {axis: Dim.DYNAMIC for axis in range(one.ndim) if one.shape[axis] != other.shape[axis]}
        for one, other in zip(some, others, strict=True)
    ]


def _convert(
    module: nn.Module,
    example: tuple[Any, ...],
    inputs: Sequence[str],
    outputs: Sequence[str],
    path: Path,
    precision: str,
    dynamic: list[Any],
) -> None:
    for library in ("torch.onnx", "onnxscript"):
        logging.getLogger(library).setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            module.eval(), example, input_names=inputs, output_names=outputs, dynamic_shapes=dynamic, verbose=False
        )
    assert program
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, which name the user's folders
    if precision == "int8":
        quantise(program.model)
    program.save(path, external_data=True)  # which onnxruntime maps into memory instead of parsing
