"""scripts/check_exports.py: its reference here, and on a GPU, real exports through it."""

import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch.nn import functional, grad

ROOT = Path(__file__).resolve().parents[2]
SCRIPT = ROOT / "scripts/check_exports.py"
PROGRAM = os.environ.get("CONVTUNE_PROGRAM", str(ROOT / "build/convtune"))
script = runpy.run_path(str(SCRIPT))

LAYER = {"layout": "nhwc", "dtype": "f16", "out_dtype": "f16", "epilogue": "none", "size": [7, 6], "groups": 2}
LAYER |= {"stride": [2, 1], "dilation": [1, 2], "pads": [1, 2, 1, 2], "output_pad": [1, 0]}
OPTIONS = {"stride": (2, 1), "dilation": (1, 2), "padding": (1, 2), "groups": 2}


@pytest.mark.parametrize("op", ["fprop", "dgrad", "wgrad", "transposed"])
def test_the_reference_agrees_with_pytorchs_own_operators(op):
    x, w = torch.randn(2, 4, 7, 6).double(), torch.randn(6, 2, 3, 3).double()
    y = functional.conv2d(x, w, **OPTIONS)
    a, b, wanted = {
        "fprop": (x, w, y),
        "dgrad": (y, w, grad.conv2d_input(x.shape, w, y, **OPTIONS)),
        "wgrad": (x, y, grad.conv2d_weight(x, w.shape, y, **OPTIONS)),
        "transposed": (y, w, functional.conv_transpose2d(y, w, output_padding=(1, 0), **OPTIONS)),
    }[op]
    tensors = {"a": a.movedim(1, -1), "b": b.movedim(1, -1), "out": wanted.movedim(1, -1) * torch.nan}
    torch.testing.assert_close(script["expected"](LAYER | {"op": op}, tensors).movedim(-1, 1), wanted)


def test_a_rounded_output_passes_and_a_wrong_or_unwritten_one_does_not():
    problem = {"op": "gemm", "dtype": "f16", "out_dtype": "f16", "trans_a": False, "trans_b": True}
    problem |= {"alpha": 2, "beta": 0.5, "epilogue": "bias,residual,leaky_relu:0.25"}
    shapes = {"a": [1, 9], "b": [5, 9], "bias": [5], "residual": [1, 5], "out": [1, 5]}
    function = {"tensors": [{"buffer": name, "shape": shape, "dtype": "f16"} for name, shape in shapes.items()]}
    tensors = script["random_tensors"](function, 30, "cpu")
    assert not script["error_share"](problem, tensors) <= 1
    a, b, bias, residual = (tensors[name].float() for name in ("a", "b", "bias", "residual"))
    tensors["out"] = functional.leaky_relu(2 * a @ b.T + bias + residual / 2, 0.25).half()
    assert script["error_share"](problem, tensors) <= 1
    tensors["out"][29, 4] += 0.05
    assert script["error_share"](problem, tensors) > 1


def test_the_line_that_it_spoils_is_in_the_reference():
    reference = (ROOT / "templates/check/epilogue.cuh").read_text()
    assert script["with_spoiled_reference"](reference) != reference


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_exports_of_fixed_and_dynamic_layers_run_on_the_gpu(tmp_path):
    def run(*command):
        subprocess.run([*command, "--db", tmp_path / "tuned.sqlite"], check=True)

    search = [PROGRAM, "search", "--trials", "4", "--shape"]
    run(*search, "8,64,14,14,64,3,1,1", "--epilogue", "bias,residual,relu", "--batches", "1,8", "--layer", "dynamic")
    run(*search, "3,5,9,9,7,3,2,1", "--op", "wgrad", "--layer", "fixed")
    run(PROGRAM, "search", "--offline", "--target", "t4", "--trials", "1", "--shape", "8,64,14,14,64,3,1,1")
    run(sys.executable, SCRIPT, "library", PROGRAM)
    for layer in ("dynamic", "fixed"):
        run(sys.executable, SCRIPT, "profiler", PROGRAM, "--layer", layer, "--try-batches", "5,33")
