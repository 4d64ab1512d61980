"""A long caption costs its own tokens, and not those of every row beside it."""

from unittest import mock

import numpy as np
import pytest
import torch

from cap.models.captions import Captions
from cap.models.pretrained.model import Vlm
from cap.trained.loading import RunSettings, load_for_store
from cap.trained.run import Run


@pytest.fixture(scope="module")
def model_and_features(vlm_run, vlm_store):
    with mock.patch.object(Vlm, "finish_training"):
        trained, loader = load_for_store(Run(vlm_run), vlm_store, RunSettings(), torch.device("cpu"))
    return trained.decoder, next(loader.batches([np.arange(4)]))


def make_captions(model, lengths):
    words = np.random.default_rng(0).integers(300, size=(len(lengths), 600))
    return Captions.of(words, np.array(lengths), np.ones(len(lengths)), special=model.shapes.special)


def test_what_training_keeps_follows_the_tokens(model_and_features):
    model, features = model_and_features

    def bytes_kept(lengths):
        storages = {}

        def keep(tensor):
            storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
            hidden = model(model.encode_images(features, 4), make_captions(model, lengths))
        assert hidden.requires_grad
        return sum(storages.values())

    assert bytes_kept([600] + [10] * 15) < 1.6 * bytes_kept([47] * 16)


@torch.no_grad()
def test_a_caption_is_read_alike_whatever_its_neighbours(model_and_features):
    model, features = model_and_features
    lengths = [300, 5, 0, 200, 0, 0, 100, 150, 100, 0, 1, 2]
    memory = model.encode_images(features, 3)
    together = model(memory, make_captions(model, lengths)).split(lengths)
    for row in np.flatnonzero(lengths):
        alone = np.where(np.arange(12) == row, lengths, 0)
        torch.testing.assert_close(model(memory, make_captions(model, alone)), together[row], atol=1e-4, rtol=0)


@torch.no_grad()
def test_the_stated_size_of_a_search_state_is_true(model_and_features):
    model, features = model_and_features
    memory = model.encode_images(features)
    state = model.start(memory)
    for _ in range(3):
        _, state = model.step(memory, state, torch.zeros(len(memory), dtype=torch.long))
    assert model.state_bytes(3) == 2 * sum(part[0].nbytes for part in state)
