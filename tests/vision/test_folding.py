from unittest import mock

import pytest
import timm
import torch
import torch.nn.functional as F
from network_checks import assert_near
from seeded_weights import vary_norms
from torch import nn

from cap.native.int8 import FLOAT_TYPES
from cap.vision.fast import attention, folding, winograd

CPU = torch.device("cpu")
QUICK = ["resnet10t", "test_resnet", "test_byobnet", "test_efficientnet", "test_vit"]
SLOW = [
    *("resnet50", "resnext50_32x4d", "resnetv2_50", "res2net50_26w_4s", "resnest14d", "densenet121", "dla34"),
    *("regnety_008", "mobilenetv3_small_100", "tf_efficientnet_b0", "inception_v3", "legacy_xception", "cspdarknet53"),
    *("repvgg_a0", "ghostnet_100", "hrnet_w18_small", "mobilevit_xxs", "efficientvit_b0", "convmixer_768_32"),
]


def compare(network, images, precision="fp32", tolerance=1e-4):
    fast = folding.accelerate(network, CPU, precision)
    untouched = images.clone()
    with torch.no_grad():
        assert_near(fast(images.to(FLOAT_TYPES[precision])), network(images), tolerance)
    assert torch.equal(images, untouched)
    return fast


@pytest.mark.parametrize("name", QUICK + [pytest.param(name, marks=pytest.mark.slow) for name in SLOW])
def test_fast_copy_equals_the_plain_network(name):
    torch.manual_seed(0)
    network = vary_norms(timm.create_model(name, num_classes=0))
    compare(network, torch.randn(2, 3, 160, 160))


@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("bf16", 0.03)])
def test_every_norm_is_folded_with_or_without_onednn(fused, precision, tolerance):
    torch.manual_seed(0)
    network = vary_norms(timm.create_model("resnet18", num_classes=0, global_pool=""))
    with mock.patch.object(
        folding, "has_onednn", return_value=fused and folding.has_onednn(CPU, FLOAT_TYPES[precision])
    ):
        fast = compare(network, torch.randn(2, 3, 45, 70), precision, tolerance)
    assert not any(isinstance(module, nn.BatchNorm2d | nn.ReLU) for module in fast.modules())


@pytest.mark.parametrize("relu", [True, False])
@pytest.mark.parametrize("shape", [(1, 64, 1, 1), (2, 64, 7, 10), (3, 128, 8, 5), (3, 64, 37, 31)])
@pytest.mark.parametrize("instructions", sorted({"AVX2", torch.backends.cpu.get_cpu_capability()}))
def test_winograd_equals_the_direct_convolution(shape, relu, instructions, monkeypatch):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: instructions)
    torch.manual_seed(0)
    conv, x = nn.Conv2d(shape[1], 128, 3, padding=1).requires_grad_(False), torch.randn(shape)
    fast = winograd.Winograd.of(conv.weight, conv.bias, ((1, 1), (1, 1), (1, 1), 1), relu=relu)
    if fast is None:
        pytest.skip("needs Linux and a C compiler")
    torch.testing.assert_close(fast(x), conv(x).relu() if relu else conv(x), atol=1e-4, rtol=0)
    x[0, 0, 0, 0] = torch.nan
    assert fast(x)[0, :, 0, 0].isnan().all()


@pytest.mark.skipif(not folding.has_onednn(CPU, torch.float32), reason="needs oneDNN on x86")
@pytest.mark.parametrize(
    "unusual", [{}, {"stride": 2}, {"dilation": 2}, {"groups": 2}, {"padding": 0}, {"out_channels": 96}]
)
def test_winograd_is_used_only_where_it_applies(unusual):
    if isinstance(reason := winograd._load_kernels(), str):
        pytest.skip(reason)
    torch.manual_seed(0)
    conv = nn.Conv2d(**{"in_channels": 128, "out_channels": 128, "kernel_size": 3, "padding": 1} | unusual)
    real = winograd.Winograd.__call__
    with mock.patch.object(winograd.Winograd, "__call__", autospec=True, side_effect=real) as calls:
        compare(nn.Sequential(conv, nn.ReLU()), torch.randn(2, 128, 11, 12))
    assert calls.call_count == (0 if unusual else 1)


class Wired(nn.Module):
    def __init__(self, wiring):
        super().__init__()
        self.a, self.b, self.c = (nn.Sequential(nn.Conv2d(4, 4, 3, padding=1), nn.BatchNorm2d(4)) for _ in range(3))
        self.pool, self.wiring = nn.AdaptiveAvgPool2d(1), wiring

    def forward(self, x):
        return self.wiring(self, x, self.a(x))


@pytest.mark.parametrize(
    "wiring",
    [
        lambda net, x, a: (net.b(a) + a).relu(),  # the shortcut is the convolution's own input
        lambda net, x, a: F.relu(net.b(x) + a) * a,  # the shortcut is read again
        lambda net, x, a: F.relu(net.b(x) + a) * net.c(a),
        lambda net, x, a: net.b(a) + x,  # the shortcut is the caller's tensor
        lambda net, x, a: net.b(x) + net.pool(a),  # sums that broadcast
        lambda net, x, a: net.b(net.pool(x)) + a,
        lambda net, x, a: a if a.sum() > 0 else -a,  # cannot be traced
    ],
)
def test_unusual_wiring_survives(wiring):
    torch.manual_seed(0)
    compare(vary_norms(Wired(wiring)), torch.randn(2, 4, 6, 6).contiguous(memory_format=torch.channels_last))


@torch.no_grad()
@pytest.mark.parametrize("channels", [64, 24, 7])
def test_int8_is_near_float_despite_outliers_and_ignores_its_batch(channels):
    torch.manual_seed(0)
    linear, rows = nn.Linear(channels, 40), torch.randn(3, 5, channels)
    rows[0] *= 1000
    rows[1, :, 3] = 30
    rows[2, 0] = 0
    fast = folding.accelerate(nn.Sequential(linear), CPU, "int8")
    for found, row in zip(fast(rows).flatten(0, 1), rows.flatten(0, 1), strict=True):
        assert_near(found, linear(row), 0.03)
        assert_near(found, fast(row), 1e-5)
    assert not torch.allclose(fast(rows), linear(rows), rtol=1e-4)
    assert fast(rows[:0]).shape == (0, 5, 40)


@pytest.mark.parametrize("options", [{}, {"scale": 0.5}, {"is_causal": True}, {"attn_mask": torch.eye(9).bool()}])
def test_plain_attention_equals_the_fused_kernel(options):
    torch.manual_seed(0)
    inputs = torch.randn(3, 2, 4, 9, 16).bfloat16()
    with attention._Bfloat16Attention():
        plain = F.scaled_dot_product_attention(*inputs, **options)
    torch.testing.assert_close(
        plain.float(), F.scaled_dot_product_attention(*inputs.float(), **options), atol=0.04, rtol=0
    )


@torch.no_grad()
def test_siglips_pooling_head_equals_its_own():
    from transformers.models.siglip import modeling_siglip as siglip

    torch.manual_seed(0)
    config = siglip.SiglipVisionConfig(hidden_size=48, intermediate_size=80, num_attention_heads=3)
    head = siglip.SiglipMultiheadAttentionPoolingHead(config).eval()
    head.attention.in_proj_bias.normal_()
    fast = folding.accelerate(head, torch.device("cpu"), "fp32")
    tokens = torch.randn(2, 7, 48)
    assert not isinstance(fast.attention, nn.MultiheadAttention)
    assert isinstance(head.attention, nn.MultiheadAttention)
    torch.testing.assert_close(fast(tokens), head(tokens))
