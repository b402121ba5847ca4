#!/usr/bin/env python3
"""Tune one problem with --batches and without, and hold NAME_dynamic to PyTorch and to the fixed kernels' times.

It needs a GPU, nvcc, and PyTorch with CUDA. Other flags, such as --shape, state the problem and go to
`convtune search`. It exits 1 if an output is wrong, or if a time is above the limit.
"""

import argparse
import ctypes
import json
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

from check_exports import Json, Tensors, build_command, call, error_share, random_tensors, workspace_bytes

ROUNDS = 21


class Export:
    """The only result in a database, built as its first comment says."""

    def __init__(self, convtune: str, database: Path) -> None:
        self.name, folder = database.stem, database.parent
        export = [convtune, "export", "--db", str(database), "--name", self.name]
        self.info: Json = json.loads(subprocess.check_output([*export, "--extended", "-o", "-"]))
        source = folder / f"{self.name}.cu"
        subprocess.run([*export, "--format", "cuda", "-o", source], check=True)
        subprocess.run(build_command(source.read_text()), cwd=folder, check=True)
        self.library = ctypes.CDLL(str(folder / f"lib{self.name}.so"))
        self.workspace = torch.empty(workspace_bytes(self.library, self.name), dtype=torch.uint8, device="cuda")

    def tensors(self, batch: int) -> Tensors:
        return random_tensors(self.info | {"function": self.name}, batch, "cuda")

    def call(self, tensors: Tensors, batch: int) -> None:
        dynamic_batch = batch if "buckets" in self.info else None
        status = call(self.library, self.name, tensors | {"workspace": self.workspace}, dynamic_batch)
        if status != 0:
            sys.exit(f"{self.name} returned CUDA error {status} at a batch of {batch}")


def is_right(dynamic: Export, batch: int) -> bool:
    """The tensors have one image more than the call, whose output must stay NaN."""
    tensors = dynamic.tensors(batch + 1)
    dynamic.call(tensors, batch)
    untouched = bool(tensors["out"][batch].isnan().all())
    used = {name: tensor if name in ("b", "bias") else tensor[:batch] for name, tensor in tensors.items()}
    share = error_share(dynamic.info["problem"], used)
    right = untouched and share <= 1
    beyond = "" if untouched else ", and it wrote past the batch"
    print(f"{'ok   ' if right else 'WRONG'} batch {batch}: error {share:.2f} of the tolerance{beyond}")
    return right


def times_in_turn(exports: list[Export], batch: int) -> list[float]:
    """Microseconds for a call, in graphs that rotate through the same tensors of three times the size of L2."""
    sets = [exports[0].tensors(batch)]
    set_bytes = sum(tensor.nbytes for tensor in sets[0].values())
    count = min(256, max(4, 3 * torch.cuda.get_device_properties(0).L2_cache_size // set_bytes + 1))
    sets += [exports[0].tensors(batch) for _ in range(count - 1)]
    calls = sets * max(1, 32 // count)
    graphs = []
    for export in exports:
        export.call(sets[0], batch)  # loads its kernels
        graphs.append(torch.cuda.CUDAGraph())
        with torch.cuda.graph(graphs[-1]):
            for tensors in calls:
                export.call(tensors, batch)
    samples: list[list[float]] = [[] for _ in exports]
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    for turn in range(ROUNDS):
        for graph, times in list(zip(graphs, samples, strict=True))[:: 1 if turn % 2 else -1]:
            graph.replay()  # keeps the GPU busy while the next is queued
            start.record()
            graph.replay()
            end.record()
            end.synchronize()
            times.append(1e3 * start.elapsed_time(end) / len(calls))
    return [statistics.median(times) for times in samples]


def numbers(text: str) -> list[int]:
    return [int(word) for word in text.split(",")]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("convtune", help="the program")
    parser.add_argument("--batches", default="1,8,32,128", help="the buckets (default %(default)s)")
    parser.add_argument("--check", type=numbers, default="1,5,8,33,128,200", help="batches (default %(default)s)")
    parser.add_argument("--time", type=numbers, default="1,8,128", help="batches (default %(default)s)")
    parser.add_argument("--limit", type=float, default=1.05, help="of dynamic over fixed (default %(default)s)")
    arguments, flags = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as folder:
        searches = {"dynamic": ["--batches", arguments.batches]}
        searches |= {f"fixed{batch}": ["--batch", str(batch)] for batch in arguments.time}
        databases = [Path(folder) / f"{name}.sqlite" for name in searches]
        for database, batches in zip(databases, searches.values(), strict=True):
            subprocess.run([arguments.convtune, "search", *flags, *batches, "--db", database], check=True)
        with ThreadPoolExecutor() as pool:
            dynamic, *fixed = pool.map(lambda database: Export(arguments.convtune, database), databases)
    torch.manual_seed(0)
    results = [is_right(dynamic, batch) for batch in arguments.check]
    for batch, rival in zip(arguments.time, fixed, strict=True):
        ours, theirs = times_in_turn([dynamic, rival], batch)
        results.append(ours <= arguments.limit * theirs)
        verdict = "ok   " if results[-1] else "SLOW "
        print(f"{verdict} batch {batch}: dynamic {ours:.2f} us, fixed {theirs:.2f} us, ratio {ours / theirs:.3f}")
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
