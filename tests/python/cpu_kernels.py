"""Stands in for the GPU. A "kernel" reads its problem's dense buffers from raw addresses, and computes with PyTorch.
An "engine" does the same for an ONNX model, and computes with the CPU interpreter.
"""

import contextlib
import ctypes
import json
import math
import subprocess
import tempfile
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import torch
from torch.nn import functional

from convtune import Choice, calls, engine_pool, gpu, locations
from convtune.errors import error_for
from convtune.host_tensors import bytes_of, on_host, write_npy
from convtune.translation import ONNX_TYPES

TYPES = {"f16": torch.float16, "bf16": torch.bfloat16, "f32": torch.float32, "tf32": torch.float32}


def tensor_at(address, shape, dtype):
    assert address != 0 and address % 16 == 0
    memory = (ctypes.c_char * (math.prod(shape) * dtype.itemsize)).from_address(address)
    return torch.frombuffer(memory, dtype=dtype).view(shape)


def image_at(address, shape, dtype, layout="nhwc"):
    if layout == "nchw":
        return tensor_at(address, shape, dtype)
    return tensor_at(address, [shape[0], *shape[2:], shape[1]], dtype).movedim(-1, 1)


def padded(x, pads):
    rank = len(pads) // 2
    return functional.pad(x, [pads[axis + end] for axis in reversed(range(rank)) for end in (0, rank)])


