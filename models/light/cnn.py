"""CNN+CNN (Wang and Chan, 2018): gated causal convolutions with dot-product attention."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ...core.settings import Settings, setting
from ...core.store.loader import Features
from ..captions import Captions
from ..decoder import Decoder, Shapes, State
from ..layers import Dropout, Embedding, Linear, word_output
from ..memory import Memory
from .pyramid import LARGE, Projection, WidthOptions
from .recipes import BEST, CNN_PAPER, CNN_PARAGRAPHS


@dataclass(frozen=True, kw_only=True)
class CnnOptions(Settings):
    layers: int = setting(6, "The number of convolutions.", low=1, high=100)
    kernel: int = setting(3, "Words that a convolution sees.", low=1, high=31)
    hierarchical: bool = setting(True, "Attend at every layer, not only at the top.")
    skip_every: int = setting(1, "Add an identity skip around every N layers; 0 for none.")
    width: int = setting(300, "The width of embeddings and layers.", low=2, high=8192)
    hidden: int = setting(1024, "The width of the prediction module.", low=2, high=16384, hidden=True)
    project: int = setting(512, "First project the patches to this width; 0 takes them as they are.", high=8192)
    dropout: float = setting(0.2, "The share of values dropped in training.", high=0.95)
    normalise: bool = setting(True, "Layer-normalise each layer's input, and scale the embeddings.", hidden=True)
    scale_scores: bool = setting(True, "Divide attention scores by the root of the width.", hidden=True)
    initial_std: float = setting(
        0.0, "Start from a truncated normal this wide; 0 scales it to each layer.", hidden=True
    )


class CausalConvolution(Linear):
    """A convolution over the words so far (eq. 1-2): one product with each position's last k inputs, oldest first.

    It gives h_a and h_b side by side.
    """

    def __init__(self, kernel: int, width: int) -> None:
        super().__init__(kernel * width, 2 * width)


class Cnn(Decoder):
    """Gated convolutions over the words so far, each of which attends to the patches."""

    Options = CnnOptions
    capturable = True
    recipes = {"paper": CNN_PAPER, "paragraphs": CNN_PARAGRAPHS, "best": BEST}  # noqa: RUF012
    preferred_backbone = "vgg16"

    def __init__(self, shapes: Shapes, options: CnnOptions) -> None:
        super().__init__(shapes, options)
        width = options.width
        channels = options.project or shapes.channels
        attending = options.layers if options.hierarchical else 0
        normalise = options.normalise
        self.embedding = Embedding(shapes.vocabulary, width, scaled=normalise)
        self.project = None
        self.positions = None
        if options.project:
            self.project = Projection(shapes.channels, WidthOptions(width=channels, dropout=options.dropout))
            self.positions = nn.Parameter(0.1 * torch.randn(shapes.cells, channels))
        self.convolutions = nn.ModuleList(CausalConvolution(options.kernel, width) for _ in range(options.layers))
        self.from_attention = nn.ModuleList(Linear(channels, 2 * width, bias=False) for _ in range(attending))
        # U of eq. 4 for each layer that attends, and last for the top.
        self.keys = nn.ModuleList(Linear(channels, width, bias=False) for _ in range(attending + 1))
        self.predict = Linear(channels + width, options.hidden)
        self.dropout = Dropout(options.dropout)
        self.norms = nn.ModuleList(
            nn.LayerNorm(width) if normalise else nn.Identity() for _ in range(options.layers + 1)
        )
        self.output = word_output(
            options.hidden, shapes.vocabulary, options.dropout, normalise=normalise, bias=normalise
        )
        if options.initial_std:
            self._initialise(options.initial_std)

    def _initialise(self, std: float) -> None:
        for parameter in self.parameters():
            if parameter.dim() > 1:
                nn.init.trunc_normal_(parameter, std=std, a=-2 * std, b=2 * std)
        for module in self.modules():
            if isinstance(module, Linear) and module.bias is not None:
                nn.init.zeros_(module.bias)

    @classmethod
    def defaults(cls, images: int) -> Mapping[str, Any]:
        small = {"width": 256, "hidden": 512, "project": 256, "dropout": 0.2, "lr": 2e-3, "scst_lr": 5e-5}
        return ({} if images >= LARGE else small) | {"scst_dropout": False}

    @classmethod
    def reads(cls, options: CnnOptions) -> set[str]:
        return {"grid"}

    def encode(self, features: Features) -> dict[str, Tensor]:
        patches = features.grid
        assert patches is not None
        if self.project and self.positions is not None:
            patches = self.project(patches)
            patches = patches + self.positions.to(patches.dtype)
        scale = 1 / math.sqrt(self.options.width) if self.options.scale_scores else 1
        keys = {f"keys {level}": key(patches) * scale for level, key in enumerate(self.keys)}
        return {"patches": patches.to(keys["keys 0"].dtype), **keys}

    def start(self, memory: Memory) -> State:
        """Each layer's last k-1 inputs, so that a word costs the same at any position."""
        zeros = memory["patches"].new_zeros(len(memory), (self.options.kernel - 1) * self.options.width)
        return (zeros,) * self.options.layers

    def step(self, memory: Memory, state: State, words: Tensor) -> tuple[Tensor, State]:
        kept = []

        def window(layer: int, inputs: Tensor) -> Tensor:
            whole = torch.cat([state[layer], inputs], dim=-1)
            kept.append(whole[:, self.options.width :])
            return whole

        return self._layers(memory, words, window), tuple(kept)

    def forward(self, memory: Memory, captions: Captions) -> Tensor:
        lags = torch.arange(self.options.kernel - 1, -1, -1, device=captions.words.device)
        earlier = torch.arange(len(captions.words), device=lags.device)[:, None] - lags
        places = torch.where(captions.positions[:, None] >= lags, earlier + 1, 0)  # 0 is the padding

        def window(layer: int, inputs: Tensor) -> Tensor:
            return F.embedding(places, F.pad(inputs, (0, 0, 1, 0)), padding_idx=0).flatten(1)

        return self._layers(captions.by_token(memory), captions.words, window)

    def _layers(self, memory: Memory, words: Tensor, window: Callable[[int, Tensor], Tensor]) -> Tensor:
        """`window` gives each row its layer's last k inputs, [rows, k * width]."""
        concepts = skipped = self.embedding(words).to(memory["patches"].dtype)
        for layer, convolution in enumerate(self.convolutions):
            inputs = self.norms[layer](concepts).to(concepts.dtype)
            gates = convolution(window(layer, self.dropout(inputs)))  # eq. 1-2
            if self.options.hierarchical:
                gates = gates + self.from_attention[layer](self._attend(memory, layer, inputs))  # eq. 9-11
            concepts = F.glu(gates, dim=-1)  # eq. 3 and 12
            if self.options.skip_every and (layer + 1) % self.options.skip_every == 0:
                concepts = skipped = concepts + skipped
        concepts = self.norms[-1](concepts)
        attended = self._attend(memory, len(self.keys) - 1, concepts)
        return F.leaky_relu(self.predict(torch.cat([attended, concepts], dim=-1)), 0.1)  # eq. 7; `output` is eq. 8

    def _attend(self, memory: Memory, level: int, concepts: Tensor) -> Tensor:
        weights = (memory.group(concepts) @ memory[f"keys {level}"].mT).softmax(dim=-1)  # eq. 4-5
        if memory.explaining:
            memory.show("patches", memory.ungroup(weights))
        return memory.ungroup(weights @ memory["patches"])  # eq. 6
