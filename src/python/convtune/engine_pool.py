"""The engines that one optimized module has compiled. A graph that is traced again finds its engines here."""

import math
import re
import warnings
import weakref
from collections.abc import Callable, Container, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import torch

from . import gpu
from .errors import BadInput, Error, GpuUnusable, Interrupted
from .onnx_models import OnnxModel
from .part_engines import PartEngine
from .rehearsal import copies_of, memory_of
from .translation import node_named

# Rounding moves a deep network's outputs by a few percent, and a wrong translation by about their own size.
_LARGEST_DISTANCE, _LARGEST_BF16_DISTANCE = 0.25, 0.5


@dataclass
class Outcome:
    """Of compiling one model. Saved modules hold these fields."""

    bare_engine: bytes | None = None
    kernels: list[dict[str, Any]] = field(default_factory=list)
    refusal: str | None = None  # why PyTorch keeps the part
    refused_nodes: dict[str, str] = field(default_factory=dict)  # with the reasons, if the rest may still compile
    latency_ms: float | None = None
    pytorch_latency_ms: float | None = None


def _outcome_of(error: Error, node_names: Container[str]) -> Outcome:
    """Raises the error again unless it is about the model."""
    message = str(error).removeprefix("compiling failed: ")
    refused = {}
    for line in message.splitlines() if isinstance(error, BadInput) else ():
        for name in map(node_named, re.findall(r"'([^']*)'", line)):
            if name in node_names:
                refused[name] = line.rpartition(f"{name}'")[2].strip(" ):") or line.strip()
    if isinstance(error, GpuUnusable | Interrupted) or not str(error).startswith("compiling failed"):
        raise error
    if isinstance(error, BadInput) and not refused and not re.search(r"part\.onnx|\bnode '", message):
        raise error
    if not refused:
        warnings.warn(f"convtune: PyTorch keeps a part of the model, since {message}", stacklevel=1)
    return Outcome(refusal=" ".join(message.split()), refused_nodes=refused)


def _differs(ours: torch.Tensor, theirs: torch.Tensor, limit: float) -> bool:
    if not theirs.is_floating_point():
        return False  # rounding may move any number of them to a neighbour
    finite = theirs.isfinite()
    got, wanted = (torch.where(finite, each, 0).double() for each in (ours, theirs))
    return not float(torch.dist(got, wanted)) <= limit * float(wanted.norm()) + 1e-4 * math.sqrt(wanted.numel())


class EnginePool:
    def __init__(self, db: str | None, saved: dict[str, dict[str, Any]] | None = None) -> None:
        self.db = db
        self.outcomes = {digest: Outcome(**fields) for digest, fields in (saved or {}).items()}
        self._loaded: weakref.WeakValueDictionary[object, PartEngine] = weakref.WeakValueDictionary()
        self._held: weakref.WeakValueDictionary[object, torch.Tensor] = weakref.WeakValueDictionary()

    def saved(self) -> dict[str, dict[str, Any]]:
        return {digest: asdict(outcome) for digest, outcome in self.outcomes.items()}

    def keep_only(self, digests: Container[str]) -> None:
        self.outcomes = {digest: outcome for digest, outcome in self.outcomes.items() if digest in digests}

    def held(self, name: str, value: torch.Tensor) -> torch.Tensor:
        """A copy for PyTorch's operators, at the address that earlier graphs had it at."""
        key = (name, value.shape, value.stride(), value.dtype, value.device)
        if (tensor := self._held.get(key)) is None:
            tensor = self._held[key] = copies_of([value])[0]
        memory_of(tensor).copy_(memory_of(value))
        return tensor

    def known_engine(self, digest: str, device: torch.device) -> PartEngine | None:
        """Its weights are zeros, or those of an earlier graph."""
        engine, outcome = self._loaded.get((digest, device)), self.outcomes.get(digest)
        if engine is None and outcome and outcome.bare_engine and not outcome.refusal:
            try:
                engine = self._loaded[digest, device] = PartEngine(outcome.bare_engine, device)
            except GpuUnusable:  # it is for another architecture
                del self.outcomes[digest]
        return engine if outcome and not outcome.refusal else None

    def compile(
        self,
        digest: str,
        model: OnnxModel,
        sample: Sequence[torch.Tensor],
        flags: Sequence[str],
        node_names: Container[str],
    ) -> PartEngine | None:
        device = sample[0].device
        try:
            engine, kernels = PartEngine.compiled(
                model, sample, [*([f"--db={self.db}"] if self.db else []), *flags], device
            )
        except Error as error:
            self.outcomes[digest] = _outcome_of(error, node_names)
            return None
        if [spec.shape for spec in engine.outputs] != model.output_shapes:
            self.outcomes[digest] = Outcome(refusal="its translation gives other shapes, which is a fault in convtune")
            return None
        self.outcomes[digest] = Outcome(engine.recipe.bare_engine(), kernels)
        self._loaded[digest, device] = engine
        return engine

    def judge(
        self,
        digest: str,
        ours: Callable[[], list[torch.Tensor]],
        theirs: Callable[[], list[torch.Tensor]],
        times_guesses: bool,
    ) -> list[torch.Tensor]:
        """Holds a new engine to PyTorch, whose outputs it returns. `compile` has held it only to the translation."""
        outcome, wanted = self.outcomes[digest], theirs()
        has_bf16 = any("bf16" in kernel["problem"] for kernel in outcome.kernels)
        limit = _LARGEST_BF16_DISTANCE if has_bf16 else _LARGEST_DISTANCE
        if any(_differs(*pair, limit) for pair in zip(ours(), wanted, strict=True)):
            outcome.refusal = "its engine's results are far from PyTorch's on the example"
            warnings.warn(f"convtune: PyTorch keeps a part of the model, since {outcome.refusal}", stacklevel=1)
        elif times_guesses or all(kernel["latency"] is not None for kernel in outcome.kernels):
            outcome.latency_ms, outcome.pytorch_latency_ms = gpu.time_calls([ours, theirs], wanted[0].device)
            outcome.refusal = "which is faster" if outcome.pytorch_latency_ms < outcome.latency_ms else None
        if outcome.refusal:
            outcome.bare_engine = None
        return wanted
