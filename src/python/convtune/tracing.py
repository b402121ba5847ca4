"""Traces a call of a model into a graph of ATen operators that computes the same."""

import contextlib
import threading
import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import OutputKind
from torch.fx import Graph, GraphModule
from torch.overrides import TorchFunctionMode

from . import aliasing, strides, symbolic
from .callables import Call
from .constants import compute_the_same
from .errors import BadInput, Error
from .graphs import (
    arguments,
    aten,
    constant,
    example,
    is_operator,
    make_constant,
    operation,
    path_in_model,
    remove_dead_nodes,
)
from .nesting import Structure, flatten
from .ranges import Ranges
from .rehearsal import CURE, KeepsState, copies_of, own_random_numbers, rehearse, without_hooks

tracing_lock = threading.RLock()  # torch.export changes global state

_RESHAPES = {
    aten.view.default: aten.reshape.default,
    aten._unsafe_view.default: aten.reshape.default,
    aten.view_as.default: aten.reshape_as.default,
}


@dataclass
class Trace:
    module: GraphModule  # which returns a flat tuple
    results: Structure
    needs_strides: bool  # whether inputs must have the example's strides
    needs_offsets: bool  # whether they must start where their storage does
    derived: set[str]  # the paths of attributes that the model computes for itself
    symbols: symbolic.Symbols | None = None  # if sizes vary


class _RecordContiguous(TorchFunctionMode):
    """Tensor.contiguous leaves no node if PyTorch predicts that the tensor is contiguous. The operator always does."""

    def __torch_function__(
        self,
        function: Callable[..., object],
        _types: object,
        args: Sequence[object] = (),
        kwargs: Any = None,  # noqa: ANN401
    ) -> object:
        return (aten.contiguous.default if function is torch.Tensor.contiguous else function)(*args, **(kwargs or {}))


def _remove_idle_nodes(graph: Graph) -> None:
    for node in list(graph.nodes):
        is_dropout = "dropout" in operation(node) and operation(node) != "native_dropout"
        if (is_dropout and not arguments(node).get("train", 1)) or operation(node) == "detach_":
            node.replace_all_uses_with(node.args[0])
            graph.erase_node(node)
        elif node.target is aten._assert_tensor_metadata.default:
            graph.erase_node(node)


def _inline_idle_blocks(module: GraphModule) -> None:
    """Blocks of no_grad, or of autocast(enabled=False), change nothing here, and would hide their layers."""
    for node in list(module.graph.nodes):
        if node.target is torch.ops.higher_order.wrap_with_set_grad_enabled:
            name, *operands = node.args[1:]
        elif node.target is torch.ops.higher_order.wrap_with_autocast and not node.args[2]:
            name, *operands = node.args[4:]
        else:
            continue
        body = getattr(module, name.target)
        _inline_idle_blocks(body)
        if any(each.op == "get_attr" and each.users for each in body.graph.nodes):
            continue  # it has blocks of its own
        given = dict(zip(body.graph.find_nodes(op="placeholder"), operands, strict=True))
        with module.graph.inserting_before(node):
            results: Any = module.graph.graph_copy(body.graph, given)
        for item in list(node.users):
            item.replace_all_uses_with(results[item.args[1]])
            module.graph.erase_node(item)
        module.graph.erase_node(node)
        module.graph.erase_node(name)


def _can_read_old_tf32_switch() -> bool:
    try:
        torch._C._get_cudnn_allow_tf32()
    except RuntimeError:
        return False
    return True


@contextlib.contextmanager
def _tf32_switches_in_agreement() -> Iterator[None]:
    """torch.export reads cudnn.allow_tf32, which raises while the newer fp32_precision switches disagree with it."""
    if _can_read_old_tf32_switch():
        yield
        return
    given = {op: torch._C._get_fp32_precision_getter("cuda", op) for op in ("conv", "rnn")}
    try:
        for precision in ("tf32", "ieee"):
            if not _can_read_old_tf32_switch():
                for op in given:
                    torch._C._set_fp32_precision_setter("cuda", op, precision)
        yield
    finally:
        for op, precision in given.items():
            torch._C._set_fp32_precision_setter("cuda", op, precision)


class _Exported(torch.nn.Module):
    """A call of the model as a function from tensors to tensors."""

    def __init__(self, model: torch.nn.Module, run: Callable[[torch.nn.Module, Sequence[torch.Tensor]], Any]) -> None:
        super().__init__()
        self.model, self.run = model, run

    def forward(self, *tensors: torch.Tensor) -> Any:  # noqa: ANN401
        return self.run(self.model, tensors)


def _export(
    model: torch.nn.Module, call: Call, inputs: Sequence[torch.Tensor], ranges: Ranges | None, grows: bool = True
) -> tuple[ExportedProgram, Structure]:
    structures = []
    tensors, dims = symbolic.export_arguments(copies_of(inputs), ranges, grows) if ranges else (copies_of(inputs), None)
    modes = symbolic.exporting if ranges else contextlib.nullcontext

    def run(model: torch.nn.Module, tensors: Sequence[torch.Tensor]) -> tuple[object, ...]:
        if ranges:
            symbolic.state_ranges(tensors, ranges)
        leaves: list[object] = []
        structures.append(flatten(call(model, tensors), leaves))
        return tuple(leaves)

    try:
        with warnings.catch_warnings(), _RecordContiguous(), _tf32_switches_in_agreement(), modes():
            warnings.filterwarnings("ignore", "The tensor attribute.* assigned during export")  # `trace` checks them
            program = torch.export.export(_Exported(model, run), tensors, dynamic_shapes=dims, strict=False)
        if any(
            node.target is torch.ops.higher_order.wrap_with_autocast and node.args[2] for node in program.graph.nodes
        ):
            with _tf32_switches_in_agreement(), modes():
                with_casts = program.run_decompositions({})  # in place of the block, so that its layers can be found
            if all(spec.kind == OutputKind.USER_OUTPUT for spec in with_casts.graph_signature.output_specs):
                program = with_casts
    except Exception as error:
        reason = str(error).strip().partition("\n")[0]
        raise Error(f"torch.export cannot trace the model with this example: {reason}\n{CURE}") from error
    return program, structures[-1]


