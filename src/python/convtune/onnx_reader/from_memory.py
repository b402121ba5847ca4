"""The script that the convtune program gives to `python3 -c`. This package's modules arrive as JSON on stdin."""

import importlib
import importlib.abc
import importlib.machinery
import json
import sys
from collections.abc import Sequence
from types import ModuleType

PACKAGE = "convtune_onnx_reader"
NO_LIBRARY = 3
OLDEST_PYTHON = (3, 10)


class Sources(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def __init__(self, by_file: "dict[str, str]") -> None:
        self.by_module = {f"{PACKAGE}.{name}": text for name, text in by_file.items()}
        self.by_module[PACKAGE] = by_file["__init__"]

    def find_spec(
        self, name: str, path: "Sequence[str] | None", target: "ModuleType | None" = None
    ) -> "importlib.machinery.ModuleSpec | None":
        if name not in self.by_module:
            return None
        return importlib.machinery.ModuleSpec(name, self, is_package=name == PACKAGE)

    def exec_module(self, module: ModuleType) -> None:
        exec(compile(self.by_module[module.__name__], module.__name__, "exec"), module.__dict__)


def obstacle() -> str:
    if sys.version_info < OLDEST_PYTHON:
        return f"reading ONNX needs Python 3.10 or later, and {sys.executable} is older. Put a newer one first on PATH."
    try:
        importlib.import_module("onnx.inliner")
    except ImportError as error:
        return (
            f"reading ONNX needs the Python package onnx, 1.16 or later, for {sys.executable} "
            f"({' '.join(str(error).split())}). Run: python3 -m pip install --upgrade onnx"
        )
    return ""


if __name__ == "__main__":
    if message := obstacle():
        print(message, file=sys.stderr)
        sys.exit(NO_LIBRARY)
    sys.meta_path.insert(0, Sources(json.load(sys.stdin.buffer)))
    sys.exit(importlib.import_module(f"{PACKAGE}.report").main(sys.argv[1:]))
