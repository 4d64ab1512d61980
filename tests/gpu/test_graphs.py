"""Graphs that must be kept, and graphs that must be given up, on a real device."""

import pytest
import torch

from cap.core.device import seeded
from cap.models import Features
from cap.models.fast.graphs import Graphs

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")]

GPU = torch.device("cuda", 0)


def add_up(addend):
    """Adds `addend(values)` for four batches, with graphs and plainly. Returns whether the graphs were kept."""
    sums = []
    for capture in (False, True):
        total = torch.ones(64, device=GPU)
        graphs = Graphs(GPU, capture=capture, accumulators=[total])
        for step in range(4):
            features = Features(mean=torch.arange(64.0, device=GPU) + 50 * step)
            with seeded(GPU, step):
                graphs.run("add", lambda given, total=total, step=step: total.add_(addend(given.mean, step)), features)
        sums.append(total.cpu())
    assert torch.allclose(*sums)
    return graphs.captures


def test_dropout_is_replayed_as_it_is_drawn():
    assert add_up(lambda values, step: torch.nn.functional.dropout(values, 0.5))


def test_a_value_that_the_capture_froze_ends_the_graphs():
    assert not add_up(lambda values, step: values * (step + 1))


def test_a_capture_that_fails_ends_the_graphs_and_leaves_the_device_usable():
    assert not add_up(lambda values, step: torch.nn.functional.dropout(values, 0.5) * values.sum().item())
