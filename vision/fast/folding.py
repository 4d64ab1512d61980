"""Fast copies of frozen networks: batch norms folded away, and oneDNN's fused kernels on weights packed once."""

import copy
import functools
import operator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, fx, nn

from ...native.int8 import FLOAT_TYPES, Int8Linear
from .encoder import fuse_encoders
from .pooling import unpack_pooling
from .winograd import Winograd

_onednn: Any = torch.ops.mkldnn
_MIN_CELLS_FOR_WINOGRAD = 100  # a smaller feature map is mostly padding to it
_RELUS = (F.relu, F.relu_, torch.relu)


def accelerate(network: nn.Module, device: torch.device, precision: str) -> nn.Module:
    """A copy for inference that takes inputs of `precision`'s float type, and equals `network` up to rounding."""
    dtype = FLOAT_TYPES[precision]
    fused = has_onednn(device, dtype)
    shared = {id(weight): nn.Parameter(weight.data, requires_grad=False) for weight in network.parameters()}
    fast = copy.deepcopy(network, shared).eval()  # no value is copied, and none is changed in place
    if isinstance(fast, nn.Sequential) or any(map(_is_norm, fast.modules())):
        fast = _fuse_convolutions(fast, fused)
    unpack_pooling(fast)
    fast.to(device, dtype)
    if precision == "int8":
        fuse_encoders(fast)
    if fused or precision == "int8":
        lower_linears(fast, device, precision)
    return fast


class Lowered(nn.Module):
    """Lets a network of lower precision stand among float32 ones. It may return a tensor, a list or a dict of them."""

    def __init__(self, network: nn.Module, precision: str) -> None:
        super().__init__()
        self.network = network
        self.dtype = FLOAT_TYPES[precision]

    def forward(self, x: Tensor) -> Any:
        y = self.network(x.to(self.dtype))
        if isinstance(y, dict):
            return {name: value.float() for name, value in y.items()}
        return y.float() if isinstance(y, Tensor) else [value.float() for value in y]


def lower_linears(network: nn.Module, device: torch.device, precision: str) -> None:
    """Makes each linear layer, in place, compute at `precision` whatever it is given."""
    for module in list(network.modules()):
        if precision == "int8" and _is_gelu_mlp(module):
            first: Any = module.fc1
            module.fc1 = Int8Linear(first.weight, first.bias, gelu=True)
            module.activation_fn = nn.Identity()
    for name, module in list(network.named_modules(remove_duplicate=False)):
        if type(module) is nn.Linear:
            network.set_submodule(name, _Linear(module.to(device, FLOAT_TYPES[precision]), precision))


def _is_gelu_mlp(module: nn.Module) -> bool:
    """Whether this is transformers' fc2(gelu(fc1(x))) with GELU in its tanh form, as in SigLIP and SmolVLM."""
    activation = getattr(getattr(module, "config", None), "hidden_act", None)
    parts = {name for name, _ in module.named_children()}
    return activation == "gelu_pytorch_tanh" and parts == {"fc1", "activation_fn", "fc2"}


def has_onednn(device: torch.device, dtype: torch.dtype) -> bool:
    """Whether PyTorch has the fused kernels. They are its private ones, and have been checked on x86 alone."""
    on_x86 = device.type == "cpu" and torch.backends.cpu.get_cpu_capability().startswith("AVX")
    if not on_x86 or not all(hasattr(_onednn, name) for name in ("_convolution_pointwise", "_linear_pointwise")):
        return False
    return dtype == torch.float32 or (dtype == torch.bfloat16 and _onednn._is_mkldnn_bf16_supported())


class _Linear(nn.Module):
    def __init__(self, linear: nn.Linear, precision: str) -> None:
        super().__init__()
        # Some models read these and do the product themselves.
        self.weight = linear.weight
        self.bias = linear.bias
        self.in_features = linear.in_features
        self.out_features = linear.out_features
        self.int8 = Int8Linear(linear.weight, linear.bias) if precision == "int8" else None
        fused = not self.int8 and has_onednn(linear.weight.device, linear.weight.dtype)
        self.packed = _onednn._reorder_linear_weight(linear.weight.detach(), 1024) if fused else None

    def forward(self, x: Tensor) -> Tensor:
        if self.int8 and x.numel():
            return self.int8(x)
        x = x.to(self.weight.dtype)
        if self.packed is None or not x.numel():
            return F.linear(x, self.weight, self.bias)
        return _onednn._linear_pointwise(x, self.packed, self.bias, "none", [], "")


