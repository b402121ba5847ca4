"""What `optimize` did with each layer."""

from dataclasses import dataclass, field

from .native import Problem


@dataclass(frozen=True)
class LayerReport:
    name: str
    in_convtune: bool
    reason: str  # where its kernel came from, or why PyTorch runs it
    problem: Problem | None = None
    guess: bool = False
    params: str | None = None
    latency_ms: float | None = None  # this and the next were timed side by side
    pytorch_latency_ms: float | None = None

    def __str__(self) -> str:
        times = ""
        if self.latency_ms and self.pytorch_latency_ms:
            times = f" ({1000 * self.latency_ms:.1f} us; PyTorch {1000 * self.pytorch_latency_ms:.1f} us)"
        return f"{self.name}: {'convtune' if self.in_convtune else 'PyTorch'}, {self.reason}{times}"


@dataclass
class Report:
    layers: list[LayerReport]  # convolutions, linear layers and pools
    other_operations: dict[str, int]  # what else runs in PyTorch, and how often
    other_inputs: list[str] = field(default_factory=list)  # that the original model has run since

    def summary(self) -> str:
        taken = sum(layer.in_convtune for layer in self.layers)
        guesses = sum(layer.guess for layer in self.layers)
        untuned = f", {guesses} of them untuned guesses" if guesses else ""
        lines = [f"convtune runs {taken} of {len(self.layers)} layers{untuned}."]
        lines += [str(layer) for layer in self.layers if not layer.in_convtune]
        if self.other_operations:
            lines.append("PyTorch also runs: " + ", ".join(f"{n} {name}" for name, n in self.other_operations.items()))
        return "\n".join(lines + [f"PyTorch ran the whole model for {inputs}." for inputs in self.other_inputs])

    def __str__(self) -> str:
        return "\n".join([*(str(layer) for layer in self.layers if layer.in_convtune), self.summary()])
