"""SigLIP's encoder as one int8 kernel, against the same layers one by one."""

import importlib

import pytest
import torch
from torch.nn import functional as F

from cap.native import encoder
from cap.vision.fast.attention import fast_attention
from cap.vision.fast.folding import accelerate

CPU = torch.device("cpu")
pytestmark = pytest.mark.skipif(not encoder.can_encode(128, 80, 2), reason="needs AVX-512 VNNI and BF16, without AMX")


def make_encoder(family="Siglip", **changes):
    library = importlib.import_module(f"transformers.models.{family.lower()}.modeling_{family.lower()}")
    sizes = {"hidden_size": 128, "num_attention_heads": 2, "intermediate_size": 80, "num_hidden_layers": 3} | changes
    config = getattr(library, f"{family}VisionConfig")(**sizes, layer_norm_eps=0.1, attn_implementation="sdpa")
    torch.manual_seed(0)
    network = getattr(library, f"{family}Encoder")(config).eval().requires_grad_(False)
    for weight in network.parameters():
        weight += torch.randn_like(weight) * (0.3 if weight.ndim == 1 else 0.05)
    return network


def encode(network, tokens):
    with fast_attention(CPU, "int8"):
        return network(inputs_embeds=tokens).last_hidden_state


@pytest.fixture
def set_threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@pytest.mark.parametrize("family", ["Siglip", "Idefics3", "SmolVLM"])
@pytest.mark.parametrize(("tokens", "mlp_width"), [(1, 80), (37, 80), (103, 640)])
def test_it_equals_the_layers_one_by_one(family, tokens, mlp_width, monkeypatch):
    network = make_encoder(family, intermediate_size=mlp_width)
    x = torch.randn(3, tokens, 128) + 1
    before = x.clone()
    fused = accelerate(network, CPU, "int8")
    found = encode(fused, x)
    monkeypatch.setattr(encoder, "_load_kernels", lambda: "no compiler")
    unfused = accelerate(network, CPU, "int8")

    assert (len(fused.layers), len(unfused.layers), len(network.layers)) == (1, 3, 3)
    assert torch.equal(x, before)
    exact = network(inputs_embeds=x).last_hidden_state
    assert F.cosine_similarity(found, exact, dim=-1).min() > 0.999
    assert (found - encode(unfused, x)).norm() < (found - exact).norm()


def test_an_images_result_depends_on_neither_its_batch_nor_the_threads(set_threads):
    fused = accelerate(make_encoder(), CPU, "int8")
    x = torch.randn(5, 37, 128)
    x[2, 0, 0] = torch.nan
    set_threads(1)
    alone = torch.cat([encode(fused, image) for image in x.split(1)])
    assert alone.isnan().flatten(1).any(1).tolist() == [False, False, True, False, False]
    for threads in (1, 2, 3, 6):
        set_threads(threads)
        torch.testing.assert_close(encode(fused, x), alone, atol=0, rtol=0, equal_nan=True)


@pytest.mark.parametrize("change", [{"num_attention_heads": 4}, {"intermediate_size": 72}, {"hidden_act": "gelu"}])
def test_other_encoders_keep_their_layers(change):
    network = make_encoder(**change)
    fast = accelerate(network, CPU, "int8")
    x = torch.randn(2, 9, 128)
    assert len(fast.layers) == 3
    assert F.cosine_similarity(encode(fast, x), network(inputs_embeds=x).last_hidden_state, dim=-1).min() > 0.999
