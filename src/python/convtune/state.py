"""Finds everything that a model keeps between calls, and notices when it changes."""

import contextlib
import copy
import functools
import itertools
import operator
import pickle
import sys
import types
from collections import deque
from collections.abc import Container, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import nn
from torch._C._dynamo.guards import dict_version

_TABLES = ("_modules", "_parameters", "_buffers")
# nn.Module's other attributes, such as its state_dict hooks, have no effect on a result.
_BOOKKEEPING = set(vars(nn.Module())) - {*_TABLES, "training", "_forward_hooks", "_forward_pre_hooks"}
_LIBRARIES = {"torch", "numpy", "convtune", *sys.stdlib_module_names}
_PLAIN_VALUES = (int, float, complex, str, bytes, torch.dtype, torch.device)
_COMPARED_BY_PICKLE = {"set", "bytearray", "array", "ndarray", "Random", "RandomState", "Generator"}


class Slot(NamedTuple):
    """A place that holds a value: `holder[key]`."""

    path: str  # such as "layer1.conv.weight"
    holder: Any
    key: Any
    value: Any
    shared: bool  # with copies of the model, as a global variable is
    owner: object  # whose slot it is


def _is_users(module_name: str | None) -> bool:
    return (module_name or "").partition(".")[0] not in _LIBRARIES


def _own_holders(value: Any) -> list[Any]:  # noqa: ANN401
    """The containers of what copy.deepcopy would copy with the value."""
    kind = type(value)
    if issubclass(kind, type | types.ModuleType | torch.Tensor):
        return []
    holders = [value] if issubclass(kind, dict | list | tuple | deque) else []
    if issubclass(kind, nn.Module | types.SimpleNamespace) or _is_users(kind.__module__):
        slots = [name for name in getattr(kind, "__slots__", ()) if hasattr(value, name)]
        holders += [vars(value)] if kind.__dictoffset__ else []
        holders += [types.MappingProxyType({name: getattr(value, name) for name in slots})] if slots else []
    return holders


def _shared_members(value: Any, ran: Container[types.CodeType] | None) -> dict[str, Any]:  # noqa: ANN401
    """What the value's code can reach: class attributes, closures, default arguments and global variables."""
    kind = type(value)
    if kind is types.MethodType:
        return {"self": value.__self__, "function": value.__func__}
    if kind is functools.partial:
        return {"function": value.func, "args": value.args, "keywords": value.keywords}
    if kind is types.FunctionType:
        # vars() has what a decorator wraps.
        members: dict[str, Any] = vars(value) | {"defaults": value.__defaults__}
        if _is_users(value.__globals__.get("__name__")) and (ran is None or value.__code__ in ran):
            members |= {name: value.__globals__.get(name) for name in value.__code__.co_names}
            for name, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
                members[name] = None if cell == types.CellType() else cell.cell_contents
        return members
    if issubclass(kind, type):
        return {**vars(value), "bases": value.__bases__} if _is_users(value.__module__) else {}
    return {kind.__name__: kind} if _is_users(kind.__module__) else {}


def slots_of(
    model: nn.Module, *, shared: bool = False, code: object = None, ran: Container[types.CodeType] | None = None
) -> Iterator[Slot]:
    """Parameters, buffers and attributes, and what they hold in turn. With `shared`, the shared slots follow,
    and among them those of `code`, a function that calls the model. If `ran` is given, other code reaches no variable.
    """
    seen: dict[int, object] = {}
    own: deque[tuple[str, object]] = deque([("", model)])
    others: deque[tuple[str, object]] = deque([("", code)] if shared and code else [])
    while own or others:
        is_shared = not own
        prefix, value = (own or others).popleft()
        if id(value) in seen or type(value) in _PLAIN_VALUES:
            continue
        seen[id(value)] = value
        is_module = issubclass(type(value), nn.Module)
        holders = [(holder, is_shared) for holder in _own_holders(value)]
        for holder, holds_shared in holders + ([(_shared_members(value, ran), True)] if shared else []):
            for key, member in list(holder.items() if isinstance(holder, Mapping) else enumerate(holder)):
                if is_module and key in _BOOKKEEPING:
                    continue
                inner = prefix if is_module and key in _TABLES else f"{prefix}{key}."
                yield Slot(f"{prefix}{key}", holder, key, member, holds_shared, value)
                (others if holds_shared else own).append((inner, member))


