import pytest
import torch

from cap.models import Dropout
from cap.models.fast.session import precision_scope


@pytest.fixture(autouse=True, params=["auto", "none"])
def fast_path(request):
    with precision_scope(torch.device("cpu"), "fp32", request.param):
        yield


@pytest.mark.parametrize("rate", [0.01, 0.3, 0.5, 0.9])
def test_each_value_is_dropped_at_the_rate_and_the_mean_stays(rate):
    torch.manual_seed(0)
    x = torch.ones(50_001, 4, requires_grad=True)
    y = Dropout(rate)(x)
    # A column is one of the four parts of a random number.
    torch.testing.assert_close((y == 0).float().mean(dim=0), torch.full((4,), rate), atol=0.01, rtol=0)
    assert ((y[:, 0] == 0) & (y[:, 1] == 0)).float().mean() == pytest.approx(rate**2, abs=0.01)
    assert y.unique().tolist() == pytest.approx([0, 1 / (1 - rate)])
    y.sum().backward()
    assert torch.equal(x.grad, y)


@pytest.mark.parametrize("shape", [(), (0, 3), (1,), (3, 5, 7)])
def test_any_shape_keeps_its_type_and_follows_the_seed(shape):
    x = torch.ones(shape, dtype=torch.bfloat16)
    torch.manual_seed(1)
    first = Dropout(0.5)(x)
    torch.manual_seed(1)
    assert torch.equal(first, Dropout(0.5)(x))
    assert (first.shape, first.dtype) == (x.shape, x.dtype)


def test_the_ends_of_the_range_and_evaluation():
    x = torch.randn(9)
    assert torch.equal(Dropout(0)(x), x)
    assert torch.equal(Dropout(0.5).eval()(x), x)
    assert not Dropout(1)(x).any()
