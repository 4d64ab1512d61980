"""Choosing among GPUs that are described to PyTorch by mocks, and random numbers in threads."""

import gc
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from cap.core import device, gpus
from cap.core.errors import CapError
from cap.core.gpus import Gpu
from cap.models.fast.graphs import Graphs

CPU = torch.device("cpu")
ARCHITECTURES = {None: [], "12.6": ["sm_50", "sm_70", "sm_80", "sm_90"], "13.0": ["sm_75", "sm_80", "compute_120"]}


@pytest.fixture
def install(monkeypatch):
    def install(cards, cuda, *, available):
        for name in ("CUDA_VISIBLE_DEVICES", "LOCAL_RANK"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setattr(gpus, "list_gpus", lambda: cards)
        monkeypatch.setattr(torch.version, "cuda", cuda)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: available)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(cards) if available else 0)
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ARCHITECTURES[cuda])
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda index: cards[index].name)
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda index: divmod(cards[index].capability, 10))

    return install


@pytest.mark.parametrize(
    ("card", "cuda", "available", "message"),
    [
        (Gpu("RTX 5090", 120, 581), None, False, "built without CUDA.*cu130"),
        (Gpu("RTX 5090", 120, 572), "13.0", False, r"Update NVIDIA's driver to 580 or later\.$"),
        (Gpu("RTX 5090", 120, 572), "12.6", True, "no code for it.*driver to 580.*cu130"),
        (Gpu("A100", 80, 535), "13.0", False, "newer driver than 535.*cu126"),
        (Gpu("Tesla V100", 70, 580), "13.0", True, "no code for it.*cu126"),
    ],
)
def test_an_unusable_gpu_is_named_with_what_to_install(card, cuda, available, message, install, monkeypatch):
    install([card], cuda, available=available)
    warnings = []
    monkeypatch.setattr(device, "warn", warnings.append)
    device._warn_once.cache_clear()
    assert "cuda" not in {device.choose_device().type for _ in range(2)}
    assert len(warnings) == 1
    assert f"The {card.name} cannot be used" in warnings[0]
    with pytest.raises(CapError, match=message):
        device.choose_device("cuda")


def test_an_old_card_does_not_shut_out_the_good_one_beside_it(install):
    install([Gpu("GT 1030", 61, 580), Gpu("RTX 4090", 89, 580)], "13.0", available=True)
    assert {device.choose_device(name) for name in ("auto", "cuda", "cuda:1")} == {torch.device("cuda", 1)}
    with pytest.raises(CapError, match="GT 1030"):
        device.choose_device("cuda:0")
    with pytest.raises(CapError, match="no such device"):
        device.choose_device("cuda:2")


def test_graphs_never_share_a_stream_and_never_use_them_up(monkeypatch):
    monkeypatch.setattr(device, "_streams", {})
    monkeypatch.setattr(torch.cuda, "Stream", lambda _: object())
    monkeypatch.setattr(torch.cuda, "graph_pool_handle", lambda: None)
    gpu = torch.device("cuda", 0)
    gc.collect()
    training = Graphs(gpu, capture=True)
    validations = {Graphs(gpu, capture=True)._stream for _ in range(40)}
    assert len(validations) == 1
    assert len(validations | {training._stream, device.stream_for(gpu, "copying")}) == 3


def test_seeded_numbers_depend_on_their_keys_alone_in_any_thread():
    def draw(key):
        with device.seeded(CPU, key):
            time.sleep(0.002)  # lets the other threads run
            return torch.rand(3).tolist()

    before = torch.get_rng_state()
    with ThreadPoolExecutor(4) as pool:
        drawn = list(pool.map(draw, range(12)))
    assert drawn == [torch.rand(3, generator=device.random_generator(CPU, key)).tolist() for key in range(12)]
    assert torch.equal(torch.get_rng_state(), before)
