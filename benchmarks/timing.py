"""Captures CUDA graphs, and times calls fairly against each other."""

import statistics
import time
from collections.abc import Callable, Sequence

import torch

Function = Callable[[], object]

ROUNDS = 11
_HOLD_CYCLES = 1_000_000  # about half a millisecond


class Graph:
    """A function's GPU work. Each call replays it, and writes `outputs` again."""

    def __init__(self, function: Function) -> None:
        self._function = function  # it owns tensors that the graph reads
        self._graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self._graph):
            self.outputs = function()

    def __call__(self) -> None:
        self._graph.replay()


def warm_graph(function: Function) -> Graph:
    """Libraries choose their kernels in the first calls, which a graph cannot capture."""
    function()
    function()
    return Graph(function)


def take_turns(functions: Sequence[Function]) -> list[float]:
    """Each function's median time in microseconds. The order rotates, so that none always meets a rested GPU."""
    samples: list[list[float]] = [[] for _ in functions]
    for turn in range(ROUNDS):
        for i in ((turn + k) % len(functions) for k in range(len(functions))):
            start, stop = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
            # Without this, the GPU would finish a short first call, and then wait for a slow host to queue the second.
            torch.cuda._sleep(_HOLD_CYCLES)
            functions[i]()
            start.record()
            functions[i]()
            stop.record()
            stop.synchronize()
            samples[i].append(start.elapsed_time(stop) * 1e3)
        time.sleep(0.005)
    return [statistics.median(times) for times in samples]


def kernels_of(function: Function) -> list[tuple[str, float]]:
    """The name and the microseconds of each kernel or copy that one call runs."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        function()
        torch.cuda.synchronize()
    return [(event.name, event.device_time) for event in profile.events() or () if event.device_type.name == "CUDA"]
