import pytest
import torch
from torch.nn import functional as F

from cap.models.fast.products import Packed, load_products


@pytest.fixture
def kernels():
    if isinstance(found := load_products(), str):
        pytest.skip(found)
    return found


@pytest.mark.parametrize("layout", ["rows", "columns", "slice"])
@pytest.mark.parametrize(
    ("rows", "inputs", "outputs"), [(0, 5, 3), (1, 1, 1), (5, 7, 1), (11, 1, 17), (13, 130, 48), (199, 1030, 35)]
)
def test_packed_products_equal_pytorchs(kernels, rows, inputs, outputs, layout):
    torch.manual_seed(0)
    x, bias, wide = torch.randn(rows, inputs), torch.randn(outputs), torch.randn(outputs, 2 * inputs)
    weight = {"rows": wide[:, ::2].contiguous(), "columns": wide[:, ::2].T.contiguous().T, "slice": wide[:, ::2]}[
        layout
    ]
    for added in (bias, None):
        found = Packed(kernels, weight, added)(x)
        torch.testing.assert_close(found, F.linear(x, weight, added), atol=2e-4, rtol=1e-5)
        assert found.is_contiguous()


def test_a_row_does_not_depend_on_the_others(kernels):
    torch.manual_seed(0)
    x, product = torch.randn(13, 600), Packed(kernels, torch.randn(20, 600), None)
    assert torch.equal(product(x), torch.cat([product(row[None]) for row in x]))


def test_rows_of_another_width_are_refused(kernels):
    with pytest.raises(RuntimeError, match="4 inputs"):
        Packed(kernels, torch.randn(3, 4), None)(torch.randn(2, 5))
