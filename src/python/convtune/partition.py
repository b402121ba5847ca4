"""Divides a graph into as few engines as its dependencies allow, and the nodes that PyTorch runs between them.

A view belongs to neither. Each reader applies it to the tensor behind it, so an engine gives only whole new tensors,
and results share their memory just as the model's do. Nor does a size node, which each reader also computes.
"""

import operator
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from torch.fx import Graph, GraphModule, Node

from . import aliasing
from .graphs import has_fixed_shapes, is_random, is_size, operation


@dataclass(eq=False)
class Part:
    """What one engine computes."""

    nodes: list[Node] = field(default_factory=list)  # in order, without views
    inputs: list[Node] = field(default_factory=list)
    constants: list[Node] = field(default_factory=list)
    outputs: list[Node] = field(default_factory=list)


def _has_effects(node: Node) -> bool:
    is_plain = (operation(node) and has_fixed_shapes(node)) or node.target is operator.getitem
    return not is_plain or is_random(node) or bool(aliasing.written(node))


def _waits_for_writes(nodes: Sequence[Node]) -> dict[Node, list[Node]]:
    """The nodes that each must follow because one of the two changes memory that the other uses."""
    waits: dict[Node, list[Node]] = defaultdict(list)
    users: dict[object, list[Node]] = defaultdict(list)  # from the last write on
    last_write: dict[object, Node] = {}

    def memories(values: Iterable[Node]) -> set[object]:
        """A caller may pass the same memory for several inputs."""
        roots = aliasing.roots(values)
        return {"inputs" if root.op == "placeholder" and "is_fixed" not in root.meta else root for root in roots}

    for node in nodes if any(map(aliasing.written, nodes)) else ():
        changed = memories(aliasing.written(node))
        for memory in memories(node.all_input_nodes):
            if memory in changed:
                waits[node] += users.pop(memory, [])
                last_write[memory] = node
            elif memory in last_write:
                waits[node].append(last_write[memory])
            users[memory].append(node)
    return waits


class Partition:
    """`steps` are the parts and PyTorch's nodes, in an order in which they can run."""

    def __init__(self, module: GraphModule, translated: Container[Node], constants: Container[Node]) -> None:
        self._module, self._constants = module, constants
        nodes = list(module.graph.nodes)
        changed = aliasing.roots(each for node in nodes for each in aliasing.written(node))
        self.views = {
            node
            for node in nodes
            if node in translated and node.meta["is_view"] and not (changed and aliasing.roots([node]) & changed)
        }
        self._origins: dict[Node, dict[Node, None]] = {}  # what each node reads, behind any views
        for node in nodes:
            read = [each for each in node.all_input_nodes if not is_size(each)]
            behind = (self._origins[each] if each in self.views else [each] for each in read)
            self._origins[node] = dict.fromkeys(origin for each in behind for origin in each)
        work = [node for node in nodes if node.op == "call_function" and node not in self.views and not is_size(node)]
        self.steps = self._in_stages(work, lambda node: node in translated and not node.meta["is_view"])
        self.parts = [step for step in self.steps if isinstance(step, Part)]
        self._connect([*work, module.graph.output_node()])

    def _in_stages(self, work: Sequence[Node], suits_engine: Callable[[Node], bool]) -> list[Part | Node]:
        """Each node runs as early as it can. Engines have the odd stages, and PyTorch the even ones."""
        waits, stages = _waits_for_writes(work), dict[Node, int]()
        latest_effect = 0
        for node in work:
            stage = max((stages.get(each, 0) for each in [*self._origins[node], *waits[node]]), default=0)
            stage += stage % 2 != suits_engine(node)
            if not suits_engine(node) and _has_effects(node):
                stage = latest_effect = max(stage, latest_effect)
            stages[node] = stage
        steps: list[Part | Node] = []
        parts: dict[int, Part] = {}
        for node in sorted(work, key=stages.__getitem__):
            if stages[node] % 2 == 0:
                steps.append(node)
                continue
            if stages[node] not in parts:
                steps.append(parts.setdefault(stages[node], Part()))
            parts[stages[node]].nodes.append(node)
        return steps

    def _connect(self, readers: Sequence[Node]) -> None:
        part_of = {node: part for part in self.parts for node in part.nodes}
        leaving = {
            each for node in readers for each in self._origins[node] if part_of.get(each) is not part_of.get(node)
        }
        for part in self.parts:
            read = {each: None for node in part.nodes for each in self._origins[node] if part_of.get(each) is not part}
            part.inputs = [each for each in read if each not in self._constants]
            part.constants = [each for each in read if each in self._constants]
            part.outputs = [node for node in part.nodes if node in leaving]

    def with_views(self, part: Part) -> list[Node]:
        """Its nodes and the views that they read, in order."""
        found, pending = set(part.nodes), list(part.nodes)
        while pending:
            for each in pending.pop().all_input_nodes:
                if each in self.views and each not in found:
                    found.add(each)
                    pending.append(each)
        return [node for node in self._module.graph.nodes if node in found]

    def module_for(
        self,
        steps: Sequence[Part | Node],
        inputs: Sequence[Node],
        outputs: Sequence[object],
        engines: Mapping[Part, Callable[[Graph, list[Node]], Node]],
    ) -> tuple[GraphModule, list[Node]]:
        """A module that runs the steps, and the constants that it takes after the inputs.

        `engines` adds the node that calls a part and gives a list of its outputs. PyTorch runs the other parts.
        Unless `inputs` are the graph's own, the module is only for the example's sizes.
        """
        graph, held = Graph(), list[Node]()
        copies = {node: graph.placeholder(node.name) for node in inputs}
        first_step = graph.placeholder("end_of_arguments")

        has_sizes = all(
            node in copies for node in self._module.graph.find_nodes(op="placeholder") if node not in self._constants
        )

        def copy_of(node: Node) -> Any:  # noqa: ANN401
            if is_size(node) and not has_sizes:
                return node.meta["val"]
            if node not in copies and node in self._constants:
                held.append(node)
                with graph.inserting_before(first_step):
                    copies[node] = graph.placeholder(node.name)
            elif node not in copies:
                copies[node] = graph.node_copy(node, copy_of)
                copies[node].meta = {"origin": node.name}
            return copies[node]

        for step in steps:
            if isinstance(step, Part) and step in engines:
                results = engines[step](graph, [copy_of(node) for node in step.inputs])
                for place, node in enumerate(step.outputs):
                    copies[node] = graph.call_function(operator.getitem, (results, place))
            else:
                for node in step.nodes if isinstance(step, Part) else [step]:
                    copy_of(node)
        graph.output([copy_of(each) if isinstance(each, Node) else each for each in outputs])  # type: ignore[misc]
        graph.erase_node(first_step)
        return GraphModule(self._module, graph), held
