"""Tuned CUDA kernels and whole models for Python. Only `conv2d`, `optimize` and the backend need PyTorch."""

import importlib
from typing import TYPE_CHECKING

from . import registration
from .engine import Engine, TensorSpec
from .errors import BadInput, Error, GpuUnusable, GuessWarning
from .native import Choice, Kernel, Store, select
from .report import LayerReport, OperatorReport, PartReport, Report, SizeReport

if TYPE_CHECKING:
    from .functional import conv2d
    from .optimizer import OptimizedFunction, OptimizedModule, optimize

__all__ = [
    "BadInput",
    "Choice",
    "Engine",
    "Error",
    "GpuUnusable",
    "GuessWarning",
    "Kernel",
    "LayerReport",
    "OperatorReport",
    "OptimizedFunction",
    "OptimizedModule",
    "PartReport",
    "Report",
    "SizeReport",
    "Store",
    "TensorSpec",
    "conv2d",
    "optimize",
    "select",
]

_NEEDING_TORCH = {"conv2d": "functional"} | dict.fromkeys(
    ("optimize", "OptimizedFunction", "OptimizedModule"), "optimizer"
)

registration.register()


def __getattr__(name: str) -> object:
    if name not in _NEEDING_TORCH:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f"{__name__}.{_NEEDING_TORCH[name]}"), name)
    return globals()[name]
