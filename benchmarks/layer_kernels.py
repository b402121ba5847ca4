"""Loads and launches a layer's built export as a user would, with none of convtune's own code."""

import ctypes
import functools
import json
from pathlib import Path
from typing import Any

import numpy
import torch
from torch import Tensor

from .layer_checks import Buffer, Kernel, check, race
from .layers import Layer, layer_of
from .parts import Row
from .results import Figures

# Lets the next kernel start at once, and only then writes its inputs: one that does not wait reads stale data.
_LATE_WRITER = r"""
typedef unsigned short half;
__device__ void copy(half* to, const half* from, long long n) {
  for (long long i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) to[i] = from[i];
}
extern "C" __global__ void late(half* a, half* a0, long long na, half* b, half* b0, long long nb,
                                half* c, half* c0, long long nc) {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
  for (long long start = clock64(); clock64() - start < 10000000;) {}
  copy(a, a0, na), copy(b, b0, nb), copy(c, c0, nc);
}"""


def _stream() -> int:
    return int(torch.cuda.current_stream().cuda_stream)


def _launch(kernel: Any, grid: tuple[int, ...], block: tuple[int, ...], arguments: list[int]) -> None:  # noqa: ANN401
    import cupy

    with cupy.cuda.ExternalStream(_stream()):
        kernel(grid, block, tuple(map(numpy.uint64, arguments)))


@functools.cache
def _late_writer() -> Any:  # noqa: ANN401
    import cupy

    return cupy.RawKernel(_LATE_WRITER, "late")


def _write_late(targets: list[Tensor], sources: list[Tensor]) -> None:
    copies = [(to.data_ptr(), source.data_ptr(), to.numel()) for to, source in zip(targets, sources, strict=True)]
    _launch(_late_writer(), (32,), (512,), [argument for copy in copies for argument in copy])


def _load_plain(layer: Layer, stem: Path) -> Kernel:
    import cupy

    info = json.loads(stem.with_suffix(".json").read_text())
    if info.get("abi") != "plain":
        raise RuntimeError("info.json does not hold a plain kernel")
    kernel = cupy.RawModule(path=f"{stem}.bin").get_function(stem.name)

    def launch(a: Tensor, b: Tensor, bias: Tensor, out: Tensor) -> None:
        pointers = [tensor.data_ptr() for tensor in [bias] * layer.has_bias + [a, b, out]]
        _launch(kernel, tuple(info["grid_size"]), tuple(info["block_size"]), pointers)

    return Kernel(launch, Buffer((1,), torch.uint8))


def _load_library(stem: Path) -> Kernel:
    library = ctypes.CDLL(f"{stem}.bin")
    call, size = library[stem.name], library[f"{stem.name}_workspace_size"]
    size.restype, call.argtypes = ctypes.c_size_t, [ctypes.c_void_p] * 7
    workspace = Buffer((max(size(), 1),), torch.uint8)

    def launch(a: Tensor, b: Tensor, bias: Tensor, out: Tensor) -> None:
        inputs = a.data_ptr(), b.data_ptr(), bias.data_ptr(), None
        if status := call(*inputs, out.data_ptr(), workspace.tensor.data_ptr(), _stream()):
            raise RuntimeError(f"the launch returned {status}")

    return Kernel(launch, workspace)


def examine(row: Row, stem: Path, is_plain: bool) -> Figures:
    """Checks and times STEM.bin."""
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.benchmark_limit = 0  # try every engine
    torch.cuda.empty_cache()
    torch.zeros(1, device="cuda")  # makes the context that the export is loaded into
    layer = layer_of(row)
    kernel = _load_plain(layer, stem) if is_plain else _load_library(stem)
    check(layer, kernel, _write_late)
    return race(layer, kernel)
