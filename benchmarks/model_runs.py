"""Measures models, each in a process of its own. They prepare side by side, and then tune and time one by one."""

import multiprocessing
import os
import tempfile
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path

import torch

from . import inference, pytorch_use, quantised, ranges, stable_diffusion, trained
from .job import Job
from .parts import Effort, ModelPart, Row
from .results import Figures, failure

Measurement = Callable[[Job, Row], Figures]

MEASUREMENTS: dict[str, Measurement] = {
    "networks": inference.through_onnx,
    "networks-pytorch": inference.through_pytorch,
    "classifiers": inference.through_pytorch,
    "stable-diffusion": stable_diffusion.measure,
    "pytorch": pytorch_use.measure,
    "quantised": quantised.measure,
    "trained": trained.measure,
    "ranges": ranges.measure,
    "operators": inference.beside_a_copy,
}


def attempt(measurement: Measurement, job: Job, row: Row) -> Figures:
    torch.backends.cudnn.allow_tf32 = False  # the f32 results are the exact ones
    try:
        with torch.no_grad():
            return measurement(job, row)
    except Exception as error:
        traceback.print_exc()
        job.ready()
        return failure(error)


def measure(part: ModelPart, rows: list[Row], effort: Effort) -> Iterator[tuple[str, Figures]]:
    # Freezing lets torch.compile fold batch norms, as convtune does.
    os.environ["TORCHINDUCTOR_FREEZING"] = "1"
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = str(max(len(os.sched_getaffinity(0)) // len(rows), 3))
    spawn = multiprocessing.get_context("spawn")
    with (
        tempfile.TemporaryDirectory() as scratch,
        spawn.Manager() as manager,
        ProcessPoolExecutor(len(rows), spawn) as pool,
    ):
        all_ready, gpu, names = manager.Barrier(len(rows)), manager.Lock(), {}
        for row in rows:
            job = Job(effort, Path(tempfile.mkdtemp(dir=scratch)), len(rows), all_ready, gpu)
            names[pool.submit(attempt, MEASUREMENTS[part.name], job, row)] = row["name"]
        try:
            for done in as_completed(names):
                yield names[done], done.result()
        finally:
            all_ready.abort()  # after Ctrl-C, none should wait for a process that has stopped
