"""Traces whose sizes vary: PyTorch gives each such size as a formula of symbols, one for each axis of the inputs.

In such a graph, a node's meta["val"] is still what the example gives it, and meta["symbolic"] has the formulas.
A *size node* computes a number from sizes alone.
"""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import CodeType
from typing import Any
from unittest import mock

import sympy
import torch
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.fx import Graph, GraphModule, Interpreter, Node, Proxy
from torch.fx.experimental.symbolic_shapes import SYMPY_INTERP, ShapeEnv, log
from torch.fx.proxy import GraphAppendingTracer
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves
from torch.utils._sympy.interp import sympy_interp
from torch.utils._sympy.printers import PythonPrinter
from torch.utils._sympy.reference import PythonReferenceAnalysis
from torch.utils._sympy.value_ranges import ValueRanges, bound_sympy

from .graphs import arguments, aten, example, operation
from .host_tensors import order_of, strides_in_order
from .ranges import Ranges, Shapes

# These ask about sizes only to choose a kernel or a layout, or to refuse their operands, which an engine does too.
_SAME_FORMULA_AT_ANY_SIZE = {f"conv{kind}{rank}d" for kind in ("", "_transpose") for rank in (1, 2, 3)}
_SAME_FORMULA_AT_ANY_SIZE |= {"batch_norm", "group_norm", "instance_norm", "layer_norm", "rms_norm", "linear", "cat"}
_SAME_FORMULA_AT_ANY_SIZE |= {"contiguous", "clone", "interpolate", "scaled_dot_product_attention", "pad", "flatten"}
_SAME_FORMULA_AT_ANY_SIZE |= {"adaptive_avg_pool2d", "max_pool2d", "pixel_shuffle"}


def formula_of(size: Any) -> sympy.Expr:  # noqa: ANN401
    return size.node.expr if isinstance(size, torch.SymInt) else sympy.Integer(size)


def _is_plain_map(name: str, tensors: Sequence[torch.Tensor]) -> bool:
    """Whether it is elementwise, and broadcasts in the same way at every size."""
    packet = getattr(aten, name, None) if name else None
    if not isinstance(packet, torch._ops.OpOverloadPacket):
        return False
    axes = itertools.zip_longest(*(map(formula_of, reversed(each.shape)) for each in tensors), fillvalue=sympy.S.One)
    is_elementwise = any(torch.Tag.pointwise in getattr(packet, overload).tags for overload in packet)
    return is_elementwise and all(len(set(sizes) - {sympy.S.One}) <= 1 for sizes in axes)


class _WithoutKernelGuards(TorchFunctionMode):
    def __torch_function__(
        self,
        function: Callable[..., object],
        _types: object,
        args: Sequence[Any] = (),
        kwargs: Any = None,  # noqa: ANN401
    ) -> object:
        name, kwargs = getattr(function, "__name__", "").strip("_"), kwargs or {}
        tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, FakeTensor)]
        is_listed = name in _SAME_FORMULA_AT_ANY_SIZE and not kwargs.get("ceil_mode")
        if not tensors or not (is_listed or _is_plain_map(name, tensors)):
            return function(*args, **kwargs)
        with tensors[0].fake_mode.shape_env.suppress_guards():  # type: ignore[union-attr]
            return function(*args, **kwargs)


@contextlib.contextmanager
def exporting() -> Iterator[None]:
    """Sizes of 1 are no special case, and torch.export does not solve the guards: it fails on a U-Net's."""
    with (
        torch.fx.experimental._config.patch(backed_size_oblivious=True),  # type: ignore[attr-defined]
        mock.patch("torch.export._trace.produce_guards_and_solve_constraints"),
        _WithoutKernelGuards(),
    ):
        yield


