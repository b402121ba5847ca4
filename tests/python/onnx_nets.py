"""Builds small ONNX models, and runs the layers of their libraries in NumPy beside onnx's reference evaluator."""

import functools
import itertools
import json
import math
import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from convtune import locations

ONNX_DATA = Path(onnx.__file__).parent / "backend/test/data"
ACTIVATIONS = {
    "relu": lambda y: np.maximum(y, 0),
    "relu6": lambda y: np.clip(y, 0, 6),
    "sigmoid": lambda y: 1 / (1 + np.exp(-y)),
    "silu": lambda y: y / (1 + np.exp(-y)),
    "hardswish": lambda y: y * np.clip(y + 3, 0, 6) / 6,
    "gelu": lambda y: y / 2 * (1 + np.vectorize(math.erf)(y / math.sqrt(2))),
    "gelu_tanh": lambda y: y / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (y + 0.044715 * y**3))),
}


class Net:
    """Builds a model. Each method returns the name of a new value."""

    def __init__(self, folder):
        self.path = folder / "net.onnx"
        self.random = np.random.default_rng(1)
        self.nodes, self.stored, self.feeds, self.declared = [], [], {}, []

    def input(self, *shape, declared=None):
        name = f"input{len(self.feeds)}"
        self.feeds[name] = self.random.normal(size=shape).astype(np.float32)
        self.declared.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, declared or shape))
        return name

    def constant(self, values, dtype=np.float32):
        self.stored.append(numpy_helper.from_array(np.array(values, dtype), f"constant{len(self.stored)}"))
        return self.stored[-1].name

    def weights(self, *shape):
        return self.constant(self.random.normal(size=shape))

    def op(self, op, *inputs, **attributes):
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        self.nodes.append(helper.make_node(op, names, [f"{op}{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def conv(self, x=None):
        """Its output is (2, 4, 4, 4), so that a constant fits the wrong axis too."""
        return self.op("Conv", x or self.input(2, 4, 4, 4), self.weights(4, 4, 3, 3), pads=[1] * 4)

    def norm(self, y, channels=4):
        variance = self.random.uniform(0.1, 3, channels)
        return self.op("BatchNormalization", y, *(self.weights(channels) for _ in range(3)), variance, epsilon=0.1)

    def save(self, *outputs, **options):
        results = [helper.make_empty_tensor_value_info(name) for name in outputs]
        graph = helper.make_graph(self.nodes, "net", self.declared, results, self.stored)
        onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)]), self.path, **options)
        return self.path

    def epilogues(self, *outputs):
        """Of the layers, each of which is checked. So is that no folded value is still needed."""
        values = ReferenceEvaluator(onnx.load(self.save(*outputs))).run(None, self.feeds, intermediate=True)
        layers = check_layers(self.path, values)
        ready = {*self.feeds, *(tensor.name for tensor in self.stored)}
        inside = {name for layer in layers for name in (layer["node"], *layer["folded"])}
        waiting = list(layers)
        for node in self.nodes:
            if waiting and node.output[0] == waiting[0]["values"]["out"]:
                layer = waiting.pop(0)
                assert {name for role, name in layer["values"].items() if name and role != "out"} <= ready
                ready.add(layer["values"]["out"])
            elif node.output[0] not in inside:
                assert set(node.input) <= ready
                ready.update(node.output)
        assert not waiting
        assert set(outputs) <= ready
        return [layer["problem"]["epilogue"] for layer in layers]


@functools.cache
def shared_folder():
    """For one database and one cache, so that each kernel is compiled once."""
    return tempfile.TemporaryDirectory()


def convtune(*words, code=0):
    environment = os.environ | {"XDG_CACHE_HOME": shared_folder().name}
    command = [locations.program(), *words]
    done = subprocess.run(
        command, cwd=shared_folder().name, env=environment, capture_output=True, text=True, check=False
    )
    assert done.returncode == code, done.stderr
    return done


# Any kernel will do for these tests, and this one compiles quickly.
SMALL_TILE = "block_row_warps=1,block_col_warps=1,warp_row_tiles=1,warp_col_tiles=1,chunk=1,stage=1,use_async=0,vec=4"