def gradient(problem, a, b):
    batch, channels, filters, groups = (problem[key] for key in ("batch", "channels", "filters", "groups"))
    dtype, layout, is_dgrad = TYPES[problem["dtype"]], problem["layout"], problem["op"] == "dgrad"
    x_shape, w_shape = [batch, channels, *problem["size"]], [filters, channels // groups, *problem["filter_size"]]
    x = padded(torch.zeros(x_shape) if is_dgrad else image_at(a, x_shape, dtype, layout).float(), problem["pads"])
    w = image_at(b, w_shape, dtype, layout).float() if is_dgrad else torch.zeros(w_shape)
    zeros = [0] * len(problem["size"])
    window = (problem["stride"], zeros, problem["dilation"], False, zeros, groups)
    dy = image_at(a if is_dgrad else b, torch.convolution(x, w, None, *window).shape, dtype, layout).float()
    dx, dw, _ = torch.ops.aten.convolution_backward(dy, x, w, None, *window, [is_dgrad, not is_dgrad, False])
    return padded(dx, [-pad for pad in problem["pads"]]) if is_dgrad else dw


def product(problem, a, b):
    """With the channels second."""
    dtype = TYPES[problem["dtype"]]
    if problem["op"] == "gemm":
        m, n, k = problem["m"], problem["n"], problem["k"]
        left = tensor_at(a, [k, m], dtype).T if problem["trans_a"] else tensor_at(a, [m, k], dtype)
        return (
            left.float()
            @ (tensor_at(b, [n, k], dtype).T if problem["trans_b"] else tensor_at(b, [k, n], dtype)).float()
        )
    if problem["op"] in ("dgrad", "wgrad"):
        return gradient(problem, a, b)
    channels, filters, groups, window = (problem[key] for key in ("channels", "filters", "groups", "filter_size"))
    x = image_at(a, [problem["batch"], channels, *problem["size"]], dtype, problem["layout"]).float()
    w, zeros = image_at(b, [filters, channels // groups, *window], dtype, problem["layout"]).float(), [0] * len(window)
    return torch.convolution(
        padded(x, problem["pads"]), w, None, problem["stride"], zeros, problem["dilation"], False, zeros, groups
    )


def finish(problem, y, bias, residual):
    steps, dtype, filters = problem["epilogue"].split(","), TYPES[problem["out_dtype"]], y.shape[1]
    for step in steps:
        name, _, slope = step.partition(":")
        if name == "bias":
            y = y + tensor_at(bias, [filters, *[1] * (y.dim() - 2)], dtype)
        elif name == "residual":
            y = y + image_at(residual, y.shape, dtype, problem.get("layout"))
        elif name == "gelu_tanh":
            y = functional.gelu(y, approximate="tanh")
        elif name != "none":
            y = getattr(functional, name)(y, *([float(slope)] if slope else []))
    return y


def channels_last_copy(problem, a):
    return image_at(a, [problem["batch"], problem["channels"], *problem["size"]], TYPES[problem["dtype"]], "nchw")


class CpuKernel:
    workspace_size = 0

    def __init__(self, call, choice):
        self.call, self.choice = call, choice

    def launch(self, pointers, _index):
        a, b, bias, residual, out, _workspace = pointers
        problem, name = self.call.problem, self.call.auxiliary
        y = channels_last_copy(problem, a) if name else finish(problem, product(problem, a, b), bias, residual)
        image_at(out, y.shape, TYPES[problem["out_dtype"]], problem.get("layout")).copy_(y)


def guess(call, _store, _index):
    return CpuKernel(call, Choice("", "a guess: made up", True, True, None, None))


def form_of(port):
    stated = port["type"]["tensorType"]
    dtype = next(dtype for dtype, number in ONNX_TYPES.items() if number == stated["elemType"])
    return tuple(size.get("dimValue") for size in stated["shape"]["dim"]), dtype


def port_at(address, port, shape=None):
    shape, dtype = form_of(port)[0] if shape is None else shape, form_of(port)[1]
    return tensor_at(address, shape, dtype) if math.prod(shape) else torch.empty(shape, dtype=dtype)


class CpuEngine:
    """Its "bare engine" is the model's text. `compiles` has the flags of each that was compiled."""

    compiles: list

    def __init__(self, text, _device):
        self.text, self.graph, self.weights = text, json.loads(text)["graph"], {}
        self.outputs = [SimpleNamespace(shape=form_of(port)[0]) for port in self.graph["output"]]
        self.recipe = SimpleNamespace(bare_engine=lambda: text)
        self.last_call = None

    @staticmethod
    def compiled(model, sample, flags, device):
        CpuEngine.compiles.append([*flags, *model.range_flags])
        engine = CpuEngine(model.text.encode(), device)
        with tempfile.TemporaryDirectory() as folder:
            model.write(Path(folder))
            data = (Path(folder) / "weights.bin").read_bytes()
        starts = [int(each["externalData"][1]["value"]) for each in engine.graph["initializer"]]
        for each, start, end in zip(engine.graph["initializer"], starts, [*starts[1:], len(data)], strict=False):
            engine.weights[each["name"]] = data[start:end]
        results = engine.interpret([on_host(*pair) for pair in zip(sample, model.input_orders.values(), strict=True)])
        if model.range_flags:
            engine.outputs = [SimpleNamespace(shape=tuple(each.shape)) for each in results]
        nodes = [node["name"] for node in engine.graph["node"]]
        return engine, [{"nodes": nodes, "latency": None, "family": "made-up", "problem": "", "params": ""}]

    def refit(self, changed, fetch):
        names = [each["name"] for each in self.graph["initializer"] if changed is None or each["name"] in changed]
        tensors = fetch(names)
        self.weights |= {name: bytes(bytes_of(tensors[name])) for name in names}

    def interpret(self, inputs):
        data = b"".join(self.weights[each["name"]] for each in self.graph["initializer"])
        call = (data, [(each.shape, bytes(bytes_of(each))) for each in inputs])
        if self.last_call and self.last_call[0] == call:
            return self.last_call[1]
        with tempfile.TemporaryDirectory() as name:
            folder, command = Path(name), [locations.program(), "run", "part.onnx", "--reference"]
            (folder / "part.onnx").write_bytes(self.text), (folder / "weights.bin").write_bytes(data)
            for place, (port, tensor) in enumerate(zip(self.graph["input"], inputs, strict=True)):
                write_npy(folder / f"x{place}.npy", tensor)
                command.append(f"--input={port['name']}=x{place}.npy")
            command += [f"--output={port['name']}=y{place}.npy" for place, port in enumerate(self.graph["output"])]
            done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
            if done.returncode:
                raise error_for(done.returncode, f"compiling failed: {done.stderr.removeprefix('error: ')}")
            self.last_call = call, [torch.from_numpy(np.load(folder / f"y{i}.npy")) for i in range(len(self.outputs))]
        return self.last_call[1]

    def at_shapes(self, shapes):
        zeros = [
            torch.zeros(shape, dtype=form_of(port)[1]) for shape, port in zip(shapes, self.graph["input"], strict=True)
        ]
        return shapes, [tuple(each.shape) for each in self.interpret(zeros)]

    def launch(self, inputs, outputs, shapes=None):
        results = self.interpret(list(map(port_at, inputs, self.graph["input"], shapes or [None] * len(inputs))))
        for address, port, result in zip(outputs, self.graph["output"], results, strict=True):
            port_at(address, port, result.shape).copy_(result)


@contextlib.contextmanager
def installed(select=guess):
    replacements = {"index_of": lambda _: 0, "is_ampere_or_later": lambda _: True, "launch": CpuKernel.launch}
    with (
        mock.patch.multiple(gpu, **replacements),
        mock.patch.multiple(calls, _select=select, _kernels={}),
        mock.patch.object(engine_pool, "PartEngine", CpuEngine),
        mock.patch.object(CpuEngine, "compiles", [], create=True),
    ):
        yield
