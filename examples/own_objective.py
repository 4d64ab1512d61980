"""An extra loss and a reward of one's own. `docs/own-decoder.md` describes both.

cap train examples/own_objective.py:WordBagDecoder --features data/coco.h5 \\
    --reward 'cider+0.5*examples/own_objective.py:variety'
"""

from dataclasses import dataclass

from gru_decoder import GruDecoder, GruOptions
from torch import Tensor
from torch.nn import functional as F

from cap.models import Captions, Linear, Memory, Shapes, setting


@dataclass(frozen=True, kw_only=True)
class WordBagOptions(GruOptions):
    bag_weight: float = setting(0.1, "The weight of the loss for guessing a caption's words from the image alone.")


class WordBagDecoder(GruDecoder):
    """Its first state also learns to predict all of the caption's words, in any order."""

    Options = WordBagOptions

    def __init__(self, shapes: Shapes, options: WordBagOptions) -> None:
        super().__init__(shapes, options)
        self.bag = Linear(options.width, shapes.vocabulary)

    def extra_losses(self, memory: Memory, captions: Captions, hidden: Tensor) -> dict[str, Tensor]:
        log_probs = F.log_softmax(self.bag(memory["first"]).float(), dim=-1)  # [images, vocabulary]
        token_losses = -log_probs[captions.by_token(memory).owner, captions.targets]
        return {"words": self.options.bag_weight * (token_losses * captions.weights).sum()}


def variety(captions: list[str]) -> list[float]:
    """The share of each caption's words that are distinct."""
    return [len(set(words)) / max(1, len(words)) for words in map(str.split, captions)]
