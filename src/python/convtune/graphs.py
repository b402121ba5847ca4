"""Reading and editing a traced graph of ATen operations."""

from typing import Any

import torch
from torch.fx import GraphModule, Node

aten = torch.ops.aten


def operation(node: Node) -> str:
    """Such as "conv2d", for any of its overloads; empty unless the node calls an ATen operation."""
    is_aten = node.op == "call_function" and getattr(node.target, "namespace", None) == "aten"
    return str(node.target).split(".")[1] if is_aten else ""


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


def is_tensor(value: object) -> bool:
    """Whether it is a node that gives a tensor of a fixed shape."""
    traced = value.meta.get("val") if isinstance(value, Node) else None
    return isinstance(traced, torch.Tensor) and all(isinstance(size, int) for size in traced.shape)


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


def call_instead(node: Node, target: Any, *args: Any) -> None:  # noqa: ANN401
    """Changes the node itself, so that whatever refers to it stays right."""
    node.target, node.args, node.kwargs = target, args, {}


def layer_name(node: Node) -> str:
    """The path of the module that made the node, or failing that, the node's own name."""
    modules = list(node.meta.get("nn_module_stack", {}).values())
    return (modules[-1][0] if modules else "") or node.name
