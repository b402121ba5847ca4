"""Conv, ConvTranspose, Gemm and MatMul nodes as convtune's problems."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
from onnx import TensorProto

from .graph import Graph, Node
from .values import Array, Shape

FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.DOUBLE)

# One factor or addend for each output channel, or one for all. It is computed only if the weights are wanted.
PerChannel: TypeAlias = Callable[[], Array]


class LeftOut(Exception):
    """The message is the reason."""


@dataclass
class Layer:
    """output = activation(steps(product(input, weights) + bias_input) + residual)"""

    nodes: list[Node]  # the product, then those folded into it
    problem: dict[str, Any]  # without its epilogue
    channels: int
    channel_axis: int  # of the output
    bias_input: str = ""  # a bias that is no constant
    steps: list[tuple[PerChannel | None, PerChannel | None]] = field(default_factory=list)  # multiply, then add
    residual: str = ""
    activation: str = ""

    @property
    def weights(self) -> str:
        return self.nodes[0].input(1)

    @property
    def output(self) -> str:
        return self.nodes[-1].output

    @property
    def has_bias(self) -> bool:
        return bool(self.bias_input) or any(addend for _, addend in self.steps)

    def epilogue(self) -> str:
        steps = ["bias" if self.has_bias else "", "residual" if self.residual else "", self.activation]
        return ",".join(filter(None, steps)) or "none"


def flat_constant(graph: Graph, value: str) -> Array:
    return graph.values.constant(value).astype(np.float64).reshape(-1)


def shape_of(graph: Graph, value: str) -> Shape:
    shape = graph.shape(value)
    if shape is None and graph.open_inputs:
        raise LeftOut(
            f"its shape is unknown, and the model's input '{graph.open_inputs[0]}' leaves more than the batch open; "
            "export the model with fixed sizes"
        )
    if shape is None:
        raise LeftOut("the shape of an input cannot be inferred")
    return shape


def add_bias(graph: Graph, layer: Layer, value: str, factor: float = 1) -> None:
    if graph.values.is_constant(value):
        layer.steps.append((None, lambda: factor * flat_constant(graph, value)))
    else:
        layer.bias_input = value


def per_axis(node: Node, name: str, usual: int, count: int) -> list[int]:
    values = list(node.attributes.get(name) or [usual] * count)
    if len(values) != count or min(values) < usual:
        raise LeftOut(f"its {name} must be {count} numbers of at least {usual}")
    return values


def padding(node: Node, problem: dict[str, Any]) -> dict[str, list[int]]:
    sizes, strides = problem["size"], problem["stride"]
    rank = len(sizes)
    transposed = node.op == "ConvTranspose"
    mode = node.attributes.get("auto_pad") or "NOTSET"
    if mode not in ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"):
        raise LeftOut(f"its auto_pad '{mode}' is unknown")
    pads = [0] * 2 * rank if mode == "VALID" else per_axis(node, "pads", 0, 2 * rank)
    extra = per_axis(node, "output_padding", 0, rank)
    outputs = node.attributes.get("output_shape", [])[-rank:]
    if mode.startswith("SAME") and not outputs:
        outputs = [size * s if transposed else -(-size // s) for size, s in zip(sizes, strides, strict=True)]
    if len(outputs) not in (0, rank):
        raise LeftOut(f"its output_shape must be {rank} numbers")
    for i, output in enumerate(outputs):
        windows, cells = (sizes[i], output) if transposed else (output, sizes[i])
        reach = (problem["filter_size"][i] - 1) * problem["dilation"][i] + 1
        total = (windows - 1) * strides[i] + reach + extra[i] - cells
        extra[i] -= min(total, 0)  # cells past the last window
        half, rest = max(total, 0) // 2, (max(total, 0) + 1) // 2
        pads[i], pads[rank + i] = (half, rest) if mode == "SAME_UPPER" else (rest, half)
    return {"pads": pads, "output_pad": extra} if transposed else {"pads": pads}


def convolution(graph: Graph, node: Node) -> Layer:
    x, w = shape_of(graph, node.input(0)), shape_of(graph, node.input(1))
    rank = len(x) - 2
    if not 1 <= rank <= 3:
        raise LeftOut(f"{rank}D convolution is not supported")
    groups = node.attributes.get("group", 1)
    transposed = node.op == "ConvTranspose"
    if len(w) != len(x) or x[1] != (w[0] if transposed else w[1] * groups):
        raise LeftOut(f"its weights {w} do not fit its input {x}")
    problem = {
        "op": "transposed" if transposed else "fprop",
        "batch": x[0],
        "channels": x[1],
        "filters": w[1] * groups if transposed else w[0],
        "groups": groups,
        "size": x[2:],
        "filter_size": w[2:],
        "stride": per_axis(node, "strides", 1, rank),
        "dilation": per_axis(node, "dilations", 1, rank),
    }
    layer = Layer([node], problem | padding(node, problem), problem["filters"], channel_axis=1)
    if bias := node.input(2):
        if graph.values.shape(bias) not in (None, (layer.channels,)):
            raise LeftOut("its bias does not have one value for each filter")
        add_bias(graph, layer, bias)
    return layer


def matrix_product(node: Node, a: Shape, b: Shape) -> Layer:
    if len(a) != 2 or len(b) != 2 or a[1] != b[0]:
        raise LeftOut(f"its matrices {a} and {b} do not fit")
    return Layer([node], {"m": a[0], "n": b[1], "k": a[1]}, channels=b[1], channel_axis=-1)


def gemm(graph: Graph, node: Node) -> Layer:
    trans_a, trans_b = (bool(node.attributes.get(name)) for name in ("transA", "transB"))
    a, b = shape_of(graph, node.input(0)), shape_of(graph, node.input(1))
    layer = matrix_product(node, a[::-1] if trans_a else a, b[::-1] if trans_b else b)
    layer.problem |= {"trans_a": trans_a, "trans_b": trans_b, "alpha": node.attributes.get("alpha", 1)}
    addend, beta = node.input(2), node.attributes.get("beta", 1)
    if not addend or beta == 0:
        return layer
    m, n = layer.problem["m"], layer.problem["n"]
    c = (1, 1, *shape_of(graph, addend))[-2:]
    if c in ((1, n), (1, 1)) if graph.values.is_constant(addend) else c == (1, n) and beta == 1:
        add_bias(graph, layer, addend, beta)
    elif c == (m, n):
        layer.residual = addend
        layer.problem["beta"] = beta
    else:
        raise LeftOut("its C is neither a bias nor of the output's shape")
    return layer


def matmul(graph: Graph, node: Node) -> Layer:
    a, b = shape_of(graph, node.input(0)), shape_of(graph, node.input(1))
    a = (1, *a) if len(a) == 1 else a
    b = (*b, 1) if len(b) == 1 else b
    stack = math.prod(b[:-2])
    if stack == 1:
        return matrix_product(node, (math.prod(a[:-1]), *a[-1:]), b[-2:])
    rank = max(len(a), len(b))
    if (1,) * (rank - len(a)) + a[:-2] != (1,) * (rank - len(b)) + b[:-2]:
        raise LeftOut("it repeats one operand over a stack of the other, which a GEMM does not")
    layer = matrix_product(node, a[-2:], b[-2:])
    layer.problem["gemm_batch"] = stack
    return layer


def layer_of(graph: Graph, node: Node) -> Layer:
    """Raises LeftOut."""
    layer = {"Gemm": gemm, "MatMul": matmul}.get(node.op, convolution)(graph, node)
    if graph.values.types[node.input(0)].tensor_type.elem_type not in FLOATS:
        raise LeftOut("its values are not floating-point")
    return layer
