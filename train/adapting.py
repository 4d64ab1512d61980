"""`cap train --from RUN`: starting from another run's weights."""

from typing import Any

import torch
from torch import nn

from ..core.console import notice
from ..core.errors import require, some
from ..core.text.vocabulary import Vocabulary
from ..models.decoder import Decoder
from ..trained.run import Run, load_tensors


def inherited_values(parent: Run) -> dict[str, Any]:
    """The parent's architecture and tokenizer, which flags may still override."""
    training = parent.config["training"]
    return parent.config["options"] | {name: training[name] for name in ("tokenizer", "sentences")}


@torch.no_grad()
def adopt_weights(model: Decoder, vocabulary: Vocabulary, parent: Run) -> None:
    """Copies every tensor that fits. Words that both vocabularies have keep their rows; new ones start at random."""
    old, _ = load_tensors(parent.weights_path())
    numbers = {token: number for number, token in enumerate(parent.vocabulary.tokens)}
    shared = [(number, numbers[token]) for number, token in enumerate(vocabulary.tokens) if token in numbers]
    here, there = torch.tensor(shared).unbind(1)
    worded = [module for module in model.modules() if isinstance(module, nn.Embedding)] + [model.word_layer()]
    by_word = {id(each) for module in worded for each in module.parameters() if len(each) == len(vocabulary)}
    fresh, tensors = [], model.state_dict(keep_vars=True)
    for name, tensor in tensors.items():
        if id(tensor) in by_word and name in old and old[name].shape == (len(parent.vocabulary), *tensor.shape[1:]):
            if tensor.dim() == 1:  # a new word starts as likely as a typical old one
                tensor.fill_(old[name].median())
            tensor[here] = old[name][there].to(tensor.device)
        elif name in old and old[name].shape == tensor.shape:
            tensor.copy_(old[name])
        elif not name.startswith("backbone."):
            fresh.append(name)
    require(len(fresh) < len(tensors) / 2, f"--from {parent.folder}: its weights do not fit this model's settings.")
    rest = f" These do not fit and start at random: {some(fresh)}." if fresh else ""
    notice(f"Starting from {parent.folder}, which knows {len(shared):,} of the {len(vocabulary):,} tokens.{rest}")
