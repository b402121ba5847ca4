"""Memory-bound operators, each as a model of its own."""

from collections.abc import Callable

from torch import Tensor, nn


class _Function(nn.Module):
    def __init__(self, function: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.function = function

    def forward(self, x: Tensor) -> Tensor:
        return self.function(x)


OPERATORS: dict[str, Callable[[], nn.Module]] = {
    "elementwise": lambda: _Function(lambda x: x * x.sigmoid() + 1),
    "transpose": lambda: _Function(lambda x: x.t().contiguous()),
    "row_mean": lambda: _Function(lambda x: x.mean(1)),
    "column_mean": lambda: _Function(lambda x: x.mean(0)),
    "layer_norm": lambda: nn.LayerNorm(768),
    "softmax": lambda: nn.Softmax(-1),
    "group_norm": lambda: nn.GroupNorm(32, 128),
    "max_pool": lambda: nn.MaxPool2d(3, 2, 1),
}