def export_arguments(
    inputs: Sequence[torch.Tensor], ranges: Ranges, grows: bool
) -> tuple[tuple[torch.Tensor, ...], Any]:
    """The inputs for torch.export, and its `dynamic_shapes`. `grows` makes each varying 1 a 2, lest it broadcast."""
    dims: list[dict[int, Any]] = [{} for _ in inputs]
    for place, axis in ranges.varying_axes():
        dims[place][axis] = torch.export.Dim.AUTO
    tensors = []
    for tensor, varying in zip(inputs, dims, strict=True):
        shape = [max(size, 2) if grows and axis in varying else size for axis, size in enumerate(tensor.shape)]
        strides = strides_in_order(shape, order_of(tensor.shape, tensor.stride()))
        tensors.append(tensor.new_empty_strided(shape, strides) if varying else tensor)
    return tuple(tensors), (tuple(dims),)


def state_ranges(tensors: Sequence[torch.Tensor], ranges: Ranges) -> None:
    """At the start of a trace. torch.export would apply the bounds of a `Dim` only at its end."""
    for place, axis in ranges.varying_axes():
        torch._check(tensors[place].shape[axis] >= ranges.least[place][axis])
        torch._check(tensors[place].shape[axis] <= ranges.most[place][axis])


def _of_squeezes(graph: Graph) -> Iterator[sympy.Basic]:
    """The guards that PyTorch leaves out, as it takes a size that varies to be no 1."""
    for node in graph.nodes:
        if operation(node) in ("squeeze", "squeeze_") and (shape := example(node.all_input_nodes[0]).shape):
            axes = arguments(node).get("dim", range(len(shape)))
            sizes = [formula_of(shape[axis]) for axis in ([axes] if isinstance(axes, int) else axes)]
            yield from (sympy.Ne(size, 1) for size in sizes if not size.is_number)


def _first_failing(guards: Mapping[str, CodeType], shapes: Shapes) -> str | None:
    return next((text for text, code in guards.items() if not eval(code, SYMPY_INTERP, {"shapes": shapes})), None)