def _fingerprint(value: Any) -> object:  # noqa: ANN401
    kind = type(value)
    if issubclass(kind, torch.Tensor):
        address = value.data_ptr() if torch._C._has_storage(value) else None
        return id(value), address, None if value.is_inference() else value._version
    if kind in _PLAIN_VALUES or kind is itertools.count:
        return repr(value)
    if issubclass(kind, dict | list | tuple | deque):
        return kind  # its items have slots of their own
    if kind is torch.Generator:
        return value.get_state().tolist()
    if kind.__name__ in _COMPARED_BY_PICKLE or issubclass(kind, Iterator):
        try:
            return pickle.dumps(value)
        except (pickle.PicklingError, AttributeError, TypeError):
            return id(value)
    return id(value)


class Snapshot:
    """A model's state at one moment."""

    def __init__(self, model: nn.Module, code: object) -> None:
        self.model, self.code = model, code
        self.slots = {slot.path: slot for slot in slots_of(model, shared=True, code=code)}
        self.fingerprints = {path: _fingerprint(slot.value) for path, slot in self.slots.items()}

    def changes_since(self, earlier: "Snapshot", ran: Container[types.CodeType] | None) -> list[Slot]:
        """A library's unused code can reach almost anything, such as a progress bar, so only what `ran` counts."""
        slots = earlier.slots | self.slots
        found = [slot for path, slot in slots.items() if self.fingerprints.get(path) != earlier.fingerprints.get(path)]
        if not any(slot.shared for slot in found):
            return found
        reached = {id(slot.value): slot for slot in slots_of(self.model, shared=True, code=self.code, ran=ran)}
        reached_ids = {*reached, id(self.model), id(self.code)}
        return [slot for slot in found if not slot.shared or id(slot.owner) in reached_ids]


def copy_of(model: nn.Module, *, share_parameters: bool = False) -> nn.Module:
    """A deep copy in which nothing asks for a gradient."""
    copies: dict[int, object] = {}
    for slot in slots_of(model):
        if share_parameters and type(slot.value) in (nn.Parameter, WatchedParameter):
            copies[id(slot.value)] = nn.Parameter(slot.value.detach(), requires_grad=False)
        elif type(slot.value) is torch.Tensor and not slot.value.is_leaf:  # such as a pruned weight
            copies[id(slot.value)] = slot.value.detach().clone()  # deepcopy refuses it
    model = copy.deepcopy(model, copies)
    for slot in slots_of(model):
        if isinstance(slot.value, torch.Tensor):
            slot.value.requires_grad_(False)
    return model


