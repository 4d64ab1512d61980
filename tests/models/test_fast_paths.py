"""Every fast path against the plain one, gradients included."""

import gc
import math
import shutil
import sys
import weakref

import pytest
import torch

from cap.core.device import DTYPES
from cap.core.errors import CapError
from cap.models import Memory, layers
from cap.models.fast.kernels import load_kernels
from cap.models.fast.session import choose_fast_path, precision_scope
from cap.models.search import Sampler, SearchState, sample

CPU = torch.device("cpu")
PATHS = ["kernels", "torch", "none"]
precisions = pytest.mark.parametrize("precision", ["fp32", "bf16"])


def need(fast, precision):
    if fast == "kernels" and not (sys.platform == "linux" and shutil.which("cc")):
        pytest.skip("the kernels need Linux and a C compiler")


def assert_near(found, expected, tolerance, floor=0.0):
    """Compares each tensor by its own norm, plus `floor` of the largest: some true gradients are zero."""
    largest = max(each.float().norm() for each in expected.values())
    assert found.keys() == expected.keys()
    for name, right in expected.items():
        assert found[name] is not None and found[name].shape == right.shape, name
        error = (found[name].float().cpu() - right.float()).norm()
        assert error <= tolerance * (right.float().norm() + floor * largest), name


def ragged():
    """Six rows out of order, of three images. The second image has none."""
    return Memory({}, 3, 4, torch.tensor([9, 0, 3, 11, 1, 8]))


def calls(width, dtype):
    """A function's inputs, and how to call it. What time steps share is used twice."""
    memory, targets, weights = ragged(), torch.randint(width, (6,)), torch.tensor([1, 0, -2, 0.5, 1, 3])

    def normal(*shape):
        return torch.randn(shape).to(dtype)

    layer = torch.randn(7, width), torch.randn(7)
    return {
        "linear": (
            (normal(6, width), normal(2, 3, width), *layer),
            lambda x, y, w, b: [layers.linear(each, w, b) for each in (x, y)],
        ),
        "linear of a vector": ((normal(width), *layer), lambda *inputs: [layers.linear(*inputs)]),
        "linear of a slice": ((normal(6, 2 * width), layer[0]), lambda x, w: [layers.linear(x[:, ::2], w, None)]),
        "linear of a repeated row": (
            (normal(1, width), layer[0]),
            lambda x, w: [layers.linear(x.expand(6, -1), w, None)],
        ),
        "linear of no rows": ((normal(0, width), *layer), lambda *inputs: [layers.linear(*inputs)]),
        "embedding": (
            layer[:1],
            lambda w: [
                layers.embedding(each, w) for each in (targets % 7, (targets % 3).view(2, 3).int(), targets[0] % 7)
            ],
        ),
        "scores": (
            (normal(3, 5, width), normal(2, 6, width), torch.randn(width)),
            lambda keys, queries, w: [layers.additive_scores(keys, each, w, memory) for each in queries],
        ),
        "sum": (
            (torch.rand(2, 6, 5), normal(3, 5, width)),
            lambda shares, values: [layers.weighted_sum(each, values, memory) for each in shares],
        ),
        "heads": (
            (normal(3, 5, 2, width), normal(3, 2, 2, 5, width)),
            lambda q, kv: [layers.attend(q, kv, causal=True), layers.attend(q, kv, torch.arange(5)[None] != 1)],
        ),
        "loss": ((4 * normal(6, width),), lambda x: [layers.cross_entropy(x, targets, weights, s) for s in (0, 0.2)]),
    }


def outputs_and_gradients(inputs, function, precision, fast):
    inputs = [each.clone().requires_grad_() for each in inputs]
    with precision_scope(CPU, precision, fast):
        outputs = list(function(*inputs))
    generator = torch.Generator().manual_seed(1)
    sum((each * torch.randn(each.shape, generator=generator)).sum() for each in outputs).backward()
    return {f"output {n}": each.detach() for n, each in enumerate(outputs)} | {
        f"gradient {n}": each.grad for n, each in enumerate(inputs)
    }


