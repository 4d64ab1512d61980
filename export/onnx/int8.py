"""A graph's linear layers and embeddings in 8-bit integers, by the method of `native/int8.py`.

Inputs and weights are turned by one Hadamard matrix, which spreads each outlier over 16 channels. Each output channel
and each row of the input has its own scale.
"""

from functools import cache, partial

import numpy as np
import onnx_ir as ir
import torch
from onnx_ir.passes.common import RemoveUnusedNodesPass

from ...native.rounding import quantise_rows, rotate, rotation
from .builder import RUNTIME, Builder

_LIMIT = 127
_ZERO = np.uint8(128)  # of the inputs, since onnxruntime's fast product takes them unsigned


def quantise(model: ir.Model) -> None:
    """Changes the model in place. Convolutions, attention and norms stay in float32."""
    op = Builder(model.graph)
    quantise_input = cache(partial(_quantise_input, op))  # once for the layers that share an input
    for node in list(model.graph):
        op.before = node
        if (weight := _linear_weight(node)) is not None:
            x, _, *bias = node.inputs
            assert x is not None
            product = _multiply(op, *quantise_input(x, len(weight)), weight)
            shape = op("Concat", op("Shape", x, end=-1), [weight.shape[1]], axis=0)
            y = op("Reshape", product, shape)
            _replace(node, op("Add", y, *bias) if bias else y)
        elif (table := _embedding_table(node)) is not None:
            integers, scales = _round_rows(torch.tensor(table), limit_pairs=False)
            ids = node.inputs[1]
            rows = op("Cast", op("Gather", integers, ids), to=ir.DataType.FLOAT)
            _replace(node, op("Mul", rows, op("Gather", scales, ids)))
    RemoveUnusedNodesPass()(model)


def _linear_weight(node: ir.Node) -> np.ndarray | None:
    """[in, out], if the node is a linear layer."""
    if node.op_type not in ("MatMul", "Gemm") or (weight := _matrix(node.inputs[1])) is None:
        return None
    settings = {"transA": 0, "alpha": 1, "beta": 1} | {name: each.value for name, each in node.attributes.items()}
    if (settings["transA"], settings["alpha"], settings["beta"]) != (0, 1, 1):
        return None
    return weight.T if settings.get("transB") else weight


def _embedding_table(node: ir.Node) -> np.ndarray | None:
    """Only one that the graph's input indexes. A vision transformer's table of positions has outliers that matter."""
    if node.op_type != "Gather" or node.attributes.get_int("axis"):
        return None
    table, ids = node.inputs
    return _matrix(table) if ids and ids.is_graph_input() else None


def _matrix(value: ir.Value | None) -> np.ndarray | None:
    tensor = value.const_value if value else None
    return tensor.numpy() if tensor and tensor.dtype == ir.DataType.FLOAT and len(tensor.shape) == 2 else None


def _quantise_input(op: Builder, x: ir.Value, width: int) -> tuple[ir.Value, ir.Value]:
    """uint8 [rows, width], and scales [rows, 1]."""
    matrix = rotation(width).numpy()
    rows = op("Reshape", op("MatMul", op("Reshape", x, [-1, len(matrix)]), matrix), [-1, width])
    lowest = op("ReduceMin", rows, [1], keepdims=0)
    largest = op("Max", op("ReduceMax", rows, [1], keepdims=0), op("Neg", lowest), 1e-30)
    scales = op("Div", largest, float(_LIMIT))
    integers = op("QuantizeLinear", rows, scales, op("Expand", _ZERO, op("Shape", scales)), axis=0)
    return integers, op("Unsqueeze", scales, [1])


def _multiply(op: Builder, integers: ir.Value, scales: ir.Value, weight: np.ndarray) -> ir.Value:
    """float32 [rows, out]"""
    channels = rotate(torch.tensor(weight.T))
    rounded, weight_scales = _round_rows(channels, limit_pairs=True)  # the graph may run on any processor
    operands = integers, np.ascontiguousarray(rounded.T), 1.0, weight_scales[:, 0], _ZERO
    return op("Mul", op("MatMulIntegerToFloat", *operands, domain=RUNTIME), scales)


def _round_rows(values: torch.Tensor, *, limit_pairs: bool) -> tuple[np.ndarray, np.ndarray]:
    integers, scales = quantise_rows(values, limit_pairs=limit_pairs)
    return integers.numpy(), scales.numpy()


def _replace(node: ir.Node, new: ir.Value) -> None:
    graph = node.graph
    assert graph is not None
    ir.convenience.replace_nodes_and_values(graph, node, [node], [], node.outputs, [new])
