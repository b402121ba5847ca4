"""The `min_shapes` and `max_shapes` of `optimize`."""

import operator
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch

from .errors import BadInput

Shapes = tuple[tuple[int, ...], ...]  # one for each tensor of a call


class Ranges(NamedTuple):
    least: Shapes
    most: Shapes
    names: tuple[str, ...]  # of the tensors, for messages

    def varying_axes(self) -> list[tuple[int, int]]:
        """Each as the number of a tensor, and of its axis."""
        pairs = enumerate(zip(self.least, self.most, strict=True))
        return [(place, axis) for place, (low, high) in pairs for axis in range(len(low)) if low[axis] != high[axis]]

    def has_ranks_of(self, shapes: Shapes) -> bool:
        return list(map(len, shapes)) == list(map(len, self.least))

    def check(self, shapes: Shapes) -> None:
        """Raises BadInput if a size is outside its range. One that varies may also be 0."""
        for name, shape, least, most in zip(self.names, shapes, self.least, self.most, strict=True):
            for axis, (size, low, high) in enumerate(zip(shape, least, most, strict=True)):
                if not low <= size <= high and (size != 0 or low == high):
                    raise BadInput(
                        f"axis {axis} of {name} is {size}, and min_shapes and max_shapes give {low} to {high}"
                    )


def _end(option: str, given: Any, example: Shapes, arguments: Sequence[str | None], names: Sequence[str]) -> Shapes:  # noqa: ANN401
    if isinstance(given, Mapping):
        if unknown := [name for name in given if name not in arguments]:
            known = ", ".join(repr(name) for name in arguments if name) or "none"
            raise BadInput(f"{option} names {unknown[0]!r}, which is no tensor of the example. It has {known}")
        given = [given.get(name) for name in arguments]
    try:
        is_one_shape = len(given) > 0 and isinstance(given[0], int)
        listed = [
            None if each is None else tuple(map(operator.index, each)) for each in ([given] if is_one_shape else given)
        ]
    except TypeError:
        raise BadInput(
            f"{option} is {given!r}; give a shape such as (1, 3, 224, 224), or a list or dict of them"
        ) from None
    if len(listed) != len(example):
        raise BadInput(f"{option} has {len(listed)} shapes, and the example has {len(example)} tensors")
    for name, shape, own in zip(names, listed, example, strict=True):
        if shape is not None and (
            len(shape) != len(own) or any(a < 1 and a != b for a, b in zip(shape, own, strict=True))
        ):
            raise BadInput(f"{option} gives {list(shape)} for {name}, which needs {len(own)} sizes from 1 up")
    return tuple(own if shape is None else shape for shape, own in zip(listed, example, strict=True))


def ranges_from(
    min_shapes: object, max_shapes: object, tensors: Sequence[torch.Tensor], named: Mapping[str, object]
) -> Ranges | None:
    """`named` are the example's arguments. Without either end, there are no ranges."""
    if min_shapes is None and max_shapes is None:
        return None
    unclaimed, arguments = dict(named), list[str | None]()
    for tensor in tensors:
        arguments.append(next((name for name, value in unclaimed.items() if value is tensor), None))
        unclaimed.pop(arguments[-1] or "", None)
    names = tuple(f"input {name!r}" if name else f"input {place}" for place, name in enumerate(arguments))
    example = tuple(tuple(tensor.shape) for tensor in tensors)
    least, most = (
        example if given is None else _end(option, given, example, arguments, names)
        for option, given in (("min_shapes", min_shapes), ("max_shapes", max_shapes))
    )
    for name, shape, low, high in zip(names, example, least, most, strict=True):
        if not all(a <= size <= b for a, size, b in zip(low, shape, high, strict=True)):
            raise BadInput(f"the example's {name} is {list(shape)}, which is not between {list(low)} and {list(high)}")
    return Ranges(least, most, names)
