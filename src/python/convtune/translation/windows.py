"""Convolutions, pools and resizing, which work along the axes after the batch and the channels."""

from collections.abc import Sequence

import torch
from torch.nn import functional

from ..problems import pads_of, per_axis
from .builder import Arguments, Builder, Result, Unsupported, translates

_RANKS = (1, 2, 3)


def _batched(a: Arguments, rank: int) -> torch.Tensor:
    x: torch.Tensor = a.x
    return x if x.dim() == rank + 2 else x[None]


def _unbatched(b: Builder, result: str, like: torch.Tensor, rank: int) -> str:
    """Undoes `_batched`. With fixed sizes, stating the shape also checks it."""
    if all(isinstance(size, int) for size in like.shape):
        return b.reshape(result, like.shape)
    return result if like.dim() == rank + 2 else b.op("Squeeze", result, [0])


@translates("convolution", *(f"conv{kind}{rank}d" for kind in ("", "_transpose") for rank in _RANKS))
def _convolution(b: Builder, a: Arguments) -> Result:
    rank = a.weight.dim() - 2
    dilation = per_axis(a.dilation, rank)
    pads = pads_of(a.padding, a.weight.shape[2:], dilation)
    window = {"strides": per_axis(a.stride, rank), "dilations": dilation, "pads": pads, "group": a.groups}
    is_transposed = a.transposed or "transpose" in a.name
    if is_transposed:
        window["output_padding"] = per_axis(a.output_padding, rank)
    result = b.op("ConvTranspose" if is_transposed else "Conv", _batched(a, rank), a.weight, a.bias, **window)
    return _unbatched(b, result, a.result, rank)


def _shaped_like_result(b: Builder, a: Arguments, pooled: str, rank: int) -> Result:
    """Some pools also give the positions of their maxima, which engines do not."""
    if isinstance(a.result, torch.Tensor):
        return _unbatched(b, pooled, a.result, rank)
    return [_unbatched(b, pooled, a.result[0], rank)]


@translates(*(f"{kind}_pool{rank}d" for kind in ("max", "avg") for rank in _RANKS))
@translates(*(f"max_pool{rank}d_with_indices" for rank in _RANKS))
def _pool(b: Builder, a: Arguments) -> Result:
    rank = int(a.name[len("max_pool")])
    if a.divisor_override:
        raise Unsupported("it has a divisor of its own")
    size = per_axis(a.kernel_size, rank)
    window = {"kernel_shape": size, "strides": per_axis(a.stride or size, rank), "pads": per_axis(a.padding, rank) * 2}
    window["ceil_mode"] = a.ceil_mode
    if a.name.startswith("max"):
        pooled = b.op("MaxPool", _batched(a, rank), dilations=per_axis(a.dilation, rank), output="", **window)
    else:
        pooled = b.op("AveragePool", _batched(a, rank), count_include_pad=a.count_include_pad, output="", **window)
    return _shaped_like_result(b, a, pooled, rank)


def _uneven_averages(x: torch.Tensor, axis: int, count: int) -> torch.Tensor:
    """Along one axis. Windows are gathered at the longest one's length, and the surplus is masked."""
    size, cells = x.shape[axis], torch.arange(count, device="cpu")[:, None]
    starts, ends = cells * size // count, -((cells + 1) * -size // count)
    places = starts + torch.arange(int((ends - starts).max()), device="cpu")
    windows = x.movedim(axis, -1).index_select(-1, places.clamp(max=size - 1).flatten()).unflatten(-1, places.shape)
    averages: torch.Tensor = windows.masked_fill(places >= ends, 0).sum(-1) / (ends - starts)[:, 0]
    return averages.movedim(-1, axis)


@translates(*(f"{kind}_pool{rank}d" for kind in ("adaptive_avg", "_adaptive_avg", "adaptive_max") for rank in _RANKS))
def _adaptive_pool(b: Builder, a: Arguments) -> Result:
    rank, kind = int(a.name[-2]), "MaxPool" if "max" in a.name else "AveragePool"
    x, counts = _batched(a, rank), per_axis(a.output_size, rank)
    if set(counts) == {1}:
        return _shaped_like_result(b, a, b.op(f"Global{kind}", x), rank)
    if all(size % count == 0 for size, count in zip(x.shape[2:], counts, strict=True)):
        window = [size // count for size, count in zip(x.shape[2:], counts, strict=True)]
        return _shaped_like_result(b, a, b.op(kind, x, kernel_shape=window, strides=window), rank)
    if kind == "MaxPool":
        raise Unsupported("its windows differ in size")
    x = x.float()
    for axis, count in enumerate(counts, 2):
        x = _uneven_averages(x, axis, count)
    return _shaped_like_result(b, a, b.cast(x, a.x.dtype), rank)


def _scales(a: Arguments) -> Sequence[float | None]:
    by_axis = [a.scales] if a.x.dim() == 3 else [a.scales_d, a.scales_h, a.scales_w][5 - a.x.dim() :]
    return a.scale_factors or by_axis


def _is_plain_scale(scale: float | None, size: int, wanted: int) -> bool:
    """Whether the sizes alone say where the samples lie."""
    return not scale or (int(scale) if scale == int(scale) else scale) * size == wanted


@translates(*(f"{kind}{rank}d" for kind in ("upsample_nearest", "_upsample_nearest_exact") for rank in _RANKS))
def _nearest(b: Builder, a: Arguments) -> Result:
    axes = list(zip(_scales(a), a.x.shape[2:], a.result.shape[2:], strict=True))
    if all(wanted % size == 0 and _is_plain_scale(scale, size, wanted) for scale, size, wanted in axes):
        rule = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        return b.op("Resize", a.x, None, None, list(a.result.shape), mode="nearest", **rule)
    result, mode = b.label(a.x), "nearest-exact" if "exact" in a.name else "nearest"
    for axis, (scale, size, wanted) in enumerate(axes, 2):
        # PyTorch's own operator says which samples it takes, with all of its rounding.
        places = torch.arange(size, dtype=torch.float32, device="cpu")[None, None]
        taken = functional.interpolate(places, None if scale else wanted, scale, mode)
        result = b.op("Gather", result, places[0, 0].long() if size == wanted else taken[0, 0].long(), axis=axis)
    return result


@translates("upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d", "upsample_bicubic2d")
def _interpolation(b: Builder, a: Arguments) -> Result:
    axes = list(zip(_scales(a), a.x.shape[2:], a.result.shape[2:], strict=True))
    rule = {"mode": "cubic" if "cubic" in a.name else "linear"}
    rule["coordinate_transformation_mode"] = "align_corners" if a.align_corners else "half_pixel"
    if a.align_corners or all(_is_plain_scale(*axis) for axis in axes):
        return b.op("Resize", a.x, None, None, list(a.result.shape), **rule)
    if any(not scale or size == wanted or int(scale * size) != wanted for scale, size, wanted in axes):
        raise Unsupported("its scale factors and its sizes disagree")
    scales = torch.tensor([1, 1, *_scales(a)], dtype=torch.float32, device="cpu")
    return b.op("Resize", a.x, None, scales, **rule)
