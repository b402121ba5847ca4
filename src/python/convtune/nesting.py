"""Parts a call's arguments or results into their tensors and all the rest, which is called their structure.

A structure is nested tuples of a type, its details and its items, so it can be compared, saved, and traced by
torch.compile. PyTorch's own trees take several times longer to compare, and do not look into dataclasses.
"""

import dataclasses
import enum
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils._pytree import SUPPORTED_NODES

Structure = tuple[Any, Any, Any]

_LEAF: Structure = ("leaf", None, ())
_LEAVES = (torch.Tensor, torch.SymInt, torch.SymFloat, torch.SymBool)
CONSTANTS = (type(None), bool, int, float, str, bytes, enum.Enum, torch.Size, torch.dtype, torch.device)


def flatten(value: Any, leaves: list[Any]) -> Structure:  # noqa: ANN401
    """Appends the tensors to `leaves`."""
    if isinstance(value, _LEAVES):
        leaves.append(value)
        return _LEAF
    kind = type(value)
    if kind is tuple or kind is list:
        details, items = None, value
    elif kind is dict:
        details, items = tuple(value), value.values()
    elif isinstance(value, CONSTANTS):
        return "constant", (kind.__name__, value), ()  # the name tells True from 1
    elif kind in SUPPORTED_NODES:
        items, details = SUPPORTED_NODES[kind].flatten_fn(value)
    elif isinstance(value, tuple) and hasattr(value, "_make"):
        details, items = None, value
    elif dataclasses.is_dataclass(kind):
        details = tuple([field.name for field in dataclasses.fields(kind)])
        items = [getattr(value, name) for name in details]
    elif kind is torch.Generator:  # pipelines pass theirs to models that never use it
        return "generator", value.device, ()
    else:
        return "unknown", kind.__name__, ()
    return kind, details, tuple([flatten(item, leaves) for item in items])


def rebuild(structure: Structure, leaves: Iterator[Any]) -> Any:  # noqa: ANN401
    kind, details, inner = structure
    if isinstance(kind, str):
        return next(leaves) if kind == "leaf" else details[1] if kind == "constant" else torch.Generator(details)
    items = [rebuild(each, leaves) for each in inner]
    if kind is tuple or kind is list:
        return kind(items)
    if kind is dict:
        return dict(zip(details, items, strict=True))
    if kind in SUPPORTED_NODES:
        return SUPPORTED_NODES[kind].unflatten_fn(items, details)
    if issubclass(kind, tuple):
        return kind(*items)
    instance = object.__new__(kind)  # its __post_init__ has run once already
    for name, item in zip(details, items, strict=True):
        object.__setattr__(instance, name, item)
    return instance


def _details(structure: Structure, wanted: str) -> list[Any]:
    kind, details, inner = structure
    return [details] if kind == wanted else [found for each in inner for found in _details(each, wanted)]


def unknown_types(structure: Structure) -> list[str]:
    """Of the objects that `rebuild` could not make again."""
    return _details(structure, "unknown")


def numbers(structure: Structure) -> list[float]:
    return [value for name, value in _details(structure, "constant") if name in ("int", "float")]