def _counted_data(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach()  # which shares the tensor's count of changes


def set_data(tensor: torch.Tensor, data: torch.Tensor) -> None:
    """Without counting a change."""
    vars(torch._C.TensorBase)["data"].__set__(tensor, data)


def _set_counted_data(tensor: torch.Tensor, data: torch.Tensor) -> None:
    if data.device != tensor.device or data.dtype != tensor.dtype or not data.is_set_to(tensor):
        set_data(tensor, data)
        torch.autograd.graph.increment_version(tensor)


class WatchedParameter(nn.Parameter):
    """PyTorch counts a tensor's changes, except those made through `.data`. This class counts those too."""

    data = property(_counted_data, _set_counted_data)


class WatchedTensor(torch.Tensor):
    """The same for buffers. Results, copies and saved files hold ordinary tensors."""

    data = property(_counted_data, _set_counted_data)
    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    def __deepcopy__(self, memo: dict[int, object]) -> torch.Tensor:
        return copy.deepcopy(self.detach(), memo)

    def __reduce_ex__(self, protocol: Any) -> Any:  # noqa: ANN401
        return self.detach().__reduce_ex__(protocol)


_WATCHED: dict[type, type[torch.Tensor]] = {nn.Parameter: WatchedParameter, torch.Tensor: WatchedTensor}
_version_of, _requires_grad = operator.attrgetter("_version"), operator.attrgetter("requires_grad")


def _make_changes_countable(model: nn.Module) -> None:
    copies: dict[int, torch.Tensor] = {}
    for slot in list(slots_of(model)):
        tensor = slot.value
        if not isinstance(tensor, torch.Tensor):
            continue
        if tensor.is_inference() and isinstance(slot.holder, dict | list):  # such a tensor has no count
            ordinary = nn.Parameter(tensor.clone(), False) if isinstance(tensor, nn.Parameter) else tensor.clone()
            tensor = slot.holder[slot.key] = copies.setdefault(id(tensor), ordinary)
        if type(tensor) in _WATCHED and tensor.is_leaf:
            tensor.__class__ = _WATCHED[type(tensor)]


@contextlib.contextmanager
def counting_changes(model: nn.Module) -> Iterator[None]:
    """Afterwards the model's tensors are ordinary ones again, as torch.export needs."""
    _make_changes_countable(model)
    tensors = [slot.value for slot in slots_of(model) if type(slot.value) in _WATCHED.values()]
    try:
        yield
    finally:
        for tensor in tensors:
            tensor.__class__ = nn.Parameter if isinstance(tensor, nn.Parameter) else torch.Tensor


class _Contents:
    """What some containers and single slots held. Slots are compared by identity: == would read a tensor."""

    def __init__(self, containers: Sequence[Any], slots: Sequence[Slot]) -> None:
        self._containers = list(containers)
        self._copies = [dict(each) if isinstance(each, dict) else list(each) for each in containers]
        self._holders, self._keys = [slot.holder for slot in slots], [slot.key for slot in slots]
        self._values = [slot.value for slot in slots]

    def changed(self) -> bool:
        try:
            present = map(operator.getitem, self._holders, self._keys)
            return not all(map(operator.is_, present, self._values)) or self._containers != self._copies
        except (LookupError, RuntimeError, ValueError):  # a slot is gone, or now holds an array
            return True


class Watch:
    """Tells whether a model's weights, attributes, submodules or hooks have changed, other than at `ignored` paths.

    It is asked at every call, so it keeps flat lists that Python's built-in functions can compare without a loop.
    """

    def __init__(self, model: nn.Module, ignored: Container[str]) -> None:
        _make_changes_countable(model)
        slots = list(slots_of(model))
        partly_ignored = {id(slot.holder) for slot in slots if slot.path in ignored}
        slots = [slot for slot in slots if slot.path not in ignored]
        self._tensors = [s.value for s in slots if isinstance(s.value, torch.Tensor) and not s.value.is_inference()]
        self.accept_values()

        found = {id(each): each for slot in slots for each in (slot.holder, slot.value)}
        whole = [each for key, each in found.items() if isinstance(each, dict | list) and key not in partly_ignored]
        self._empty = [each for each in whole if not each]
        self._dicts = [each for each in whole if each and isinstance(each, dict)]
        self._dict_versions = list(map(dict_version, self._dicts))

        single = [slot for slot in slots if isinstance(slot.value, torch.Tensor) or id(slot.holder) in partly_ignored]
        versioned = set(map(id, self._dicts))
        lists = [each for each in whole if each and isinstance(each, list)]
        self._in_dicts = _Contents(self._dicts, [slot for slot in single if id(slot.holder) in versioned])
        self._elsewhere = _Contents(lists, [slot for slot in single if id(slot.holder) not in versioned])

    def has_trainable_tensors(self) -> bool:
        with torch._C.DisableTorchFunctionSubclass():
            return any(map(_requires_grad, self._tensors))

    def changed(self) -> bool:
        return self._present_versions() != self._versions or self._has_other_changes()

    def rewritten(self) -> list[torch.Tensor] | None:
        """The tensors that were changed in place, or None if anything else has changed."""
        versions = zip(self._tensors, self._versions, self._present_versions(), strict=True)
        return None if self._has_other_changes() else [tensor for tensor, before, now in versions if before != now]

    def accept_values(self) -> None:
        self._versions = self._present_versions()

    def _present_versions(self) -> list[int]:
        with torch._C.DisableTorchFunctionSubclass():  # or a parked tensor would take a call of Python code
            return list(map(_version_of, self._tensors))

    def _has_other_changes(self) -> bool:
        versions = list(map(dict_version, self._dicts))
        if versions != self._dict_versions:  # a value may have been replaced by an equal one
            if self._in_dicts.changed():
                return True
            self._dict_versions = versions
        return any(self._empty) or self._elsewhere.changed()