def _bind_constants(program: ExportedProgram, graph: Graph) -> None:
    """Leaves only the user's inputs. What is not a literal in the model's code gets its meta["path"]."""
    values = dict(program.state_dict) | dict(program.constants)
    placeholders = graph.find_nodes(op="placeholder")
    for node, spec in zip(placeholders, program.graph_signature.input_specs, strict=True):
        if spec.target is None:
            continue
        if not isinstance(value := values.get(spec.target), torch.Tensor):
            raise BadInput(f"the model uses {spec.target}, an object whose state a graph cannot keep.\n{CURE}")
        make_constant(node, value)
        if "lifted_tensor" not in spec.target:
            node.meta["path"] = path_in_model(spec.target)


def _refuse_hidden_state(graph: Graph) -> None:
    for node in graph.nodes:
        if is_operator(node) and arguments(node).get("generator") is not None:
            raise BadInput(f"the model draws from a torch.Generator of its own, which a graph cannot keep.\n{CURE}")
        for root in aliasing.roots(aliasing.written(node)):
            if constant(root) is not None:
                raise KeepsState(root.meta.get("path", "a tensor outside it"))


def _copy_returned_constants(graph: Graph) -> None:
    """A caller may change an output, so it gets a copy, or a view of one."""
    output = graph.output_node()
    returned = aliasing.lineage(output.all_input_nodes)
    for root in [node for node in graph.nodes if node in returned and constant(node) is not None]:
        with graph.inserting_before(next(node for node in graph.nodes if node in root.users)):
            copy = graph.call_function(aten.clone.default, (root,))
        views = [user for user in root.users if user in returned and root in aliasing.sources(user)]
        # With the same traced value, the views still lead back to it.
        copy.meta.update(val=example(root), stride=torch.empty_like(example(root)).stride(), is_view=False)
        for user in (*views, output):
            user.replace_input_with(root, copy)


def graph_of(
    model: torch.nn.Module,
    call: Call,
    inputs: Sequence[torch.Tensor],
    queries: Collection[str] = (),
    ranges: Ranges | None = None,
) -> Trace:
    """Without looking for state. `queries` are the model's questions about layouts."""
    program, results = _export(model, call, inputs, ranges)
    symbols = symbolic.Symbols(program, ranges) if ranges else None
    if ranges and symbols and symbols.failing_guard(tuple(tuple(each.shape) for each in inputs)):
        program, results = _export(model, call, inputs, ranges, grows=False)  # the model tells 1 from other sizes
        symbols = symbolic.Symbols(program, ranges)
    # A copy, since PyTorch keeps its latest graph alive, and would keep the weights with it.
    graph = Graph()
    graph.output(graph.graph_copy(program.graph, {}))
    module = GraphModule(program.graph_module, graph)
    _inline_idle_blocks(module)
    _remove_idle_nodes(graph)
    _bind_constants(program, graph)
    _refuse_hidden_state(graph)
    if symbols:
        symbols.prepare(module, copies_of(inputs))
    with own_random_numbers(call.device):
        strides.record(module, copies_of(inputs))
    is_strided = any(operation(node).startswith("as_strided") for node in graph.nodes)
    if is_strided and "stride" in queries and not strides.were_predicted(graph):
        raise BadInput(f"the model passes strides to as_strided, and torch.export predicts them wrongly.\n{CURE}")

    needs_strides = strides.depend_on_inputs(graph, aliasing.simplify_writes(graph)) or bool(queries)
    _copy_returned_constants(graph)
    for node in graph.nodes:
        node.target = _RESHAPES.get(node.target, node.target)  # which other strides cannot make fail
    remove_dead_nodes(graph)
    return Trace(module, results, needs_strides, "storage_offset" in queries, set(), symbols)


def trace(model: torch.nn.Module, call: Call, inputs: Sequence[torch.Tensor], ranges: Ranges | None = None) -> Trace:
    """For inputs of these shapes, or any in the ranges.

    The model is not changed. Its parameters and buffers become nodes' meta["own"].
    """
    rehearsal = rehearse(model, call, inputs)
    ranges = ranges if ranges and ranges.varying_axes() else None
    traced = graph_of(rehearsal.model, call, inputs, rehearsal.layout_queries, ranges)
    traced.derived = rehearsal.caches | rehearsal.computed_weights
    if rehearsal.caches:
        # A cache, such as a grid that is built once, is harmless if the first call computes what later ones do.
        first_call = graph_of(without_hooks(model)[0], call, inputs, rehearsal.layout_queries)
        later_call = graph_of(rehearsal.model, call, inputs, rehearsal.layout_queries)
        if not compute_the_same(first_call.module, later_call.module):
            raise KeepsState(*sorted(rehearsal.caches))
    own = dict(model.named_parameters(remove_duplicate=False)) | dict(model.named_buffers(remove_duplicate=False))
    for node in traced.module.graph.find_nodes(op="get_attr"):
        path = node.meta.get("path")
        if path and any(path == cache or path.startswith(f"{cache}.") for cache in rehearsal.caches):
            node.meta["path"] = f"{path} for {call.structure} in {call.autocast}"  # another call may cache another
        elif path in own:
            node.meta["own"] = own[path]
    return traced
