"""Checks a layer's kernel against float64, and times it beside cuDNN or cuBLAS."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from . import timing
from .accuracy import count_wrong
from .layers import DTYPE, Layer, Shape
from .results import Figures

# The rates of an H100 SXM: of a large cuBLAS product, and of its memory.
PEAK_FLOPS, PEAK_BYTES = 790e12, 3.0e12
_GUARD_BYTES = 8192


class WrongResultError(Exception):
    """The kernel ran, and the GPU is still usable."""


class Buffer:
    """Bytes of 0xFF (NaN in every float type) between guard bands, so that stray reads and writes both show."""

    def __init__(self, shape: Shape, dtype: torch.dtype, guard: int = _GUARD_BYTES) -> None:
        size = math.prod(shape) * dtype.itemsize
        whole = torch.full((size + 2 * guard,), 0xFF, device="cuda", dtype=torch.uint8)
        self._guards = whole[:guard], whole[-guard:]
        self.tensor = whole[guard:-guard].view(dtype).view(shape)

    def is_intact(self) -> bool:
        return all(bool((guard == 0xFF).all()) for guard in self._guards)


@dataclass(frozen=True)
class Kernel:
    launch: Callable[..., None]  # takes a, b, the bias and the output
    workspace: Buffer


def _operands(layer: Layer, guard: int = _GUARD_BYTES) -> tuple[list[Tensor], Buffer]:
    """Random a, b and bias, scaled so that outputs are near 1, and an unwritten output."""
    depth = layer.flops / 2 / math.prod(layer.shapes[3])
    scaled = zip(layer.shapes[:3], (1, depth**-0.5, 1), strict=True)
    inputs = [Buffer(shape, DTYPE, guard).tensor.normal_(0, scale) for shape, scale in scaled]
    return inputs, Buffer(layer.shapes[3], layer.out_dtype, guard)


def _require(holds: bool, fault: str) -> None:
    if not holds:
        raise WrongResultError(fault)


def _compare(layer: Layer, inputs: Sequence[Tensor], out: Tensor, when: str) -> None:
    wrong = count_wrong(out, layer.reference(*inputs))
    _require(not wrong, f"{wrong} of {out.numel()} values are wrong {when}")


def check(layer: Layer, kernel: Kernel, write_late: Callable[[list[Tensor], list[Tensor]], None]) -> None:
    inputs, out = _operands(layer, _GUARD_BYTES + 16)
    kernel.launch(*inputs, out.tensor)
    _compare(layer, inputs, out.tensor, "on 16-byte aligned tensors")
    _require(out.is_intact() and kernel.workspace.is_intact(), "wrote outside the output or the workspace")
    first, (fresh, _) = out.tensor.clone(), _operands(layer)
    kernel.workspace.tensor.random_(256)
    kernel.launch(*inputs, out.tensor)
    _require(torch.equal(first, out.tensor), "the same inputs gave other bits")
    write_late(inputs, fresh)
    kernel.launch(*inputs, out.tensor)
    _compare(layer, fresh, out.tensor, "after a kernel that writes the inputs late")
    _require(all(map(torch.equal, inputs, fresh)), "changed an input")


def _graph_of(calls: Sequence[timing.Function]) -> timing.Graph:
    return timing.Graph(lambda: [call() for call in calls])


def race(layer: Layer, kernel: Kernel) -> Figures:
    """The timed calls rotate through tensors of three times the L2 cache, so that none finds its data there."""
    count = max(4, min(256, 3 * torch.cuda.get_device_properties(0).L2_cache_size // layer.bytes + 1))
    sets = [(*inputs, out.tensor) for inputs, out in (_operands(layer) for _ in range(count))]
    kernel.launch(*sets[0])  # the other outputs stay unwritten until the graph runs
    graphs = [_graph_of([functools.partial(kernel.launch, *tensors) for tensors in sets])]
    for calls in zip(*(layer.baselines(*tensors) for tensors in sets), strict=True):
        try:
            calls[0]()  # cuDNN chooses its engine
        except RuntimeError:
            continue  # the library has no engine for this way
        graphs.append(_graph_of(calls))
    us, *baselines = (total / count for total in timing.take_turns(graphs))
    _compare(layer, sets[-1][:3], sets[-1][3], "in the timed graph")
    floor_us = max(layer.flops / PEAK_FLOPS, layer.bytes / PEAK_BYTES) * 1e6
    figures: Figures = {"us": us, "over_floor": us / floor_us}
    if baselines:
        figures |= {"baseline_us": min(baselines), "speedup": min(baselines) / us}
    return figures
