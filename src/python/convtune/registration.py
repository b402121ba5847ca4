"""Makes torch.compile(backend="convtune") work where the package is only on PYTHONPATH, and so has no entry point."""

import importlib
import importlib.metadata
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

_FILES = {
    "METADATA": "Name: convtune-backend\nVersion: 0\n",
    "entry_points.txt": f"[torch_dynamo_backends]\nconvtune = {__name__}:backend\n",
}


def backend(*args: Any, **kwargs: Any) -> Any:  # noqa: ANN401
    """PyTorch is imported only when it is called."""
    return importlib.import_module(f"{__package__}.backend").compile_graph(*args, **kwargs)


class _EntryPoint(importlib.metadata.Distribution):
    def read_text(self, filename: str) -> str | None:
        return _FILES.get(filename)

    def locate_file(self, path: Any) -> Any:  # noqa: ANN401
        return Path(__file__).parent / path


class _Finder(importlib.metadata.DistributionFinder):
    def find_spec(self, *_module: object) -> None:
        return None

    def find_distributions(self, context: Any = None) -> Iterable[importlib.metadata.Distribution]:  # noqa: ANN401
        return [] if context and context.name else [_EntryPoint()]


def register() -> None:
    """torch.compile reads the entry points once. Importing it only for this would take a second or more."""
    registry = sys.modules.get("torch._dynamo.backends.registry")
    if registry is None and not any(Path(__file__).parents[1].glob("convtune-*.dist-info")):
        sys.meta_path.append(_Finder())
    elif registry and "convtune" not in registry._BACKENDS:  # it is there while PyTorch loads the entry point
        registry.register_backend(backend, name="convtune")
