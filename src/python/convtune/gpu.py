"""All that the package asks of torch.cuda."""

import functools
import gc
import math
import time
from collections.abc import Callable, Sequence

import torch

from .errors import BadInput
from .native import Kernel

_CALLS_IN_GRAPH = 8
_ROUNDS = 3


def index_of(device: torch.device) -> int:
    if device.type != "cuda":
        raise BadInput(f"the tensors are on {device}, and convtune needs a GPU. Move them with .cuda().")
    return device.index


def has(device: torch.device) -> bool:
    """Whether the device is a GPU."""
    try:
        index_of(device)
    except BadInput:
        return False
    return True


@functools.cache
def is_ampere_or_later(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 0)


def memory_bytes(device: torch.device) -> float:
    return torch.cuda.get_device_properties(device).total_memory if device.type == "cuda" else math.inf


def is_capturing(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.is_current_stream_capturing()


def stream(index: int) -> int:
    """The GPU's current one. torch.cuda.current_stream builds an object, which costs as much as a launch."""
    return int(torch._C._cuda_getCurrentRawStream(index))


def wait(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)


def make_room(device: torch.device) -> None:
    """Leaves the GPU idle, and gives back the memory that PyTorch no longer uses."""
    if device.type == "cuda":
        gc.collect()  # traced graphs refer to themselves
        wait(device)
        torch.cuda.empty_cache()


def launch(kernel: Kernel, pointers: Sequence[int], index: int) -> None:
    """On the GPU's current stream."""
    a, b, bias, residual, out, workspace = pointers
    if torch.cuda.current_device() == index:
        kernel.launch(a, b, bias, residual, out, workspace, stream(index))
    else:
        with torch.cuda.device(index):
            kernel.launch(a, b, bias, residual, out, workspace, stream(index))


def _captured(function: Callable[[], object]) -> torch.cuda.CUDAGraph:
    function()  # libraries load and plan at their first call
    graph = torch.cuda.CUDAGraph()
    # Not torch.cuda.graph, which collects garbage and empties the allocator's cache each time.
    graph.capture_begin(capture_error_mode="thread_local")
    try:
        for _ in range(_CALLS_IN_GRAPH):
            function()
    finally:
        graph.capture_end()
    return graph


def _replay_ms(graph: torch.cuda.CUDAGraph) -> float:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    graph.replay()  # keeps the GPU busy while the timed replay is enqueued
    start.record()
    graph.replay()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) / _CALLS_IN_GRAPH


@functools.cache
def _timing_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


def time_in_turn(functions: Sequence[Callable[[], object]], device: torch.device) -> list[float]:
    """Milliseconds on the GPU for one call of each, from CUDA graphs."""
    torch.cuda.synchronize(device)
    with torch.cuda.device(device), torch.cuda.stream(_timing_stream(device)):
        graphs = [_captured(function) for function in functions]
        rounds = [[_replay_ms(graph) for graph in graphs] for _ in range(_ROUNDS)]
    del graphs
    torch.cuda.empty_cache()  # each graph had memory of its own
    return [min(times) for times in zip(*rounds, strict=True)]


def time_calls(functions: Sequence[Callable[[], object]], device: torch.device, round_ms: float = 2) -> list[float]:
    """Milliseconds for one call of each, made directly and back to back, so the host's time counts if it is longer."""

    def timed(function: Callable[[], object], count: int) -> float:
        wait(device)
        start = time.perf_counter()
        for _ in range(count):
            function()
        wait(device)
        return 1000 * (time.perf_counter() - start) / count

    # Libraries plan at their first call, and an engine makes its graph at the second.
    counts = [min(max(int(round_ms / min(timed(each, 1) for _ in range(3))), 1), 32) for each in functions]
    rounds = [list(map(timed, functions, counts)) for _ in range(_ROUNDS)]
    return [min(times) for times in zip(*rounds, strict=True)]