@precisions
@pytest.mark.parametrize("fast", PATHS[:2])
@pytest.mark.parametrize("width", [5, 64, 150])
def test_each_function_equals_the_plain_one(width, fast, precision):
    need(fast, precision)
    found, expected = {}, {}
    for name, call in calls(width, DTYPES[precision]).items():
        for results, path in ((found, fast), (expected, "none")):
            results |= {(name, key): each for key, each in outputs_and_gradients(*call, precision, path).items()}
    assert_near(found, expected, {"fp32": 1e-5, "bf16": 0.02}[precision])


def trained(case, precision, fast, *, dense=False, sample_first=False):
    """The loss and every parameter's gradient."""
    case.model.zero_grad()
    with precision_scope(next(case.model.parameters()).device, precision, fast):
        memory = case.model.encode_images(case.features, 4)
        if sample_first:
            with torch.no_grad():
                sample(SearchState.of([case.model], [memory], 2), 2, sampler=Sampler())
        loss = case.loss(dense=dense, memory=memory)
    loss.backward()
    return loss.item(), {name: None if p.grad is None else p.grad.clone() for name, p in case.model.named_parameters()}


def assert_same_training(found, expected, precision):
    assert found[0] == pytest.approx(expected[0], rel=1e-5 if precision == "fp32" else 5e-3)
    assert_near(found[1], expected[1], 1e-4 if precision == "fp32" else 0.1, floor=0.01)


@precisions
@pytest.mark.parametrize("fast", PATHS[:2])
@pytest.mark.parametrize("width", [20, 64])
def test_each_decoder_equals_the_plain_one(make_case, width, fast, precision):
    need(fast, precision)
    case = make_case(width=width)
    assert_same_training(trained(case, precision, fast), trained(case, precision, "none"), precision)


@pytest.mark.parametrize("fast", PATHS)
def test_dense_captions_equal_packed_ones(make_case, fast):
    case = make_case()
    assert_same_training(trained(case, "fp32", fast, dense=True), trained(case, "fp32", "none"), "fp32")


@pytest.mark.parametrize("fast", PATHS)
def test_sampling_first_loses_no_gradient(make_case, fast):
    """Where one block samples and learns, weights cast for the first must not serve both."""
    case = make_case()
    assert_same_training(trained(case, "bf16", fast, sample_first=True), trained(case, "bf16", fast), "fp32")


@pytest.mark.parametrize("key", [0, 19, 25, 100])
@pytest.mark.parametrize("query", [0, 19, 25, 100])
def test_extremes_of_additive_attention(key, query):
    need("kernels", "fp32")
    keys = key * torch.randn(3, 5, 70).sign() + torch.rand(3, 5, 70) - 0.5
    queries = query * torch.randn(6, 70).sign() + torch.rand(6, 70) - 0.5
    call = (keys, queries, torch.randn(70) / 8), lambda *inputs: [layers.additive_scores(*inputs, ragged())]
    found, expected = (outputs_and_gradients(*call, "fp32", fast) for fast in ("kernels", "none"))
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=1e-4)


def test_the_loss_takes_words_that_are_ruled_out():
    need("kernels", "fp32")
    logits = torch.randn(3, 9).index_fill(1, torch.tensor([0, 4]), -math.inf)
    call = (logits,), lambda x: [layers.cross_entropy(x, torch.tensor([1, 2, 8]), torch.ones(3))]
    torch.testing.assert_close(*(outputs_and_gradients(*call, "fp32", fast) for fast in ("kernels", "none")))


@precisions
def test_nan_in_any_input_comes_out(precision):
    need("kernels", precision)
    for name, (inputs, function) in calls(70, DTYPES[precision]).items():
        for spoilt in range(len(inputs) * bool(inputs[0].numel())):
            copies = [each.clone() for each in inputs]
            copies[spoilt].view(-1)[0] = math.nan
            with precision_scope(CPU, precision, "kernels"):
                assert any(each.isnan().any() for each in function(*copies)), (name, spoilt)


