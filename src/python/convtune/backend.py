"""torch.compile(model, backend="convtune")."""

import sys
import types
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
import torch._inductor.config
from torch._inductor import list_mode_options
from torch.fx import GraphModule
from torch.utils._pytree import tree_leaves

from . import calls, gpu, nesting, training
from .callables import Call, Entry, autocast_type
from .engine_pool import EnginePool
from .errors import BadInput, Error
from .native import Store
from .planning import Settings, make_plan
from .plans import Plan, outside_of_modes
from .problems import tf32_switches
from .tracing import graph_of, tracing_lock

_MOST_SIZES = 8  # of one graph with symbolic shapes


def _numbers_among(graph: GraphModule) -> list[int]:
    """With dynamic=True, a float reaches the graph as a tensor on the CPU, whose only use is .item()."""
    return [
        place
        for place, node in enumerate(graph.graph.find_nodes(op="placeholder"))
        if node.users
        and all(user.op == "call_method" and user.target == "item" for user in node.users)
        and (node.meta["example_value"].device.type, node.meta["example_value"].dtype) == ("cpu", torch.float64)
    ]


class _WithNumbers(torch.nn.Module):
    def __init__(self, graph: GraphModule, places: Sequence[int]) -> None:
        super().__init__()
        self.graph, self.places = graph, places

    def forward(self, *inputs: Any) -> Any:  # noqa: ANN401
        given = list(inputs)
        for place in self.places:
            given[place] = types.SimpleNamespace(item=lambda number=inputs[place]: number)
        return self.graph(*given)


class _Inference:
    """Runs a graph on engines that it builds at the first call with each size.

    The parameters are inputs of those engines, as they are of the graph. So whatever changes them, even through .data
    or in a CUDA graph, takes effect, and one graph can serve many modules.
    """

    def __init__(self, graph: GraphModule, device: torch.device, options: training.Options, verbose: bool) -> None:
        self._graph, self._device, self._options, self._verbose = graph, device, options, verbose
        self._pool, self._numbers = EnginePool(options.db), _numbers_among(graph)
        # torch.compile itself checks all that is not symbolic.
        self._varying = [
            place
            for place, node in enumerate(graph.graph.find_nodes(op="placeholder"))
            if not isinstance(value := node.meta["example_value"], torch.Tensor)
            or not all(isinstance(size, int) for size in (*value.shape, *value.stride()))
        ]
        self._plans: dict[object, Plan | None] = {}

    def __call__(self, *inputs: Any) -> Any:  # noqa: ANN401
        given = list(inputs)
        for place in self._numbers:
            given[place] = given[place].item()
        varying = [given[place] for place in (*self._varying, *self._numbers)]
        sizes = [(each.shape, each.stride()) if isinstance(each, torch.Tensor) else each for each in varying]
        key = (*sizes, *tf32_switches(self._device).values())
        if key not in self._plans and len(self._plans) < _MOST_SIZES and not gpu.is_capturing(self._device):
            self._plans[key] = self._plan(given)
        if (plan := self._plans.get(key)) is None:
            return self._graph(*inputs)
        tensors = [each for each in given if isinstance(each, torch.Tensor)] if varying else given
        if plan.is_pure:
            return plan.run(tensors)
        with torch.no_grad(), torch.autocast(self._device.type, enabled=False):  # the plan has the casts
            return plan.run(tensors)

    def _plan(self, inputs: Sequence[Any]) -> Plan | None:
        tensors: list[torch.Tensor] = []
        call = Call(Entry(), nesting.flatten((tuple(inputs), {}), tensors), self._device, autocast_type(self._device))
        flags = None if self._plans else self._options.search_flags  # only the first size is tuned
        settings = Settings(self._device, tf32_switches(self._device), flags, inputs_keep_strides=True)
        with tracing_lock, outside_of_modes(self._device):
            try:
                traced = graph_of(_WithNumbers(self._graph, self._numbers), call, tensors)
            except Error as error:
                warnings.warn(f"convtune: PyTorch runs a whole graph, since {error}".partition("\n")[0], stacklevel=1)
                return None
            plan, report, _ = make_plan(traced, tensors, self._pool, settings)
        if self._verbose:
            print(report.summary(), file=sys.stderr)
        return plan


def _suits_engines(graph: GraphModule, inputs: Sequence[Any]) -> bool:
    """Whether it needs no gradient, takes only plain tensors and sizes, and leaves the grad mode as it found it."""
    computed = [node.meta.get("example_value") for node in graph.graph.nodes if node.op != "placeholder"]
    if any(isinstance(each, torch.Tensor) and each.grad_fn is not None for each in tree_leaves(computed)):
        return False
    switches = graph.graph.find_nodes(op="call_function", target=torch._C._set_grad_enabled)
    if switches and switches[-1].args[0] != torch.is_grad_enabled():
        return False
    return all(type(each) in (torch.Tensor, torch.nn.Parameter, torch.SymInt, int) for each in inputs)


def compile_graph(
    graph: GraphModule, inputs: Sequence[Any], mode: str | None = None, options: Mapping[str, Any] | None = None
) -> Callable[..., Any]:
    """`options` has optimize's db, tune, search_flags and verbose. Any others, and the mode, are for Inductor."""
    others = dict(options or {})
    tune, flags, verbose = others.pop("tune", True), others.pop("search_flags", ()), others.pop("verbose", False)
    db = calls.database_path(others.pop("db", calls.DEFAULT_DATABASE), tune)
    if db and not tune:
        Store(db)  # refuses a wrong file
    if unknown := others.keys() - torch._inductor.config.get_config_copy().keys():
        raise BadInput(
            f"there is no option {min(unknown)!r}; use db, tune, search_flags, verbose, or one of Inductor's"
        )
    own = training.Options(db, tuple(flags) if tune else None)
    device = next((each.device for each in inputs if isinstance(each, torch.Tensor) and gpu.has(each.device)), None)
    if device and _suits_engines(graph, inputs):
        return _Inference(graph, device, own, verbose)
    return training.compile_with_inductor(graph, inputs, own, {**list_mode_options(mode or "default"), **others})
