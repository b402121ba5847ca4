"""The part of a traced graph that does not depend on its inputs.

PyTorch computes it once, and again when the weights change. So a weight may come from any operator, and an engine
takes the result as one of its model's tensors.
"""

import hashlib
import operator
from collections.abc import Collection, Container, Iterable
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node
from torch.fx.node import map_arg

from . import aliasing
from .graphs import aten, constant, example, has_fixed_shapes, is_random, is_size, operation, varies
from .host_tensors import digest_of
from .parking import values_of

_TAKING_ONLY_A_SHAPE = {"zeros_like", "ones_like", "full_like", "empty_like"}
_TAKING_ONLY_A_SHAPE |= {"new_zeros", "new_ones", "new_full", "new_empty"}


def _read_by(node: Node) -> list[Node]:
    return [each for each in node.all_input_nodes if operation(node) not in _TAKING_ONLY_A_SHAPE or is_size(each)]


def _independent_of_inputs(graph: Graph, excluded: Container[Node]) -> dict[Node, None]:
    found: dict[Node, None] = {}
    for node in graph.nodes:
        is_pure = (operation(node) and not is_random(node)) or node.target is operator.getitem
        is_computable = (
            is_pure and has_fixed_shapes(node) and not varies(node) and all(each in found for each in _read_by(node))
        )
        if constant(node) is not None or (is_computable and node not in excluded):
            found[node] = None
    return found


def _constant_nodes(graph: Graph) -> dict[Node, None]:
    """In order. A tensor that the caller gets, or that is still changed once the inputs have met it, is not one."""
    excluded = aliasing.roots(graph.output_node().all_input_nodes)
    has_writes = any(aliasing.written(node) for node in graph.nodes)
    while True:
        excluded |= {node.all_input_nodes[0] for node in excluded if node.target is operator.getitem}
        found, met, before = _independent_of_inputs(graph, excluded), set[Node](), len(excluded)
        for node in graph.nodes if has_writes else ():
            changed = aliasing.roots(aliasing.written(node))
            excluded |= changed & met if node in found else changed
            met |= set() if node in found else aliasing.roots(each for each in _read_by(node) if each in found)
        if len(excluded) == before:
            return found


def _with_ancestors(nodes: Iterable[Node]) -> set[Node]:
    found, pending = set(), list(nodes)
    while pending:
        if (node := pending.pop()) not in found:
            found.add(node)
            pending += _read_by(node)
    return found


