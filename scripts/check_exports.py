#!/usr/bin/env python3
"""Export from a database, build the result in an empty folder, and run it on this machine's GPU.

`library` holds every function to PyTorch in float64, on random data; it needs cmake and PyTorch with CUDA.
`profiler` runs the exported program, which must pass, and a copy with a spoiled reference, which must fail.
Other flags, such as --db and --workload, go to `convtune export`. It exits 1 if anything is wrong.
"""

import argparse
import ctypes
import json
import math
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
from torch.nn import functional

Json = dict[str, Any]
Tensors = dict[str, torch.Tensor]

TYPES = {"f16": torch.float16, "bf16": torch.bfloat16, "f32": torch.float32, "tf32": torch.float32}
# Of |expected| + its root mean square: about twice what rounding to the type loses.
TOLERANCES = {"f16": 1e-3, "bf16": 8e-3, "f32": 1e-4, "tf32": 4e-3}
HALF_SUMS_TOLERANCE = 5e-2


def convolve(problem: Json, x: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
    """The forward layer, with channels second."""
    rank, pads = len(problem["size"]), problem["pads"]
    options = {name: problem[name] for name in ("stride", "dilation", "groups")}
    sides = [(pads[axis], pads[rank + axis], axis) for axis in reversed(range(rank))]
    if problem["op"] == "transposed":
        whole = getattr(functional, f"conv_transpose{rank}d")(x, w, **options)
        return functional.pad(whole, [n for begin, end, i in sides for n in (-begin, problem["output_pad"][i] - end)])
    padded = functional.pad(x, [n for begin, end, _ in sides for n in (begin, end)])
    y: torch.Tensor = getattr(functional, f"conv{rank}d")(padded, w, **options)
    return y


def product(problem: Json, a: torch.Tensor, b: torch.Tensor, out: torch.Tensor) -> torch.Tensor:
    """With channels second. Only the shape of `out` matters."""
    if problem["op"] in ("fprop", "transposed"):
        return convolve(problem, a, b)
    unknown = torch.zeros_like(out, requires_grad=True)
    y, dy = (convolve(problem, unknown, b), a) if problem["op"] == "dgrad" else (convolve(problem, a, unknown), b)
    return torch.autograd.grad(y, unknown, dy)[0]


def expected(problem: Json, tensors: Tensors) -> torch.Tensor:
    a, b, out = (tensors[name].double() for name in ("a", "b", "out"))
    channels_first = problem.get("layout") == "nchw"
    if problem["op"] == "gemm":
        value: torch.Tensor = (
            (a.mT if problem["trans_a"] else a) @ (b.mT if problem["trans_b"] else b) * problem["alpha"]
        )
    elif channels_first:
        value = product(problem, a, b, out)
    else:
        value = product(problem, a.movedim(-1, 1), b.movedim(-1, 1), out.movedim(-1, 1)).movedim(1, -1)

    def per_channel(table: int) -> torch.Tensor:
        row = tensors["bias"].double().reshape(-1, tensors["bias"].shape[-1])[table]
        return row.reshape(-1, *[1] * (value.dim() - 2)) if channels_first else row

    for step in problem["epilogue"].split(","):
        name, _, slope = step.partition(":")
        if name == "scale":
            value = value * per_channel(0)
        elif name == "bias":
            value = value + per_channel(-1)
        elif name == "residual":
            value = value + problem.get("beta", 1) * tensors["residual"].double()
        elif name == "gelu_tanh":
            value = functional.gelu(value, approximate="tanh")
        elif name != "none":
            value = getattr(functional, name)(value, *([float(slope)] if slope else []))
    return value


def random_tensors(function: Json, batch: int | None, device: str) -> Tensors:
    tensors = {}
    for tensor in function["tensors"]:
        name, shape = tensor["buffer"], list(tensor["shape"])
        if tensor["dtype"] not in TYPES:
            sys.exit(
                f"{function['function']} has {tensor['dtype']} tensors, and only {', '.join(TYPES)} can be checked"
            )
        if batch and name in ("a", "residual", "out"):
            shape[0] = batch
        size = {"b": math.prod(shape[1:]) ** -0.5, "out": math.nan}.get(name, 1)
        tensors[name] = (torch.randn(shape, device=device) * size).to(TYPES[tensor["dtype"]])
    return tensors


def error_share(problem: Json, tensors: Tensors) -> float:
    """The largest error over the tolerance; NaN if an output is."""
    tolerance = max(TOLERANCES[problem["dtype"]], TOLERANCES[problem["out_dtype"]])
    if "accumulate" in problem:
        tolerance = HALF_SUMS_TOLERANCE
    wanted = expected(problem, tensors)
    margin = tolerance * (wanted.abs() + wanted.square().mean().sqrt())
    return float(((tensors["out"].double() - wanted).abs() / margin).max())


def workspace_bytes(library: ctypes.CDLL, name: str) -> int:
    function = library[f"{name}_workspace_size"]
    function.restype = ctypes.c_size_t
    return int(function())


def call(library: ctypes.CDLL, name: str, tensors: Tensors, batch: int | None) -> int:
    """NAME_dynamic if there is a batch, or else NAME, on the current stream. Returns its status."""
    order = ("a", "b", "bias", "residual", "out", "workspace")
    pointers = [ctypes.c_void_p(tensors[key].data_ptr() if key in tensors else None) for key in order]
    pointers.append(ctypes.c_void_p(torch.cuda.current_stream().cuda_stream))
    return int(library[f"{name}_dynamic"](batch, *pointers) if batch else library[name](*pointers))


def build_command(source: str) -> list[str]:
    """From an export's first comment."""
    return source.partition("// Build: ")[2].partition("\n")[0].split()


def check_function(library: ctypes.CDLL, function: Json, batch: int | None) -> bool:
    name = function["function"]
    tensors = random_tensors(function, batch, "cuda")
    tensors["workspace"] = torch.full([workspace_bytes(library, name)], 255, dtype=torch.uint8, device="cuda")
    status = call(library, name, tensors, batch)
    share = error_share(function["problem"], tensors)
    right = status == 0 and share <= 1
    label = f"{name}_dynamic({batch})" if batch else name
    print(f"{'ok   ' if right else 'WRONG'} {label}: returned {status}, error {share:.2f} of the tolerance")
    return bool(right)


def check_library(export: list[str], folder: Path, batches: list[int]) -> list[bool]:
    source, build = folder / "library", folder / "build"
    subprocess.run([*export, "--format", "library", "-o", source], check=True)
    for step in (["-S", str(source), "-B", str(build)], ["--build", str(build), "--parallel", str(os.cpu_count())]):
        subprocess.run(["cmake", *step], check=True, stdout=subprocess.DEVNULL)
    manifest = json.loads((source / "library.json").read_text())
    library = ctypes.CDLL(str(build / f"lib{manifest['name']}.so"))
    torch.manual_seed(0)
    return [
        check_function(library, function, batch)
        for function in manifest["functions"]
        for batch in [None, *(batches if function["dynamic"] else [])]
    ] + [node["function"] is not None for node in manifest.get("nodes", [])]


def with_spoiled_reference(source: str) -> str:
    """A profiler's source whose reference adds 1 to each output."""
    if source.count(ending := ": activate(value);") != 1:
        sys.exit(f"cannot spoil the profiler's reference, since it does not end with '{ending}'")
    return source.replace(ending, ": activate(value) + 1;")


def check_profiler(export: list[str], folder: Path, batches: list[int]) -> list[bool]:
    right, spoiled = folder / "right", folder / "spoiled"
    right.mkdir()
    spoiled.mkdir()
    subprocess.run([*export, "--format", "profiler", "--name", "kernel", "-o", right / "kernel.cu"], check=True)
    source = (right / "kernel.cu").read_text()
    (spoiled / "kernel.cu").write_text(with_spoiled_reference(source))
    builds = [subprocess.Popen(build_command(source), cwd=place) for place in (right, spoiled)]
    if [build.wait() for build in builds] != [0, 0]:
        return [False]
    runs = [[], *([str(batch)] for batch in batches if "kernel_dynamic" in source)]
    results = [subprocess.run([right / "kernel_profiler", *batch]).returncode == 0 for batch in runs]
    failure = subprocess.run([spoiled / "kernel_profiler"], capture_output=True, text=True)
    print("With a spoiled reference:", failure.stdout + failure.stderr)
    return [*results, failure.returncode == 1 and "WRONG" in failure.stderr]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("format", choices=["library", "profiler"])
    parser.add_argument("convtune", help="the program")
    parser.add_argument("--try-batches", default="1,5,33,200", help="for dynamic kernels (default %(default)s)")
    arguments, flags = parser.parse_known_args()
    check = check_library if arguments.format == "library" else check_profiler
    batches = [int(batch) for batch in arguments.try_batches.split(",")]
    with tempfile.TemporaryDirectory() as folder:
        results = check([arguments.convtune, "export", *flags], Path(folder), batches)
    print(f"{sum(results)} of {len(results)} checks passed")
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
