"""The Hierarchical Attention Network (Wang, Chen and Hu, 2019), and its one-level case, UpDown."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from ....core.errors import require
from ....core.settings import setting
from ....core.store.loader import Features
from ...captions import Captions
from ...decoder import Shapes, State, unroll
from ...layers import AdditiveAttention, Dropout, Embedding, Linear, lstm_cell, of_each_word, word_output
from ...memory import Memory
from ..pyramid import LARGE, SHOWN_AS, Pyramid, PyramidDecoder, PyramidOptions
from ..recipes import BEST, HAN_BEST, HAN_PAPER
from .fusion import FUSIONS, Fusion


@dataclass(frozen=True, kw_only=True)
class HanOptions(PyramidOptions):
    fusion: str | None = setting(
        None, "How the levels are joined. Default: pmrm for three, concat for two.", choices=FUSIONS, follows="levels"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        levels = len(self.level_names)
        require(levels > 1 or not self.fusion, f"--fusion {self.fusion}: one level has nothing to join. Leave it out.")
        require(
            levels != 2 or self.fusion in (None, "add", "concat"),
            f"--fusion {self.fusion} needs all three levels. With two, choose add or concat.",
        )
        object.__setattr__(self, "fusion", self.fusion or {2: "concat", 3: "pmrm"}.get(levels))


class Han(PyramidDecoder):
    """A visual LSTM guides attention over each level, and a language LSTM reads what their fusion gives."""

    Options = HanOptions
    capturable = recurrent = True
    recipes = {"paper": HAN_PAPER, "best": HAN_BEST}  # noqa: RUF012

    def __init__(self, shapes: Shapes, options: PyramidOptions) -> None:
        super().__init__(shapes, options)
        width = options.width
        self.levels = options.level_names
        self.embedding = Embedding(shapes.vocabulary, width, scaled=options.normalise)
        self.pyramid = Pyramid(shapes, options)
        # The visual LSTM's matrix is in three parts, since only the last has to wait for the step before.
        self.visual_word = Linear(width, 4 * width, bias=False)
        self.visual_image = Linear(width, 4 * width)
        self.visual_states = Linear(2 * width, 4 * width, bias=False)
        self.attention = nn.ModuleDict({level: AdditiveAttention(width) for level in self.levels})
        self.fusion = Fusion(getattr(options, "fusion", None) or "add", width, len(self.levels))
        self.language = Linear(self.fusion.width + 2 * width, 4 * width)
        self.dropout = Dropout(options.dropout)
        self.output = word_output(width, shapes.vocabulary, options.dropout, normalise=options.normalise)

    @classmethod
    def defaults(cls, images: int) -> Mapping[str, Any]:
        return {} if images >= LARGE else {"width": 256, "dropout": 0.3}

    def encode(self, features: Features) -> dict[str, Tensor]:
        pyramid = self.pyramid(features, self.embedding)  # eq. 1
        keys = {f"{level} keys": self.attention[level].get_submodule("key")(pyramid[level]) for level in self.levels}
        return {**pyramid, **keys, "image": self.visual_image(pyramid["global"])}

    def start(self, memory: Memory) -> State:
        hidden = memory["global"].new_zeros(len(memory), self.options.width)
        cell = hidden.to(self.embedding.weight.dtype)
        return hidden, cell, hidden, cell

    def step(self, memory: Memory, state: State, words: Tensor) -> tuple[Tensor, State]:
        return self._advance(memory, state, self._input_gates(memory, words))

    def forward(self, memory: Memory, captions: Captions) -> Tensor:
        input_gates = self._input_gates(memory.select(captions.step_rows), captions.step_words)
        return unroll(self._advance, self.start(memory), memory, captions, input_gates)

    def _input_gates(self, memory: Memory, words: Tensor) -> Tensor:
        """The terms of eq. 2 for the word and the global feature. They need no state, so all steps' come at once."""
        from_words = self._word_gates(words) if self.training else of_each_word(self._word_gates, words)
        return from_words + memory.rows("image")

    def _word_gates(self, words: Tensor) -> Tensor:
        return self.visual_word(self.dropout(self.embedding(words)))

    def _advance(self, memory: Memory, state: State, input_gates: Tensor) -> tuple[Tensor, State]:
        visual, visual_cell, language, language_cell = state
        # eq. 2: visual = LSTM([language, global feature, word], visual)
        gates = input_gates + self.visual_states(torch.cat([language, visual], dim=-1))
        visual, visual_cell = lstm_cell(gates, visual_cell)
        attended = [self._attend(level, memory, visual, language) for level in self.levels]  # eq. 3
        fused = self.fusion(attended, visual, memory)  # eq. 4
        gates = self.language(torch.cat([fused, visual, language], dim=-1))
        language, language_cell = lstm_cell(gates, language_cell)  # eq. 5
        return language, (visual, visual_cell, language, language_cell)

    def _attend(self, level: str, memory: Memory, visual: Tensor, language: Tensor) -> Tensor:
        attended, weights = self.attention[level](
            visual,
            memory[f"{level} keys"],
            memory[level],
            memory,
            missing=memory.rows(f"{level} missing") if f"{level} missing" in memory.tensors else None,
            extra=language if level == "text" and self.options.spare_slots else None,
        )
        memory.show(SHOWN_AS[level], weights[:, 1:] if level == "object" else weights)
        return attended


@dataclass(frozen=True, kw_only=True)
class UpDownOptions(PyramidOptions):
    levels: str = setting("patch", "What to attend to: patch, object or text.", choices=("patch", "object", "text"))


class UpDown(Han):
    """Anderson et al.'s two LSTMs, attending to one level."""

    Options = UpDownOptions
    recipes = {"paper": HAN_PAPER, "best": BEST}  # noqa: RUF012