class Symbols:
    """Of one trace. It is right only for the sizes at which its guards hold."""

    def __init__(self, program: torch.export.ExportedProgram, ranges: Ranges) -> None:
        self.ranges = ranges
        self._env: ShapeEnv = program.graph.find_nodes(op="placeholder")[-1].meta["val"].fake_mode.shape_env
        # The axis that each symbol was made for, although PyTorch may since have found it equal to another.
        self._axes = {
            symbol: next(
                place for place in ranges.varying_axes() if source.name.endswith(f"[{place[0]}].size()[{place[1]}]")
            )
            for symbol, (source, *_) in self._env.var_to_sources.items()
            if ".size()" in source.name
        }
        self._bounds = {
            symbol: ValueRanges(ranges.least[place][axis], ranges.most[place][axis])
            for symbol, (place, axis) in self._axes.items()
        }
        asserted = [each.expr for listed in self._env.deferred_runtime_asserts.values() for each in listed]
        replaced = [sympy.Eq(*pair) for pair in self._env.replacements.items()]
        self._guards: dict[str, CodeType] = {}
        for guard in (*(each.expr for each in self._env.guards), *asserted, *replaced, *_of_squeezes(program.graph)):
            self._guards |= self._as_code(guard)

    def knows(self, formula: sympy.Basic) -> bool:
        """It does not know a size that depends on the data."""
        return bool(formula.free_symbols <= self._axes.keys())

    def failing_guard(self, shapes: Shapes) -> str | None:
        """As Python, in which `shapes[1][0]` is the first size of the second tensor."""
        return _first_failing(self._guards, shapes)

    def _as_code(self, guard: sympy.Basic) -> dict[str, CodeType]:
        """Nothing if it holds throughout the ranges."""
        if not self.knows(guard) or bound_sympy(guard, self._bounds).lower == sympy.true:
            return {}
        names = {symbol: sympy.Symbol(f"shapes[{p}][{a}]", integer=True) for symbol, (p, a) in self._axes.items()}
        text = PythonPrinter().doprint(guard.xreplace(names))
        return {text: compile(text, "<guard>", "eval")}

    def ends_of(self, formula: sympy.Expr) -> tuple[int, int] | None:
        """Its values at both ends of the ranges, unless it may leave the interval between them."""
        least, most = (
            formula.xreplace({symbol: sympy.Integer(end[place][axis]) for symbol, (place, axis) in self._axes.items()})
            for end in (self.ranges.least, self.ranges.most)
        )
        bounds = bound_sympy(formula, self._bounds)
        return (int(least), int(most)) if 1 <= least <= bounds.lower and bounds.upper <= most else None

    @contextlib.contextmanager
    def refusing_guards(self, error: Exception) -> Iterator[None]:
        """A question about sizes adds a guard if both ends of the ranges answer it alike, and else raises the error."""

        def add_guard(question: sympy.Basic, answer: sympy.Basic) -> None:
            guard = self._as_code(
                question
                if answer == sympy.true
                else sympy.Not(question)
                if answer == sympy.false
                else sympy.Eq(question, answer)
            )
            if any(_first_failing(guard, shapes) for shapes in (self.ranges.least, self.ranges.most)):
                raise error
            self._guards |= guard

        with (
            torch.fx.experimental._config.patch(backed_size_oblivious=True),  # type: ignore[attr-defined]
            mock.patch.object(self._env, "_check_frozen", add_guard),
            mock.patch.object(log, "disabled", True),  # which would report each refusal
        ):
            yield

    def prepare(self, module: GraphModule, inputs: Sequence[torch.Tensor]) -> None:
        """Marks the size nodes, lets them read only the inputs, and gives every node the example's values."""
        graph = module.graph
        placeholders = graph.find_nodes(op="placeholder")
        for node in list(graph.nodes):
            value = node.meta.get("val")
            if node.target is aten._assert_scalar.default and "is_size" in node.args[0].meta:
                graph.erase_node(node)  # it is among the guards
            elif isinstance(value, torch.SymInt | torch.SymFloat | torch.SymBool) and self.knows(value.node.expr):
                node.meta["is_size"] = True
                if any(each.op != "placeholder" and "is_size" not in each.meta for each in node.all_input_nodes):
                    self._compute_from_inputs(node, placeholders)
        _Concretiser(module).run_on(inputs)

    def _compute_from_inputs(self, node: Node, placeholders: Sequence[Node]) -> None:
        graph, formula, earlier = node.graph, node.meta["val"].node.expr, node.prev
        tracer = GraphAppendingTracer(graph)
        with graph.inserting_before(node):
            sizes = {
                symbol: Proxy(graph.call_function(aten.sym_size.int, (placeholders[place], axis)), tracer)
                for symbol, (place, axis) in self._axes.items()
                if symbol in formula.free_symbols
            }
            result = sympy_interp(PythonReferenceAnalysis, sizes, formula)
        while (earlier := earlier.next) is not node:
            earlier.meta["is_size"] = True
        node.target, node.args, node.kwargs = _same, (result.node if isinstance(result, Proxy) else result,), {}


def _same(value: object) -> object:
    return value


class _Concretiser(Interpreter):
    def run_on(self, inputs: Sequence[torch.Tensor]) -> None:
        with FakeTensorMode(shape_env=ShapeEnv(), static_shapes=True, allow_non_fake_inputs=True) as self._mode:
            self.run(*inputs, enable_io_processing=False)

    def run_node(self, n: Node) -> object:
        result = super().run_node(n)
        if isinstance(result, torch.Tensor) and n.op in ("placeholder", "get_attr"):
            result = self._mode.from_tensor(result)
        if n.op != "output" and isinstance(result, torch.Tensor | tuple | list | int | float):
            n.meta["symbolic"], n.meta["val"] = n.meta.get("val", result), result
        return result
