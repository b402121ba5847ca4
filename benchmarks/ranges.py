"""Compares an engine for a range of sizes with engines that are each built for one size."""

import copy
import math
import os
import random
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from unittest.mock import patch

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map

from . import timing
from .accuracy import hold_to_pytorch
from .job import Job
from .networks import network, shape_of
from .parts import Row
from .results import Figures

RANDOM_SIZES = 200

Model = Callable[[Tensor], object]


def _shape(text: str) -> list[int]:
    return shape_of({"input": text})


def random_shapes(row: Row, count: int) -> list[list[int]]:
    """Evenly on a logarithmic scale, so that small sizes are tried as often as large ones."""
    dice = random.Random(0)
    axes = list(zip(*(_shape(row[key]) for key in ("least", "most", "multiple")), strict=True))
    return [
        [round(least * (most / least) ** dice.random() / multiple) * multiple for least, most, multiple in axes]
        for _ in range(count)
    ]


def _export(model: nn.Module, row: Row, path: str) -> None:
    least, most = _shape(row["least"]), _shape(row["most"])
    axes = [axis for axis in range(len(least)) if least[axis] != most[axis]]
    x = torch.randn([max(size, 2) if axis in axes else size for axis, size in enumerate(least)], device="cuda")
    if "dynamo" in row:
        open_axes = (dict.fromkeys(axes, torch.export.Dim.DYNAMIC),)
        torch.onnx.export(model, (x,), path, verbose=False, dynamic_shapes=open_axes)
    else:  # with open axes, the newer exporter gives folded batch norms a bias of the wrong size
        names = {"x": {axis: f"axis{axis}" for axis in axes}}
        torch.onnx.export(model, (x,), path, dynamo=False, opset_version=20, input_names=["x"], dynamic_axes=names)


def _compiled_from_nothing(job: Job, name: str, *flags: str) -> tuple[Model, float]:
    """With a database and a cache of its own."""
    folder = job.folder / name
    folder.mkdir()
    alone = replace(job, effort=replace(job.effort, db=folder / "trials.sqlite"))
    with patch.dict(os.environ, XDG_CACHE_HOME=str(folder)):
        began = time.perf_counter()
        return alone.compile_export("--dtype=f16", *flags), time.perf_counter() - began


def _host_us(engine: Model, x: Tensor) -> float:
    torch.cuda.synchronize()
    began = time.perf_counter()
    engine(x)
    return (time.perf_counter() - began) * 1e6


def _new_size_us(engine: Model, row: Row) -> float:
    """The median of what the first call at a size takes on the host beyond a later one. Only the engine runs."""
    extra_us = []
    for shape in dict.fromkeys(map(tuple, random_shapes(row, RANDOM_SIZES))):
        x = torch.randn(shape, device="cuda")
        first, *_, settled = (_host_us(engine, x) for _ in range(4))
        extra_us.append(first - settled)
    return statistics.median(extra_us)


def _random_inputs(row: Row) -> Iterator[Tensor]:
    """The same ones every time."""
    dice = torch.Generator().manual_seed(0)
    numbers = torch.randn(math.prod(_shape(row["most"])), generator=dice).to("cuda").half().float()
    for shape in random_shapes(row, RANDOM_SIZES):
        yield numbers[: math.prod(shape)].view(shape)


def _pytorchs_results(model: nn.Module, row: Row) -> list[object]:
    """In f16 and in f32, kept on the host. cuDNN plans for each size, so networks do this side by side."""
    half = copy.deepcopy(model).half()
    results = []
    for x in _random_inputs(row):
        results.append(tree_map(Tensor.cpu, (half(x.half()), model(x))))
        torch.cuda.empty_cache()  # each size leaves blocks of its own, which the other processes could not use
    return results


def _worst_accuracy(engine: Model, pytorchs: list[object], row: Row) -> Figures:
    worst = Figures()
    for x, results in zip(_random_inputs(row), pytorchs, strict=True):
        figures = hold_to_pytorch(engine(x), *tree_map(lambda result: result.to("cuda"), results))
        if "failure" in figures:
            return figures | {"failure": f"at {list(x.shape)}, {figures['failure']}"}
        worst = max(figures, worst, key=lambda each: float(each.get("error", 0)))
    return worst


def measure(job: Job, row: Row) -> Figures:
    model = network(row["source"], _shape(row["least"]), "cuda")
    _export(model, row, str(job.model_path))
    pytorchs = _pytorchs_results(model, row)
    with job.alone():
        usual, one_size_s = _compiled_from_nothing(job, "usual", f"--shapes={row['input']}")
        ends = f"--min-shapes={row['least']}", f"--max-shapes={row['most']}"
        ranged, range_s = _compiled_from_nothing(job, "ranged", f"--shapes={row['input']}", *ends)
        ratios = []
        for size in (row["input"], row["most"], *row["others"].split()):
            fixed = usual if size == row["input"] else job.compile_export("--dtype=f16", f"--shapes={size}")
            x = torch.randn(_shape(size), device="cuda")
            us, fixed_us = timing.take_turns([timing.warm_graph(partial(each, x)) for each in (ranged, fixed)])
            ratios.append(us / fixed_us)
            print(f"{row['source']} at {size}: {us:.0f} us, and {fixed_us:.0f} us for that size alone", flush=True)
        new_size_us = _new_size_us(ranged, row)
        return _worst_accuracy(ranged, pytorchs, row) | {
            "new_size_us": new_size_us,
            "time_ratio": statistics.geometric_mean(ratios),
            "worst_time_ratio": max(ratios),
            "compile_ratio": range_s / one_size_s,
        }
