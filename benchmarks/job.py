"""One model's measurement, in a process that shares the GPU with others."""

import contextlib
import copy
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import nn

import convtune

from . import program
from .parts import Effort


@dataclass
class Job:
    effort: Effort
    folder: Path
    processes: int
    all_ready: threading.Barrier
    gpu: contextlib.AbstractContextManager[object]
    is_ready: bool = False

    def ready(self) -> None:
        """Waits until every process has finished its preparations, or has failed in them."""
        if not self.is_ready:
            self.is_ready = True
            self.all_ready.wait()

    @contextlib.contextmanager
    def alone(self) -> Iterator[None]:
        """Meanwhile the other processes only wait, so tuning and timing are not disturbed."""
        torch.cuda.synchronize()
        torch.cuda.empty_cache()
        self.ready()
        with self.gpu:
            yield

    @property
    def flags(self) -> list[str]:
        limit = [f"--time-limit={self.effort.time_limit}"] if self.effort.time_limit else []
        return [f"--idle-processes={self.processes}", *limit]

    @property
    def options(self) -> dict[str, Any]:
        """For `optimize` and the torch.compile backend, which refuse to only read a database that is absent."""
        db = str(self.effort.db) if self.effort.tunes or self.effort.db.exists() else None
        return {"db": db, "tune": self.effort.tunes, "search_flags": self.flags}

    @property
    def model_path(self) -> Path:
        return self.folder / "model.onnx"

    def optimize(self, model: Callable[..., object], *args: object, **kwargs: object) -> Any:  # noqa: ANN401
        return convtune.optimize(model, args, example_kwargs=kwargs, verbose=False, **self.options)

    def export(self, model: nn.Module, x: torch.Tensor) -> None:
        in_c_order = copy.deepcopy(model).to(memory_format=torch.contiguous_format)  # type: ignore[call-overload]
        torch.onnx.export(in_c_order, (x,), str(self.model_path), verbose=False)

    def compile_export(self, *more_flags: str) -> convtune.Engine:
        engine = self.folder / "model.engine"
        flags = [f"--db={self.effort.db}", *self.flags, *["--no-tune"] * (not self.effort.tunes)]
        program.convtune("compile", self.model_path, *flags, *more_flags, "-o", engine, timeout=None)
        return convtune.Engine(engine)
