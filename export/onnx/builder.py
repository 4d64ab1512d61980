"""Writing ONNX nodes by hand."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
from torch import Tensor

RUNTIME = "com.microsoft"  # the domain of onnxruntime's own operators

Operand = ir.Value | Tensor | np.ndarray | np.generic | Sequence[int] | float | None


def new_model() -> ir.Model:
    graph = ir.Graph([], [], nodes=[], opset_imports={"": 18}, name="main")
    return ir.Model(graph, ir_version=10, producer_name="cap")


class Builder:
    """`op("Add", x, 1.0)` adds a node to the graph. Any operand that is no node's output becomes a constant."""

    def __init__(self, graph: ir.Graph) -> None:
        self.graph = graph
        self.before: ir.Node | None = None  # where new nodes go, if not at the end

    def __call__(self, kind: str, *operands: Operand, **attributes: Any) -> ir.Value:
        return self.node(kind, *operands, **attributes).outputs[0]

    def node(self, kind: str, *operands: Operand, domain: str = "", outputs: int = 1, **attributes: Any) -> ir.Node:
        inputs = [None if operand is None else self.value(operand) for operand in operands]
        node = ir.node(kind, inputs, attributes, domain=domain, num_outputs=outputs)
        self.graph.opset_imports.setdefault(domain, 1)
        if self.before is None:
            self.graph.append(node)
        else:
            self.graph.insert_before(self.before, node)
        return node

    def value(self, operand: Operand) -> ir.Value:
        if isinstance(operand, ir.Value):
            return operand
        if isinstance(operand, Tensor):
            operand = operand.detach().numpy()
        name = f"constant_{len(self.graph.initializers)}"
        array = np.asarray(operand, np.float32 if isinstance(operand, float) else None)
        tensor = ir.tensor(array, name=name)
        shape = ir.Shape(array.shape)
        constant = ir.Value(name=name, type=ir.TensorType(tensor.dtype), shape=shape, const_value=tensor)
        self.graph.register_initializer(constant)
        return constant

    def input(self, name: str, shape: Sequence[int | str], dtype: ir.DataType = ir.DataType.FLOAT) -> ir.Value:
        self.graph.inputs.append(ir.Value(name=name, type=ir.TensorType(dtype), shape=ir.Shape(shape)))
        return self.graph.inputs[-1]

    def output(self, name: str, value: ir.Value, shape: Sequence[int | str]) -> None:
        value.name = name
        value.type = ir.TensorType(ir.DataType.FLOAT)
        value.shape = ir.Shape(shape)
        self.graph.outputs.append(value)
