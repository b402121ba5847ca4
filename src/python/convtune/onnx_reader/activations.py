"""Recognises an activation, as one node or as the several that exporters write for it."""

import math
from typing import Any, TypeAlias

from .graph import Graph, Node

# X is the activation's input; a number is a constant; a tuple is an operator and its inputs.
Pattern: TypeAlias = str | float | tuple[Any, ...]
X = "x"
MOST_NODES = 12  # in a pattern
TOLERANCE = 1e-3  # of a constant, which an f16 model has rounded


def halved_products(gate: Pattern) -> list[Pattern]:
    """x * gate / 2, in each order."""
    return [("Mul", ("Mul", X, gate), 0.5), ("Mul", ("Mul", X, 0.5), gate), ("Mul", X, ("Mul", gate, 0.5))]


ERF_GATES = [("Add", ("Erf", scaled), 1.0) for scaled in (("Div", X, math.sqrt(2)), ("Mul", X, math.sqrt(0.5)))]
TANH_GATES = [
    ("Add", ("Tanh", ("Mul", ("Add", X, ("Mul", cube, 0.044715)), math.sqrt(2 / math.pi))), 1.0)
    for cube in (("Pow", X, 3.0), ("Mul", X, ("Mul", X, X)))
]
PATTERNS: dict[str, list[Pattern]] = {
    "silu": [("Mul", X, ("Sigmoid", X))],
    "hardswish": [("Mul", X, ("HardSigmoid", X))],
    "gelu": [pattern for gate in ERF_GATES for pattern in halved_products(gate)],
    "gelu_tanh": [pattern for gate in TANH_GATES for pattern in halved_products(gate)],
}


def is_near(value: float | None, wanted: float) -> bool:
    return value is not None and math.isclose(value, wanted, rel_tol=TOLERANCE)


def match(graph: Graph, pattern: Pattern, value: str, x: str) -> list[Node] | None:
    """The nodes that make `value` from `x` as the pattern does."""
    if isinstance(pattern, str):
        return [] if value == x else None
    if not isinstance(pattern, tuple):
        return [] if is_near(graph.scalar(value), pattern) else None
    op, *operands = pattern
    node = graph.makers.get(value)
    if node is None or node.op != op or len(node.inputs) != len(operands):
        return None
    slope, offset = node.attributes.get("alpha", 0.2), node.attributes.get("beta", 0.5)
    if op == "HardSigmoid" and not (is_near(slope, 1 / 6) and offset == 0.5):
        return None
    for inputs in (node.inputs, node.inputs[::-1]) if op in ("Add", "Mul") else (node.inputs,):
        parts = [match(graph, operand, name, x) for operand, name in zip(operands, inputs, strict=True)]
        if None not in parts:
            return [each for part in parts for each in part or []] + [node]
    return None


def clip_bound(graph: Graph, node: Node, index: int, name: str, absent: float) -> float | None:
    """An input since opset 11, and an attribute before."""
    return graph.scalar(node.input(index)) if node.input(index) else node.attributes.get(name, absent)


def single_activation(graph: Graph, node: Node) -> str | None:
    attributes = node.attributes
    if node.op == "Clip" and clip_bound(graph, node, 1, "min", -math.inf) == 0:
        top = clip_bound(graph, node, 2, "max", math.inf)
        return "relu6" if top == 6 else "relu" if top == math.inf else None
    if node.op in ("LeakyRelu", "PRelu"):
        slope = graph.scalar(node.input(1)) if node.op == "PRelu" else attributes.get("alpha", 0.01)
        return None if slope is None or not math.isfinite(slope) else f"leaky_relu:{slope}"
    if node.op == "Gelu":
        return "gelu_tanh" if attributes.get("approximate") == "tanh" else "gelu"
    if node.op == "Swish":
        return "silu" if attributes.get("alpha", 1) == 1 else None
    return {"Relu": "relu", "Sigmoid": "sigmoid", "HardSwish": "hardswish"}.get(node.op)


def find_activation(graph: Graph, x: str) -> tuple[str, list[Node]] | None:
    """The activation that is the only use of x, and its nodes in order."""
    node = graph.sole_reader(x)
    if node and node.input(0) == x and (name := single_activation(graph, node)):
        return name, [node]
    nearby = list(dict.fromkeys(graph.readers[x][:MOST_NODES]))
    for last in nearby:  # it grows, breadth first
        if len(nearby) < 4 * MOST_NODES:
            nearby += [each for each in dict.fromkeys(graph.readers[last.output][:2]) if each not in nearby]
        for name, patterns in PATTERNS.items():
            for pattern in patterns:
                nodes = match(graph, pattern, last.output, x)
                if nodes and all(graph.is_read_only_by(v, nodes) for v in (x, *(each.output for each in nodes[:-1]))):
                    return name, sorted(set(nodes), key=lambda each: each.place)
    return None
