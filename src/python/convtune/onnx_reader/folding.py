"""Takes the nodes that follow a product into its layer, as far as the epilogue computes the same."""

import numpy as np

from .activations import find_activation
from .graph import Graph, Node
from .layers import Layer, PerChannel, flat_constant
from .values import Array, Shape


def is_per_channel(graph: Graph, layer: Layer, value: str, output: Shape) -> bool:
    """Whether it is a constant that, broadcast over the output, varies only with the channel."""
    shape = graph.shape(value)
    if shape is None or len(shape) > len(output) or not graph.values.is_constant(value):
        return False
    sizes = [1] * (len(output) - len(shape)) + list(shape)
    return sizes.pop(layer.channel_axis) in (1, layer.channels) and all(size == 1 for size in sizes)


def batch_norm(graph: Graph, layer: Layer, node: Node, output: Shape) -> tuple[PerChannel, PerChannel] | None:
    statistics = node.inputs[1:]
    if node.other_outputs or node.attributes.get("training_mode") or layer.channel_axis % len(output) != 1:
        return None
    if len(statistics) != 4 or any(graph.shape(each) != (layer.channels,) for each in statistics):
        return None
    if not all(graph.values.is_constant(each) for each in statistics):
        return None

    def factor() -> Array:
        gain, variance = flat_constant(graph, statistics[0]), flat_constant(graph, statistics[3])
        return np.asarray(gain / np.sqrt(variance + node.attributes.get("epsilon", 1e-5)))

    return factor, lambda: flat_constant(graph, statistics[1]) - flat_constant(graph, statistics[2]) * factor()


def other_operand(node: Node, value: str) -> str:
    """Empty unless the node is `value` combined with one other."""
    if len(node.inputs) != 2 or "axis" in node.attributes:  # before opset 7, that aligned the operands
        return ""
    if node.inputs[0] == value:
        return node.inputs[1]
    return node.inputs[0] if node.op in ("Add", "Sum", "Mul") else ""


def affine_step(
    graph: Graph, layer: Layer, node: Node, output: Shape
) -> tuple[PerChannel | None, PerChannel | None] | None:
    if node.op == "BatchNormalization":
        return batch_norm(graph, layer, node, output)
    other = other_operand(node, layer.output)
    if not is_per_channel(graph, layer, other, output):
        return None
    steps: dict[str, tuple[PerChannel | None, PerChannel | None]] = {
        "Add": (None, lambda: flat_constant(graph, other)),
        "Sum": (None, lambda: flat_constant(graph, other)),
        "Sub": (None, lambda: -flat_constant(graph, other)),
        "Mul": (lambda: flat_constant(graph, other), None),
        "Div": (lambda: 1 / flat_constant(graph, other), None),
    }
    return steps.get(node.op)


def absorb(graph: Graph, layer: Layer, node: Node, output: Shape) -> bool:
    """Whether the node could become part of the layer's bias, weights or residual."""
    if node.op == "Identity":
        return True
    if step := affine_step(graph, layer, node, output):
        # A factor goes into the weights and the bias, and would miss a residual.
        can_scale = graph.values.is_constant(layer.weights) and not layer.residual
        if not layer.bias_input and (can_scale or step[0] is None):
            layer.steps.append(step)
            return True
    other = other_operand(node, layer.output)
    if node.op in ("Add", "Sum") and not layer.residual and graph.shape(other) == output:
        layer.residual = other
        return True
    return False


def fold(graph: Graph, layer: Layer, taken: set[Node]) -> None:
    """`taken` holds the nodes of other layers: of two products that meet in a sum, only one can have it."""
    output = graph.shape(layer.output)
    if output is None or len(output) < 2 or output[layer.channel_axis] != layer.channels:
        return
    while (node := graph.sole_reader(layer.output)) and node not in taken and absorb(graph, layer, node, output):
        layer.nodes.append(node)
    if found := find_activation(graph, layer.output):
        name, nodes = found
        if graph.shape(nodes[-1].output) == output:
            layer.activation = name
            layer.nodes += nodes


def folded_tensors(graph: Graph, layer: Layer, layout: str) -> tuple[Array | None, Array | None]:
    """The weights, in the order of the kernel's layout, and the bias. Either is None unless it is a constant."""
    scale, bias = np.ones(layer.channels), np.zeros(layer.channels)
    for factor, addend in layer.steps:
        if factor:
            scale, bias = scale * factor(), bias * factor()
        if addend:
            bias = bias + addend()
    constant_bias = bias if layer.has_bias and not layer.bias_input else None
    if not graph.values.is_constant(layer.weights):
        return None, constant_bias

    weights, problem = graph.values.constant(layer.weights).astype(np.float64), layer.problem
    if "m" in problem:
        return weights * (scale[:, None] if problem.get("trans_b") else scale), constant_bias
    groups, inner = problem["groups"], weights.shape[1]
    # ONNX has [G][F/G][C/G][taps], or if transposed, [G][C/G][F/G][taps].
    scale = scale.reshape((groups, 1, -1, 1) if problem["op"] == "transposed" else (groups, -1, 1, 1))
    weights = weights.reshape(groups, weights.shape[0] // groups, inner, -1) * scale
    return weights.swapaxes(2, 3) if layout == "nhwc" else weights, constant_bias
