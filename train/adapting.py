"""`cap train --from RUN`: starting from another run's weights."""

import torch
from torch import nn

from ..core.console import notice
from ..core.errors import require, short_list
from ..models.decoder import Decoder
from ..text.tokenizers import Tokenizer
from ..trained.run import Run
from ..trained.tensors import load_tensors


@torch.no_grad()
def adopt_weights(model: Decoder, tokenizer: Tokenizer, parent: Run) -> None:
    """Copies every tensor that fits. Words that both vocabularies have keep their rows; new ones start at random."""
    require(model.frozen == parent.config.frozen, f"--from {parent.folder}: it tuned other pretrained weights.")
    old, _ = load_tensors(parent.weights_path())
    numbers = {token: number for number, token in enumerate(parent.tokenizer.tokens)}
    shared = [(number, numbers[token]) for number, token in enumerate(tokenizer.tokens) if token in numbers]
    here, there = torch.tensor(shared).unbind(1)
    worded = [module for module in model.modules() if isinstance(module, nn.Embedding)] + [model.word_layer()]
    by_word = {id(each) for module in worded for each in module.parameters() if len(each) == len(tokenizer)}
    fresh, tensors = [], model.saved_weights()
    for name, tensor in tensors.items():
        if id(tensor) in by_word and name in old and old[name].shape == (len(parent.tokenizer), *tensor.shape[1:]):
            if tensor.dim() == 1:  # a new word starts as likely as a typical old one
                tensor.fill_(old[name].median())
            tensor[here] = old[name][there].to(tensor.device)
        elif name in old and old[name].shape == tensor.shape:
            tensor.copy_(old[name])
        elif not name.startswith("backbone."):
            fresh.append(name)
    require(len(fresh) < len(tensors) / 2, f"--from {parent.folder}: its weights do not fit this model's settings.")
    rest = f" These do not fit and start at random: {short_list(fresh)}." if fresh else ""
    notice(f"Starting from {parent.folder}, which knows {len(shared):,} of the {len(tokenizer):,} tokens.{rest}")
