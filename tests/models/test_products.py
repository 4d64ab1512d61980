import pytest
import torch
from torch.nn import functional as F

from cap.models.fast import products


@pytest.mark.skipif(not products._INSTRUCTIONS.startswith("AVX"), reason="needs oneDNN on x86")
@pytest.mark.parametrize("instructions", ["AVX2", "AVX512"])
@pytest.mark.parametrize(
    ("rows", "inputs", "outputs"), [(0, 5, 3), (1, 1, 1), (11, 1, 17), (199, 1030, 35), (7, 3, 32)]
)
def test_products_equal_pytorchs_in_any_layout(instructions, rows, inputs, outputs, monkeypatch):
    monkeypatch.setattr(products, "_INSTRUCTIONS", instructions)
    x = torch.randn(rows, 2 * inputs)[:, ::2]
    sliced = torch.randn(outputs, 2 * inputs)[:, ::2]
    for weight in (sliced, sliced.contiguous(), sliced.T.contiguous().T):
        for bias in (torch.randn(outputs), None):
            found = products.repeated_product(weight, bias, pack=True)(x)
            torch.testing.assert_close(found, F.linear(x, weight, bias), atol=2e-4, rtol=1e-5)


@pytest.mark.skipif(isinstance(products.load_products(), str), reason="needs a C compiler")
def test_the_packed_product_refuses_other_sizes_and_keeps_rows_apart():
    multiply = products.PackedProduct(products.load_products(), torch.randn(35, 600), None)
    x = torch.randn(200, 600)
    assert torch.equal(multiply(x)[193:], multiply(x[193:]))
    with pytest.raises(RuntimeError, match="600 inputs"):
        multiply(x[:, 1:])