def library_nodes(path, layout):
    """The nodes of the model's library in f32, each with its problem, and with the bytes of its files."""
    flags = [f"--workload={path}", "--dtype=f32", f"--layout={layout}"]
    convtune("search", "--offline", "--topk=1", "--jobs=1", "--family=mma", "--plain", f"--config={SMALL_TILE}", *flags)
    with tempfile.TemporaryDirectory() as folder:
        convtune("export", "--format=library", f"--output={folder}", *flags)
        manifest = json.loads(Path(folder, "library.json").read_text())
        problems = {function["function"]: function["problem"] for function in manifest["functions"]}
        for node in manifest["nodes"]:
            node["problem"] = problems[node["function"]]
            node["files"] = {role: Path(folder, file).read_bytes() for role, file in node["files"].items() if file}
    return manifest["nodes"]


def convolve(problem, x, w):
    """x is channels-first, and w is flat in the order [outer][inner][taps]."""
    rank, groups = len(problem["size"]), problem["groups"]
    assert x.shape == (problem["batch"], problem["channels"], *problem["size"])
    begin, end = np.array(problem["pads"][:rank]), np.array(problem["pads"][rank:])
    size, taps, stride, dilation = (np.array(problem[key]) for key in ("size", "filter_size", "stride", "dilation"))
    reach = (taps - 1) * dilation + 1
    transposed = problem["op"] == "transposed"
    x = x.reshape(len(x), groups, -1, *size)
    if transposed:
        windows, output = size, (size - 1) * stride + reach + problem["output_pad"]
    else:
        windows = output = (size + begin + end - reach) // stride + 1
        x = np.pad(x, [(0, 0)] * 3 + list(zip(begin, end, strict=True)))
    y = np.zeros((len(x), groups, problem["filters"] // groups, *output))
    w = w.reshape(groups, *((x.shape[2], -1) if transposed else (-1, x.shape[2])), *taps)
    for tap in itertools.product(*map(range, taps)):
        cells = (..., *map(slice, tap * dilation, tap * dilation + (windows - 1) * stride + 1, stride))
        if transposed:
            y[cells] += np.einsum("ngc...,gcf->ngf...", x, w[(..., *tap)])
        else:
            y += np.einsum("ngc...,gfc->ngf...", x[cells], w[(..., *tap)])
    y = y[(..., *map(slice, begin, output - end))] if transposed else y
    return y.reshape(len(y), -1, *y.shape[3:])


def multiply(problem, a, b):
    def matrices(values, rows, columns, flag):
        stack = problem.get("gemm_batch", 1)
        return (
            values.reshape(stack, columns, rows).swapaxes(1, 2)
            if problem.get(flag)
            else values.reshape(stack, rows, columns)
        )

    m, n, k = problem["m"], problem["n"], problem["k"]
    return problem.get("alpha", 1) * matrices(a, m, k, "trans_a") @ matrices(b, k, n, "trans_b")


def run_layer(layer, values):
    problem = layer["problem"]

    def operand(role, *shape):
        """In the model's order of axes, which is channels-first."""
        if role not in layer["files"]:
            return values[layer["values"][role]].reshape(shape)
        stored = np.frombuffer(layer["files"][role], "<f4")
        if problem.get("layout") == "nhwc" and len(shape) > 2:
            return np.moveaxis(stored.reshape(shape[0], *shape[2:], shape[1]), -1, 1)
        return stored.reshape(shape)

    if "m" in problem:
        y = multiply(problem, operand("a", -1).astype(np.float64), operand("b", -1))
        bias_shape = (problem["n"],)
    else:
        x = operand("a", problem["batch"], problem["channels"], *problem["size"]).astype(np.float64)
        outer = problem["channels" if problem["op"] == "transposed" else "filters"]
        y = convolve(problem, x, operand("b", outer, -1, *problem["filter_size"]))
        bias_shape = (problem["filters"], *[1] * len(problem["size"]))
    for step in problem["epilogue"].split(","):
        if step == "bias":
            y = y + operand("bias", -1).reshape(bias_shape)
        elif step == "residual":
            y = y + problem.get("beta", 1) * operand("residual", *y.shape)
        elif step.startswith("leaky_relu:"):
            y = np.where(y < 0, float(step.split(":")[1]) * y, y)
        elif step != "none":
            y = ACTIVATIONS[step](y)
    return y


def check_layers(path, values):
    for layout in ("nhwc", "nchw"):
        layers = library_nodes(path, layout)
        for layer in layers:
            expected, y = values[layer["values"]["out"]], run_layer(layer, values)
            np.testing.assert_allclose(
                y.reshape(expected.shape) if "m" in layer["problem"] else y, expected, 1e-4, 1e-4
            )
    return layers
