"""A batch of captions to be scored, laid out so that no work goes into padding."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from ..core.store.loader import to_device
from ..text.tokenizers import SpecialTokens
from .memory import Memory

# oneDNN compiles a matrix product for each new number of rows, and CUDA graphs are captured for each shape.
_ROW_MULTIPLE = 8
_STEP_MULTIPLE = 4
_FITTED_SPECIAL_TOKENS = SpecialTokens()


def _round_up(count: Any, multiple: int) -> Any:
    return count + -count % multiple


@dataclass(frozen=True)
class Captions:
    """The same number of rows for each image; a row may be empty. Tokens stand row after row, without padding."""

    rows: int
    steps: int  # the longest row's tokens
    active: tuple[int, ...]  # for each step, how many rows of `order` it needs
    words: Tensor  # [tokens]: the previous word
    targets: Tensor  # [tokens]: the word to predict
    weights: Tensor  # [tokens]: in the loss
    places: Tensor  # [tokens]: row * steps + position
    order: Tensor  # [rows]: longest first
    step_rows: Tensor  # [sum(active)]: the rows of step 0, then of step 1, and so on
    step_words: Tensor  # [sum(active)]: their previous words
    from_steps: Tensor  # [tokens]: each token's place in those two

    @classmethod
    def of(
        cls,
        targets: np.ndarray,
        lengths: np.ndarray,
        weights: np.ndarray,
        *,
        dense: bool = False,
        rounded: bool = False,
        special: SpecialTokens = _FITTED_SPECIAL_TOKENS,
    ) -> Self:
        """Takes [rows, steps] of words, the end included, and each row's length and weight.

        With `dense`, padding stays, at zero weight, so that the shapes are the same from batch to batch.
        With `rounded`, a little of it stays, so that there are few different shapes.
        """
        rows = len(targets)
        steps = max(1, int(lengths.max()))
        if dense:
            steps = _round_up(steps, _STEP_MULTIPLE)
        real = np.arange(steps) < lengths[:, None]  # [rows, steps]
        padded = np.full((rows, steps + 1), special.end)
        padded[:, 0] = special.start
        padded[:, 1:][real] = targets[np.arange(targets.shape[1]) < lengths[:, None]]
        kept = np.ones_like(real) if dense else real

        # Step by step, the longest rows come first, so that each step needs only the first few.
        order = np.argsort(-kept.sum(axis=1), kind="stable")
        rank_of_row = np.argsort(order)
        active = _round_up(kept.sum(axis=0), _ROW_MULTIPLE).clip(min(_ROW_MULTIPLE, rows), rows)
        first_of_step = np.cumsum(active) - active
        step, rank = np.nonzero(np.arange(rows) < active[:, None])
        if rounded:
            kept = rank_of_row[:, None] < active
        row, position = np.nonzero(kept)
        arrays = {
            "words": padded[:, :-1][kept],
            "targets": padded[:, 1:][kept],
            "weights": (real * weights[:, None])[kept],
            "places": row * steps + position,
            "order": order,
            "step_rows": order[rank],
            "step_words": padded[order[rank], step],
            "from_steps": first_of_step[position] + rank_of_row[row],
        }
        # NumPy 1's integers have 32 bits on Windows, and PyTorch's indices need 64.
        tensors = {
            name: torch.tensor(array, dtype=torch.float32 if name == "weights" else torch.long)
            for name, array in arrays.items()
        }
        return cls(rows, steps, tuple(active.tolist()), **tensors)

    def tensors(self) -> dict[str, Tensor]:
        return {name: value for name, value in vars(self).items() if isinstance(value, Tensor)}

    def to(self, device: torch.device) -> Self:
        return replace(self, **{name: to_device(tensor, device) for name, tensor in self.tensors().items()})

    @property
    def positions(self) -> Tensor:
        """[tokens]: each token's place in its caption."""
        return self.places % self.steps

    def by_token(self, memory: Memory) -> Memory:
        """The memory with a row for each token, for decoders that take all positions at once."""
        return replace(memory, per_image=memory.per_image * self.steps, places=self.places)

    def pad(self, values: Tensor) -> Tensor:
        """[tokens, ...] to [rows, steps, ...], zero past each row's end."""
        return Memory({}, self.rows, self.steps, self.places).group(values)

    def pack(self, values: Tensor) -> Tensor:
        """[rows, steps, ...] to [tokens, ...]."""
        return Memory({}, self.rows, self.steps, self.places).ungroup(values)
