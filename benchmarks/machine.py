"""Checks that this machine can measure, and says what it measures with."""

import importlib.util
import shutil
import subprocess
from collections.abc import Collection

from convtune import Error, locations

from . import ROOT
from .parts import LayerPart, Part, Row


class UnusableError(Exception):
    """The GPU, a program or a package is missing."""


def _require_package(name: str) -> None:
    if importlib.util.find_spec(name) is None:
        raise UnusableError(f"these benchmarks need the Python package {name}. Install it, or choose other parts.")


def describe(parts: Collection[Part]) -> Row:
    """Fails before anything is measured, so that a missing package cannot replace stored figures by failures."""
    _require_package("torch")
    import torch

    if not torch.cuda.is_available():
        raise UnusableError("measuring needs an NVIDIA GPU, and PyTorch finds none. --page-only works without one.")
    for part in parts:
        for package in part.packages:
            _require_package(package)
        if isinstance(part, LayerPart) and not shutil.which("nvcc"):
            raise UnusableError(f"the part '{part.name}' builds kernels with nvcc. Put the CUDA Toolkit's bin on PATH.")
    try:
        subprocess.run([locations.program(), "--version"], check=True, capture_output=True)
    except (Error, OSError, subprocess.CalledProcessError) as error:
        raise UnusableError(f"cannot run convtune: {error}") from error
    major, minor = divmod((torch.backends.cudnn.version() or 0) // 100, 100)
    libraries = f"CUDA {torch.version.cuda}, cuDNN {major}.{minor}, PyTorch {torch.__version__.partition('+')[0]}"
    return {"gpu": torch.cuda.get_device_name(), "libraries": libraries}


def commit() -> str:
    """The checkout's commit, with -dirty if the compiler's sources differ from it."""

    def git(*words: str) -> str:
        return subprocess.run(["git", *words], cwd=ROOT, check=True, capture_output=True, text=True).stdout.strip()

    try:
        is_dirty = bool(git("status", "--porcelain", "src", "templates", "configs"))
        return git("rev-parse", "--short", "HEAD") + "-dirty" * is_dirty
    except (OSError, subprocess.CalledProcessError) as error:
        raise ValueError("git cannot tell which commit is being measured. Name it with --commit.") from error
