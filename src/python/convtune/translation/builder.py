"""The table of operators, and what its entries build ONNX nodes with.

An entry gets a builder and the operator's arguments, and returns the ONNX name of its result:

    @translates("silu")
    def _silu(b: Builder, a: Arguments) -> Result:
        return b.op("Swish", a.x)

It may also compute with PyTorch's own functions, since each operator on a `Value` is translated in turn. That is how
PyTorch's decompositions stand in for the operators that the table lacks.
"""

import base64
import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import sympy
import torch
from torch._decomp import core_aten_decompositions, decomposition_table
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._pytree import tree_leaves, tree_map_only

from ..graphs import schema
from ..host_tensors import digest_of
from ..symbolic import formula_of

ONNX_TYPES = {
    torch.float32: 1,
    torch.uint8: 2,
    torch.int8: 3,
    torch.int32: 6,
    torch.int64: 7,
    torch.bool: 9,
    torch.float16: 10,
    torch.bfloat16: 16,
}
_MOST_NODES = 2000  # for one operator; the decomposition of a recurrent layer repeats for every step


class Unsupported(Exception):
    """Why PyTorch keeps an operator."""


def onnx_type(dtype: torch.dtype) -> int:
    if dtype not in ONNX_TYPES:
        raise Unsupported(f"engines have no {dtype}")
    return ONNX_TYPES[dtype]


class Value(torch.Tensor):
    """A tensor of the ONNX graph. It has a shape and a type, and no data."""

    builder: "Builder"
    label: str
    known: torch.Tensor | None = None  # its present values, if it does not depend on the model's inputs
    is_fixed: bool = False  # it does not depend on the weights either

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @staticmethod
    def like(tensor: torch.Tensor, builder: "Builder", label: str) -> "Value":
        onnx_type(tensor.dtype)
        value = torch.Tensor._make_wrapper_subclass(Value, tensor.shape, dtype=tensor.dtype, device=torch.device("cpu"))
        value.builder, value.label = builder, label
        return value

    @classmethod
    def __torch_dispatch__(cls, func: Any, _types: object, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]  # noqa: ANN401
        value = next(each for each in tree_leaves((args, kwargs)) if isinstance(each, Value))
        return value.builder.call(func, args, kwargs or {})


class Arguments:
    """By their names in the operator's schema. One that this overload lacks is None."""

    def __init__(self, operator: object, args: Sequence[Any], kwargs: Mapping[str, Any], result: object) -> None:
        defaults = {parameter.name: parameter.default_value for parameter in schema(operator).arguments}
        vars(self).update(defaults | dict(zip(defaults, args, strict=False)) | dict(kwargs))
        self.name: str = schema(operator).name.removeprefix("aten::")
        self.x: Any = args[0]  # which schemas call self, input or tensors
        self.result: Any = result  # a tensor without data, or several

    def __getattr__(self, name: str) -> Any:  # noqa: ANN401
        return None


Operand = str | torch.Tensor | Sequence[int] | None
Result = str | torch.Tensor | Sequence[str | torch.Tensor | None]  # None for a result that engines cannot give
Entry = Callable[["Builder", Arguments], Result]

_table: dict[str, Entry] = {}


def translates(*names: str) -> Callable[[Entry], Entry]:
    """Enters the function for every overload of these operators."""

    def enter(entry: Entry) -> Entry:
        _table.update(dict.fromkeys(names, entry))
        return entry

    return enter


def _attribute(name: str, value: float | str | Sequence[int]) -> dict[str, object]:
    if isinstance(value, str):
        return {"name": name, "type": "STRING", "s": base64.b64encode(value.encode()).decode()}
    if isinstance(value, int):
        return {"name": name, "type": "INT", "i": int(value)}
    if isinstance(value, float):
        return {"name": name, "type": "FLOAT", "f": value}
    return {"name": name, "type": "INTS", "ints": list(value)}


@functools.cache
def _decompositions() -> dict[object, Callable[..., Any]]:
    return {**decomposition_table, **core_aten_decompositions()}


def _without_data(tensor: torch.Tensor) -> torch.Tensor:
    return torch.empty(tensor.shape, dtype=tensor.dtype, device="meta")


