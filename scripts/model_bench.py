"""How the processes of measure_models.py share one GPU, and how they time."""

import contextlib
import fcntl
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any
from unittest import mock

import torch

import convtune
from convtune import gpu, tuning

Function = Callable[[], object]


class Bench:
    """One measurement's process. All prepare side by side, take turns to tune, and at the end time one by one."""

    def __init__(self, name: str, folder: Path, db: str, flags: Sequence[str], tunes: bool) -> None:
        self.tunes = tunes
        self.name, self.folder, self.db, self.flags, self._began = name, folder, db, flags, time.perf_counter()

    def say(self, text: str) -> None:
        print(f"{time.perf_counter() - self._began:5.0f} s  {self.name}: {text}", flush=True)

    @contextlib.contextmanager
    def at_work(self) -> Iterator[None]:
        """Meanwhile the parts of convtune that time the GPU take turns with those of the other processes."""
        in_turn = self.turn()
        with (
            (self.folder / "work.lock").open("w") as self._work_lock,
            mock.patch.object(tuning, "run", in_turn(tuning.run)),
            mock.patch.multiple(gpu, time_calls=in_turn(gpu.time_calls), time_in_turn=in_turn(gpu.time_in_turn)),
        ):
            fcntl.flock(self._work_lock, fcntl.LOCK_SH)
            yield

    @contextlib.contextmanager
    def turn(self) -> Iterator[None]:
        torch.cuda.synchronize()
        with (self.folder / "turn.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def have_machine_alone(self) -> None:
        """Waits until every other process has ended or waits here too. They then wait for this one's end."""
        torch.cuda.synchronize()
        fcntl.flock(self._work_lock, fcntl.LOCK_UN)
        fcntl.flock(self._work_lock, fcntl.LOCK_EX)

    def optimize(self, model: Callable[..., Any], *args: object, **kwargs: object) -> Any:  # noqa: ANN401
        fast = convtune.optimize(
            model, args, self.db, self.tunes, example_kwargs=kwargs, search_flags=self.flags, verbose=False
        )
        self.say(fast.report.summary())
        return fast


def is_all_engines(fast: Any) -> bool:  # noqa: ANN401
    report = fast.report
    return not (any(part.refusal for part in report.parts) or report.operators or report.other_inputs)


def compile_now(function: Function) -> None:
    """Makes the first call on another thread, so that the choices that cuDNN makes on a busy GPU end with it."""
    with ThreadPoolExecutor(1) as thread:
        thread.submit(torch.no_grad()(function)).result()


def in_graph(function: Function) -> Function:
    function(), function()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        function()
    return graph.replay


def microseconds(functions: Sequence[Function], calls: int, *, waits: bool = False) -> list[float]:
    """For each function, the median of rounds in which they take turns. With `waits`, each call is waited for."""
    rounds: list[list[float]] = [[] for _ in functions]
    for _ in range(7):
        for function, times in zip(functions, rounds, strict=True):
            function()
            torch.cuda.synchronize()
            start = time.perf_counter()
            for _ in range(calls):
                function()
                if waits:
                    torch.cuda.synchronize()
            torch.cuda.synchronize()
            times.append(1e6 * (time.perf_counter() - start) / calls)
    return [statistics.median(times) for times in rounds]