class _Convolution(nn.Module):
    """relu(norm(conv(x)) + residual) as one step; all but the convolution are optional."""

    def __init__(self, conv: nn.Conv2d, norm: Any, *, relu: bool, fused: bool) -> None:
        super().__init__()
        weight = conv.weight
        bias = weight.new_zeros(len(weight)) if conv.bias is None else conv.bias
        if norm is not None:
            # torch.nn.utils.fusion rounds otherwise, which in bfloat16 is enough to reorder a store's DETR regions.
            scale = norm.weight / (norm.running_var + getattr(norm, "eps", 1e-5)).sqrt()
            weight = weight * scale.view(-1, 1, 1, 1)
            bias = (bias - norm.running_mean) * scale + norm.bias
        self.weight = nn.Parameter(weight.contiguous(memory_format=torch.channels_last), requires_grad=False)
        self.bias = nn.Parameter(bias, requires_grad=False)
        self.geometry: Any = (conv.padding, conv.stride, conv.dilation, conv.groups)
        self.relu = relu
        self.fused = fused
        self.packed: Tensor | None = None

    @functools.cached_property
    def winograd(self) -> Winograd | None:
        return Winograd.of(self.weight, self.bias, self.geometry, relu=self.relu) if self.fused else None

    def forward(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        if residual is None and len(x) and x.shape[2] * x.shape[3] >= _MIN_CELLS_FOR_WINOGRAD and self.winograd:
            return self.winograd(x)
        x = x.contiguous(memory_format=torch.channels_last)
        if not self.fused or not x.numel() or (residual is not None and not self._can_add(x, residual)):
            padding, stride, dilation, groups = self.geometry
            y = F.conv2d(x, self.weight, self.bias, stride, padding, dilation, groups)
            y = y if residual is None else y + residual
            return y.relu_() if self.relu else y
        if self.packed is None:  # The best layout depends a little on the input's shape; any layout is correct.
            self.packed = _onednn._reorder_convolution_weight(self.weight, *self.geometry, list(x.shape))
        layer = (self.packed, self.bias, *self.geometry)
        if residual is None:
            return _onednn._convolution_pointwise(x, *layer, "relu" if self.relu else "none", [], "")
        activation = "relu" if self.relu else None
        return _onednn._convolution_pointwise.binary(x, residual, *layer, "add", 1.0, activation, [], None)

    def _can_add(self, x: Tensor, residual: Tensor) -> bool:
        """oneDNN's fused sum does not broadcast, and in torch 2.10 it fails on a single cell."""
        return residual.shape == self._output_shape(x) and residual.shape[2:] != (1, 1)

    def _output_shape(self, x: Tensor) -> tuple[int, ...]:
        axes = zip(x.shape[2:], self.weight.shape[2:], *self.geometry[:3], strict=True)
        sides = ((n + 2 * pad - dilation * (k - 1) - 1) // stride + 1 for n, k, pad, stride, dilation in axes)
        return len(x), len(self.weight), *sides


def _is_norm(module: nn.Module | None) -> bool:
    """Whether this is a batch norm and nothing else. Each library has its own frozen one."""
    if type(module) is nn.BatchNorm2d:
        return module.affine and module.track_running_stats
    return type(module).__name__.endswith("FrozenBatchNorm2d")


def _split_norms(network: nn.Module) -> None:
    """timm joins a batch norm and its activation in one module; apart, each can be fused."""
    for name, module in list(network.named_modules(remove_duplicate=False)):
        if isinstance(module, nn.BatchNorm2d) and type(module).__name__ == "BatchNormAct2d" and module.affine:
            norm = nn.BatchNorm2d(module.num_features, module.eps).eval().requires_grad_(False)
            norm.load_state_dict(module.state_dict(), strict=False)
            network.set_submodule(name, nn.Sequential(norm, module.get_submodule("act")))


class _Tracer(fx.Tracer):
    def is_leaf_module(self, m: nn.Module, module_qualified_name: str) -> bool:
        return _is_norm(m) or super().is_leaf_module(m, module_qualified_name)


def _fuse_convolutions(network: nn.Module, fused: bool) -> nn.Module:
    _split_norms(network)
    try:
        traced = fx.GraphModule(network, _Tracer().trace(network))
    except Exception:  # A forward pass that branches on its data can fail in any way; it then runs as written.
        return network
    graph = traced.graph
    for node in list(graph.nodes):
        if type(_module(node)) is nn.Identity and node.args and isinstance(node.args[0], fx.Node):
            node.replace_all_uses_with(node.args[0])
            graph.erase_node(node)
    for node in list(graph.nodes):
        conv = _module(node)
        if type(conv) is nn.Conv2d and conv.padding_mode == "zeros" and not isinstance(conv.padding, str):
            _fuse_chain(traced, node, conv, fused)
    traced.delete_all_unused_submodules()
    traced.recompile()
    return traced


def _fuse_chain(traced: fx.GraphModule, start: fx.Node, conv: nn.Conv2d, fused: bool) -> None:
    """Replaces a convolution, and the norm, shortcut and ReLU that alone use its result, by one node."""
    chain = [start]
    norm = None
    residual = None
    if (user := _only_user(start)) and _is_norm(_module(user)):
        norm = _module(user)
        chain.append(user)
    if norm is not None and (user := _only_user(chain[-1])) and user.target in (operator.add, operator.iadd):
        others = [other for other in user.all_input_nodes if other is not chain[-1]]
        if len(others) == 1 and others[0].op in ("call_module", "placeholder") and not user.kwargs:
            residual = others[0]
            chain.append(user)
    relu = False
    if (user := _only_user(chain[-1])) and (type(_module(user)) is nn.ReLU or user.target in _RELUS):
        relu = True
        chain.append(user)
    name = f"fused_{start.name}"
    traced.add_submodule(name, _Convolution(conv, norm, relu=relu, fused=fused))
    with traced.graph.inserting_after(chain[-1]):
        chain[-1].replace_all_uses_with(traced.graph.call_module(name, (start.all_input_nodes[0], residual)))
    for node in reversed(chain):
        traced.graph.erase_node(node)


def _module(node: fx.Node) -> nn.Module | None:
    owner = node.graph.owning_module
    if node.op != "call_module" or owner is None or node._erased:
        return None
    return owner.get_submodule(str(node.target))


def _only_user(node: fx.Node) -> fx.Node | None:
    return next(iter(node.users)) if len(node.users) == 1 else None
