#!/usr/bin/env python3
"""Measures `convtune.optimize` on torchvision's models in f16: errors, and times beside eager and torch.compile.

Needs a GPU, and src/python on PYTHONPATH. Exits 1 if the error is over twice PyTorch's, or eager is faster.
"""

import argparse
import copy
import statistics
import sys
import time
from collections import Counter
from collections.abc import Callable

import torch
import torchvision  # type: ignore[import-untyped]

import convtune

Function = Callable[[], object]


def lifelike_model(name: str) -> torch.nn.Module:
    """Random weights, with the statistics that batch norm really sees, so that activations keep a usual size."""
    torch.manual_seed(0)
    with torch.device("cuda"):
        model: torch.nn.Module = torchvision.models.get_model(name)
    for key, parameter in model.named_parameters():
        if key.endswith("layer_scale") or key.endswith("bn3.weight"):
            parameter.uniform_(0.1, 0.4)  # the last scale of a residual branch
        elif parameter.dim() == 1:
            parameter.uniform_(0.5, 1.5) if key.endswith("weight") else parameter.normal_(0, 0.2)
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1
    model.train()(torch.randn(8, 3, 224, 224, device="cuda"))
    return model.eval().half()


def in_graph(function: Function) -> Function:
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        stream.wait_stream(torch.cuda.default_stream())
        for _ in range(3):
            function()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=stream):
        function()
    return graph.replay


def microseconds(functions: dict[str, Function], calls: int) -> dict[str, float]:
    """The median of several rounds, in which the functions take turns."""
    rounds: dict[str, list[float]] = {name: [] for name in functions}
    for _ in range(5):
        for name, function in functions.items():
            function()
            torch.cuda.synchronize()
            start = time.perf_counter()
            for _ in range(calls):
                function()
            torch.cuda.synchronize()
            rounds[name].append(1e6 * (time.perf_counter() - start) / calls)
    return {name: statistics.median(times) for name, times in rounds.items()}


def print_kernels(function: Function) -> None:
    """With dependent launch kernels overlap, so each is charged the time from the previous one's end to its own."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        function()
        torch.cuda.synchronize()
    kernels = [event for event in profile.events() or () if event.device_type.name == "CUDA"]
    previous_end = min((kernel.time_range.start for kernel in kernels), default=0)
    totals: Counter[str] = Counter()
    for place, kernel in enumerate(sorted(kernels, key=lambda kernel: kernel.time_range.end)):
        us, previous_end = kernel.time_range.end - previous_end, kernel.time_range.end
        totals[kernel.name[:70]] += us
        print(f"  {place:3} {us:8.1f} us  {kernel.name[:70]}")
    for name, us in totals.most_common():
        print(f"  all {us:8.1f} us  {name}")


def error_of(found: torch.Tensor, exact: torch.Tensor) -> float:
    return float(torch.dist(found.float(), exact) / torch.linalg.vector_norm(exact))


def measure(name: str, batch: int, options: argparse.Namespace) -> bool:
    torch.backends.cudnn.benchmark = False
    model = lifelike_model(name)
    nchw = torch.randn(batch, 3, 224, 224, device="cuda", dtype=torch.float16)
    nhwc = nchw.contiguous(memory_format=torch.channels_last)
    exact = copy.deepcopy(model).float()(nchw.float())
    theirs = error_of(model(nchw), exact)
    torch.backends.cudnn.benchmark = True  # already, since PyTorch keeps the first plan of each layer
    start = time.perf_counter()
    flags = [f"--time-limit={options.time_limit}"] if options.time_limit else []
    module = convtune.optimize(model, nhwc, options.db, not options.no_tune, search_flags=flags)
    print(f"{name}, batch {batch}: optimize took {time.perf_counter() - start:.1f} s")

    ours = max(error_of(module(x), exact) for x in (nchw, nhwc))
    print(f"  error against f32: {ours:.2e}; PyTorch's f16: {theirs:.2e}; ratio {ours / theirs:.2f}")

    for parameter in model.parameters():  # PyTorch's fastest layout
        if parameter.dim() == 4:
            parameter.data = parameter.contiguous(memory_format=torch.channels_last)
    direct: dict[str, Function] = {"convtune": lambda: module(nhwc), "eager": lambda: model(nhwc)}
    graphs = direct | {"convtune from NCHW": lambda: module(nchw)}
    if options.compile:
        compiled = torch.compile(model, dynamic=False)
        graphs["torch.compile"] = lambda: compiled(nhwc)
    graphs = {key: in_graph(function) for key, function in graphs.items()}
    is_faster = True
    for mode, functions in (("called directly", direct), ("in a CUDA graph", graphs)):
        times = microseconds(functions, calls=10 if batch > 8 or functions is direct else 100)
        print(f"  {mode}: " + "; ".join(f"{k} {us:.1f} us ({us / times['convtune']:.2f}x)" for k, us in times.items()))
        is_faster = is_faster and times["convtune"] <= times["eager"]
    if options.kernels:
        print(module.report)
        print_kernels(graphs["convtune from NCHW"])
    return is_faster and ours <= 2 * theirs


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", default="resnet50,mobilenet_v2,convnext_tiny")
    parser.add_argument("--batches", default="1,128")
    parser.add_argument("--db", default="nni.sqlite")
    parser.add_argument("--time-limit", type=float, help="seconds of search for each model and batch")
    parser.add_argument("--no-tune", action="store_true", help="take what the database holds, or guesses")
    parser.add_argument("--compile", action="store_true", help="also time torch.compile, which is slow to start")
    parser.add_argument("--kernels", action="store_true", help="print the report, and each kernel's time")
    options = parser.parse_args()
    torch.set_grad_enabled(False)
    torch.backends.cudnn.allow_tf32 = False
    cases = [(name, int(batch)) for name in options.models.split(",") for batch in options.batches.split(",")]
    results = [measure(name, batch, options) for name, batch in cases]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
