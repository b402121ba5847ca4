"""Turns a traced graph into a plan: translates it, divides it, and gives each part an engine if that pays."""

import contextlib
import functools
import operator
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Graph, Interpreter, Node
from torch.utils._pytree import tree_map_only

from . import aliasing, gpu
from .constants import fold, known_values
from .engine_pool import EnginePool, Outcome
from .graphs import example, is_size, layer_name, operation
from .host_tensors import dense_strides, is_dense
from .onnx_models import OnnxModel
from .partition import Part, Partition
from .plans import EngineCall, Plan, RangedEngineCall, run_engine
from .problems import Form
from .rehearsal import copies_of, own_random_numbers
from .report import LayerReport, OperatorReport, PartReport, Report
from .tracing import Trace
from .translation import Fragment, Unsupported, node_named, translate

_FEWEST_OPERATORS = 4  # without a layer among them, an engine for fewer saves less than a call of it costs
_LAYERS = re.compile(r"conv(_transpose)?\dd|convolution|linear|matmul|addmm|b?mm|\w*pool\dd\w*|scaled_dot_product\w*")


@dataclass(frozen=True)
class Settings:
    device: torch.device
    tf32: Mapping[str, bool]  # whether PyTorch allows it for "conv" and for "gemm"
    search_flags: Sequence[str] | None = None  # None takes stored winners and guesses
    inputs_keep_strides: bool = False  # the caller checks that they are the example's
    other_strides: Sequence[tuple[int, ...]] = ()  # of the inputs, for which an engine may exist already
    times_guesses: bool = False  # beside PyTorch, as it does when it tunes
    times_operators: bool = True  # those that stay in PyTorch, which only the report needs


class _Refused(Exception):
    """Its argument has the reasons why `compile` refused some nodes, by their names."""


def _form_of(node: Node) -> Form:
    shape = tuple(example(node).shape)
    return Form(shape, dense_strides(shape, node.meta["stride"]), example(node).dtype)


def _lively(tensor: torch.Tensor) -> torch.Tensor:
    """An example of zeros or of uninitialised memory would check nothing, and say nothing of the values' sizes."""
    is_data = tensor.is_floating_point() and tensor.dim() > 1 and not isinstance(tensor, torch.nn.Parameter)
    (copy,) = copies_of([tensor])
    if is_data and tensor.itemsize > 1 and 0 not in tensor.stride() and (not tensor.any() or tensor.isnan().any()):
        copy.normal_(generator=torch.Generator(tensor.device).manual_seed(0))
    return copy


