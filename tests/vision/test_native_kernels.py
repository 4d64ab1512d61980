"""The int8 products and the fused attention, against PyTorch's plain operations."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch.nn import functional as F

from cap.core.device import has_amx, processor_flags
from cap.native import attention, int8
from cap.native.attention import fused_attention
from cap.native.products import AmxProduct, Avx2Product, OnednnProduct, TorchProduct, VnniProduct
from cap.native.rounding import quantise_rows, rotate
from cap.vision.fast.folding import accelerate

CPU = torch.device("cpu")
pytestmark = pytest.mark.skipif(not int8.has_native_int8(CPU), reason="needs AVX2")
needs_compiler = pytest.mark.skipif(sys.platform != "linux" or not shutil.which("cc"), reason="needs Linux and cc")
needs_vnni = pytest.mark.skipif("avx512_vnni" not in processor_flags(), reason="needs AVX-512 VNNI")
needs_bfloat16 = pytest.mark.skipif("avx512_bf16" not in processor_flags(), reason="needs AVX-512 BF16")
needs_amx = pytest.mark.skipif(not has_amx(), reason="needs AMX")
AVX2_INPUT_NORM = 202


def kernels_of(product):
    kernels = int8._load_kernels(product.source)
    assert not isinstance(kernels, str), kernels
    return kernels


@needs_compiler
@pytest.mark.parametrize(
    ("source", "options"),
    [
        ("vnni.c", ["-march=cooperlake"]),
        ("attention.c", ["-march=cooperlake"]),
        ("encoder.c", ["-march=cooperlake"]),
        ("amx.c", ["-march=sapphirerapids"]),
        ("attention.c", ["-march=sapphirerapids", "-DAMX"]),
    ],
)
def test_the_kernels_for_avx512_compile_on_any_x86(source, options):
    path = Path(int8.__file__).with_name(source)
    done = subprocess.run(["cc", *options, "-fopenmp", "-fsyntax-only", path], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("gelu", [False, True])
@pytest.mark.parametrize("flags", [{"avx2", "avx_vnni"}, pytest.param({"avx2", "avx512_vnni"}, marks=needs_vnni)])
@pytest.mark.parametrize(("rows", "inputs", "outputs"), [(9, 80, 37), (2, 16, 64), (103, 48, 130)])
def test_compiled_int8_equals_the_plain_steps(rows, inputs, outputs, flags, gelu, monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr(int8, "processor_flags", lambda: flags)
    weight, bias, x = torch.randn(outputs, inputs), torch.randn(outputs), torch.randn(rows, inputs)
    x[0], x[1, 5] = 0, torch.nan
    found = int8.Int8Linear(weight, bias, gelu=gelu)(x)
    monkeypatch.setattr(int8, "_load_kernels", lambda name: "no compiler")
    torch.testing.assert_close(found, int8.Int8Linear(weight, bias, gelu=gelu)(x), equal_nan=True, atol=1e-4, rtol=1e-5)
    assert found[1].isnan().all()


@needs_amx
@needs_compiler
@pytest.mark.parametrize("gelu", [False, True])
@pytest.mark.parametrize("rows", [2, 16, 17, 32, 33, 83])
@pytest.mark.parametrize(("inputs", "outputs"), [(64, 3), (192, 64), (640, 297)])
def test_the_amx_kernel_equals_the_plain_steps(rows, inputs, outputs, gelu, monkeypatch):
    torch.manual_seed(0)
    weight, bias, x = torch.randn(outputs, inputs) / inputs**0.5, torch.randn(outputs), torch.randn(rows, inputs)
    x[0], x[1, 5] = 0, torch.nan
    fused = int8.Int8Linear(weight, bias, gelu=gelu)
    assert isinstance(fused.product, AmxProduct)
    monkeypatch.setattr(int8, "_load_kernels", lambda name: "no compiler")
    plain = int8.Int8Linear(weight, bias, gelu=gelu)
    integers = fused._quantise(x)
    torch.testing.assert_close(fused(x), plain.product(*integers), equal_nan=True, atol=1e-4, rtol=1e-5)
    torch.testing.assert_close(fused(x), plain(x), equal_nan=True, atol=0.01, rtol=0)


@needs_compiler
@pytest.mark.parametrize("gelu", [False, True])
@pytest.mark.parametrize(("rows", "inputs", "outputs"), [(9, 96, 37), (2, 32, 64), (103, 64, 130), (199, 32, 3)])
def test_the_avx2_kernel_equals_the_plain_steps(rows, inputs, outputs, gelu, monkeypatch):
    torch.manual_seed(0)
    kernels_of(Avx2Product)
    monkeypatch.setattr(int8, "processor_flags", lambda: {"avx2"})
    weight, bias, x = torch.randn(outputs, inputs), torch.randn(outputs), torch.randn(rows, inputs)
    x[0], x[1, 5] = 0, torch.nan
    weights, scales = quantise_rows(rotate(weight), limit_pairs=True, group_norm=Avx2Product.group_norm)
    integers, row_scales = quantise_rows(rotate(x), group_norm=AVX2_INPUT_NORM)
    expected = F.linear(integers * row_scales, weights * scales, bias)
    expected = F.gelu(expected, approximate="tanh") if gelu else expected
    found = int8.Int8Linear(weight, bias, gelu=gelu)(x)
    torch.testing.assert_close(found, expected, equal_nan=True, atol=1e-4, rtol=1e-5)
    assert found[1].isnan().all()


@needs_compiler
@pytest.mark.parametrize("size", [1e-25, 1, 1e25])
@pytest.mark.parametrize("width", [32, 768])
def test_sums_in_16_bits_never_overflow(width, size):
    """A sum is largest where the input is the weights themselves."""
    torch.manual_seed(0)
    kernels = kernels_of(Avx2Product)
    patterns = [torch.ones(1, width), torch.randn(40, width).sign(), torch.randn(40, width), torch.rand(40, width)]
    rotated = torch.cat([*patterns, -torch.ones(1, width), torch.randn(40, width) ** 5]) * size
    weight, _ = quantise_rows(rotated, limit_pairs=True, group_norm=Avx2Product.group_norm)
    inputs, ones = torch.empty(rotated.shape, dtype=torch.uint8), torch.ones(len(rotated))
    kernels("quantise", rotate(rotated), inputs, torch.empty_like(ones), *inputs.shape, Avx2Product.zero)
    expected = (inputs.long() - Avx2Product.zero) @ weight.long().T
    assert expected.max() > 0.95 * 2**15 * width / 16
    assert torch.equal(Avx2Product(weight, ones, 0 * ones, False, kernels)(inputs, ones), expected.float())


@pytest.mark.parametrize(
    "product",
    [
        OnednnProduct,
        pytest.param(TorchProduct, marks=needs_vnni),
        pytest.param(VnniProduct, marks=[needs_vnni, needs_compiler]),
        pytest.param(AmxProduct, marks=[needs_amx, needs_compiler]),
    ],
)
@pytest.mark.parametrize(("count", "width"), [(20, 64), (1, 768), (20, 1088)])
def test_integer_products_are_exact_at_their_extremes(product, count, width):
    torch.manual_seed(0)
    rows = torch.randint(-127, 128, (count, width))
    rows[:1], rows[1:2] = 127, -127
    values = torch.randn(24, width)
    values[0], values[1] = 1, -1
    values[2] = torch.tensor([0.0, 1, 1, 0]).repeat(width)[:width]  # overflows if a product pairs other neighbours
    weight, _ = quantise_rows(values, limit_pairs=product.limit_pairs)
    assert weight[2].max() == 127
    kernels = kernels_of(product) if product in (VnniProduct, AmxProduct) else None
    multiply = product(weight, torch.ones(24), torch.zeros(24), False, kernels)
    assert torch.equal(multiply((rows + product.zero).byte(), torch.ones(count)), (rows @ weight.long().T).float())


@pytest.mark.parametrize(
    ("flags", "inputs", "expected"),
    [
        ({"avx2"}, 64, Avx2Product),
        ({"avx2"}, 48, OnednnProduct),
        ({"avx2", "avx_vnni"}, 64, OnednnProduct),
        ({"avx2", "avx512f"}, 64, OnednnProduct),
        ({"avx2", "avx512f", "avx512_vnni"}, 48, VnniProduct),
        ({"avx2", "avx512f", "avx512_vnni"}, 50, TorchProduct),
        ({"avx2", "avx512f", "avx512_vnni", "amx_int8"}, 64, AmxProduct),
        ({"avx2", "avx512f", "avx512_vnni", "amx_int8"}, 48, TorchProduct),
    ],
)
def test_each_processor_gets_a_product_that_suits_it(flags, inputs, expected, monkeypatch):
    monkeypatch.setattr(int8, "processor_flags", lambda: flags)
    monkeypatch.setattr(int8, "has_amx", lambda: True)
    monkeypatch.setattr(int8, "_load_kernels", lambda name: int8.Kernels(None))
    assert int8.choose_product(inputs)[0] is expected


def test_an_input_of_the_wrong_width_never_reaches_a_kernel():
    with pytest.raises(RuntimeError, match="32 channels"):
        int8.Int8Linear(torch.randn(8, 16))(torch.randn(2, 32))


def test_siglips_activation_is_fused_into_its_first_layer():
    from transformers.models.siglip.modeling_siglip import SiglipMLP, SiglipVisionConfig

    torch.manual_seed(0)
    mlp = SiglipMLP(SiglipVisionConfig(hidden_size=48, intermediate_size=80)).requires_grad_(False)
    fast = accelerate(mlp, CPU, "int8")
    x = 3 * torch.randn(2, 7, 48)
    assert isinstance(fast.activation_fn, torch.nn.Identity)
    assert F.cosine_similarity(fast(x), mlp(x), dim=-1).min() > 0.999


@pytest.fixture(
    params=[pytest.param(False, marks=needs_bfloat16, id="avx512"), pytest.param(True, marks=needs_amx, id="amx")]
)
def each_attention_kernel(request, monkeypatch):
    monkeypatch.setattr(attention, "has_amx", lambda: request.param)


@pytest.mark.usefixtures("each_attention_kernel")
@pytest.mark.parametrize("tokens", [1, 2, 7, 33, 64, 65, 197])
def test_fused_attention_equals_pytorchs(tokens):
    torch.manual_seed(tokens)
    inputs = torch.randn(3, 2, tokens, 3, 64).bfloat16().float().transpose(2, 3)
    torch.testing.assert_close(
        fused_attention(*inputs, 0.1), F.scaled_dot_product_attention(*inputs, scale=0.1), atol=0.02, rtol=0
    )


@pytest.mark.usefixtures("each_attention_kernel")
def test_fused_attention_bears_large_scores_and_passes_on_nan():
    torch.manual_seed(0)
    keys, values = torch.randn(2, 2, 1, 40, 64).bfloat16().float()
    queries = 1000 * keys
    queries[1, 0, 3, 0] = torch.nan
    expected = values.clone()  # each query attends to its own key alone
    expected[1, 0, 3] = torch.nan
    torch.testing.assert_close(fused_attention(queries, keys, values, 1.0), expected, equal_nan=True, atol=1e-3, rtol=0)


def test_fused_attention_declines_other_shapes():
    assert fused_attention(*torch.randn(3, 1, 2, 5, 32), 1.0) is None
    assert fused_attention(torch.randn(1, 2, 1, 64), *torch.randn(2, 1, 2, 5, 64), 1.0) is None
