"""What `optimize` did with each part of a model."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from .native import Problem


def _microseconds(milliseconds: float) -> str:
    return f"{1000 * milliseconds:.1f} us"


@dataclass(frozen=True)
class LayerReport:
    """A convolution, a matrix product, an attention or a pool."""

    name: str
    in_convtune: bool
    reason: str  # where its kernel came from, or why PyTorch runs it
    problem: Problem | str | None = None
    guess: bool = False
    params: str | None = None
    latency_ms: float | None = None  # as its kernel was tuned

    @staticmethod
    def of(name: str, refusal: str | None, kernel: Mapping[str, Any] | None) -> "LayerReport":
        if refusal or kernel is None:
            return LayerReport(name, not refusal, refusal or "as part of an engine")
        is_guess = kernel["latency"] is None
        origin = f"{'a guessed' if is_guess else 'a tuned'} {kernel['family']} kernel"
        return LayerReport(name, True, origin, kernel["problem"], is_guess, kernel["params"], kernel["latency"])

    def __str__(self) -> str:
        time = f" ({_microseconds(self.latency_ms)})" if self.latency_ms else ""
        return f"{self.name}: {'convtune' if self.in_convtune else 'PyTorch'}, {self.reason}{time}"


@dataclass(frozen=True)
class PartReport:
    """Operators that one engine computes, or would have."""

    first: str
    last: str
    operators: int
    kernels: int
    refusal: str | None  # why PyTorch runs it
    latency_ms: float | None = field(compare=False)  # this and the next were timed side by side
    pytorch_latency_ms: float | None = field(compare=False)

    def __str__(self) -> str:
        place = f"PyTorch, {self.refusal}" if self.refusal else f"an engine of {self.kernels} kernels"
        times = ""
        if self.latency_ms and self.pytorch_latency_ms:
            times = f" ({_microseconds(self.latency_ms)}; PyTorch {_microseconds(self.pytorch_latency_ms)})"
        return f"{self.first} to {self.last}, {self.operators} operators: {place}{times}"


@dataclass(frozen=True)
class OperatorReport:
    """An operator that PyTorch runs between engines."""

    name: str
    operator: str
    reason: str
    latency_ms: float | None = field(compare=False)

    def __str__(self) -> str:
        time = f" ({_microseconds(self.latency_ms)})" if self.latency_ms else ""
        return f"{self.name}: PyTorch runs {self.operator}, since {self.reason}{time}"


@dataclass(frozen=True)
class SizeReport:
    """Input sizes other than the example's, for which engines are kept."""

    inputs: str
    layers: list[LayerReport]
    parts: list[PartReport]
    seconds: float = field(compare=False)  # of tracing and compiling

    def __str__(self) -> str:
        return f"For {self.inputs}, {_layer_count(self.layers)} (ready in {self.seconds:.1f} s)."


def _layer_count(layers: list[LayerReport]) -> str:
    taken, guesses = sum(layer.in_convtune for layer in layers), sum(layer.guess for layer in layers)
    untuned = f", {guesses} of them untuned guesses" if guesses else ""
    return f"convtune runs {taken} of {len(layers)} layers{untuned}"


@dataclass
class Report:
    layers: list[LayerReport]
    other_operations: dict[str, int]  # how often each of `operators` occurs
    other_inputs: list[str] = field(default_factory=list)  # that the original model has run since
    parts: list[PartReport] = field(default_factory=list)
    operators: list[OperatorReport] = field(default_factory=list)
    other_sizes: list[SizeReport] = field(default_factory=list)

    def summary(self) -> str:
        lines = [f"{_layer_count(self.layers)}.", *map(str, self.parts)]
        for name, count in self.other_operations.items():
            alike = [each for each in self.operators if each.operator == name]
            cost = _microseconds(sum(each.latency_ms or 0 for each in alike))
            lines.append(f"PyTorch also runs {count} {name} ({cost}), such as {alike[0].name}: {alike[0].reason}.")
        lines += map(str, self.other_sizes)
        return "\n".join(lines + [f"PyTorch ran the whole model for {inputs}." for inputs in self.other_inputs])

    def __str__(self) -> str:
        return "\n".join([*map(str, self.layers), *map(str, self.operators), self.summary()])
