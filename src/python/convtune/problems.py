"""States PyTorch's layers as problems, and their tensors as kernels need them."""

import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from . import gpu
from .host_tensors import strides_in_order

TYPE_NAMES = {torch.float16: "f16", torch.bfloat16: "bf16", torch.float32: "f32"}


class Form(NamedTuple):
    """A dense tensor, with its axes in PyTorch's order."""

    shape: tuple[int, ...]
    stride: tuple[int, ...]
    dtype: torch.dtype

    def empty(self, device: torch.device) -> torch.Tensor:
        return torch.empty_strided(self.shape, self.stride, dtype=self.dtype, device=device)

    def holds(self, tensor: torch.Tensor) -> bool:
        """Whether a tensor of this shape lies in memory this way."""
        strides = tensor.stride()
        return strides == self.stride or all(
            size == 1 or one == other for size, one, other in zip(self.shape, strides, self.stride, strict=True)
        )

    def arranged(self, tensor: torch.Tensor) -> torch.Tensor:
        """The tensor if a kernel can take it as it is, or else a copy."""
        if self.holds(tensor) and tensor.data_ptr() % 16 == 0:
            return tensor
        return self.empty(tensor.device).copy_(tensor)


def describe(tensor: torch.Tensor) -> str:
    return f"{list(tensor.shape)} {tensor.dtype} on {tensor.device}"


def dense(shape: Sequence[int], dtype: torch.dtype, channels_last: bool = False) -> Form:
    order = [0, *range(2, len(shape)), 1] if channels_last else range(len(shape))
    return Form(tuple(shape), strides_in_order(shape, order), dtype)


def per_axis(values: int | Sequence[int], rank: int) -> list[int]:
    listed = [values] if isinstance(values, int) else list(values)
    return listed * rank if len(listed) == 1 else listed


def pads_of(padding: str | int | Sequence[int], window: Sequence[int], dilation: Sequence[int]) -> list[int]:
    """All beginnings, then all ends."""
    if not isinstance(padding, str):
        return per_axis(padding, len(window)) * 2
    totals = [(size - 1) * step if padding == "same" else 0 for size, step in zip(window, dilation, strict=True)]
    return [total // 2 for total in totals] + [total - total // 2 for total in totals]


def uses_tf32(dtype: torch.dtype, device: torch.device, *, is_convolution: bool) -> bool:
    """Whether PyTorch would, as its switches stand now."""
    if dtype != torch.float32:
        return False
    # The older switches, allow_tf32, set fp32_precision too. They cannot be read once it has been set directly.
    in_cudnn = is_convolution and torch._C._get_cudnn_enabled()
    precision = torch._C._get_fp32_precision_getter("cuda", "conv" if in_cudnn else "matmul")
    return precision == "tf32" and os.environ.get("NVIDIA_TF32_OVERRIDE") != "0" and gpu.is_ampere_or_later(device)


def tf32_switches(device: torch.device) -> dict[str, bool]:
    """By the names that --no-tf32 takes."""
    kinds = ("conv", "gemm")
    return {kind: gpu.has(device) and uses_tf32(torch.float32, device, is_convolution=kind == "conv") for kind in kinds}


def _types(dtype: torch.dtype, tf32: bool) -> dict[str, str]:
    return {"dtype": "tf32" if tf32 else TYPE_NAMES[dtype], "out_dtype": TYPE_NAMES[dtype]}


def pointwise(shape: Sequence[int], dtype: torch.dtype, tf32: bool = False) -> dict[str, Any]:
    """A 1x1 convolution of an input of this shape. Other layers replace some of its fields."""
    batch, channels, *size = shape
    ones = [1] * len(size)
    return {
        "op": "fprop",
        **_types(dtype, tf32),
        "layout": "nhwc",
        "epilogue": "none",
        "batch": batch,
        "channels": channels,
        "filters": channels,
        "groups": 1,
        "size": size,
        "filter_size": ones,
        "stride": ones,
        "dilation": ones,
        "pads": [0, 0] * len(size),
    }


def convolution(
    x: torch.Tensor, w: torch.Tensor, stride: list[int], pads: list[int], dilation: list[int], groups: int
) -> dict[str, Any]:
    window = {"filter_size": list(w.shape[2:]), "stride": stride, "dilation": dilation, "pads": pads}
    tf32 = uses_tf32(x.dtype, x.device, is_convolution=True)
    return pointwise(x.shape, x.dtype, tf32) | window | {"filters": w.shape[0], "groups": groups}


def gemm(m: int, n: int, k: int, dtype: torch.dtype, device: torch.device) -> dict[str, Any]:
    types = _types(dtype, uses_tf32(dtype, device, is_convolution=False))
    return {"op": "gemm", **types, "epilogue": "none", "m": m, "n": n, "k": k}


def epilogue(*, bias: bool, residual: bool, activation: str | None) -> str:
    steps = [name for name, present in (("bias", bias), ("residual", residual)) if present]
    return ",".join(steps + ([activation] if activation else [])) or "none"
