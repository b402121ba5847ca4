"""Reductions over whole axes, and running sums."""

import math

import torch

from .builder import Arguments, Builder, Operand, Result, onnx_type, translates

_REDUCTIONS = {"sum": "Sum", "mean": "Mean", "amax": "Max", "amin": "Min", "any": "Max", "all": "Min"}
_REDUCTIONS |= {"logsumexp": "LogSumExp"}
_NORMS = {1: "L1", 2: "L2"}


def _axes(a: Arguments) -> list[int]:
    """No axes means all of them, except to `any` and `all`."""
    given = [a.dim] if isinstance(a.dim, int) else a.dim
    takes_all = given is None or (not given and a.name not in ("any", "all"))
    return list(range(a.x.dim())) if takes_all or a.x.dim() == 0 else given


def _reduced(b: Builder, a: Arguments, kind: str, x: Operand, keeps_axes: bool = False) -> str:
    return b.op(f"Reduce{kind}", x, _axes(a), keepdims=int(keeps_axes or bool(a.keepdim)), noop_with_empty_axes=1)


@translates(*_REDUCTIONS)
def _reduction(b: Builder, a: Arguments) -> Result:
    if a.name in ("any", "all"):
        found = _reduced(b, a, _REDUCTIONS[a.name], b.cast(a.x, torch.bool))
        return b.op("Cast", found, to=onnx_type(a.result.dtype))
    return _reduced(b, a, _REDUCTIONS[a.name], b.cast(a.x, a.result.dtype))


@translates("argmax", "argmin")
def _position(b: Builder, a: Arguments) -> Result:
    x = a.x.flatten() if a.dim is None or a.x.dim() == 0 else a.x
    return b.reshape(b.op("ArgMax" if a.name == "argmax" else "ArgMin", x, axis=a.dim or 0), a.result.shape)


@translates("max", "min")
def _extreme(b: Builder, a: Arguments) -> Result:
    if a.other is not None:
        return (torch.maximum if a.name == "max" else torch.minimum)(a.x, a.other)
    values = _reduced(b, a, a.name.capitalize(), a.x)
    position = torch.argmax if a.name == "max" else torch.argmin
    return values if a.dim is None else [values, position(a.x, a.dim, a.keepdim)]


@translates("var", "std", "var_mean", "std_mean")
def _variance(b: Builder, a: Arguments) -> Result:
    correction = next(each for each in (a.correction, a.unbiased, 1) if each is not None)
    count = math.prod(a.x.shape[axis] for axis in _axes(a))
    x = b.cast(a.x, torch.float32)
    mean = _reduced(b, a, "Mean", x, keeps_axes=True)
    squares = _reduced(b, a, "SumSquare", b.op("Sub", x, mean))
    spread = b.op("Div", squares, b.cast(torch.sym_max(count - correction, 0), torch.float32))
    spread = b.op("Cast", b.op("Sqrt", spread) if a.name.startswith("std") else spread, to=onnx_type(a.x.dtype))
    if not a.name.endswith("_mean"):
        return spread
    return [spread, b.op("Cast", b.reshape(mean, a.result[1].shape), to=onnx_type(a.x.dtype))]


@translates("linalg_vector_norm", "norm")
def _vector_norm(b: Builder, a: Arguments) -> Result:
    order = next(each for each in (a.ord, a.p, 2) if each is not None)
    x = a.x.to(a.result.dtype)
    if order in _NORMS:
        return _reduced(b, a, _NORMS[order], x)
    if math.isinf(order):
        return _reduced(b, a, "Max" if order > 0 else "Min", x.abs())
    total = (x.float().abs() ** order if order else x != 0).sum(_axes(a), bool(a.keepdim), dtype=torch.float32)
    return b.cast(total ** (1 / order) if order else total, a.result.dtype)


@translates("cosine_similarity")
def _cosine_similarity(b: Builder, a: Arguments) -> Result:
    pair = torch.broadcast_tensors(a.x.float(), a.x2.float())
    first, second = (each / each.norm(dim=a.dim, keepdim=True).clamp_min(a.eps) for each in pair)
    return b.cast((first * second).sum(a.dim), a.result.dtype)


@translates("cumsum")
def _cumsum(b: Builder, a: Arguments) -> Result:
    return b.op("CumSum", b.cast(a.x, a.result.dtype), b.cast(a.dim, torch.int64))
