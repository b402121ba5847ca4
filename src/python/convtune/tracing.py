"""Traces a model into a graph that changes no tensor in place, and works whatever its tensors' layouts."""

import operator
from collections import defaultdict
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import OutputKind
from torch.fx import Graph, GraphModule, Node
from torch.fx.node import map_arg
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._pytree import TreeSpec

from .errors import Error
from .graphs import arguments, aten, call_instead, constant, example, is_tensor, make_constant, operation, schema

_RESHAPES = {
    aten.view.default: aten.reshape.default,
    aten._unsafe_view.default: aten.reshape.default,
    aten.view_as.default: aten.reshape_as.default,
}
_CURE = "Optimize the submodules that hold its convolutions instead."


def _remove_idle_nodes(graph: Graph) -> None:
    for node in list(graph.nodes):
        if "dropout" in operation(node) and operation(node) != "native_dropout" and not arguments(node).get("train", 1):
            node.replace_all_uses_with(node.args[0])
            graph.erase_node(node)
        elif node.target is aten._assert_tensor_metadata.default:
            graph.erase_node(node)


def _functional_twin(node: Node) -> Any:  # noqa: ANN401
    """aten.relu for aten.relu_; None if there is no such operation, or it could give another type."""
    name, overload = str(node.target).split(".")[1:]
    twin = getattr(getattr(aten, name[:-1], None), overload, None) if name.endswith("_") else None
    if twin is None or not all(is_tensor(each) for each in node.all_input_nodes):
        return None
    one_type = len({example(each).dtype for each in node.all_input_nodes}) == 1
    return twin if one_type and [each.name for each in schema(twin).arguments] == list(arguments(node)) else None


def _remove_mutations(graph: Graph) -> bool:
    """Succeeds where nothing looks at a changed tensor again, as in most models. PyTorch's general way is slow."""
    places = {node: place for place, node in enumerate(graph.nodes)}
    sharing: defaultdict[StorageWeakRef, list[Node]] = defaultdict(list)
    twins = {}
    for node in graph.nodes:
        is_call = node.op == "call_function" and node.target is not operator.getitem
        if is_call and not operation(node):
            return False
        mutates = is_call and schema(node.target).is_mutable
        if not is_tensor(node):
            if mutates:
                return False
            continue
        aliases = sharing[StorageWeakRef(example(node).untyped_storage())]
        if mutates:
            twins[node] = _functional_twin(node)
            seen_later = any(places[user] > places[node] for alias in aliases for user in alias.users)
            if twins[node] is None or seen_later or any(alias.op == "placeholder" for alias in aliases):
                return False
        aliases.append(node)
    for node, twin in twins.items():
        node.target = twin
    return True


def _export(model: torch.nn.Module, inputs: tuple[torch.Tensor, ...]) -> ExportedProgram:
    try:
        program = torch.export.export(model, inputs, strict=False)
        _remove_idle_nodes(program.graph)
        if not _remove_mutations(program.graph):
            program.graph_module.recompile()
            program = program.run_decompositions({})
            _remove_idle_nodes(program.graph)
    except Exception as error:
        reason = str(error).strip().partition("\n")[0]
        raise Error(f"torch.export cannot trace the model with this example: {reason}\n{_CURE}") from error
    return program


def _bind_constants(program: ExportedProgram) -> None:
    """Leaves only the user's inputs and outputs."""
    values = dict(program.state_dict) | dict(program.constants)
    placeholders = program.graph.find_nodes(op="placeholder")
    for node, spec in zip(placeholders, program.graph_signature.input_specs, strict=True):
        if spec.target is not None:
            make_constant(node, values[spec.target])
    output = program.graph.output_node()
    kinds = [spec.kind for spec in program.graph_signature.output_specs]
    if set(kinds) - {OutputKind.USER_OUTPUT, OutputKind.USER_INPUT_MUTATION}:
        raise Error(f"the model changes its own buffers or parameters as it runs.\n{_CURE}")
    results: Any = output.args[0]
    output.args = (tuple(each for each, kind in zip(results, kinds, strict=True) if kind == OutputKind.USER_OUTPUT),)


def _simplify(node: Node) -> None:
    source = node.args[0] if node.target is operator.getitem else None
    if isinstance(source, Node) and source.target is aten._native_batch_norm_legit_no_training.default:
        if node.args[1] == 0:
            call_instead(node, aten.batch_norm.default, *source.args[:5], False, *source.args[5:], True)
            node.meta["nn_module_stack"] = source.meta.get("nn_module_stack", {})
    elif operation(node).startswith("as_strided"):
        raise Error(f"the model calls as_strided, whose result depends on the layout that convtune changes.\n{_CURE}")
    elif operation(node) and is_tensor(node) and node.all_input_nodes:
        target: Any = node.target
        is_random = torch.Tag.nondeterministic_seeded in target.tags
        if not is_random and all(constant(each) is not None for each in node.all_input_nodes):
            make_constant(node, target(*map_arg(node.args, constant), **map_arg(node.kwargs, constant)))


def _keep_outputs_contiguous(graph: Graph) -> None:
    output = graph.output_node()
    for result in output.all_input_nodes:
        if is_tensor(result) and example(result).dim() > 2 and example(result).is_contiguous():
            with graph.inserting_before(output):
                output.replace_input_with(result, graph.call_function(aten.contiguous.default, (result,)))


def trace(model: torch.nn.Module, inputs: tuple[torch.Tensor, ...]) -> tuple[GraphModule, TreeSpec]:
    """The graph for inputs of these shapes, which returns a flat tuple, and how the model nests that."""
    program = _export(model, inputs)
    _bind_constants(program)
    for module in program.graph_module.modules():
        if isinstance(module, GraphModule):
            for node in module.graph.nodes:
                node.target = _RESHAPES.get(node.target, node.target)
            module.recompile()
    for node in program.graph.nodes:
        _simplify(node)
    _keep_outputs_contiguous(program.graph)
    program.graph.eliminate_dead_code()
    return program.graph_module, program.call_spec.out_spec
