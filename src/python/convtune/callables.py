"""What `optimize` may be given: a module, one of its methods, or a function that uses modules."""

import dis
import functools
import inspect
import types
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import torch
from torch import nn

from .errors import BadInput
from .nesting import CONSTANTS, Structure, rebuild


@dataclass(frozen=True)
class Entry:
    """How to call a model, or any copy of it. By default that is the model itself."""

    method: str | None = None
    function: Any = None
    modules: tuple[str, ...] = ()  # the function's variables that hold the model, or else its children
    args: tuple[Any, ...] = ()  # of a functools.partial
    keywords: Mapping[str, Any] = field(default_factory=dict)

    def bound_to(self, model: nn.Module) -> Callable[..., Any]:
        target: Callable[..., Any] = model
        if self.method:
            target = types.MethodType(getattr(type(model), self.method), model)
        elif self.function is not None:
            found = {name: model.get_submodule(name if len(self.modules) > 1 else "") for name in self.modules}
            target = _with_variables(self.function, found) if found else self.function
        return functools.partial(target, *self.args, **self.keywords) if self.args or self.keywords else target


def _variables_of(function: types.FunctionType) -> dict[str, Any]:
    """The global variables that it reads, unless it also assigns to one, and those of its closure."""
    code = function.__code__
    uses = [(each.opname, each.argval) for each in dis.get_instructions(code)]
    names = [] if any(op == "STORE_GLOBAL" for op, _ in uses) else [name for op, name in uses if op == "LOAD_GLOBAL"]
    cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
    closure = {name: cell.cell_contents for name, cell in cells if cell != types.CellType()}
    return {name: function.__globals__.get(name) for name in names} | closure


def _with_variables(function: types.FunctionType, values: Mapping[str, Any]) -> types.FunctionType:
    code = function.__code__
    cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
    closure = tuple(types.CellType(values[name]) if name in values else cell for name, cell in cells)
    changed = {name: value for name, value in values.items() if name not in code.co_freevars}
    scope = function.__globals__ | changed if changed else function.__globals__
    copy = types.FunctionType(code, scope, function.__name__, function.__defaults__, closure)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def split(target: object) -> tuple[nn.Module, Entry]:
    """The module that holds the weights, and how the target calls it."""
    if isinstance(target, nn.Module):
        return target, Entry()
    if isinstance(target, functools.partial):
        model, entry = split(target.func)
        return model, replace(entry, args=target.args, keywords=target.keywords)
    if isinstance(target, types.MethodType) and isinstance(target.__self__, nn.Module):
        kind = type(target.__self__)  # a decorator may have changed the function's own name
        if names := [name for name in dir(kind) if inspect.getattr_static(kind, name) is target.__func__]:
            return target.__self__, Entry(method=names[0])
    if not callable(target):
        raise BadInput(f"the model is a {type(target).__name__}; give a module, a method or a function")
    variables: dict[str, Any] = _variables_of(target) if isinstance(target, types.FunctionType) else {}
    modules = {name: value for name, value in variables.items() if isinstance(value, nn.Module)}
    model = next(iter(modules.values())) if len(modules) == 1 else nn.ModuleDict(modules)
    return model, Entry(function=target, modules=tuple(modules))


class Signature:
    """Spells equal calls alike, whether a tensor is given by its place or its name, and a default or nothing."""

    def __init__(self, target: Callable[..., Any]) -> None:
        try:
            listed = inspect.signature(target.forward if isinstance(target, nn.Module) else target).parameters.values()
        except ValueError:  # a built-in function
            listed = {}.values()
        self._places = [each.name for each in listed if each.kind <= each.POSITIONAL_OR_KEYWORD]
        self._names = [each.name for each in listed if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)]
        self._defaults = {each.name: each.default for each in listed if isinstance(each.default, CONSTANTS)}

    def normalised(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        placed, named = list(args), dict(kwargs)
        for name in self._places[len(args) :]:
            if not isinstance(named.get(name), torch.Tensor):
                break
            placed.append(named.pop(name))
        known = {name: named.pop(name) for name in self._names if name in named}
        return tuple(placed), {
            name: value for name, value in known.items() if not self._is_default(name, value)
        } | named

    def by_name(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """The arguments that have a name."""
        return dict(zip(self._places, args, strict=False)) | dict(kwargs)

    def _is_default(self, name: str, value: object) -> bool:
        return name in self._defaults and type(value) is type(self._defaults[name]) and value == self._defaults[name]


class Call(NamedTuple):
    """All of a call but its tensors."""

    entry: Entry
    structure: Structure  # of the arguments and the keyword arguments
    device: torch.device
    autocast: torch.dtype | None

    def __call__(self, model: nn.Module, tensors: Sequence[torch.Tensor]) -> Any:  # noqa: ANN401
        args, kwargs = rebuild(self.structure, iter(tensors))
        if self.autocast is None:
            return self.entry.bound_to(model)(*args, **kwargs)
        with torch.autocast(self.device.type, self.autocast, cache_enabled=False):
            return self.entry.bound_to(model)(*args, **kwargs)


def autocast_type(device: torch.device) -> torch.dtype | None:
    return torch.get_autocast_dtype(device.type) if torch.is_autocast_enabled(device.type) else None
