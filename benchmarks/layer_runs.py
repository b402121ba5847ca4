"""Measures suites of layers: tunes each, exports it, builds it with nvcc, and has it checked and timed."""

import csv
import itertools
import json
import multiprocessing
import os
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.pool import Pool
from pathlib import Path

import torch

from . import program
from .layer_checks import WrongResultError
from .layer_kernels import examine
from .layers import layer_of
from .parts import LayerPart, Row
from .results import Figures, failure

_EXAMINE_SECONDS = 90


def _flags(part: LayerPart, db: Path) -> list[str]:
    """Those that `search` and `export` share."""
    if not part.dependent_launch:  # an export cannot ask for this, and would take the default search's winner
        db = db.with_stem(f"{db.stem}.{part.name}")
    family = [f"--family={part.family}"] if part.family else []
    return [f"--db={db}", *family, *["--plain"] * part.plain]


def tune(part: LayerPart, rows: list[Row], db: Path, folder: Path) -> None:
    """As one workload, so that a layer's candidates compile while those of the one before are timed."""
    lines = [layer_of(row).columns for row in rows]
    with (workload := folder / "suite.csv").open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(lines[0]))
        writer.writeheader()
        writer.writerows(lines)
    restriction = [] if part.dependent_launch else ["--no-dependent-launch"]
    program.convtune("search", "--workload", workload, *_flags(part, db), "--no-shipped", *restriction, timeout=None)


def build(part: LayerPart, row: Row, db: Path, stem: Path, arch: str) -> None:
    """Exports the row's winner as STEM.cu, and builds it into STEM.bin."""
    export = ["export", *layer_of(row).flags, *_flags(part, db), f"--name={stem.name}"]
    nvcc = ["nvcc", "-std=c++17", f"-gencode=arch=compute_{arch},code=sm_{arch}", f"{stem}.cu", "-o", f"{stem}.bin"]
    if part.plain:
        program.convtune(*export, "-o", info := stem.with_suffix(".json"))
        stem.with_suffix(".cu").write_text(json.loads(info.read_text())["code"])
        program.run(*nvcc, "-cubin")
    else:
        program.convtune(*export, "--format=cuda", "-o", f"{stem}.cu")
        program.run(*nvcc, "-shared", "-Xcompiler", "-fPIC", "-lcuda")


def _examine_all(part: LayerPart, built: list[tuple[Row, Path]]) -> Iterator[tuple[str, Figures]]:
    """In another process, which is replaced when a kernel hangs or breaks its CUDA context."""
    server = multiprocessing.get_context("forkserver")
    server.set_forkserver_preload([examine.__module__])  # so that PyTorch is imported once for all suites
    worker: Pool | None = None
    try:
        for row, stem in built:
            worker = worker or server.Pool(1)
            try:
                figures = worker.apply_async(examine, (row, stem, part.plain)).get(_EXAMINE_SECONDS)
            except Exception as error:
                figures = failure(error)
                if not isinstance(error, WrongResultError):
                    worker.terminate()
                    worker = None
            yield row["name"], figures
    finally:
        if worker:
            worker.terminate()


def _measure_suite(part: LayerPart, rows: list[Row], db: Path, folder: Path) -> Iterator[tuple[str, Figures]]:
    """Nothing is built while kernels are timed, since a busy host would disturb the times."""
    major, minor = torch.cuda.get_device_capability()
    arch = f"{major}{minor}{'a' if major >= 9 else ''}"
    try:
        tune(part, rows, db, folder)
    except RuntimeError as error:
        yield from ((row["name"], failure(error)) for row in rows)
        return
    tuned, built = [(row, folder / f"layer_{place}") for place, row in enumerate(rows)], []
    with ThreadPoolExecutor(os.cpu_count()) as builders:
        builds = [builders.submit(build, part, row, db, stem, arch) for row, stem in tuned]
    for (row, stem), outcome in zip(tuned, builds, strict=True):
        try:
            outcome.result()
            built.append((row, stem))
        except Exception as error:
            yield row["name"], failure(error)
    yield from _examine_all(part, built)


def measure(part: LayerPart, rows: list[Row], db: Path) -> Iterator[tuple[str, Figures]]:
    for _, suite in itertools.groupby(rows, lambda row: row["suite"]):
        with tempfile.TemporaryDirectory() as folder:
            yield from _measure_suite(part, list(suite), db, Path(folder))
