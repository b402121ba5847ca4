"""The strides that the model gives its tensors, which engines then give them too."""

import operator
from collections.abc import Sequence

import torch
from torch.fx import Graph, GraphModule, Interpreter, Node
from torch.utils._pytree import tree_leaves

from .aliasing import roots, sources, written
from .graphs import aten, example, is_random, is_tensor, operation
from .problems import Form

# Operations whose result, or whether they fail, depends on the strides.
_STRIDED = {"view_as_complex", "set_", "set", "resize_", "resize", "resize_as_", "resize_as", "is_set_to"}
_STRIDED_PREFIXES = ("as_strided", "sym_stride", "sym_storage_offset", "_", "native_", "cudnn_")
_NOT_STRIDED = {"_unsafe_view", "_to_copy", "_native_batch_norm_legit_no_training"}
# Unlike reshape or contiguous, these never copy.
_ALWAYS_VIEWS = {"alias", "chunk", "detach", "expand", "narrow", "permute", "select", "slice", "split", "squeeze", "t"}
_ALWAYS_VIEWS |= {"split_with_sizes", "transpose", "unbind", "unsqueeze"}
_ALWAYS_CONTIGUOUS = {"linear", "addmm", "mm", "bmm"}


def _storages(value: object) -> set[int]:
    tensors = [each for each in tree_leaves(value) if isinstance(each, torch.Tensor) and each.layout == torch.strided]
    return {tensor.untyped_storage()._cdata for tensor in tensors}


class _Recorder(Interpreter):
    def run_node(self, n: Node) -> object:
        result = super().run_node(n)
        if isinstance(result, torch.Tensor) and result.layout == torch.strided:
            n.meta["stride"] = result.stride()
        if n.target is operator.getitem:
            n.meta["is_view"] = n.all_input_nodes[0].meta["is_view"]
        else:
            made, given = _storages(result), _storages([self.env[each] for each in n.all_input_nodes])
            n.meta["is_view"] = bool(operation(n) and made and made <= given and not written(n))
        return result


def record(module: GraphModule, inputs: Sequence[torch.Tensor]) -> None:
    """Runs the graph to learn the strides and which nodes are views, since a trace has only PyTorch's predictions."""
    _Recorder(module).run(*inputs, enable_io_processing=False)


def were_predicted(graph: Graph) -> bool:
    """Whether the model's Python code saw its real strides while it was traced."""
    nodes = [node for node in graph.nodes if is_tensor(node) and "stride" in node.meta]
    return all(Form(example(n).shape, n.meta["stride"], example(n).dtype).holds(example(n)) for n in nodes)


def _is_foreign(node: Node) -> bool:
    """Whether it calls a custom op, or a block such as torch.cond."""
    return node.op == "call_function" and isinstance(node.target, torch._ops.OperatorBase) and not operation(node)


def _sees_strides(node: Node) -> bool:
    name = operation(node)
    is_strided = name in _STRIDED or (name.startswith(_STRIDED_PREFIXES) and name not in _NOT_STRIDED)
    # Random numbers are drawn in the order of memory.
    return is_strided or node.target is aten.view.dtype or is_random(node) or _is_foreign(node) or node.op == "output"


def _may_copy(node: Node) -> bool:
    return operation(node) not in _ALWAYS_VIEWS and node.target is not operator.getitem and not written(node)


def _following_inputs(graph: Graph) -> set[Node]:
    """The nodes whose strides may depend on those of the inputs."""
    following = set(graph.find_nodes(op="placeholder"))
    for node in graph.nodes:
        is_line = is_tensor(node) and sum(size > 1 for size in example(node).shape) <= 1
        if not is_line and operation(node) not in _ALWAYS_CONTIGUOUS and following.intersection(node.all_input_nodes):
            following.add(node)
    return following


def depend_on_inputs(graph: Graph, changed: set[Node]) -> bool:
    """Whether the graph suits only inputs with the example's strides, since something could tell the difference.

    `changed` are the roots whose changes in place can be seen.
    """
    observers = {node for node in graph.nodes if _sees_strides(node)}
    # Whether a reshape of a changed tensor shows the change depends on the strides too.
    observers |= {node for node in graph.nodes if changed and _may_copy(node) and roots(sources(node)) & changed}
    observed = roots(each for node in observers for each in node.all_input_nodes)
    return bool((observed | changed) & _following_inputs(graph))
