"""Types that must stay as they are, and search in int8 against float32."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import toys

from cap.evaluate.runs import EvalSettings, caption_split
from cap.models import Captions
from cap.models.checks import random_inputs
from cap.models.fast.session import precision_scope
from cap.models.registry import DECODERS
from cap.native.int8 import has_native_int8
from cap.train import train
from cap.trained.run import Run

CPU = torch.device("cpu")


def test_indices_have_64_bits_whatever_numpy_gives(monkeypatch):
    full, cumsum = np.full, np.cumsum  # as in NumPy 1 on Windows
    monkeypatch.setattr(np, "full", lambda *given: full(*given, dtype=np.int32))
    monkeypatch.setattr(np, "cumsum", lambda values: cumsum(values, dtype=np.int32))
    captions = Captions.of(np.ones((2, 3), np.int32), np.array([3, 1], np.int32), np.ones(2))
    assert {each.dtype for name, each in captions.tensors().items() if name != "weights"} == {torch.long}


@pytest.mark.parametrize("name", ["han", "cnn", "transformer", "aoa", "m2"])
def test_what_every_word_reads_is_cast_once(name, monkeypatch):
    """CUDA's autocast, unlike the CPU's, gives LayerNorm's result in float32."""
    plain = torch.nn.LayerNorm.forward
    monkeypatch.setattr(torch.nn.LayerNorm, "forward", lambda self, x: plain(self, x).float())
    shapes, features = random_inputs()
    model = DECODERS[name](shapes, replace(DECODERS[name].Options(), width=16))
    with precision_scope(CPU, "bf16", "torch"):
        tensors = model.encode_images(features).tensors
    assert {each.dtype for each in tensors.values() if each.is_floating_point()} == {torch.bfloat16}


@pytest.mark.skipif(not has_native_int8(CPU), reason="needs AVX2")
def test_search_in_int8_follows_float32(tiny_store, tmp_path):
    run = Run(train("updown", tiny_store, out=tmp_path, **toys.TRAIN | {"width": 64, "epochs": 3, "scst_epochs": 0}))
    plain, quantised = (
        caption_split([run], "val", EvalSettings.for_run(run.config.training, {"precision": precision}))
        for precision in ("fp32", "int8")
    )
    scores = [[found[0].score for found in each.captions] for each in (plain, quantised)]
    assert scores[1] == pytest.approx(scores[0], abs=0.05) and scores[1] != scores[0]
    assert quantised.signature == plain.signature + "|precision:int8"
