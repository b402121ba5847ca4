"""A model at one batch size: who makes and who reads each value, and its shape."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx
import onnx.inliner
from google.protobuf.message import DecodeError

from .values import BadModel, Shape, Values, attributes_of, is_standard, reads, subgraphs

MOST_BYTES = 2**31  # protobuf's limit
MOST_NODES = 1_000_000
PRODUCTS = ("Conv", "ConvTranspose", "Gemm", "MatMul")


@dataclass(eq=False)
class Node:
    place: int
    name: str
    op: str  # with its domain, unless that is ONNX's own
    inputs: list[str]
    output: str
    other_outputs: list[str]
    attributes: dict[str, Any]
    has_subgraphs: bool

    def input(self, index: int) -> str:
        return self.inputs[index] if index < len(self.inputs) else ""


def load_model(path: Path) -> onnx.ModelProto:
    """Weights in other files stay there until they are needed."""
    try:
        if path.stat().st_size >= MOST_BYTES:
            raise BadModel("it is larger than the limit of 2 GiB; save its weights as external data")
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except OSError as error:
        raise BadModel(f"cannot read it: {error.strerror}") from error
    except DecodeError as error:
        raise BadModel("it is not an ONNX model, or is cut short; export or download it again") from error
    if not model.HasField("graph"):
        raise BadModel("it holds no ONNX graph; export or download it again")
    if model.functions:
        model = onnx.inliner.inline_local_functions(model)
    if len(model.graph.node) > MOST_NODES:
        raise BadModel(f"it has more nodes than the limit of {MOST_NODES}; split it")
    return model


def data_inputs(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    """Those that may have a batch as their first axis: not weights, which some models take as inputs too."""
    ranks = {value.name: len(value.type.tensor_type.shape.dim) for value in graph.input}
    weights = {tensor.name for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type in PRODUCTS and len(node.input) > 1:
            is_stack = node.op_type == "MatMul" and ranks.get(node.input[1], 0) > 2
            weights |= set() if is_stack else {node.input[1]}
    return [value for value in graph.input if value.name not in weights and ranks[value.name] > 0]


def first_axis(value: onnx.ValueInfoProto) -> onnx.TensorShapeProto.Dimension:
    return value.type.tensor_type.shape.dim[0]


def fill_open_batch(graph: onnx.GraphProto, batch: int) -> bool:
    """Returns whether the model left its batch open."""
    open_axes = [first_axis(value) for value in data_inputs(graph) if first_axis(value).dim_value < 1]
    symbols = {axis.dim_param for axis in open_axes} - {""}
    for axis in open_axes:
        axis.dim_value = batch
    for value in (*graph.input, *graph.value_info, *graph.output):
        for axis in value.type.tensor_type.shape.dim:
            if axis.dim_param in symbols:
                axis.dim_value = batch
    return bool(open_axes)


class Graph:
    def __init__(self, path: Path, batch: int | None) -> None:
        model = load_model(path)
        graph = model.graph
        self.notices = []
        is_open = fill_open_batch(graph, batch or 1)
        if is_open and batch is None:
            self.notices.append("The model leaves its batch open, so it is 1; --batch changes that.")
        self.values = Values(model, path.parent)
        self.open_inputs = [value.name for value in graph.input if self.values.shape(value.name) is None]
        self.outputs = {value.name for value in graph.output}
        self.nodes: list[Node] = []
        self.makers: dict[str, Node] = {}
        self.readers: dict[str, list[Node]] = defaultdict(list)  # once for each use
        self.names: set[str] = set()

        # A fixed batch is often written into Reshape nodes too. So shapes are inferred at the model's own batch, and
        # those of the values that follow from its data are scaled.
        inputs = [value for value in data_inputs(graph) if len(value.type.tensor_type.shape.dim) > 1]
        self.own_batch = first_axis(inputs[0]).dim_value if inputs else 1
        self.batch = batch if batch and not is_open else self.own_batch
        self.batched = {value.name for value in inputs if first_axis(value).dim_value == self.own_batch}
        for node in graph.node:
            self.add(node)

    def add(self, proto: onnx.NodeProto) -> None:
        outputs = [name for name in proto.output if name]
        if not outputs or self.values.is_constant(outputs[0]):
            return
        name = stem = proto.name or outputs[0]
        while name in self.names:
            name = f"{stem}.{len(self.nodes)}" if name == stem else name + "_"
        self.names.add(name)
        op = proto.op_type if is_standard(proto) else f"{proto.domain}.{proto.op_type}"
        attributes = attributes_of(proto)
        node = Node(
            len(self.nodes), name, op, list(proto.input), outputs[0], outputs[1:], attributes, bool(subgraphs(proto))
        )
        self.nodes.append(node)
        self.makers[node.output] = node
        for value in reads(proto):
            self.readers[value].append(node)
            if value in self.batched:
                self.batched.update(outputs)

    def shape(self, value: str) -> Shape | None:
        shape = self.values.shape(value)
        if not shape or value not in self.batched:
            return shape
        first, rest = divmod(shape[0] * self.batch, self.own_batch)
        return None if rest else (first, *shape[1:])

    def is_read_only_by(self, value: str, nodes: list[Node]) -> bool:
        return value not in self.outputs and all(reader in nodes for reader in self.readers[value])

    def sole_reader(self, value: str) -> Node | None:
        """The one use of a value that nobody else sees."""
        readers = self.readers[value]
        return readers[0] if len(readers) == 1 and value not in self.outputs else None

    def scalar(self, value: str) -> float | None:
        if not self.values.is_constant(value) or self.values.count(value) != 1:
            return None
        return float(self.values.constant(value).reshape(()))