def _traced_result(operator: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> object:  # noqa: ANN401
    args, kwargs = tree_map_only(torch.device, lambda _: torch.device("meta"), (args, kwargs))
    sizes = (size for each in tree_leaves((args, kwargs)) for size in getattr(each, "shape", [each]))
    env = next((size.node.shape_env for size in sizes if isinstance(size, torch.SymInt)), None)
    with FakeTensorMode(shape_env=env) if env else contextlib.nullcontext():
        args, kwargs = tree_map_only(torch.Tensor, _without_data, (args, kwargs))
        return operator(*args, **kwargs)


class Builder:
    """Collects nodes in ONNX's JSON form. They all get the `name`, and their results are called after the `stem`."""

    def __init__(self, name: str, stem: str) -> None:
        self._name, self._stem = name, stem
        self.nodes: list[dict[str, Any]] = []
        self.literals: dict[str, torch.Tensor] = {}
        self.sizes: dict[str, sympy.Expr] = {}  # that vary; the model must define each as a list of one integer

    def op(self, kind: str, *inputs: Operand, output: str = "", **attributes: float | str | Sequence[int]) -> str:
        if len(self.nodes) == _MOST_NODES:
            raise Unsupported("it would be written out at too great a length")
        labels = [self.label(each) for each in inputs]  # which may add nodes
        output = output or f"{self._stem}#{len(self.nodes)}"
        node = {"name": self._name, "opType": kind, "input": labels, "output": [output]}
        self.nodes.append(node | {"attribute": [_attribute(*each) for each in attributes.items()]})
        return output

    def label(self, operand: Operand) -> str:
        """An ordinary tensor, or a list of integers, becomes a constant."""
        if operand is None or isinstance(operand, str):
            return operand or ""
        if isinstance(operand, Value):
            return operand.label
        if not isinstance(operand, torch.Tensor) and any(isinstance(each, torch.SymInt) for each in operand):
            return self.op("Concat", *map(self._size_label, operand), axis=0)
        tensor = (
            operand if isinstance(operand, torch.Tensor) else torch.tensor(operand, dtype=torch.int64, device="cpu")
        )
        onnx_type(tensor.dtype)
        label = f"literal:{digest_of(tensor)}"
        self.literals[label] = tensor.clone()  # a decomposition may go on to change it
        return label

    def _size_label(self, size: int | torch.SymInt) -> str:
        if (formula := formula_of(size)).is_number:
            return self.label([int(formula)])
        self.sizes[label := f"size:{formula}"] = formula
        return label

    def cast(self, operand: torch.Tensor | float, dtype: torch.dtype) -> str:
        """A real number keeps the precision of f32, as it does in PyTorch's kernels."""
        if isinstance(operand, torch.SymInt):
            return self.op("Cast", self.reshape(self._size_label(operand), []), to=onnx_type(dtype))
        if not isinstance(operand, torch.Tensor):
            operand = torch.tensor(
                operand, device="cpu", dtype=torch.float32 if dtype.is_floating_point else torch.int64
            )
        return self.label(operand) if operand.dtype == dtype else self.op("Cast", operand, to=onnx_type(dtype))

    def reshape(self, operand: Operand, shape: Sequence[int]) -> str:
        return self.op("Reshape", operand, list(shape), allowzero=1)

    def filled(self, shape: Sequence[int], number: float, dtype: torch.dtype) -> str:
        return self.op("Expand", self.cast(number, dtype), list(shape))

    def slice(self, operand: Operand, axis: int, start: int, end: int, step: int = 1) -> str:
        return self.op("Slice", operand, [start], [end], [axis], [step])

    def call(self, operator: Any, args: Sequence[Any], kwargs: Mapping[str, Any], result: object = None) -> Any:  # noqa: ANN401
        """Translates one operator. Its `result`, as tensors without data, is worked out if it is not given."""
        name = schema(operator).name.removeprefix("aten::")
        if schema(operator).is_mutable:
            raise Unsupported("it changes a tensor in place")
        if name not in _table:
            return self._decomposed(operator, args, kwargs)
        result = _traced_result(operator, args, kwargs) if result is None else result
        made: Any = _table[name](self, Arguments(operator, args, kwargs, result))
        if isinstance(result, torch.Tensor):
            return Value.like(result, self, self.label(made))
        assert isinstance(result, tuple | list)
        padded = [*made, *[None] * (len(result) - len(made))]
        pairs = zip(padded, result, strict=True)
        return [None if each is None else Value.like(like, self, self.label(each)) for each, like in pairs]

    def _decomposed(self, operator: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:  # noqa: ANN401
        result = operator.decompose(*args, **kwargs)
        if result is NotImplemented and operator in _decompositions():
            result = _decompositions()[operator](*args, **kwargs)
        if result is NotImplemented:
            raise Unsupported("engines lack this operator")
        return result
