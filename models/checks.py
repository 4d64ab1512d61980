"""A check that a decoder keeps the interface's promises."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..core.device import seeded
from ..core.limits import MAX_EXTRA_LOSSES
from ..core.store.loader import Features
from ..text.tokenizers import END
from .captions import Captions
from .decoder import Decoder, Shapes
from .search import SearchState

_IMAGES = 3
_PER_IMAGE = 4
_STEPS = 6
_VOCABULARY = 23
_CONCEPT_WORDS = 17
_CONTEXT_COLUMNS = 2


def random_inputs(images: int = _IMAGES, vocabulary: int = _VOCABULARY) -> tuple[Shapes, Features]:
    """Small random features of every kind. The first image has no objects."""
    shapes = Shapes(
        vocabulary=vocabulary,
        cells=9,
        channels=20,
        object_channels=12,
        concept_tokens=torch.randint(1, vocabulary, (_CONCEPT_WORDS, 1)),
        concept_embeddings=torch.randn(_CONCEPT_WORDS, 14),
    )
    grid = torch.randn(images, 9, 20)
    count = (torch.arange(images) * 3 % 7).clamp(max=5).int()
    objects = torch.randn(images, 5, 12) * (torch.arange(5) < count[:, None])[..., None]
    concepts = torch.randint(_CONCEPT_WORDS, (images, 4)).int()
    retrieved = (torch.arange(images * 6).view(images, 2, 3) * 5 % vocabulary).int()
    return shapes, Features(grid.half(), grid.mean(dim=1).half(), objects.half(), count, concepts, retrieved=retrieved)


def _random_context() -> Tensor:
    """The first image has no values."""
    tokens = torch.randint(2, _VOCABULARY, (_IMAGES, _CONTEXT_COLUMNS, 4))
    return tokens.masked_fill(torch.arange(4) >= torch.arange(_IMAGES)[:, None, None], END)


def check_decoder(decoder: type[Decoder], **options: Any) -> None:
    """Raises an AssertionError that says what is wrong, if anything is. `options` are the decoder's settings."""
    with seeded(torch.device("cpu"), 0):
        shapes, all_features = random_inputs()
        settings = decoder.Options(**options)
        features = Features(**{name: getattr(all_features, name) for name in decoder.reads(settings)})
        if decoder.takes_context(settings):
            shapes = replace(shapes, context_columns=_CONTEXT_COLUMNS)
            features = replace(features, context=_random_context())
        model = decoder(shapes, settings).eval()
        words = torch.randint(2, _VOCABULARY, (_IMAGES * _PER_IMAGE, _STEPS))
        lengths = np.arange(len(words)) % (_STEPS + 1)

        whole = _score_whole(model, features, words, lengths)
        has_all_words = whole.shape == (lengths.sum(), _VOCABULARY)
        _expect(has_all_words, "`output` must give a logit for each word of the vocabulary")
        _expect(bool(whole.isfinite().all()), "the logits must be finite, also for an image without objects or context")
        _check_consistency(model, features, words, lengths, whole)

        sum(_check_extra_losses(model, features, words, lengths), whole[:, 0].sum()).backward()
        idle = [name for name, weight in model.named_parameters() if weight.requires_grad and weight.grad is None]
        _expect(not idle, f"these parameters get no gradient: {idle}")


@torch.no_grad()
def _check_consistency(model: Decoder, features: Features, words: Tensor, lengths: np.ndarray, whole: Tensor) -> None:
    """Narrowest first: breaking either of the first two promises also makes stepping differ."""
    real = torch.from_numpy(np.arange(_STEPS) < lengths[:, None])
    again = _score_whole(model, features, words, lengths)
    _expect_close(again, whole, "in eval mode, the same inputs must give the same logits")

    other_endings = torch.cat([words[:, :2], words[:, 2:].flip(0)], dim=1)
    early = (torch.arange(_STEPS) < 3).expand_as(real)[real]
    changed = _score_whole(model, features, other_endings, lengths)
    _expect_close(changed[early], whole[early], "no word may change an earlier prediction")

    stepped = _score_by_steps(model, features, words)
    _expect_close(stepped[real], whole, "stepping must equal scoring whole captions")
    shuffled = _score_by_steps(model, features, words, shuffle=True)
    _expect_close(shuffled[real], whole, "all that a row remembers must be in its state")

    last_image = replace(features, **{name: tensor[-1:] for name, tensor in features.tensors().items()})
    alone = _score_whole(model, last_image, words[-_PER_IMAGE:], lengths[-_PER_IMAGE:])
    _expect_close(alone, whole[-len(alone) :], "an image's captions must not depend on the other images")


def _score_whole(model: Decoder, features: Features, words: Tensor, lengths: np.ndarray) -> Tensor:
    captions = Captions.of(words.numpy(), lengths, np.ones(len(words)))
    return model.output(model(model.encode_images(features, _PER_IMAGE), captions)).log_softmax(dim=-1)


def _check_extra_losses(model: Decoder, features: Features, words: Tensor, lengths: np.ndarray) -> list[Tensor]:
    found = []
    for dense in (False, True):
        captions = Captions.of(words.numpy(), lengths, np.full(len(words), 1 / np.count_nonzero(lengths)), dense=dense)
        memory = model.encode_images(features, _PER_IMAGE)
        found.append(model.extra_losses(memory, captions, model(memory, captions)))
    losses, padded = found
    _expect(len(losses) <= MAX_EXTRA_LOSSES, f"there may be at most {MAX_EXTRA_LOSSES} extra losses")
    for name, loss in losses.items():
        scalar = isinstance(loss, Tensor) and loss.dim() == 0 and bool(loss.isfinite()) and loss.requires_grad
        _expect(scalar, f"the extra loss {name!r} must be a finite scalar with a gradient")
        _expect_close(
            padded[name], loss, f"the extra loss {name!r} must leave out padding, whose `captions.weights` are zero"
        )
    return list(losses.values())


def _score_by_steps(model: Decoder, features: Features, words: Tensor, *, shuffle: bool = False) -> Tensor:
    """[rows, steps, vocabulary]. With `shuffle`, the rows change places before each step, as in beam search."""
    search = SearchState.of([model], [model.encode_images(features)], _PER_IMAGE)
    log_probs = []
    for previous in torch.cat([torch.full_like(words[:, :1], END), words[:, :-1]], dim=1).T:
        order = torch.randperm(len(words)) if shuffle else torch.arange(len(words))
        search = search.keep(order, search.places[order], _PER_IMAGE)
        step, search = search.step(previous[search.places])
        log_probs.append(step[search.places.argsort()])
    return torch.stack(log_probs, dim=1)


def _expect_close(found: Tensor, expected: Tensor, promise: str) -> None:
    _expect(torch.allclose(found, expected, atol=1e-4), promise)


def _expect(kept: bool, promise: str) -> None:
    if not kept:
        raise AssertionError(f"The decoder breaks the interface: {promise}.")