@precisions
def test_nan_in_the_features_reaches_the_loss(make_case, precision):
    case = make_case(dropout=0.3)
    next(iter(case.features.tensors().values())).view(-1)[0] = math.nan
    with precision_scope(CPU, precision):
        assert case.loss().isnan()


@precisions
def test_the_kernels_do_not_depend_on_the_number_of_threads(precision):
    need("kernels", precision)
    chosen = [call for name, call in calls(150, DTYPES[precision]).items() if name in ("scores", "loss")]
    before, results = torch.get_num_threads(), []
    try:
        for threads in (1, 3):
            torch.set_num_threads(threads)
            torch.manual_seed(0)
            results.append([outputs_and_gradients(*call, precision, "kernels") for call in chosen])
    finally:
        torch.set_num_threads(before)
    torch.testing.assert_close(*results, atol=0, rtol=0)


@pytest.mark.parametrize("fault", ["no compiler", "failing compiler", "unwritable cache"])
def test_without_kernels_the_plain_functions_run(fault, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("CAP_CACHE", str(tmp_path / ("file" if fault == "unwritable cache" else "folder") / "cache"))
    if fault != "unwritable cache":
        monkeypatch.setenv("CC", str(tmp_path / "nothing") if fault == "no compiler" else "false")
    call = calls(8, torch.float32)["scores"]
    load_kernels.cache_clear()
    try:
        with pytest.raises(CapError, match="--fast kernels: there are none here"):
            choose_fast_path("kernels", CPU, "fp32")
        assert choose_fast_path("auto", CPU, "fp32") == "torch"
        found = outputs_and_gradients(*call, "fp32", "auto")
    finally:
        load_kernels.cache_clear()
    torch.testing.assert_close(found, outputs_and_gradients(*call, "fp32", "none"), atol=0, rtol=0)


def test_a_dense_training_step_reads_no_value_back(make_case):
    """Tensors on the meta device have no values, so whatever would wait for a GPU raises."""
    meta = torch.device("meta")
    case = make_case(dropout=0.3).to(meta)
    case.lengths = case.lengths.clip(max=4)
    with precision_scope(meta, "fp32"):
        loss = case.loss(dense=True)
    loss.backward()
    assert all(each.grad.is_meta and each.grad.shape == each.shape for each in case.model.parameters())


@pytest.mark.parametrize("fast", PATHS[:2])
def test_no_cycle_keeps_a_batch_alive(make_case, fast):
    case, storages = make_case(dropout=0.3), []

    def note(module, inputs, output):
        tensors = [each for each in (*inputs, output) if isinstance(each, torch.Tensor) and each.grad_fn]
        storages.extend(weakref.ref(each.untyped_storage()) for each in tensors)

    for module in case.model.modules():
        module.register_forward_hook(note)
    gc.disable()
    try:
        with precision_scope(CPU, "fp32", fast):
            loss = case.loss()
        assert any(each() is not None for each in storages)
        loss.backward()
        del loss
        assert all(each() is None for each in storages)
    finally:
        gc.enable()


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
@pytest.mark.parametrize("fast", PATHS[1:])
def test_training_on_cuda_equals_the_cpu(make_case, fast, precision):
    case = make_case(width=64)
    expected = trained(case, "fp32", "none")
    found = trained(case.to(torch.device("cuda")), precision, fast, dense=True, sample_first=True)
    assert found[0] == pytest.approx(expected[0], rel=1e-4 if precision == "fp32" else 1e-2)
    assert_near(found[1], expected[1], 1e-3 if precision == "fp32" else 0.2, floor=0.01)


def test_rounding_the_shapes_changes_neither_loss_nor_gradients(make_case):
    case = make_case()
    losses = [case.loss(rounded=rounded) for rounded in (False, True)]
    assert losses[0].item() == pytest.approx(losses[1].item(), rel=1e-5)
    for pair in zip(*(torch.autograd.grad(loss, list(case.model.parameters())) for loss in losses), strict=True):
        assert torch.allclose(*pair, atol=1e-4)
