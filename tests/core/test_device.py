"""What is said when the driver lists a GPU that PyTorch cannot use."""

import pytest
import torch

from cap.core import device
from cap.core.errors import CapError


@pytest.mark.parametrize(
    ("gpu", "built_with", "available", "message"),
    [
        (["RTX 5090", "581", "12.0"], None, False, "built without CUDA.*cu130"),
        (["A100", "535", "8.0"], "13.0", False, "newer driver than 535.*cu126"),
        (["Tesla V100", "580", "7.0"], "13.0", True, "so old a GPU.*cu126"),
    ],
)
def test_an_unusable_gpu_is_named_with_what_to_install(gpu, built_with, available, message, monkeypatch, capsys):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(device, "_nvidia_gpu", lambda: gpu)
    monkeypatch.setattr(torch.version, "cuda", built_with)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: available)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_90a", "sm_120", "compute_120"])
    device._warn_of_unusable_gpu.cache_clear()
    assert [device.choose_device().type != "cuda" for _ in range(2)] == [True, True]
    assert capsys.readouterr().err.count(f"The {gpu[0]} cannot be used") == 1
    with pytest.raises(CapError, match=message):
        device.choose_device("cuda")