def _hash(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


def _names_of(nodes: Collection[Node]) -> dict[Node, str]:
    """Equal names mean equal values in any graph of the model, so such graphs can share an engine."""
    names: dict[Node, str] = {}
    for node in nodes:
        if (tensor := constant(node)) is not None:
            names[node] = node.meta.get("path") or digest_of(tensor)
        else:
            stated = map_arg((node.args, node.kwargs), lambda each: names.get(each, ""))
            names[node] = _hash(operation(node), stated, getattr(node.meta["val"], "shape", None))
    writes = _hash([names[node] for node in nodes if aliasing.written(node)])
    return {node: name if node.op == "get_attr" else _hash(name, writes) for node, name in names.items()}


def _graph_for(nodes: Collection[Node], wanted: list[Node]) -> tuple[GraphModule, list[Node]]:
    """A module that computes the wanted nodes, and the bound tensors that it takes."""
    needed = _with_ancestors([*wanted, *(node for node in nodes if aliasing.written(node))])
    graph, sources = Graph(), [node for node in nodes if node in needed and node.op == "get_attr"]
    copies = {node: graph.placeholder(node.name) for node in sources}

    def blank(node: Node) -> Node:
        like = example(node)
        layout = (like.shape, node.meta["stride"])
        return graph.call_function(aten.empty_strided.default, layout, {"dtype": like.dtype, "device": like.device})

    for node in nodes:
        if node in needed and node not in copies:
            copies[node] = graph.node_copy(node, copies.__getitem__ if _read_by(node) else blank)
            copies[node].meta.clear()
    graph.output([copies[node] for node in wanted])
    return GraphModule({}, graph), sources


def _source_of(node: Node) -> tuple[torch.Tensor, torch.device]:
    """One of the model's own tensors, whose changes are followed, or else a copy in host memory."""
    tensor: Any = constant(node)
    return node.meta["own"] if "own" in node.meta else tensor.to("cpu", copy=True), tensor.device


class Constants:
    """The constants that the rest of a graph reads, by name. It does not keep the graph alive."""

    def __init__(self, nodes: Collection[Node], names: dict[Node, str], follows: dict[Node, set[int]]) -> None:
        computed = [node for node in names if "own" not in node.meta]
        self._graph, sources = _graph_for(nodes, computed)
        self._sources = [_source_of(node) for node in sources]
        self._computed = [names[node] for node in computed]
        self.own: dict[str, torch.Tensor] = {name: n.meta["own"] for n, name in names.items() if "own" in n.meta}
        self.follows = {name: follows[node] for node, name in names.items()}  # the ids of the model's tensors

    def values(self, names: Collection[str]) -> dict[str, torch.Tensor]:
        """At least these. A tensor of the model may be in host memory."""
        values = {name: values_of(self.own[name]) for name in names if name in self.own}
        if len(values) < len(names):
            results = self._graph.forward(*(values_of(tensor).to(device) for tensor, device in self._sources))
            values.update(zip(self._computed, results, strict=True))
        return values


def fold(graph: Graph) -> tuple[Constants, dict[Node, str]]:
    """Removes all constant nodes from the graph but those that others read, which it returns with their names.

    Each gets meta["is_fixed"], which says that no other weights would change it.
    """
    nodes = _constant_nodes(graph)
    follows: dict[Node, set[int]] = {}
    for node in nodes:
        # An attribute that is no parameter or buffer has no id here: the model is traced again if it changes.
        own = {id(node.meta.get("own"))} if "path" in node.meta else set()
        follows[node] = own.union(*(follows[each] for each in _read_by(node)))
    by_writes = set[int]().union(*(follows[node] for node in nodes if aliasing.written(node)))
    for node in nodes:
        follows[node] |= by_writes if node.op != "get_attr" else set()
        node.meta["is_fixed"] = not follows[node]

    # Views stay with their readers, so that an expanded tensor is not stored at its full size.
    changed = aliasing.roots(each for node in nodes for each in aliasing.written(node))
    folded = set(nodes)
    for node in reversed(nodes):
        is_view = node.meta.get("is_view") and not (changed and aliasing.roots([node]) & changed)
        if is_view and any(user not in folded for user in node.users):
            folded.remove(node)
    names = _names_of(nodes)
    read = {node: names[node] for node in nodes if node in folded and any(user not in folded for user in node.users)}
    constants = Constants(nodes, read, follows)
    for node in reversed(nodes):
        if node in read:
            node.op, node.target, node.args, node.kwargs = "placeholder", node.name, (), {}
            node.meta["is_view"] = False
        elif node in folded:
            graph.erase_node(node)
    return constants, read


def known_values(graph: Graph, constants: Constants, names: dict[Node, str]) -> dict[Node, Any]:
    """Of the constant nodes that `fold` left, and of their views."""
    by_name = constants.values(set(names.values()))
    values: dict[Node, Any] = {node: by_name[name] for node, name in names.items()}
    for node in graph.nodes:
        if "is_fixed" in node.meta and node not in values:
            target: Any = node.target
            values[node] = target(*map_arg(node.args, values.get), **map_arg(node.kwargs, values.get))
    return values


def _outline(module: GraphModule) -> list[str]:
    """What the graph does, without its names, and with each constant as its values."""
    values = known_values(module.graph, *fold(module.graph))
    places: dict[Node, int] = {}

    def stated(node: Node) -> str:
        if node in values:
            return digest_of(values[node])
        return str(getattr(module, str(node.target)).code if node.op == "get_attr" else places[node])

    steps: list[str] = []
    for node in module.graph.nodes:
        if node not in values and node.op != "get_attr":
            places[node] = len(steps)
            steps.append(repr((node.target, map_arg((node.args, node.kwargs), stated))))
    return steps


def compute_the_same(one: GraphModule, other: GraphModule) -> bool:
    """Both graphs are used up."""
    return _outline(one) == _outline(other)
