"""Measures searches themselves: their time and memory, and what a kernel loses if it is guessed instead."""

import contextlib
import importlib
import os
import statistics
import time
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from unittest.mock import patch

import convtune

from . import ROOT, program
from .parts import Row
from .results import Figures

_SAMPLING_SECONDS = 0.2


def _search_seconds(folder: Path, *flags: str) -> float:
    """With the database and the cache of compiled kernels in that folder."""
    folder.mkdir(exist_ok=True)
    with patch.dict(os.environ, XDG_CACHE_HOME=str(folder)):
        began = time.perf_counter()
        program.convtune("search", *flags, "--no-shipped", f"--db={folder}/trials.sqlite")
        return time.perf_counter() - began


def _each_layer(workload: str, folder: Path) -> Figures:
    first: list[float] = []
    again: list[float] = []
    for place, layer in enumerate(program.printed("workload", workload)):
        for seconds in (first, again):
            seconds.append(_search_seconds(folder / str(place), f"--workload={workload}", f"--layer={layer['name']}"))
    return {"median_s": statistics.median(first), "slowest_s": max(first), "again_s": statistics.median(again)}


def _resident_bytes(left_out: set[object]) -> int:
    """Summed over the processes that descend from this one."""
    psutil, total = importlib.import_module("psutil"), 0
    for process in set(psutil.Process().children(recursive=True)) - left_out:
        with contextlib.suppress(psutil.NoSuchProcess):
            total += process.memory_info().rss
    return total


def _whole_workload(workload: str, folder: Path) -> Figures:
    earlier, peak = set(importlib.import_module("psutil").Process().children(recursive=True)), 0
    with ThreadPoolExecutor(1) as thread:
        seconds = thread.submit(_search_seconds, folder, f"--workload={workload}")
        while wait([seconds], _SAMPLING_SECONDS).not_done:
            peak = max(peak, _resident_bytes(earlier))
    return {"whole_s": seconds.result(), "peak_gib": peak / 2**30}


def _guess_ms(layer: list[str], params: str, db: Path) -> float:
    """Timed by a search that is pinned to the guess, and so by the same rules as a winner."""
    program.convtune("search", *layer, f"--config={params}", "--no-shipped", "--idle-processes=1", f"--db={db}")
    trials = program.printed("trials", f"--db={db}")  # a pin admits other lowerings too
    (guess,) = (each for each in trials if ",".join(f"{k}={v}" for k, v in each["params"].items()) == params)
    if guess["latency"] is None:
        raise RuntimeError(f"the guess ({params}) is {guess['status']}: {guess['reason']}")
    return float(guess["latency"])


def _guesses(workload: str, folder: Path) -> Figures:
    winners = program.printed("search", f"--workload={workload}", f"--db={folder}/winners.sqlite")
    with ThreadPoolExecutor() as pool:
        guesses = list(pool.map(lambda winner: convtune.select(winner["problem"]).choice.params, winners))
    ratios = []
    for place, (winner, params) in enumerate(zip(winners, guesses, strict=True)):
        layer = [f"--workload={workload}", f"--layer={winner['layers'][0]}"]
        ratios.append(_guess_ms(layer, params, folder / f"{place}.sqlite") / winner["latency"])
    return {"time_ratio": statistics.geometric_mean(ratios), "worst_time_ratio": max(ratios)}


def measure(row: Row, folder: Path) -> Figures:
    measures = {"layer": _each_layer, "workload": _whole_workload, "guesses": _guesses}
    return measures[row["name"]](str(ROOT / row["workload"]), folder)
