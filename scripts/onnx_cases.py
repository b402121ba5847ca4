#!/usr/bin/env python3
"""Hold `convtune run` to ONNX's node tests of Conv, ConvTranspose, Gemm and MatMul.

`prepare` needs the onnx package and no GPU: it restates each case as .npy files and convtune's flags.
`check` needs NumPy and a GPU: it runs each prepared case in f32 and in f16, and exits 1 if any is wrong.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Attributes = dict[str, Any]

# Of |expected| + its root mean square. f32's is too tight for tf32; f16's allows for rounding inputs and output.
TOLERANCES = {"f32": 1e-6, "f16": 1e-3}


@dataclass
class Case:
    flags: list[str]
    files: dict[str, Array]  # by the flag of `convtune run` that takes each
    expected: Array


def joined(numbers: Iterable[int], separator: str = ",") -> str:
    return separator.join(map(str, numbers))


def padding_flags(attributes: Attributes, sizes: list[int], reaches: list[int], transposed: bool) -> list[str]:
    """Apart from convtune's ONNX reader on purpose, so that `--pads same` is held to these cases too."""
    rank = len(sizes)
    strides = attributes.get("strides", [1] * rank)
    extra = attributes.get("output_padding", [0] * rank)
    mode = attributes.get("auto_pad", b"NOTSET").decode()
    outputs = attributes.get("output_shape", [])[-rank:]
    if mode == "SAME_LOWER" and not outputs:
        outputs = [size * s if transposed else -(-size // s) for size, s in zip(sizes, strides, strict=True)]
    if outputs:
        windows, cells = (sizes, outputs) if transposed else (outputs, sizes)
        totals = [(windows[i] - 1) * strides[i] + reaches[i] + extra[i] - cells[i] for i in range(rank)]
        # ONNX asks for cells past the last window with negative padding.
        extra = [cell - min(total, 0) for cell, total in zip(extra, totals, strict=True)]
        halves = [max(total, 0) // 2 for total in totals]
        rests = [max(total, 0) - half for total, half in zip(totals, halves, strict=True)]
        pads = joined(halves + rests if mode == "SAME_UPPER" else rests + halves)
    else:
        pads = "same" if mode == "SAME_UPPER" else joined(attributes.get("pads", [0] * 2 * rank))
    return ["--pads", pads, *(["--op", "transposed", "--output-pad", joined(extra)] if transposed else [])]


def convolution(attributes: Attributes, inputs: list[Array], expected: Array, transposed: bool) -> Case:
    x, w, *bias = inputs
    rank = x.ndim - 2
    dilations = attributes.get("dilations", [1] * rank)
    reaches = [(taps - 1) * dilation + 1 for taps, dilation in zip(w.shape[2:], dilations, strict=True)]
    strides = joined(attributes.get("strides", [1]), "x")
    shape = f"{joined(x.shape)},{expected.shape[1]},{joined(w.shape[2:], 'x')},{strides},0"
    flags = ["--shape" if rank == 2 else f"--shape{rank}d", shape, "--layout", "nchw", "--dilation", joined(dilations)]
    flags += ["--groups", str(attributes.get("group", 1)), "--epilogue", "bias" if bias else "none"]
    flags += padding_flags(attributes, list(x.shape[2:]), reaches, transposed)
    return Case(flags, dict(zip(("input", "weight", "bias"), inputs, strict=False)), expected)


def gemm(attributes: Attributes, inputs: list[Array], expected: Array) -> Case:
    a, b, *addend = inputs
    m, n = expected.shape
    flags = ["--gemm", f"{m},{n},{a.size // m}", "--alpha", str(attributes.get("alpha", 1))]
    flags += [flag for flag, name in (("--trans-a", "transA"), ("--trans-b", "transB")) if attributes.get(name)]
    files = {"input": a, "weight": b}
    beta = attributes.get("beta", 1) if addend else 0
    if beta == 1 and addend[0].shape in ((n,), (1, n)):
        flags += ["--epilogue", "bias"]
        files["bias"] = addend[0].reshape(n)
    elif beta != 0:
        flags += ["--beta", str(beta)]
        files["residual"] = np.broadcast_to(addend[0], (m, n))
    return Case(flags, files, expected)


def matmul(inputs: list[Array], expected: Array) -> Case:
    a = np.atleast_2d(inputs[0])
    b = inputs[1] if inputs[1].ndim > 1 else inputs[1][:, None]
    (m, k), n = a.shape[-2:], b.shape[-1]
    outer = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    batch = math.prod(outer)
    stack = (batch,) if batch > 1 else ()
    files = {
        "input": np.broadcast_to(a, (*outer, m, k)).reshape(*stack, m, k),
        "weight": np.broadcast_to(b, (*outer, k, n)).reshape(*stack, k, n),
    }
    return Case(["--gemm", f"{m},{n},{k}", "--gemm-batch", str(batch)], files, expected.reshape(*stack, m, n))


def read_case(data: Path) -> Case | None:
    """Restate one test_data_set_N folder, unless it tests something else."""
    import onnx

    def arrays(pattern: str) -> list[Array]:
        return [onnx.numpy_helper.to_array(onnx.load_tensor(path)) for path in sorted(data.glob(pattern))]

    node, *others = onnx.load(data.parent / "model.onnx").graph.node
    if others or node.op_type not in ("Conv", "ConvTranspose", "Gemm", "MatMul"):
        return None
    attributes = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
    inputs, expected = arrays("input_*.pb"), arrays("output_0.pb")[0]
    if node.op_type == "MatMul":
        return matmul(inputs, expected)
    if node.op_type == "Gemm":
        return gemm(attributes, inputs, expected)
    return convolution(attributes, inputs, expected, transposed=node.op_type == "ConvTranspose")


def prepare(prepared: Path) -> None:
    import onnx

    cases = Path(onnx.__file__).parent / "backend/test/data/node"
    count = 0
    for data in sorted(cases.glob("*/test_data_set_*")):
        if case := read_case(data):
            folder = prepared / f"{data.parent.name}.{data.name.removeprefix('test_data_set_')}"
            folder.mkdir(parents=True, exist_ok=True)
            for name, array in {**case.files, "expected": case.expected}.items():
                np.save(folder / f"{name}.npy", array)
            files = [word for name in case.files for word in (f"--{name}", f"{name}.npy")]
            (folder / "flags.json").write_text(json.dumps(case.flags + files) + "\n")
            count += 1
    if count == 0:
        sys.exit(f"{cases} holds no node test of Conv, ConvTranspose, Gemm or MatMul")
    print(f"Prepared {count} cases in {prepared}")


def fault_of(convtune: Path, folder: Path, dtype: str) -> str | None:
    flags: list[str] = json.loads((folder / "flags.json").read_text())
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch) / "output.npy"
        command = [str(convtune.resolve()), "run", *flags, "--dtype", dtype, "-o", str(output)]
        try:
            done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=60)
        except subprocess.TimeoutExpired as error:
            return f"no result after {error.timeout} s"
        if done.returncode != 0:
            return f"exit {done.returncode}: {done.stderr.strip()}"
        result = np.load(output).astype(np.float64)
    expected = np.load(folder / "expected.npy").astype(np.float64)
    if result.shape != expected.shape:
        return f"the shape is {result.shape}, not {expected.shape}"
    allowed = TOLERANCES[dtype] * (np.abs(expected) + np.sqrt(np.mean(expected**2)))
    wrong = np.argwhere(~(np.abs(result - expected) <= allowed))
    if len(wrong) == 0:
        return None
    at = tuple(wrong[0].tolist())
    return f"{len(wrong)} of {result.size} values are wrong; at {at}, {result[at]} for {expected[at]}\n{done.stderr}"


def check(convtune: Path, prepared: Path, jobs: int) -> None:
    runs = [(flags.parent, dtype) for flags in sorted(prepared.glob("*/flags.json")) for dtype in TOLERANCES]
    if not runs:
        sys.exit(f"{prepared} holds no case; run `prepare` first")
    with ThreadPoolExecutor(jobs) as pool:
        faults = list(pool.map(lambda run: fault_of(convtune, *run), runs))
    for (folder, dtype), fault in zip(runs, faults, strict=True):
        if fault:
            print(f"FAILED {folder.name} in {dtype}: {fault.strip()}")
    print(f"{faults.count(None)} of {len(runs)} runs gave the expected output")
    sys.exit(int(any(faults)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    steps = parser.add_subparsers(dest="step", required=True)
    first = steps.add_parser("prepare")
    first.add_argument("prepared", type=Path, help="the folder to write")
    second = steps.add_parser("check")
    second.add_argument("convtune", type=Path, help="the program")
    second.add_argument("prepared", type=Path, help="the folder that `prepare` wrote")
    second.add_argument("--jobs", type=int, default=min(os.cpu_count() or 1, 12), help="runs at once")
    arguments = parser.parse_args()
    try:
        if arguments.step == "prepare":
            prepare(arguments.prepared)
        else:
            check(arguments.convtune, arguments.prepared, max(arguments.jobs, 1))
    except OSError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
