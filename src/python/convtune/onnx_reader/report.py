"""Writes a model's layers for the convtune program: a line of JSON, then any weights and biases as f32."""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

import numpy as np

from .folding import fold, folded_tensors
from .graph import PRODUCTS, Graph, Node
from .layers import Layer, LeftOut, layer_of
from .values import Array, BadModel

BAD_MODEL = 2
FOLDABLE = {"Add", "BatchNormalization", "Clip", "Div", "Gelu", "HardSwish", "LeakyRelu", "Mul", "PRelu", "Relu"}
FOLDABLE |= {"Sigmoid", "Sub", "Sum", "Swish"}


def reason_for(node: Node) -> str:
    if node.has_subgraphs:
        return f"the nodes inside {node.op} are not read"
    if node.op in FOLDABLE:
        return f"{node.op} follows no product whose epilogue can take it"
    if any(word in node.op for word in ("Conv", "Gemm", "MatMul", "Einsum", "Attention")):
        return f"{node.op} is not read; only {', '.join(PRODUCTS)} are"
    return f"{node.op} is no convolution or matrix product"


def find_layers(graph: Graph) -> tuple[list[Layer], dict[Node, str]]:
    """The layers in an order in which they can run, and the reason for each other node, products first."""
    layers, reasons = [], {}
    taken: set[Node] = set()
    for node in graph.nodes:
        if node.op not in PRODUCTS:
            continue
        try:
            layer = layer_of(graph, node)
        except LeftOut as reason:
            reasons[node] = str(reason)
            continue
        fold(graph, layer, taken)
        taken.update(layer.nodes)
        layers.append(layer)
    reasons |= {node: reason_for(node) for node in graph.nodes if node not in taken and node not in reasons}
    return sorted(layers, key=lambda layer: layer.nodes[-1].place), reasons


class Tensors:
    def __init__(self) -> None:
        self.bytes = bytearray()

    def offset_of(self, values: Array | None) -> int | None:
        if values is None:
            return None
        offset = len(self.bytes)
        self.bytes += values.astype("<f4").tobytes()
        return offset


def describe(graph: Graph, layer: Layer, layout: str | None, tensors: Tensors) -> dict[str, Any]:
    weights, bias = folded_tensors(graph, layer, layout) if layout else (None, None)
    return {
        "name": layer.nodes[0].name,
        "problem": layer.problem | {"epilogue": layer.epilogue()},
        "folded": [node.name for node in layer.nodes[1:]],
        "input": layer.nodes[0].input(0),
        "residual": layer.residual,
        "output": layer.output,
        "weights_input": "" if graph.values.is_constant(layer.weights) else layer.weights,
        "bias_input": layer.bias_input,
        "weights_offset": tensors.offset_of(weights),
        "bias_offset": tensors.offset_of(bias),
    }


def report(path: Path, batch: int | None, layout: str | None) -> tuple[dict[str, Any], bytearray]:
    """Weights and biases come only with a layout."""
    graph = Graph(path, batch)
    layers, reasons = find_layers(graph)
    tensors = Tensors()
    with np.errstate(all="ignore"):  # the program refuses values that are not finite
        described = [describe(graph, layer, layout, tensors) for layer in layers]
    left_out = [{"name": node.name, "reason": reason} for node, reason in reasons.items()]
    return {"layers": described, "left_out": left_out, "notices": graph.notices}, tensors.bytes


def main(words: list[str]) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--batch", type=int)
    parser.add_argument("--weights", choices=("nhwc", "nchw"))
    arguments = parser.parse_args(words)
    try:
        document, tensors = report(arguments.model, arguments.batch, arguments.weights)
        line = json.dumps(document, allow_nan=False)
    except (BadModel, ValueError, TypeError, LookupError, RuntimeError) as error:
        cause = str(error) if isinstance(error, BadModel) else f"it is malformed ({error}); onnx.checker says more"
        print(" ".join(cause.split()), file=sys.stderr)
        return BAD_MODEL
    sys.stdout.buffer.write(line.encode() + b"\n")
    sys.stdout.buffer.write(tensors)
    return 0
