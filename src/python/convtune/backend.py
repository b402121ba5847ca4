"""torch.compile(model, backend="convtune")."""

import sys
import types
import warnings
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch._inductor.config
from torch._inductor import list_mode_options
from torch.fx import GraphModule
from torch.utils._pytree import tree_leaves

from . import calls, gpu, nesting, training
from .callables import Call, Entry, autocast_type
from .engine_pool import EnginePool
from .errors import BadInput, Interrupted
from .native import Store
from .planning import Settings, make_plan
from .plans import Plan, outside_of_modes
from .problems import tf32_switches
from .sizes import Sizes, cause_of, checked_max_sizes
from .tracing import graph_of, tracing_lock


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


@dataclass
class _Size:
    plan: Plan | None
    failure: str | None = None
    has_warned: bool = False


class _Inference:
    """Runs a graph on engines. Its first size is tuned and kept, and later ones come and go as `Sizes` decides.

    The parameters are inputs of those engines, as they are of the graph. So whatever changes them, even through .data
    or in a CUDA graph, takes effect, and one graph can serve many modules.
    """

    def __init__(
        self, graph: GraphModule, device: torch.device, options: training.Options, max_sizes: int | None, verbose: bool
    ) -> None:
        self._graph, self._device, self._options, self._verbose = graph, device, options, verbose
        self._numbers = _numbers_among(graph)
        # torch.compile itself checks all that is not symbolic.
        self._varying = [
            place
            for place, node in enumerate(graph.graph.find_nodes(op="placeholder"))
            if not isinstance(value := node.meta["example_value"], torch.Tensor)
            or not all(isinstance(size, int) for size in (*value.shape, *value.stride()))
        ]
        self._first: dict[Hashable, _Size] = {}  # has at most one
        self._sizes = Sizes[_Size](graph, max_sizes, device)

    def __call__(self, *inputs: Any) -> Any:  # noqa: ANN401
        given = list(inputs)
        for place in self._numbers:
            given[place] = given[place].item()
        varying = [given[place] for place in (*self._varying, *self._numbers)]
        sizes = [(each.shape, each.stride()) if isinstance(each, torch.Tensor) else each for each in varying]
        label = (*sizes, *tf32_switches(self._device).values())
        size = self._first.get(label) or self._other_size(label, given)
        if size is None or (plan := size.plan) is None:
            return self._run_eagerly(label, size, inputs)
        tensors = [each for each in given if isinstance(each, torch.Tensor)] if varying else given
        if plan.is_pure:
            return plan.run(tensors)
        with torch.no_grad(), torch.autocast(self._device.type, enabled=False):  # the plan has the casts
            return plan.run(tensors)

    def _other_size(self, label: Hashable, inputs: Sequence[Any]) -> _Size | None:
        if label not in self._sizes.kept and self._wants(label, inputs):  # without waiting for a thread that compiles
            with tracing_lock:
                if not self._first:
                    self._first = {label: self._specialised(inputs, is_first=True)}
                elif label not in self._first and self._wants(label, inputs):
                    self._sizes.add(label, lambda: self._specialised(inputs, is_first=False))
        if size := self._sizes.kept.get(label):
            self._sizes.use(label)
        return size or self._first.get(label)

    def _wants(self, label: Hashable, inputs: Sequence[Any]) -> bool:
        if not self._first:
            return not gpu.is_capturing(self._device)
        resized = [inputs[place] for place in self._varying if isinstance(inputs[place], torch.Tensor)]
        return not self._sizes.obstacle(label, resized)

    def _run_eagerly(self, label: Hashable, size: _Size | None, inputs: Sequence[Any]) -> Any:  # noqa: ANN401
        try:
            with self._sizes.running_in_pytorch(label):
                results = self._graph(*inputs)
        except Exception:
            if size and size.failure and label in self._first:  # the next input that the graph accepts is tuned
                self._first = {}
            raise
        if size and size.failure and not size.has_warned:
            size.has_warned = True
            warnings.warn(f"convtune: PyTorch runs a whole graph, since {size.failure}", stacklevel=1)
        return results

    def _specialised(self, inputs: Sequence[Any], is_first: bool) -> _Size:
        tensors: list[torch.Tensor] = []
        call = Call(Entry(), nesting.flatten((tuple(inputs), {}), tensors), self._device, autocast_type(self._device))
        settings = Settings(
            self._device,
            tf32_switches(self._device),
            self._options.search_flags if is_first else None,
            inputs_keep_strides=True,
            times_guesses=self._options.search_flags is not None,
            times_operators=self._verbose,
        )
        traced = None
        try:
            with outside_of_modes(self._device):
                traced = graph_of(_WithNumbers(self._graph, self._numbers), call, tensors)
                plan, report, _ = make_plan(traced, tensors, EnginePool(self._options.db), settings)
        except Exception as error:
            if isinstance(error, Interrupted) or (is_first and traced):  # such as a wrong search flag
                raise
            return _Size(None, cause_of(error))
        if self._verbose:
            print(report.summary(), file=sys.stderr)
        return _Size(plan)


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
    """`options` has optimize's db, tune, search_flags, max_sizes and verbose. The others and `mode` go to Inductor."""
    others = dict(options or {})
    tune, flags, verbose = others.pop("tune", True), others.pop("search_flags", ()), others.pop("verbose", False)
    max_sizes = checked_max_sizes(others.pop("max_sizes", None))
    db = calls.database_path(others.pop("db", calls.DEFAULT_DATABASE), tune)
    if db and not tune:
        Store(db)  # refuses a wrong file
    if unknown := others.keys() - torch._inductor.config.get_config_copy().keys():
        raise BadInput(
            f"there is no option {min(unknown)!r}; use db, tune, search_flags, max_sizes, verbose, or one of Inductor's"
        )
    own = training.Options(db, tuple(flags) if tune else None)
    device = next((each.device for each in inputs if isinstance(each, torch.Tensor) and gpu.has(each.device)), None)
    if device and _suits_engines(graph, inputs):
        return _Inference(graph, device, own, max_sizes, verbose)
    return training.compile_with_inductor(graph, inputs, own, {**list_mode_options(mode or "default"), **others})
