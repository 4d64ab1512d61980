import numpy as np
import pytest
import torch
import toys
from safetensors.torch import load_file

from cap.core.store.loader import Features
from cap.models.captions import Captions
from cap.models.decoder import Shapes
from cap.models.fast.session import precision_scope
from cap.models.light.han.model import Han
from cap.models.light.nic import Nic
from cap.text.tokenizers import END, UNKNOWN
from cap.train import objectives, train
from cap.train.optimiser import Optimiser
from cap.train.validation import Validation
from cap.trained.run import Run

QUICK = toys.TRAIN | {"epochs": 1, "batch_size": 24}
WORDS = 6


@pytest.mark.parametrize("fast", ["auto", "none"])
@pytest.mark.parametrize("dense", [False, True])
def test_samples_are_scored_among_the_tokens_that_could_be_drawn(fast, dense):
    torch.manual_seed(0)
    model = Nic(Shapes(vocabulary=WORDS, channels=4), Nic.Options(width=8, dropout=0))
    layer = model.word_layer()
    torch.nn.init.zeros_(layer.weight)
    layer.bias.data = torch.tensor([1.0, 3.0, 0.5, 0.0, -0.5, 0.2])
    tokens, weights = np.array([[2, 3, END], [4, END, END], [END, END, END]]), np.array([1.0, -0.5, 0.0])
    captions = Captions.of(tokens, np.array([3, 2, 0]), weights, dense=dense)
    with precision_scope(torch.device("cpu"), "fp32", fast):
        loss = objectives.caption_loss(model, model.encode_images(Features(mean=torch.randn(1, 4))), captions, 0.0, 0.5)
    loss.backward()

    def chance(token, ruled_out):
        odds = np.exp(layer.bias.detach().numpy() / 0.5)
        return odds[token] / np.delete(odds, ruled_out).sum()

    first = chance(2, [END, UNKNOWN]) * chance(3, [UNKNOWN]) * chance(END, [UNKNOWN])
    second = chance(4, [END, UNKNOWN]) * chance(END, [UNKNOWN])
    assert loss.item() == pytest.approx(-np.log(first) + 0.5 * np.log(second), rel=1e-4)
    assert abs(layer.bias.grad[UNKNOWN]) < 1e-12


def test_self_critical_training_leaves_the_unknown_word_alone(tiny_store, tmp_path):
    run = Run(train("nic", tiny_store, out=tmp_path / "run", scst_lr=0.01, **QUICK))
    before, after = (load_file(run.folder / f"{phase}.safetensors")["output.2.bias"] for phase in ("xe", "scst"))
    assert (after - before).abs().max() > 1e-3
    assert abs(after[UNKNOWN] - before[UNKNOWN]) < 1e-6


@pytest.mark.parametrize("fixed", [False, True], ids=["rows leave", "as for graphs"])
@pytest.mark.parametrize("dropout", [True, False])
def test_samples_have_dropout_if_asked_and_the_greedy_baseline_never(dropout, fixed, tiny_store, tmp_path, monkeypatch):
    seen, stages, loss = [], objectives.sampling_stages, objectives.caption_loss

    def spy_stages(search, *rest, **options):
        seen.append((search.decoders[0].training, int((search.memories[0]["global"] == 0).sum())))
        return stages(search, *rest, **options)

    def spy_loss(model, memory, captions, smoothing=0.0, temperature=None):
        if temperature:
            seen.append((model.training, int((memory["global"] == 0).sum())))
        return loss(model, memory, captions, smoothing, temperature)

    monkeypatch.setattr(objectives, "sampling_stages", spy_stages)
    monkeypatch.setattr(objectives, "caption_loss", spy_loss)
    monkeypatch.setattr(objectives, "has_fixed_shapes", lambda *arguments: fixed)
    monkeypatch.setattr(Han, "recurrent", False)
    train("updown", tiny_store, out=tmp_path / "run", baseline="greedy", dropout=0.5, scst_dropout=dropout, **QUICK)
    modes, (sampled, greedy, learnt) = zip(*seen, strict=True)
    assert modes == (dropout, False, True)
    assert sampled == learnt
    assert sampled > greedy if dropout else sampled == greedy


@pytest.mark.parametrize("baseline", ["greedy", "leave-one-out"])
@pytest.mark.parametrize("max_words", [3, 12])
def test_one_pass_gives_the_gradients_of_two(baseline, max_words, tiny_store, tmp_path, monkeypatch):
    gradients, step = {}, Optimiser.step

    def spy(optimiser, number):
        if optimiser.phase == "scst":
            gradients.setdefault(Han.recurrent, optimiser.buffer.clone())
        return step(optimiser, number)

    monkeypatch.setattr(Optimiser, "step", spy)
    flags = QUICK | {"dropout": 0, "baseline": baseline, "max_words": max_words, "scst_temperature": 0.8}
    for recurrent, unused in ((True, "_in_two_passes"), (False, "_in_one_pass")):
        with monkeypatch.context() as patch:
            patch.setattr(Han, "recurrent", recurrent)
            patch.setattr(objectives.SelfCritical, unused, None)
            train("han", tiny_store, out=tmp_path / unused, precision="fp32", **flags)
    assert (gradients[True] - gradients[False]).norm() < 1e-4 * gradients[False].norm()


def test_no_autocast_block_both_samples_and_learns(tiny_store, tmp_path, monkeypatch):
    """Before torch 2.11, a weight that a block first cast under no_grad would get no gradient from it."""
    blocks, scope = [], objectives.precision_scope
    monkeypatch.setattr(objectives, "precision_scope", lambda *given: blocks.append(set()) or scope(*given))
    for name in ("step", "forward"):
        plain = getattr(Nic, name)
        monkeypatch.setattr(
            Nic, name, lambda *given, plain=plain: blocks[-1].add(torch.is_grad_enabled()) or plain(*given)
        )
    monkeypatch.setattr(Validation, "__call__", lambda self, untuned: {})
    train("nic", tiny_store, out=tmp_path / "run", fast="none", **QUICK)
    assert [block for block in blocks if block] == [{True}, {False}, {True}]
