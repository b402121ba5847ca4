"""A suite's row as a layer: convtune's flags, the tensors' shapes, a float64 reference and the baseline's calls."""

import math
from typing import Protocol

import torch
from torch import Tensor
from torch.nn import functional

from .parts import Row
from .timing import Function

DTYPE = torch.float16
Shape = tuple[int, ...]


class Layer(Protocol):
    flags: list[str]
    columns: Row  # the same problem, as a line of a workload
    shapes: tuple[Shape, Shape, Shape, Shape]  # of a, b, the bias and the output
    out_dtype: torch.dtype
    has_bias: bool
    flops: int
    bytes: int

    def reference(self, a: Tensor, b: Tensor, bias: Tensor) -> Tensor: ...

    def baselines(self, a: Tensor, b: Tensor, bias: Tensor, out: Tensor) -> list[Function]: ...


def _pair(text: str) -> list[int]:
    sizes = [int(size) for size in text.split("x")]
    return [sizes[0], sizes[-1]]


def _nchw(tensor: Tensor) -> Tensor:
    return tensor.permute(0, 3, 1, 2)


class Conv:
    """A 2D NHWC convolution with its default epilogue, beside cuDNN."""

    def __init__(self, row: Row) -> None:
        self.op, self.out_dtype, self.has_bias = row["op"], DTYPE, row["op"] == "fprop"
        n, c, h, w, f, self.groups = (int(row[key]) for key in "NCHWFG")
        kernel, self.stride, self.pad, self.dilation = (_pair(row[key]) for key in "KSPD")
        out = [
            (size + 2 * self.pad[i] - self.dilation[i] * (kernel[i] - 1) - 1) // self.stride[i] + 1
            for i, size in enumerate((h, w))
        ]
        named: dict[str, Shape] = {"x": (n, h, w, c), "w": (f, *kernel, c // self.groups), "y": (n, *out, f)}
        self.roles = a, b, result = {"fprop": tuple("xwy"), "dgrad": tuple("ywx"), "wgrad": tuple("xyw")}[self.op]
        self.shapes: tuple[Shape, Shape, Shape, Shape] = (named[a], named[b], (f,), named[result])
        self.flops = 2 * math.prod(named["y"]) * math.prod(named["w"][1:])
        sizes = {role: math.prod(shape) for role, shape in named.items()}
        if self.op != "dgrad":  # a stride past the filter leaves input unread
            sizes["x"] = min(sizes["x"], n * c * math.prod(out) * math.prod(kernel))
        self.bytes = DTYPE.itemsize * sum(sizes.values())
        self.flags = ["--shape", ",".join(row[key] for key in "NCHWFKSP")]
        self.flags += ["--dilation", row["D"], "--groups", row["G"], "--op", self.op]
        self.columns = {key: row[key] for key in (*"NCHWFKSPDG", "op")}

    def reference(self, a: Tensor, b: Tensor, bias: Tensor) -> Tensor:
        unknown = torch.zeros(self.shapes[3], device=a.device, dtype=torch.float64, requires_grad=not self.has_bias)
        tensors = dict(zip(self.roles, (a.double(), b.double(), unknown), strict=True))
        rows, columns = self.pad
        with torch.backends.cudnn.flags(enabled=False):
            x = _nchw(functional.pad(tensors["x"], (0, 0, columns, columns, rows, rows))).contiguous()
            y = functional.conv2d(x, _nchw(tensors["w"]).contiguous(), None, self.stride, 0, self.dilation, self.groups)
            y = y.permute(0, 2, 3, 1)
            return (y + bias.double()).relu() if self.has_bias else torch.autograd.grad(y, unknown, tensors["y"])[0]

    def baselines(self, a: Tensor, b: Tensor, bias: Tensor, out: Tensor) -> list[Function]:
        """cuDNN's ways to do the job. The bare convolution is excused the bias and ReLU."""
        tensors = dict(zip(self.roles, (a, b, out), strict=True))
        x, w, y = (_nchw(tensors[role]) for role in "xwy")
        geometry = (self.stride, self.pad, self.dilation)
        if self.op != "fprop":
            wanted = [self.op == "dgrad", self.op == "wgrad", False]
            backward = torch.ops.aten.convolution_backward
            return [lambda: backward(y, x, w, None, *geometry, False, [0, 0], self.groups, wanted)]
        ways: list[Function] = [lambda: functional.conv2d(x, w, None, *geometry, self.groups)]
        if self.groups == 1:
            ways.append(lambda: torch.cudnn_convolution_relu(x, w, bias, *geometry, 1))
        return ways


class Gemm:
    """A row-major matrix product, beside cuBLAS."""

    def __init__(self, row: Row) -> None:
        m, n, k = (int(row[key]) for key in "MNK")
        out_dtype = row.get("out_dtype", "f16")
        self.out_dtype, self.has_bias = {"f16": DTYPE, "f32": torch.float32}[out_dtype], False
        self.transposed = trans_a, trans_b = [row.get(key) == "1" for key in ("trans_a", "trans_b")]
        a, b = (k, m) if trans_a else (m, k), (n, k) if trans_b else (k, n)
        self.shapes: tuple[Shape, Shape, Shape, Shape] = (a, b, (n,), (m, n))
        self.flops, self.bytes = 2 * m * n * k, DTYPE.itemsize * k * (m + n) + self.out_dtype.itemsize * m * n
        self.flags = ["--gemm", f"{m},{n},{k}", "--dtype", "f16", "--out-dtype", out_dtype]
        self.flags += ["--trans-a"] * trans_a + ["--trans-b"] * trans_b
        self.columns = {key: row.get(key, "0") for key in (*"MNK", "trans_a", "trans_b")}
        self.columns |= {"dtype": "f16", "out_dtype": out_dtype}

    def _operands(self, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
        return a.t() if self.transposed[0] else a, b.t() if self.transposed[1] else b

    def reference(self, a: Tensor, b: Tensor, bias: Tensor) -> Tensor:
        return torch.mm(*self._operands(a.double(), b.double()))

    def baselines(self, a: Tensor, b: Tensor, bias: Tensor, out: Tensor) -> list[Function]:
        if out.dtype == a.dtype:
            return [lambda: torch.mm(*self._operands(a, b))]
        return [lambda: torch.mm(*self._operands(a, b), out_dtype=out.dtype)]


def layer_of(row: Row) -> Layer:
    return Gemm(row) if "M" in row else Conv(row)
