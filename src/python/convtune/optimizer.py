"""convtune.optimize."""

import copy
import sys
import warnings
from collections import Counter
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import Graph, GraphModule
from torch.utils._pytree import TreeSpec, tree_unflatten

from . import calls, comparison, gpu, tuning
from .errors import BadInput
from .graphs import operation
from .layers import Layer, find_layers
from .native import AnyPath, Store
from .report import LayerReport, Report
from .tracing import trace

_MOST_REPORTED_INPUTS = 16


class OptimizedModule(torch.nn.Module):
    """Runs `fused` on inputs like the example, and `original`, a copy of the model, on any others."""

    def __init__(
        self,
        original: torch.nn.Module,
        fused: GraphModule,
        example: Sequence[torch.Tensor],
        nesting: TreeSpec,
        report: Report,
    ) -> None:
        super().__init__()
        self.original, self.fused, self.report = original, fused, report
        self._expected = [(tuple(tensor.shape), tensor.dtype, tensor.device) for tensor in example]
        self._nesting = None if nesting.is_leaf() else nesting
        self.eval()

    def forward(self, *inputs: Any, **options: Any) -> Any:  # noqa: ANN401
        obstacle = "keyword arguments" if options else self._obstacle(inputs)
        if obstacle is None:
            outputs = self.fused(*inputs)
            return outputs[0] if self._nesting is None else tree_unflatten(outputs, self._nesting)
        if not torch.compiler.is_compiling():
            given = [calls.describe(each) if torch.is_tensor(each) else type(each).__name__ for each in inputs]
            self._report_once(f"{', '.join(given)} ({obstacle})")
        return self.original(*inputs, **options)

    def train(self, mode: bool = True) -> "OptimizedModule":
        """Stays in inference mode, since batch norm is folded."""
        return super().train(False)

    def _obstacle(self, inputs: Sequence[object]) -> str | None:
        if len(inputs) != len(self._expected):
            return "unlike the example"
        for tensor, (shape, dtype, device) in zip(inputs, self._expected, strict=True):
            if not isinstance(tensor, torch.Tensor):
                return "unlike the example"
            if tensor.shape != shape or tensor.dtype != dtype or tensor.device != device:
                return "unlike the example"
            if tensor.requires_grad and torch.is_grad_enabled():
                return "a gradient is needed"
            if torch.is_autocast_enabled(device.type):
                return "autocast is on"
        return None

    def _report_once(self, inputs: str) -> None:
        seen = self.report.other_inputs
        if inputs not in seen and len(seen) < _MOST_REPORTED_INPUTS:
            seen.append(inputs)
            warnings.warn(f"convtune: PyTorch runs the whole model for {inputs}", stacklevel=1)


def _inputs_from(example: object) -> tuple[torch.Tensor, ...]:
    inputs = tuple(example) if isinstance(example, tuple | list) else (example,)
    tensors = [each for each in inputs if isinstance(each, torch.Tensor)]
    if not inputs or len(tensors) != len(inputs):
        raise BadInput(f"the example is a {type(example).__name__}; give a tensor, or a tuple of tensors")
    return tuple(tensor.detach().clone() for tensor in tensors)


def _finished(traced: GraphModule) -> GraphModule:
    """Without the nodes and constants that are no longer used, or what tracing recorded."""
    traced.graph.eliminate_dead_code()
    graph = Graph()
    graph.output(graph.graph_copy(traced.graph, {}))
    for node in graph.nodes:
        node.meta.clear()
    return GraphModule(traced, graph)


def _rewrite(traced: GraphModule, device: torch.device, db: str | None, search: Sequence[str] | None) -> Report:
    index = gpu.index_of(device)
    found = find_layers(traced.graph, device, db)
    layers = [each for each in found if isinstance(each, Layer)]
    products = [(layer.name, layer.call.problem) for layer in layers if not layer.call.auxiliary]
    if db and products and search is not None:
        tuning.search(products, db, index, search)
    store = Store(db) if db and products else None
    kernels = iter(calls.select_all([layer.call for layer in layers], store, index))

    reports: list[LayerReport] = []
    others = [node for node in traced.graph.nodes if operation(node)]
    for each in found:
        if isinstance(each, LayerReport):
            reports.append(each)
            continue
        reports.append(comparison.decide(each, next(kernels).choice, store, device, measure=search is not None))
        others = [node for node in others if node not in each.nodes]
        if reports[-1].in_convtune:
            each.replace_nodes()
    return Report(reports, dict(Counter(operation(node) for node in others)))


def optimize(
    model: torch.nn.Module,
    example: torch.Tensor | Sequence[torch.Tensor],
    db: AnyPath | None = calls.DEFAULT_DATABASE,
    tune: bool = True,
    *,
    search_flags: Sequence[str] = (),
    verbose: bool = True,
) -> OptimizedModule:
    """A module that computes model.eval()(*example) with tuned kernels. The model itself is not changed.

    With `tune`, layers that `db` lacks are tuned, and each is timed once beside PyTorch. Without it, nothing is
    measured or written: the module is the one that `db` describes, and untuned layers get guesses. `search_flags` go
    to `convtune search`, as in ["--time-limit", "20"]. `verbose` prints the summary of the module's `report`.
    """
    path = calls.database_path(db, tune)
    with torch.inference_mode(False), torch.no_grad():
        inputs = _inputs_from(example)
        device = inputs[0].device
        gpu.index_of(device)  # before the slow part
        original = copy.deepcopy(model).eval().requires_grad_(False)
        with torch.autocast(device.type, enabled=False):
            traced, nesting = trace(original, inputs)
            report = _rewrite(traced, device, path, search_flags if tune else None)
            module = OptimizedModule(original, _finished(traced), inputs, nesting, report)
            module(*inputs)  # loads every kernel
    if verbose:
        print(report.summary(), file=sys.stderr)
    return module
