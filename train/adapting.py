"""`cap train --from RUN`: starting from another run's weights."""

import torch
from torch import nn

from ..core.console import notice
from ..core.errors import require, short_list
from ..models.decoder import Decoder
from ..text.tokenizers import Tokenizer
from ..trained.run import Run


@torch.no_grad()
def adopt_weights(model: Decoder, tokenizer: Tokenizer, parent: Run) -> None:
    """Copies every tensor that fits. Tokens that both vocabularies have keep their rows; new ones start at random."""
    require(model.frozen == parent.config.frozen, f"--from {parent.folder}: it tuned other pretrained weights.")
    parent_weights = parent.weights()
    parent_ids = {token: number for number, token in enumerate(parent.tokenizer.tokens)}
    shared_ids = [number for number, token in enumerate(tokenizer.tokens) if token in parent_ids]
    shared_parent_ids = [parent_ids[tokenizer.tokens[number]] for number in shared_ids]
    with_token_rows = _parameters_with_token_rows(model, len(tokenizer))

    weights = model.saved_weights()
    left_random = []
    for name, tensor in weights.items():
        old = parent_weights.get(name)
        shape_in_parent = (len(parent.tokenizer), *tensor.shape[1:])
        if old is not None and id(tensor) in with_token_rows and old.shape == shape_in_parent:
            if tensor.dim() == 1:  # a new token starts as likely as a typical old one
                tensor.fill_(old.median())
            tensor[shared_ids] = old[shared_parent_ids].to(tensor.device)
        elif old is not None and old.shape == tensor.shape:
            tensor.copy_(old)
        elif not name.startswith("backbone."):
            left_random.append(name)

    require(
        len(left_random) < len(weights) / 2, f"--from {parent.folder}: its weights do not fit this model's settings."
    )
    notice(f"Starting from {parent.folder}, which knows {len(shared_ids):,} of the {len(tokenizer):,} tokens.")
    if left_random:
        notice(f"These weights do not fit, and start at random: {short_list(left_random)}.")


def _parameters_with_token_rows(model: Decoder, vocabulary: int) -> set[int]:
    """The `id` of each parameter that has a row for each token."""
    embeddings = [module for module in model.modules() if isinstance(module, nn.Embedding)]
    parameters = [parameter for module in (*embeddings, model.word_layer()) for parameter in module.parameters()]
    return {id(parameter) for parameter in parameters if len(parameter) == vocabulary}
