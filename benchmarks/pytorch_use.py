"""Measures what using convtune in PyTorch costs: a call, memory, new weights, a new size, and a step of training."""

import functools
import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from unittest.mock import patch

import torch
from torch import Tensor, nn

from . import timing
from .accuracy import distance, hold_to_pytorch
from .inference import only_engines
from .job import Job
from .networks import channels_last, network, shape_of, with_channels_last
from .parts import Row
from .results import Figures

CALLS, STEPS = 200, 2
_LOAD_AND_COMPARE = """
import torch
fast, x, y = torch.load("saved.pt", weights_only=False)
assert torch.equal(fast(x), y) and fast.report.layers[0].in_convtune and not fast.report.other_inputs
"""


def _model(row: Row, seed: int = 0) -> nn.Module:
    return with_channels_last(network(row["source"], shape_of(row), "cuda", seed), 4)


def _images(row: Row) -> Tensor:
    return channels_last(torch.randn(shape_of(row), device="cuda"))


def _times_of_one(functions: list[timing.Function], count: int, *, waits: bool = False) -> list[float]:
    """Times runs of `count` calls, so the host's time counts wherever the GPU must wait for it."""

    def repeat(function: timing.Function) -> None:
        for _ in range(count):
            function()
            if waits:
                torch.cuda.synchronize()

    return [us / count for us in timing.take_turns([functools.partial(repeat, each) for each in functions])]


def _calls(job: Job, row: Row) -> Figures:
    model, x = _model(row).half(), _images(row).half()
    with job.alone():
        fast = job.optimize(model, x)
        functions: list[timing.Function] = [lambda: fast(x), timing.warm_graph(lambda: fast(x))]
        times = _times_of_one(functions, CALLS) + _times_of_one(functions, CALLS, waits=True)
    names = ("direct_us", "graph_us", "waited_direct_us", "waited_graph_us")
    return only_engines(fast) | dict(zip(names, times, strict=True))


def _loads_elsewhere(folder: Path) -> bool:
    """Whether another process, which has no convtune command, gets the same bits from saved.pt."""
    paths = {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)), "CONVTUNE_PROGRAM": "/absent"}
    command = [sys.executable, "-c", _LOAD_AND_COMPARE]
    return subprocess.run(command, cwd=folder, env=os.environ | paths, check=False).returncode == 0


def _weights(job: Job, row: Row) -> Figures:
    first, second, x = _model(row).half(), _model(row, seed=1).half(), _images(row).half()
    wanted = second(x)
    with job.alone():
        before = torch.cuda.memory_allocated()
        fast = job.optimize(first, x)
        figures: Figures = {
            "held_mb": (torch.cuda.memory_allocated() - before) / 1e6,
            "model_mb": sum(each.nbytes for each in first.state_dict().values()) / 1e6,
            "engine_mb": sum(call.engine.recipe.weight_bytes for call in fast._variants.all[0].plan.calls) / 1e6,
        }
        bits = fast(x)
        torch.save([fast, x, bits], saved := job.folder / "saved.pt")
        figures["saved_mb"] = saved.stat().st_size / 1e6
        if not _loads_elsewhere(job.folder):
            figures["failure"] = "the saved module gives another result in another process"

        graph = timing.Graph(lambda: fast(x))
        for model, expected, allowed, key in ((second, wanted, 0.02, "new"), (first, bits, 0, "old")):
            began = time.perf_counter()
            fast.load_state_dict(model.state_dict())
            torch.cuda.synchronize()
            figures[f"{key}_weights_s"] = time.perf_counter() - began
            graph()
            if distance(graph.outputs, expected) > allowed:
                figures["failure"] = f"a CUDA graph does not follow the loading of the {key} weights"
    return only_engines(fast) | figures


def _new_size(job: Job, row: Row) -> Figures:
    """The first call at another batch, height and width, with only what `optimize` has cached for the example."""
    model, x = _model(row).half(), _images(row).half()
    other = channels_last(torch.randn(len(x) + 2, 3, x.shape[2] + 32, x.shape[3] - 32, device="cuda")).half()
    with job.alone(), patch.dict(os.environ, XDG_CACHE_HOME=str(job.folder)):
        fast = job.optimize(model, x)
        began = time.perf_counter()
        result = fast(other)
        torch.cuda.synchronize()
        figures: Figures = {"new_size_s": time.perf_counter() - began}
    if distance(result, model(other)) > 0.02:
        figures["failure"] = "the result at a new size is wrong"
    return only_engines(fast) | figures


def _training(job: Job, row: Row) -> Figures:
    model, x = _model(row).train(), _images(row)
    labels = torch.randint(1000, (len(x),), device="cuda")
    for name, parameter in model.named_parameters():
        if name.endswith("bn3.weight"):  # with strong residual branches, rounding would swamp the gradients
            parameter.uniform_(0.1, 0.4)

    @torch.enable_grad()
    def step(function: Callable[[Tensor], Tensor], is_mixed: bool = True) -> None:
        model.zero_grad()
        with torch.autocast("cuda", torch.bfloat16, is_mixed):
            loss = nn.functional.cross_entropy(function(x), labels)
        loss.backward()

    def gradients(function: Callable[[Tensor], Tensor], is_mixed: bool = True) -> Tensor:
        step(function, is_mixed)  # compiles and tunes
        step(function, is_mixed)
        return torch.cat([each.grad.flatten() for each in model.parameters() if each.grad is not None])

    exact = gradients(model, is_mixed=False)
    inductor = torch.compile(model, dynamic=False)
    ours = torch.compile(model, dynamic=False, backend="convtune", options=job.options)
    with job.alone():
        torch.backends.cudnn.benchmark = True
        pytorchs = max(gradients(model), gradients(inductor), key=lambda found: distance(found, exact))
        figures = hold_to_pytorch(gradients(ours), pytorchs, exact, factor=1.1)
        us, compiled_us = _times_of_one([lambda: step(ours), lambda: step(inductor)], STEPS)
    return figures | {"us": us, "compiled_us": compiled_us, "speedup": compiled_us / us}


def measure(job: Job, row: Row) -> Figures:
    measures = {"calls": _calls, "weights": _weights, "new_size": _new_size, "training": _training}
    return measures[row["name"]](job, row)
