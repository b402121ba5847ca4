"""Which nodes of a graph may share memory, and which write to it.

A *root* is a node with memory of its own: an input, a constant or a new result. A view leads back to its root, and so
do an in-place operation and one such as reshape, which is a view for some strides and a copy for others.
"""

import operator
from collections import defaultdict
from collections.abc import Iterable

import torch
from torch.fx import Graph, GraphModule, Node
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._pytree import tree_leaves

from .graphs import arguments, aten, example, is_operator, is_tensor, operation, schema

# In-place operations whose functional form gives the same type. For many others, such as gt_, it gives another.
_FUSABLE = {"add_", "sub_", "mul_", "div_", "neg_", "abs_", "pow_", "exp_", "log_", "sqrt_", "rsqrt_", "masked_fill_"}
_FUSABLE |= {"relu_", "relu6_", "hardtanh_", "leaky_relu_", "gelu_", "silu_", "hardswish_", "hardsigmoid_", "sigmoid_"}
_FUSABLE |= {"tanh_", "elu_", "celu_", "selu_", "mish_", "clamp_", "clamp_min_", "clamp_max_", "tril_", "triu_"}


def _tensors(node: Node) -> list[torch.Tensor]:
    leaves = tree_leaves(node.meta.get("val"))
    return [each for each in leaves if isinstance(each, torch.Tensor) and each.layout == torch.strided]


def _annotated(node: Node, *, written: bool) -> list[Node]:
    """The arguments that the operator's schema marks as aliased, or as written."""
    given = arguments(node)
    marked = [each.name for each in schema(node.target).arguments if each.alias_info and (each.is_write or not written)]
    return [each for name in marked for each in tree_leaves(given[name]) if isinstance(each, Node)]


def sources(node: Node) -> list[Node]:
    """The arguments whose memory the result may share."""
    if node.target is aten.clone.default:
        return []
    if node.target is operator.getitem:
        return [each for each in node.all_input_nodes if sources(each)]
    results = _tensors(node)
    storages, kinds = {StorageWeakRef(t.untyped_storage()) for t in results}, {(t.dtype, t.device) for t in results}
    marked = _annotated(node, written=False) if is_operator(node) else []
    return [
        each
        for each in node.all_input_nodes
        if any(
            StorageWeakRef(t.untyped_storage()) in storages or (each in marked and (t.dtype, t.device) in kinds)
            for t in _tensors(each)
        )
    ]


def written(node: Node) -> list[Node]:
    """The arguments that the node may change."""
    if operation(node).endswith(("batch_norm", "instance_norm")):  # whose schemas omit that they write
        given = arguments(node)
        is_training = given.get("training", given.get("use_input_stats"))
        return [given[name] for name in ("running_mean", "running_var") if is_training and given.get(name)]
    if is_operator(node):
        return _annotated(node, written=True) if schema(node.target).is_mutable else []
    attributes = [each for each in node.all_input_nodes if each.op == "get_attr" and node.op == "call_function"]
    bodies = [getattr(node.graph.owning_module, str(each.target)) for each in attributes]
    if any(written(inner) for body in bodies if isinstance(body, GraphModule) for inner in body.graph.nodes):
        return [each for each in node.all_input_nodes if each not in attributes]  # a block, such as autocast's
    return []


def lineage(nodes: Iterable[Node]) -> set[Node]:
    """The nodes, their roots, and the views between."""
    found, pending = set(), list(nodes)
    while pending:
        if (node := pending.pop()) not in found:
            found.add(node)
            pending += sources(node)
    return found


def roots(nodes: Iterable[Node]) -> set[Node]:
    return {each for each in lineage(nodes) if not sources(each)}


def _make_functional(node: Node) -> None:
    """Replaces aten.relu_ with aten.relu, where the results are alike in everything but their memory."""
    if operation(node) not in _FUSABLE or not all(is_tensor(each) for each in node.all_input_nodes):
        return
    result = example(node)
    fills_storage = result.numel() * result.itemsize == result.untyped_storage().nbytes()
    operands = [each for each in node.all_input_nodes if each is not arguments(node).get("mask")]
    if fills_storage and all(example(each).dtype == result.dtype for each in operands):
        node.target = getattr(getattr(aten, operation(node)[:-1]), schema(node.target).overload_name or "default")
        node.meta["val"] = torch.empty_like(result)


def simplify_writes(graph: Graph) -> set[Node]:
    """Returns the roots whose changes can be seen through an earlier view, or by the caller.

    The other in-place operations, which are all that most models have, become functional if they could be fused.
    """
    places = {node: place for place, node in enumerate(graph.nodes)}
    last_read: defaultdict[Node, int] = defaultdict(int)
    visible: set[Node] = set()
    for node in graph.nodes:
        if changed := roots(written(node)):
            if any(last_read[root] > places[node] or root.op != "call_function" for root in changed):
                visible |= changed
            elif not changed & visible:
                _make_functional(node)
        for root in roots([node]):
            last_read[root] = max([last_read[root], *(places[user] for user in node.users)])
    return visible
