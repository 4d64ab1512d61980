import math

import pytest
import torch
import toys

from cap.core.ranks import Ranks
from cap.core.store import FeatureStore
from cap.core.store.loader import Loader
from cap.infer import Captioner
from cap.models.registry import DECODERS
from cap.train import train
from cap.train.data import Corpus
from cap.train.inputs import Inputs
from cap.train.loop import Phase
from cap.trained.loading import build_decoder
from cap.trained.run import Run
from cap.trained.settings import TrainSettings

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")]


def steps(name, path, device, **settings):
    """A phase, and a function that takes an epoch's steps and returns their losses."""
    store, kind, device = FeatureStore(path), DECODERS[name], torch.device(device)
    settings, options = TrainSettings(batch_size=7, **settings), kind.Options(width=16, dropout=0)
    inputs = Inputs.choose(store, kind, options, settings)
    derived, values = inputs.fit_derived()
    model = build_decoder(kind, options, inputs.feature_records(), inputs.tokenizer, derived).to(device)
    corpus = Corpus(store, store.captioned_rows("train"), inputs.tokenizer)
    loader = Loader(store, inputs.sets, inputs.reads, device, derived=values)
    phase, batches = Phase("xe", model, corpus, settings, Ranks()), corpus.batches(7, Ranks())

    def epoch():
        loaded = loader.batches(batch.images for batch in batches)
        return torch.stack([phase.step(n, *pair) for n, pair in enumerate(zip(loaded, batches, strict=True))])

    return phase, epoch


@pytest.mark.parametrize("name", [name for name, kind in DECODERS.items() if kind.capturable])
def test_captured_steps_learn_as_plain_ones_on_the_cpu_do(name, tiny_store):
    phase, captured = steps(name, tiny_store, "cuda:0", precision="fp32")
    _, plain = steps(name, tiny_store, "cpu", precision="fp32", fast="none")
    for _ in range(3):
        assert torch.allclose(captured().cpu(), plain(), rtol=5e-3)
    assert phase.objective.graphs.captures


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_a_step_never_waits_for_the_device(precision, tiny_store):
    _, epoch = steps("han", tiny_store, "cuda:0", precision=precision)
    for _ in range(2):  # a graph's first two replays are checked
        epoch()
    torch.cuda.set_sync_debug_mode("error")
    try:
        losses = epoch()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert losses.isfinite().all()


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize("name", ["han", "cnn"])
def test_both_phases_resume_and_caption_on_either_device(name, precision, tiny_store, tiny_scenes, tmp_path):
    train(name, tiny_store, out=tmp_path / "run", device="cuda", precision=precision, **toys.TRAIN)
    run = Run(train(name, tiny_store, out=tmp_path / "run", resume=True, scst_epochs=2))
    assert [math.isfinite(record.val_loss) for record in run.log] == [True] * 4
    path = tiny_scenes / "images/00001.png"
    found = [
        Captioner.load(run.folder, device=device, precision="fp32").candidates([path]) for device in ("cuda", "cpu")
    ]
    assert found[0][0][0][1] == pytest.approx(found[1][0][0][1], abs=0.05)
