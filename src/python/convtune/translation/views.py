"""Operators that move elements by index arithmetic alone."""

import itertools

import torch

from .builder import Arguments, Builder, Result, Unsupported, translates

_PAD_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}
_END = 2**63 - 1


@translates("view", "reshape", "_unsafe_view", "view_as", "reshape_as", "flatten", "unflatten", "squeeze", "unsqueeze")
def _reshape(b: Builder, a: Arguments) -> Result:
    if a.result.dtype != a.x.dtype:
        raise Unsupported("it reads bits as another type")
    return b.reshape(a.x, a.result.shape)


@translates("permute", "transpose", "t")
def _permute(b: Builder, a: Arguments) -> Result:
    rank = a.x.dim()
    if rank < 2:
        return b.label(a.x)
    order = [axis % rank for axis in a.dims or range(rank)]
    if a.name != "permute":
        first, second = (0, 1) if a.name == "t" else (a.dim0, a.dim1)
        order[first], order[second] = order[second], order[first]
    return b.op("Transpose", a.x, perm=order)


@translates("expand", "expand_as", "broadcast_to")
def _expand(b: Builder, a: Arguments) -> Result:
    return b.op("Expand", a.x, list(a.result.shape))


@translates("slice")
def _slice(b: Builder, a: Arguments) -> Result:
    if any(isinstance(each, torch.SymInt) for each in (a.start, a.end, a.x.shape[a.dim])):
        return b.slice(a.x, a.dim, 0 if a.start is None else a.start, _END if a.end is None else a.end, a.step)
    return b.slice(a.x, a.dim, *slice(a.start, a.end, a.step).indices(a.x.shape[a.dim]))


@translates("select")
def _select(b: Builder, a: Arguments) -> Result:
    index = a.index + a.x.shape[a.dim] if a.index < 0 else a.index
    return b.reshape(b.slice(a.x, a.dim, index, index + 1), a.result.shape)


@translates("split", "split_with_sizes", "chunk", "unsafe_split", "unsafe_chunk")
def _split(b: Builder, a: Arguments) -> Result:
    ends = itertools.accumulate((piece.shape[a.dim] for piece in a.result), initial=0)
    return [b.slice(a.x, a.dim, start, end) for start, end in itertools.pairwise(ends)]


@translates("unbind")
def _unbind(b: Builder, a: Arguments) -> Result:
    return [b.reshape(b.slice(a.x, a.dim, i, i + 1), piece.shape) for i, piece in enumerate(a.result)]


@translates("cat")
def _cat(b: Builder, a: Arguments) -> Result:
    if a.result.numel() == 0:
        return b.filled(a.result.shape, 0, a.result.dtype)
    return b.op("Concat", *(b.cast(piece, a.result.dtype) for piece in a.x if piece.numel() > 0), axis=a.dim)


@translates("stack")
def _stack(b: Builder, a: Arguments) -> Result:
    shape = list(a.result.shape)
    shape[a.dim] = 1
    return b.op("Concat", *(b.reshape(b.cast(piece, a.result.dtype), shape) for piece in a.x), axis=a.dim)


@translates("repeat")
def _repeat(b: Builder, a: Arguments) -> Result:
    return b.op("Tile", b.reshape(a.x, [*[1] * (len(a.repeats) - a.x.dim()), *a.x.shape]), a.repeats)


@translates("flip")
def _flip(b: Builder, a: Arguments) -> Result:
    count = len(a.dims)
    return b.op("Slice", a.x, [-1] * count, [-a.x.numel() - 1] * count, a.dims, [-1] * count)


@translates("roll")
def _roll(b: Builder, a: Arguments) -> Result:
    """As padding that wraps around and is then cropped, which unlike a concatenation is never a kernel of its own."""
    shape = a.x.shape if a.dims else [a.x.numel()]
    result = b.reshape(a.x, shape)
    for shift, axis in zip(a.shifts, a.dims or [0], strict=True):
        padded = b.op("Pad", result, [shift % max(shape[axis], 1), 0], None, [axis], mode="wrap")
        result = b.slice(padded, axis, 0, shape[axis])
    return b.reshape(result, a.x.shape)


@translates("pad", "constant_pad_nd")
@translates(*(f"{kind}_pad{rank}d" for kind in ("reflection", "replication") for rank in (1, 2, 3)))
def _pad(b: Builder, a: Arguments) -> Result:
    mode = {"reflection": "reflect", "replication": "edge"}.get(a.name.partition("_")[0])
    mode = mode or _PAD_MODES[a.mode or "constant"]
    pads = a.pad if a.padding is None else a.padding  # in pairs, from the last axis on
    if mode != "constant" and min(pads, default=0) < 0:
        raise Unsupported("it crops as well as mirrors or repeats")
    axes = [-1 - i for i in range(len(pads) // 2)]
    return b.op("Pad", a.x, [*pads[::2], *pads[1::2]], b.cast(a.value or 0, a.x.dtype), axes, mode=mode)


@translates("slice_scatter", "select_scatter")
def _scatter_slice(b: Builder, a: Arguments) -> Result:
    size, shape = a.x.shape[a.dim], list(a.x.shape)
    if a.name == "select_scatter":
        places = range(a.index % size, a.index % size + 1)
    else:
        places = range(size)[a.start : a.end : a.step]
    if places.step != 1:
        raise Unsupported("it assigns to a slice with a step")
    shape[a.dim] = len(places)
    middle = b.cast(a.src, a.x.dtype)
    pieces = b.slice(a.x, a.dim, 0, places.start), b.reshape(middle, shape)
    return b.op("Concat", *pieces, b.slice(a.x, a.dim, places.start + len(places), size), axis=a.dim)


@translates("unfold")
def _unfold(b: Builder, a: Arguments) -> Result:
    axis = a.dimension % a.x.dim()
    starts = torch.arange(a.result.shape[axis], device="cpu") * a.step
    windows = b.op("Gather", a.x, starts[:, None] + torch.arange(a.size, device="cpu"), axis=axis)
    return b.op("Transpose", windows, perm=[*(i for i in range(a.result.dim()) if i != axis + 1), axis + 1])
