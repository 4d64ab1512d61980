"""The checks of CUDA graphs, on the CPU. A "graph" here replays nothing, so its results stay those of its capture."""

from contextlib import contextmanager, nullcontext
from unittest import mock

import pytest
import torch

from cap.core.device import seeded
from cap.models import Features
from cap.models.fast import graphs

GPU = torch.device("cuda", 0)


@pytest.fixture
def warnings(monkeypatch):
    said = []
    monkeypatch.setattr(graphs, "warn", said.append)
    return said


@pytest.fixture(autouse=True)
def capturing(monkeypatch):
    """A list that has an element during a capture."""
    state = []

    @contextmanager
    def capture(*arguments, **options):
        state.append(True)
        try:
            yield
        finally:
            state.clear()

    for name in ("CUDAGraph", "current_stream", "graph_pool_handle"):
        monkeypatch.setattr(torch.cuda, name, mock.Mock())
    monkeypatch.setattr(torch.cuda, "graph", capture)
    monkeypatch.setattr(torch.cuda, "stream", lambda stream: nullcontext())
    monkeypatch.setattr(graphs, "stream_for", mock.Mock())
    monkeypatch.setattr(graphs, "seeded", lambda device, key: seeded(torch.device("cpu"), key))
    return state


def call(runner, function, *values):
    def stages(features):
        yield None, (function(features.mean),)

    return runner.run_stages("key", stages, Features(mean=torch.tensor(values)))[0].tolist()


def test_a_replay_that_agrees_is_kept_and_checked_only_twice():
    runner = graphs.Graphs(GPU, capture=True)
    function = mock.Mock(side_effect=torch.log)
    counts = []
    for _ in range(4):
        assert call(runner, function, 1.0, 0.0) == [0, -torch.inf]
        counts.append(function.call_count)
    assert runner.captures
    assert counts[0] < counts[1] == counts[3]


@pytest.mark.parametrize("values", [(1.0, 2.0), (1, 2), (torch.inf, 2.0), (torch.nan, 2.0), (2.0, torch.inf)])
def test_a_replay_that_ignores_new_inputs_is_given_up(values, warnings):
    runner = graphs.Graphs(GPU, capture=True)
    call(runner, torch.clone, values[0])
    assert [call(runner, torch.clone, values[1]) for _ in range(2)] == [[values[1]]] * 2
    assert not runner.captures
    assert "".join(warnings).count("CUDA graphs are switched off") == 1


def test_a_first_replay_that_adds_no_gradient_is_given_up_and_the_step_counts_once():
    total = torch.tensor([10.0])
    runner = graphs.Graphs(GPU, capture=True, accumulators=[total])
    torch.manual_seed(1)
    runner.run("key", lambda features: total.add_(features.mean * torch.rand(1)), Features(mean=torch.ones(1)))
    torch.manual_seed(1)
    assert total == 10 + torch.rand(1)
    assert not runner.captures


def test_a_capture_that_fails_is_given_up_with_its_cause(capturing, warnings):
    def function(values):
        if capturing:
            raise RuntimeError("not permitted when stream is capturing\nSearch for the error")
        return values + 1

    assert call(graphs.Graphs(GPU, capture=True), function, 1.0) == [2]
    assert "off: not permitted when stream is capturing. The work" in "".join(warnings)


def test_the_functions_own_fault_is_the_callers():
    runner = graphs.Graphs(GPU, capture=True)
    with pytest.raises(torch.OutOfMemoryError):
        call(runner, mock.Mock(side_effect=torch.OutOfMemoryError), 1.0)
    assert runner.captures
