"""Operators that pick elements by a tensor of indices, or by their place."""

import torch

from .builder import Arguments, Builder, Result, Unsupported, onnx_type, translates


@translates("embedding")
def _embedding(b: Builder, a: Arguments) -> Result:
    return b.op("Gather", a.weight, a.indices, axis=0)


@translates("index_select")
def _index_select(b: Builder, a: Arguments) -> Result:
    return b.reshape(b.op("Gather", a.x, a.index, axis=a.dim), a.result.shape)


@translates("gather")
def _gather(b: Builder, a: Arguments) -> Result:
    return b.op("GatherElements", a.x, a.index, axis=a.dim)


@translates("index", "_unsafe_index")
def _index(b: Builder, a: Arguments) -> Result:
    indices = {axis: index for axis, index in enumerate(a.indices) if index is not None}
    if any(index.dtype not in (torch.int32, torch.int64) for index in indices.values()):
        raise Unsupported("it picks by a mask")
    axes = list(indices)
    if len(axes) == 1:
        return b.op("Gather", a.x, indices[axes[0]], axis=axes[0])
    # The indexed axes become one. It comes first, unless they are neighbours.
    first = axes[0] if axes[-1] - axes[0] == len(axes) - 1 else 0
    others = [axis for axis in range(a.x.dim()) if axis not in indices]
    joined = a.x.permute(*others[:first], *axes, *others[first:]).flatten(first, first + len(axes) - 1)
    place = torch.tensor(0, device="cpu")
    for axis, index in indices.items():
        place = place * a.x.shape[axis] + torch.where(index < 0, index + a.x.shape[axis], index).long()
    return b.op("Gather", joined, place, axis=first)


@translates("tril", "triu")
def _triangle(b: Builder, a: Arguments) -> Result:
    return b.op("Trilu", a.x, b.cast(a.diagonal, torch.int64), upper=int(a.name == "triu"))


@translates("arange")
def _arange(b: Builder, a: Arguments) -> Result:
    """One whose length is fixed is a constant."""
    limits = (0 if a.start is None else a.start, a.end, 1 if a.step is None else a.step)
    if not all(isinstance(each, int | torch.SymInt) for each in limits):
        raise Unsupported("it counts in reals")
    return b.op("Cast", b.op("Range", *(b.cast(each, torch.int64) for each in limits)), to=onnx_type(a.result.dtype))