class _Planner:
    def __init__(self, traced: Trace, pool: EnginePool, settings: Settings) -> None:
        self.traced, self.pool, self.settings = traced, pool, settings
        graph = traced.module.graph
        self.inputs = list(graph.find_nodes(op="placeholder"))
        self.outputs: Any = graph.output_node().args[0]
        self.constants, self.names = fold(graph)
        self.values = known_values(graph, self.constants, self.names)
        self.fragments: dict[Node, Fragment] = {}
        self.reasons: dict[Node, str] = {}  # why PyTorch runs a node
        self.costs: dict[str, float] = {}  # by the node's name
        self.outcomes: dict[Part, Outcome] = {}
        self.calls: dict[Part, EngineCall] = {}
        self.digests: set[str] = set()
        self.f32_products: set[str] = set()
        self._translate()

    def _translate(self) -> None:
        symbols = self.traced.symbols
        for node in self.traced.module.graph.nodes:
            if node.op != "call_function" or is_size(node):
                continue
            if node.target is operator.getitem and node.args[0] not in self.fragments:
                continue
            try:
                with (
                    symbols.refusing_guards(Unsupported("it needs fixed sizes"))
                    if symbols
                    else contextlib.nullcontext()
                ):
                    self.fragments[node] = translate(node, self.settings.device, self.values)
            except Unsupported as reason:
                self.reasons[node] = str(reason)

    def _leave_to_pytorch(self, node: Node, reason: str) -> None:
        node = node.all_input_nodes[0] if node.target is operator.getitem else node
        self.reasons[node] = reason
        for each in (node, *(user for user in node.users if user.target is operator.getitem)):
            self.fragments.pop(each, None)

    def _is_trivial(self, part: Part) -> bool:
        is_small = sum(node.target is not operator.getitem for node in part.nodes) < _FEWEST_OPERATORS
        has_layer = any(self.fragments[node].is_layer for node in part.nodes)
        return not part.inputs or not part.outputs or (is_small and not has_layer)

    def partition(self, example_inputs: Sequence[torch.Tensor]) -> Partition:
        """Also compiles its parts."""
        while True:
            partition = Partition(self.traced.module, self.fragments, self.names)
            if trivial := [node for part in partition.parts if self._is_trivial(part) for node in part.nodes]:
                for node in trivial:
                    self._leave_to_pytorch(node, "it is in a part too small for an engine")
                continue
            try:
                self._rehearse(partition, example_inputs)
            except _Refused as refusal:
                for node in [node for node in self.fragments if node.name in refusal.args[0]]:
                    self._leave_to_pytorch(node, refusal.args[0][node.name])
            else:
                return partition

    def _rehearse(self, partition: Partition, example_inputs: Sequence[torch.Tensor]) -> None:
        """Runs the steps in PyTorch, so that each part meets the inputs that the example gives it."""
        planner, earlier_calls = self, self.calls  # whose engines stay loaded meanwhile
        self.calls = {}

        class Rehearsal(Interpreter):
            def run_node(self, n: Node) -> object:
                args, kwargs = self.fetch_args_kwargs_from_env(n)
                if n.target is run_engine:
                    return planner._take_up(partition, partition.parts[args[1]], list(args[0]))
                if n.meta.get("origin") in timed:
                    planner._time(timed[n.meta["origin"]], args, kwargs)
                return super().run_node(n)

        def caller(place: int) -> Callable[[Graph, list[Node]], Node]:
            return lambda graph, inputs: graph.call_function(run_engine, (inputs, place))

        listed = self._listed_operators() if self.settings.times_operators else []
        timed = {node.name: node for node in listed if node.name not in self.costs}
        callers = {part: caller(place) for place, part in enumerate(partition.parts)}
        module, held = partition.module_for(partition.steps, self.inputs, self.outputs, callers)
        rehearsal = Rehearsal(module)
        rehearsal.extra_traceback = False
        with own_random_numbers(self.settings.device):
            rehearsal.run(*map(_lively, example_inputs), *(self.values[node] for node in held))
        del earlier_calls

    def _listed_operators(self) -> list[Node]:
        """Views and arithmetic on sizes cost nothing."""
        nodes = [node for node in self.reasons if not node.meta["is_view"]]
        return [n for n in nodes if isinstance(n.meta.get("val"), torch.Tensor | tuple | list) or aliasing.written(n)]

    def _time(self, node: Node, args: Any, kwargs: Any) -> None:  # noqa: ANN401
        if aliasing.written(node):
            args, kwargs = tree_map_only(torch.Tensor, lambda each: copies_of([each])[0], (args, kwargs))
        target: Any = node.target
        with contextlib.suppress(RuntimeError):  # one that changes its argument's shape may work only once
            (self.costs[node.name],) = gpu.time_calls([lambda: target(*args, **kwargs)], self.settings.device, 0.1)

    def _take_up(self, partition: Partition, part: Part, inputs: list[torch.Tensor]) -> list[torch.Tensor]:
        """Finds or compiles the part's engine. Returns the outputs that PyTorch gives."""
        module, held = partition.module_for([part], part.inputs, part.outputs, {})
        theirs = functools.partial(module.forward, *inputs, *(self.values[node] for node in held))
        nodes, settings = partition.with_views(part), self.settings
        kinds = set[str]().union(*(self.fragments[node].f32_products for node in nodes))
        exact = [kind for kind, is_allowed in settings.tf32.items() if not (is_allowed and kind in kinds)]
        flags = [f"--no-tf32={','.join(exact)}"] if kinds and exact else []
        try:
            model = self._model_of(part, nodes, flags)
        except Unsupported as reason:
            culprits = [node for node in nodes if self.fragments[node].sizes] or nodes
            raise _Refused({node.name: str(reason) for node in culprits}) from None
        self.digests.add(digest := model.digest(flags))
        self.f32_products |= kinds

        engine = self.pool.known_engine(digest, settings.device)
        if is_new := digest not in self.pool.outcomes:
            flags += ["--no-tune"] if settings.search_flags is None else settings.search_flags
            engine = self.pool.compile(digest, model, inputs, flags, {node.name for node in nodes})
        outcome = self.outcomes[part] = self.pool.outcomes[digest]
        if outcome.refused_nodes:
            raise _Refused(outcome.refused_nodes)
        outputs: list[torch.Tensor] | None = None
        if engine:
            forms = [_form_of(node) for node in part.inputs], [_form_of(node) for node in part.outputs]
            checked = [place for place, node in enumerate(part.inputs) if not self._has_its_form(node)]
            call = (RangedEngineCall if model.range_flags else EngineCall)(
                engine, model, forms, checked, settings.device
            )
            if is_new:
                times_guesses = settings.times_guesses or settings.search_flags is not None
                outputs = self.pool.judge(digest, lambda: call(inputs), theirs, times_guesses)
            else:
                call.refit(self.constants)
                call(inputs)  # the driver loads a kernel at its first launch, which a capture might not allow
            if not outcome.refusal:
                self.calls[part] = call
        return outputs or theirs()

    def _model_of(self, part: Part, nodes: Sequence[Node], flags: Sequence[str]) -> OnnxModel:
        """Copying an input to another layout costs less than a second engine with its own weights."""
        written = functools.partial(
            OnnxModel, part, [self.fragments[node] for node in nodes], self.names, self.values, self.traced.symbols
        )
        model, other = written(), dict(zip(self.inputs, self.settings.other_strides, strict=False))
        if not other or model.digest(flags) in self.pool.outcomes:
            return model
        own = {node: node.meta["stride"] for node in other}
        for node, stride in other.items():
            node.meta["stride"] = stride
        if (existing := written()).digest(flags) in self.pool.outcomes:
            return existing
        for node, stride in own.items():
            node.meta["stride"] = stride
        return model

    def _has_its_form(self, node: Node) -> bool:
        is_known = self.settings.inputs_keep_strides and node.op == "placeholder"
        return is_known and is_dense(example(node).shape, node.meta["stride"])

    def plan(self, partition: Partition) -> Plan | None:
        def caller(name: str, is_first: bool) -> Callable[[Graph, list[Node]], Node]:
            return lambda graph, inputs: graph.call_function(run_engine, (inputs, name, is_first))

        if not self.calls:
            return None
        callers = {part: caller(call.name, place == 0) for place, (part, call) in enumerate(self.calls.items())}
        module, nodes = partition.module_for(partition.steps, self.inputs, self.outputs, callers)
        own, names = self.constants.own, [self.names[node] for node in nodes]
        held = [
            (name, own[name] if name in own else self.pool.held(name, self.values[node]))
            for name, node in zip(names, nodes, strict=True)
        ]
        is_pure = not held and all(step in self.calls for step in partition.steps)
        calls = list(self.calls.values())
        return Plan(module, self.traced.results, calls, self.constants, held, is_pure, self.f32_products)

    def report(self, partition: Partition) -> Report:
        layers: dict[Node, LayerReport] = {
            node: LayerReport(layer_name(node), False, reason)
            for node, reason in self.reasons.items()
            if _LAYERS.fullmatch(operation(node))
        }
        parts = []
        for part in partition.parts:
            outcome = self.outcomes[part]
            kernels = {node_named(name): kernel for kernel in outcome.kernels for name in kernel["nodes"]}
            for node in (node for node in part.nodes if self.fragments[node].is_layer):
                layers[node] = LayerReport.of(layer_name(node), outcome.refusal, kernels.get(node.name))
            span = layer_name(part.nodes[0]), layer_name(part.nodes[-1])
            times = outcome.latency_ms, outcome.pytorch_latency_ms
            parts.append(PartReport(*span, len(part.nodes), len(outcome.kernels), outcome.refusal, *times))
        listed = set(self._listed_operators())
        in_order = list(self.traced.module.graph.nodes)
        operators = [
            OperatorReport(
                layer_name(node), operation(node) or _name_of(node), self.reasons[node], self.costs.get(node.name)
            )
            for node in in_order
            if node in listed
        ]
        counts = dict(Counter(each.operator for each in operators))
        return Report([layers[node] for node in in_order if node in layers], counts, [], parts, operators)


def _name_of(node: Node) -> str:
    return str(getattr(node.target, "__name__", node.target)).removesuffix(".default")


def make_plan(
    traced: Trace, inputs: Sequence[torch.Tensor], pool: EnginePool, settings: Settings
) -> tuple[Plan | None, Report, set[str]]:
    """No plan if no part gets an engine. Also gives the keys in the pool that it used. The trace is used up."""
    planner = _Planner(traced, pool, settings)
    partition = planner.partition(inputs)
    return planner.plan(partition), planner.report(partition), planner.digests
