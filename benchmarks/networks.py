"""Makes a suite's model, with random weights in which every layer matters."""

import importlib
from collections.abc import Sequence

import torch
from torch import nn

from .architectures import ARCHITECTURES
from .operators import OPERATORS
from .parts import Row

_LAYOUTS = {4: torch.channels_last, 5: torch.channels_last_3d}


def shape_of(row: Row) -> list[int]:
    return [int(size) for size in row["input"].split("x")]


def _create(source: str) -> nn.Module:
    library, _, name = source.partition(":")
    model: nn.Module
    if library == "timm":
        model = importlib.import_module("timm").create_model(name)
    elif library == "torchvision":
        model = importlib.import_module("torchvision.models").get_model(name, weights=None)
    else:
        model = (ARCHITECTURES | OPERATORS)[source]()
    return model


@torch.no_grad()
def network(source: str, shape: Sequence[int], device: str, seed: int = 0) -> nn.Module:
    """In f32. No norm is an identity, no branch is scaled to nothing, and batch norms have measured statistics."""
    torch.manual_seed(seed)
    model = _create(source).to(device).eval()
    for name, parameter in model.named_parameters():
        if name.endswith(("layer_scale", "gamma", ".scale")):
            parameter.uniform_(0.2, 0.5)
        elif parameter.dim() > 1 and not parameter.any():
            parameter.normal_(0, 0.02)
    for name, module in model.named_modules():
        if isinstance(module, nn.BatchNorm2d | nn.GroupNorm | nn.LayerNorm):
            module.weight.uniform_(0.5, 1)
            module.bias.normal_(0.5, 0.2)
        # Squeeze-and-excite sees means of noise, which hardly vary. Dividing by that spread would magnify rounding.
        if isinstance(module, nn.BatchNorm2d) and ".se." not in name:
            module.train().momentum = 1.0
    model(torch.randn(4, *shape[1:], device=device))
    return model.eval()


def channels_last(x: torch.Tensor) -> torch.Tensor:
    return x.contiguous(memory_format=_LAYOUTS.get(x.dim(), torch.contiguous_format))


def with_channels_last(model: nn.Module, rank: int) -> nn.Module:
    """Converts the parameters of the input's rank. Module.to would also try a 3D network's 4D ones, and fail."""
    for parameter in model.parameters():
        if parameter.dim() == rank and rank in _LAYOUTS:
            parameter.data = parameter.data.to(memory_format=_LAYOUTS[rank])
    return model
