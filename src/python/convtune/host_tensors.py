"""How PyTorch's strided tensors appear to an engine, whose own are dense and in C order."""

import ctypes
import hashlib
from collections.abc import Sequence
from pathlib import Path

import torch

_NPY_TYPES = {
    torch.float16: "<f2",
    torch.float32: "<f4",
    torch.int8: "|i1",
    torch.uint8: "|u1",
    torch.int32: "<i4",
    torch.int64: "<i8",
    torch.bool: "|b1",
}


def order_of(shape: Sequence[int], stride: Sequence[int]) -> list[int]:
    """The axes from the outermost in memory to the innermost. One of size 1 keeps its place."""
    long = [axis for axis, size in enumerate(shape) if size > 1]
    ranked = iter(sorted(long, key=lambda axis: -stride[axis]) if all(stride[axis] for axis in long) else long)
    return [next(ranked) if size > 1 else axis for axis, size in enumerate(shape)]


def dense_strides(shape: Sequence[int], stride: Sequence[int]) -> tuple[int, ...]:
    """The same order of axes, without gaps or overlaps."""
    dense, step = list(stride), 1
    for axis in reversed(order_of(shape, stride)):
        if shape[axis] > 1:
            dense[axis] = step
            step *= shape[axis]
    return tuple(dense)


def strides_in_order(shape: Sequence[int], order: Sequence[int]) -> tuple[int, ...]:
    """Of a dense tensor whose axes lie in that order."""
    strides, step = [0] * len(shape), 1
    for axis in reversed(order):
        strides[axis] = step
        step *= shape[axis]
    return tuple(strides)


def is_dense(shape: Sequence[int], stride: Sequence[int]) -> bool:
    return dense_strides(shape, stride) == tuple(stride)


def on_host(tensor: torch.Tensor, order: Sequence[int] = ()) -> torch.Tensor:
    """With its axes in that order, dense and in host memory. It may be the tensor's own memory."""
    permuted = tensor.detach().permute(*order) if order else tensor.detach()
    return permuted.resolve_neg().contiguous().cpu()


def bytes_of(tensor: torch.Tensor) -> memoryview:
    """Of a tensor from `on_host`, which must outlive them."""
    return memoryview((ctypes.c_char * tensor.nbytes).from_address(tensor.data_ptr()))


def digest_of(tensor: torch.Tensor) -> str:
    dense = on_host(tensor)
    digest = hashlib.sha256(f"{list(dense.shape)} {dense.dtype}".encode())
    digest.update(bytes_of(dense))
    return digest.hexdigest()[:24]


def write_npy(path: Path, tensor: torch.Tensor) -> None:
    dense = on_host(tensor.float() if tensor.dtype == torch.bfloat16 else tensor)
    header = repr({"descr": _NPY_TYPES[dense.dtype], "fortran_order": False, "shape": tuple(dense.shape)})
    header += " " * (-(len(header) + 11) % 64) + "\n"
    with path.open("wb") as file:
        file.write(b"\x93NUMPY\x01\x00" + len(header).to_bytes(2, "little") + header.encode())
        file.write(bytes_of(dense))
