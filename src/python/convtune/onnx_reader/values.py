"""The shapes of a model's values, and the contents of its constants."""

import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import NodeProto, helper, numpy_helper

Array: TypeAlias = NDArray[Any]
Shape: TypeAlias = tuple[int, ...]

MOST_GUIDING_VALUES = 64  # in a constant that may decide a shape
MOST_COMPUTED_VALUES = 2**30
RANDOM = ("Random", "Bernoulli", "Multinomial", "Dropout")


class BadModel(Exception):
    """The message names the cause and the cure."""


def is_standard(node: NodeProto) -> bool:
    return node.domain in ("", "ai.onnx")


def attributes_of(node: NodeProto) -> dict[str, Any]:
    values = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    return {
        name: value.decode(errors="replace") if isinstance(value, bytes) else value for name, value in values.items()
    }


def subgraphs(node: NodeProto) -> list[onnx.GraphProto]:
    return [graph for each in node.attribute for graph in ([each.g] if each.HasField("g") else each.graphs)]


def reads(node: NodeProto) -> Iterator[str]:
    """Its inputs, and whatever its branches or its body read, once for each use."""
    yield from filter(None, node.input)
    for graph in subgraphs(node):
        yield from (value.name for value in graph.output)
        for inner in graph.node:
            yield from reads(inner)


class Values:
    """Inferred node by node, since exporters compute shapes in the graph, where whole-model inference stops."""

    def __init__(self, model: onnx.ModelProto, folder: Path) -> None:
        graph = model.graph
        self.model = model
        self.folder = folder
        self.stored = {tensor.name: tensor for tensor in graph.initializer}
        self.recipes: dict[str, NodeProto] = {}  # of constants that are computed
        self.known: dict[str, Array] = {}
        self.types = {value.name: value.type for value in graph.input}
        self.types |= {name: helper.make_tensor_type_proto(t.data_type, t.dims) for name, t in self.stored.items()}
        # An edited model may declare outdated shapes, so these are only for what cannot be inferred.
        declared = {value.name: value.type for value in (*graph.value_info, *graph.output)}
        for node in graph.node:
            self.types |= self.infer(node)
            for name in filter(None, node.output):
                if self.shape(name) is None and name in declared and (not is_standard(node) or subgraphs(node)):
                    self.types[name] = declared[name]
            self.note_constants(node)

    def shape(self, name: str) -> Shape | None:
        if name not in self.types or not self.types[name].tensor_type.HasField("shape"):
            return None
        axes = self.types[name].tensor_type.shape.dim
        if not all(axis.HasField("dim_value") and axis.dim_value >= 0 for axis in axes):
            return None
        return tuple(axis.dim_value for axis in axes)

    def count(self, name: str) -> float:
        shape = self.shape(name)
        return math.inf if shape is None else math.prod(shape)

    def is_constant(self, name: str) -> bool:
        return name in self.stored or name in self.recipes or name in self.known

    def constant(self, name: str) -> Array:
        if name in self.known:
            return self.known[name]
        if name not in self.stored and self.count(name) > MOST_COMPUTED_VALUES:
            raise BadModel(f"the constant '{name}' has an unknown shape or over 2^30 values; store it in the model")
        try:
            array = self.load(name) if name in self.stored else self.compute(name)
        except BadModel:
            raise
        except Exception as error:  # onnx's evaluator and loader raise many kinds
            raise BadModel(f"cannot read the constant '{name}': {error}") from error
        if array.size <= MOST_GUIDING_VALUES:
            self.known[name] = array
        return array

    def load(self, name: str) -> Array:
        return numpy_helper.to_array(self.stored[name], str(self.folder))

    def compute(self, name: str) -> Array:
        node = self.recipes[name]
        if node.op_type == "Constant" and node.attribute[0].name == "value":
            return numpy_helper.to_array(node.attribute[0].t, str(self.folder))
        from onnx.reference import ReferenceEvaluator  # slow to import, and most models do without

        inputs = {each: self.constant(each) for each in node.input if each}
        model = self.model_of(node, list(inputs), {}, [helper.make_empty_tensor_value_info(name)])
        return np.asarray(next(iter(ReferenceEvaluator(model).run([name], inputs))))

    def note_constants(self, node: NodeProto) -> None:
        if not is_standard(node) or node.op_type.startswith(RANDOM) or subgraphs(node) or not node.output:
            return
        if node.op_type == "Shape" and node.input and (shape := self.shape(node.input[0])) is not None:
            limits = attributes_of(node)
            self.known[node.output[0]] = np.array(shape[limits.get("start") : limits.get("end")], np.int64)
        elif all(self.is_constant(name) for name in reads(node)):
            self.recipes |= dict.fromkeys(filter(None, node.output), node)

    def infer(self, node: NodeProto) -> dict[str, onnx.TypeProto]:
        inputs = [name for name in dict.fromkeys(reads(node)) if name in self.types]
        guides = {}
        for name in inputs:
            if self.is_constant(name) and self.count(name) <= MOST_GUIDING_VALUES:
                with suppress(BadModel):
                    guides[name] = self.constant(name)
        try:
            inferred = onnx.shape_inference.infer_shapes(self.model_of(node, inputs, guides, []))
        except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError, RuntimeError):
            return {}
        return {value.name: value.type for value in inferred.graph.value_info}

    def model_of(
        self, node: NodeProto, inputs: list[str], constants: dict[str, Array], outputs: list[onnx.ValueInfoProto]
    ) -> onnx.ModelProto:
        typed = [helper.make_value_info(name, self.types[name]) for name in inputs if name not in constants]
        stored = [numpy_helper.from_array(array, name) for name, array in constants.items()]
        graph = helper.make_graph([node], "node", typed, outputs, stored)
        return helper.make_model(graph, opset_imports=self.model.opset_import)
