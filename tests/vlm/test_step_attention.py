"""The kernel for a decoding step's attention, against the plain function."""

import pytest
import torch

from cap.models.fast.kernels import load_kernels
from cap.models.fast.session import precision_scope
from cap.models.memory import Memory
from cap.models.pretrained import attention

CPU = torch.device("cpu")
pytestmark = pytest.mark.skipif(isinstance(load_kernels(torch.float32), str), reason="needs a C compiler")


def step_inputs(key_heads, written, size=64, scale=0.3):
    """Four images of three beams each. One image has finished, and two have a padded prefix."""
    torch.manual_seed(written)
    memory = Memory({}, images=4, per_image=3, places=torch.tensor([0, 1, 2, 7, 9, 11]))
    queries = scale * torch.randn(len(memory), 6, size)
    own = torch.randn(2, len(memory), key_heads, written, size).unbind()
    prefix = torch.randn(2, memory.images, key_heads, 21, size).unbind()
    return queries, own, prefix, torch.tensor([21, 21, 1, 13])[memory.owner], memory


@pytest.mark.parametrize(("key_heads", "written", "scale"), [(2, 1, 0.3), (3, 9, 0.3), (6, 17, 0.3), (1, 5, 20)])
def test_the_kernel_gives_the_plain_attention_and_weights(key_heads, written, scale, monkeypatch):
    inputs = step_inputs(key_heads, written, scale=scale)
    expected = attention.attend_in_step(*inputs)
    monkeypatch.delattr(torch, "einsum")  # so the plain function cannot answer
    with torch.no_grad(), precision_scope(CPU, "fp32", "kernels"):
        found = attention.attend_in_step(*inputs)
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)


def test_another_size_of_head_takes_the_plain_function():
    inputs = step_inputs(2, 3, size=24)
    with torch.no_grad(), precision_scope(CPU, "fp32", "kernels"):
        found = attention.attend_in_step(*inputs)
    torch.testing.assert_close(found, attention.attend_in_step(*inputs), atol=0, rtol=0)


def test_a_step_that_is_learned_from_keeps_its_gradient():
    queries, *others = step_inputs(2, 3)
    with precision_scope(CPU, "fp32", "kernels"):
        attended, _ = attention.attend_in_step(queries.requires_grad_(), *others)
    attended.sum().backward()
    assert queries.grad.abs().min() > 0
