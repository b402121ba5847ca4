"""Builds a model in f16 with convtune, holds its result to PyTorch's, and times it beside a baseline."""

import copy
import re
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch

from . import timing
from .accuracy import hold_to_pytorch
from .job import Job
from .networks import channels_last, network, shape_of, with_channels_last
from .parts import Row
from .results import Figures

_FOREIGN = re.compile(r"at::|at_cuda|cudnn|cublas|cutlass|nvjet|xmma|triton|fmha|flash|nchwToNhwc|nhwcToNchw|Memcpy")


def compiled_now(model: Callable[..., object], *args: object, **kwargs: object) -> timing.Function:
    """Calls torch.compile's model once on another thread, so that cuDNN's choices on a busy GPU end with it."""
    compiled = torch.compile(model, dynamic=False)
    with ThreadPoolExecutor(1) as thread:
        thread.submit(torch.no_grad()(compiled), *args, **kwargs).result()
    return lambda: compiled(*args, **kwargs)


def count_kernels(graph: timing.Graph) -> Figures:
    names = [name for name, _ in timing.kernels_of(graph)]
    return {"kernels": len(names), "foreign_kernels": sum(bool(_FOREIGN.search(name)) for name in names)}


def only_own_kernels(figures: Figures) -> Figures:
    return {"failure": "another library's kernels ran"} if figures["foreign_kernels"] else {}


def only_engines(fast: Any) -> Figures:  # noqa: ANN401
    report = fast.report
    if any(part.refusal for part in report.parts) or report.operators or report.other_inputs:
        print(report.summary(), flush=True)
        return {"failure": "PyTorch ran a part of the model"}
    return {}


def beside_pytorch(graph: timing.Graph, compiled: timing.Function, eager: timing.Function) -> Figures:
    torch.backends.cudnn.benchmark = True
    us, compiled_us, eager_us = timing.take_turns([graph, timing.warm_graph(compiled), timing.warm_graph(eager)])
    return {"us": us, "compiled_us": compiled_us, "eager_us": eager_us, "speedup": min(compiled_us, eager_us) / us}


class _Case:
    """A row's model in f16. convtune's is built for one random input, and checked on a second."""

    def __init__(self, row: Row) -> None:
        shape = shape_of(row)
        model = network(row["source"], shape, "cuda")
        self.first, self.second = torch.randn(2, *shape, device="cuda").half()
        self.exact = model(self.second.float())
        self.model = with_channels_last(model.half(), len(shape))
        self._pytorchs_input = channels_last(self.second)

    def eager(self) -> object:
        return self.model(self._pytorchs_input)

    def compiled(self) -> timing.Function:
        return compiled_now(copy.deepcopy(self.model), self._pytorchs_input)

    def build_and_check(self, build: Callable[[], Any], x: torch.Tensor) -> tuple[Any, timing.Graph, Figures]:
        began = time.perf_counter()
        ours = build()
        figures: Figures = {"compile_s": time.perf_counter() - began}
        graph = timing.warm_graph(lambda: ours(x))
        x.copy_(self.second)
        graph()
        return ours, graph, figures | hold_to_pytorch(graph.outputs, self.eager(), self.exact) | count_kernels(graph)


def through_onnx(job: Job, row: Row) -> Figures:
    case = _Case(row)
    job.export(case.model, case.first)
    compiled = case.compiled()
    with job.alone():
        _, graph, figures = case.build_and_check(job.compile_export, case.first)
        began = time.perf_counter()
        job.compile_export()
        figures["again_s"] = time.perf_counter() - began
        return only_own_kernels(figures) | figures | beside_pytorch(graph, compiled, case.eager)


def through_pytorch(job: Job, row: Row) -> Figures:
    case = _Case(row)
    x, compiled = channels_last(case.first), case.compiled()
    with job.alone():
        fast, graph, figures = case.build_and_check(lambda: job.optimize(case.model, x), x)
        return only_engines(fast) | figures | beside_pytorch(graph, compiled, case.eager)


def beside_a_copy(job: Job, row: Row) -> Figures:
    """The share is the operator's bandwidth, counting its input and its output once each, over the copy's."""
    case = _Case(row)
    job.export(case.model, case.first)
    target = torch.empty_like(case.second)
    with job.alone():
        _, graph, figures = case.build_and_check(job.compile_export, case.first)
        us, copy_us = timing.take_turns([graph, timing.warm_graph(lambda: target.copy_(case.second))])
    ours, copys = (target.numel() + case.exact.numel()) * target.itemsize / us, 2 * target.nbytes / copy_us
    return only_own_kernels(figures) | figures | {"us": us, "share": ours / copys, "copy_tb_s": copys / 1e6}
