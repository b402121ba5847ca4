"""Reading and editing a traced graph of ATen operations."""

from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node
from torch.utils._pytree import tree_leaves

aten = torch.ops.aten


def operation(node: Node) -> str:
    """Such as "conv2d", for any of its overloads; empty unless the node calls an ATen operation."""
    is_aten = node.op == "call_function" and getattr(node.target, "namespace", None) == "aten"
    return str(node.target).split(".")[1] if is_aten else ""


def is_operator(node: Node) -> bool:
    """Whether the node calls an ATen operation or a custom op, which have a schema."""
    return isinstance(node.target, torch._ops.OpOverload)


def is_random(node: Node) -> bool:
    if not isinstance(node.target, torch._ops.OpOverload) or torch.Tag.nondeterministic_seeded not in node.target.tags:
        return False
    given = arguments(node)  # attention and recurrent layers have the tag for their dropout
    return all(given.get(switch) not in (False, 0) for switch in ("train", "training", "dropout_p"))


def arguments(node: Node) -> dict[str, Any]:
    """By name, with the defaults filled in."""
    parameters = schema(node.target).arguments
    defaults = {parameter.name: parameter.default_value for parameter in parameters}
    return defaults | dict(zip(defaults, node.args, strict=False)) | dict(node.kwargs)


def schema(target: object) -> torch.FunctionSchema:
    found: torch.FunctionSchema = vars(target)["_schema"]
    return found


def example(node: Node) -> torch.Tensor:
    """A tensor without data, like the one that the node gave when it was traced."""
    value: torch.Tensor = node.meta["val"]
    return value


def symbolic(node: Node) -> Any:  # noqa: ANN401
    """What the node gives, with formulas for the sizes that vary."""
    return node.meta.get("symbolic", node.meta.get("val"))


def is_size(node: Node) -> bool:
    """Whether it computes a number from the sizes of the inputs alone."""
    return "is_size" in node.meta


def varies(node: Node) -> bool:
    """Whether it gives a tensor with a size that varies."""
    tensors = [each for each in tree_leaves(symbolic(node)) if isinstance(each, torch.Tensor)]
    return any(
        isinstance(size, torch.SymInt) and not size.node.expr.is_number for each in tensors for size in each.shape
    )


def is_tensor(value: object) -> bool:
    """Whether it is a node that gives a tensor of a fixed shape."""
    traced = value.meta.get("val") if isinstance(value, Node) else None
    return isinstance(traced, torch.Tensor) and all(isinstance(size, int) for size in traced.shape)


def has_fixed_shapes(node: Node) -> bool:
    """Whether it gives ordinary tensors, one or several, whose shapes do not depend on any data."""
    leaves = tree_leaves(node.meta.get("val"))
    tensors = [each for each in leaves if isinstance(each, torch.Tensor) and each.layout == torch.strided]
    return len(tensors) == len(leaves) and all(isinstance(size, int) for each in tensors for size in each.shape)


def constant(value: object) -> torch.Tensor | None:
    """The tensor, if the value is a node that gives a fixed one."""
    if not isinstance(value, Node) or value.op != "get_attr":
        return None
    found = getattr(value.graph.owning_module, str(value.target), None)
    return found if isinstance(found, torch.Tensor) else None


def make_constant(node: Node, tensor: torch.Tensor) -> None:
    module = node.graph.owning_module
    assert isinstance(module, GraphModule)
    name = f"constant_{node.name}"
    module.register_buffer(name, tensor.detach())
    node.args, node.kwargs = (), {}
    node.op, node.target = "get_attr", name


def layer_name(node: Node) -> str:
    """The path of the module that made the node, or failing that, the node's own name."""
    modules = list(node.meta.get("nn_module_stack", {}).values())
    return path_in_model(modules[-1][0] if modules else "") or node.name


def path_in_model(traced_path: str) -> str:
    """The model is traced as the one submodule of a wrapper."""
    return traced_path.partition(".")[2]


def remove_dead_nodes(graph: Graph) -> None:
    """Keeps custom ops, whose effects are unknown, and random ones, on which the later random numbers depend."""
    for node in reversed(graph.nodes):
        is_foreign = isinstance(node.target, torch._ops.OperatorBase) and not operation(node)
        if not node.users and not is_foreign and not is_random(node) and not node.is_impure(impure_random=False):
            graph.erase_node(node)
