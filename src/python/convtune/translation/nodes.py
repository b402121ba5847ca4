"""Translates one node of a traced graph."""

import operator
import re
from collections.abc import Container, Mapping
from dataclasses import dataclass, field
from typing import Any

import sympy
import torch
from torch.fx import Node
from torch.fx.node import map_arg
from torch.utils._pytree import tree_leaves

from ..aliasing import written
from ..graphs import example, has_fixed_shapes, is_random, is_size, layer_name, operation, symbolic
from ..host_tensors import is_dense
from .builder import Builder, Unsupported, Value

_PRODUCTS = {"Conv": "conv", "ConvTranspose": "conv", "Gemm": "gemm", "MatMul": "gemm", "Attention": "gemm"}
_POOLS = {"MaxPool", "AveragePool", "GlobalAveragePool", "GlobalMaxPool"}


@dataclass
class Fragment:
    """The ONNX nodes for one node. They name its inputs and its result as the traced graph does."""

    nodes: list[dict[str, Any]]
    literals: dict[str, torch.Tensor]
    is_layer: bool  # it has a convolution, a matrix product or a pool
    f32_products: set[str]  # "conv" and "gemm", as --no-tf32 calls them
    sizes: dict[str, sympy.Expr] = field(default_factory=dict)  # as Builder has them


def node_named(onnx_name: str) -> str:
    """The traced node that an ONNX node is part of. The importer adds a number to a name that repeats."""
    return re.sub(r"\.\d+$", "", onnx_name.rpartition("/")[2])


def _check_suits_an_engine(node: Node, device: torch.device, known: Container[Node]) -> None:
    if not operation(node):
        raise Unsupported("it is not an ATen operator")
    if written(node):
        raise Unsupported("it changes a tensor in place")
    if is_random(node):
        raise Unsupported("it draws random numbers")
    operands = [each for each in node.all_input_nodes if not is_size(each)]
    if not all(map(has_fixed_shapes, [node, *operands])):
        raise Unsupported("a size or a number in it depends on the data")
    for each in [node, *(each for each in operands if each not in known)]:
        for tensor in tree_leaves(each.meta["val"]):
            if tensor.device != device:
                raise Unsupported(f"it has a tensor on {tensor.device}")
    if "stride" in node.meta and not node.meta["is_view"] and not is_dense(example(node).shape, node.meta["stride"]):
        raise Unsupported("its result is not dense")


def _emit(builder: Builder, node: Node, known: Mapping[Node, torch.Tensor]) -> None:
    def value_of(each: Node) -> Any:  # noqa: ANN401
        if is_size(each):
            if not isinstance(symbolic(each), int | torch.SymInt):
                raise Unsupported("it takes a real number that follows from a size")
            return symbolic(each)
        value = Value.like(symbolic(each), builder, each.name)
        value.known, value.is_fixed = known.get(each), each.meta.get("is_fixed", False)
        return value

    args, kwargs = map_arg(node.args, value_of), map_arg(node.kwargs, value_of)
    made = builder.call(node.target, args, kwargs, symbolic(node))
    if isinstance(made, torch.Tensor):
        results = [(made, symbolic(node), node.name)]
    else:
        places = {int(str(user.args[1])) for user in node.users}
        results = [(made[place], symbolic(node)[place], f"{node.name}[{place}]") for place in sorted(places)]
    for result, traced, label in results:
        if result is None:
            raise Unsupported("engines cannot give one of its results")
        if (result.shape, result.dtype) != (traced.shape, traced.dtype):
            raise Unsupported("PyTorch's decomposition of it gives another shape or type")
        builder.op("Identity", result, output=label)


def translate(node: Node, device: torch.device, known: Mapping[Node, torch.Tensor]) -> Fragment:
    """`known` has the values of the constant nodes. Raises Unsupported."""
    path = layer_name(node)
    builder = Builder(node.name if path == node.name else f"{path}/{node.name}", node.name)
    if node.target is operator.getitem:
        builder.op("Identity", f"{node.all_input_nodes[0].name}[{node.args[1]}]", output=node.name)
        return Fragment(builder.nodes, {}, False, set())

    _check_suits_an_engine(node, device, known)
    try:
        with torch.inference_mode():  # in which PyTorch does not break up operators before the table sees them
            _emit(builder, node, known)
    except Unsupported:
        raise
    except Exception as error:  # a decomposition needs what a Value lacks
        raise Unsupported("engines lack this operator") from error
    kinds = {each["opType"] for each in builder.nodes}
    products = {_PRODUCTS[kind] for kind in kinds & _PRODUCTS.keys()}
    is_f32 = any(tensor.dtype == torch.float32 for tensor in tree_leaves(node.meta["val"]))
    return Fragment(
        builder.nodes, builder.literals, bool(products or kinds & _POOLS), products if is_f32 else set(), builder.sizes
    )
