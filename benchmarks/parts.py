"""What can be measured: the parts, and the rows of each."""

import csv
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from . import ROOT

Row = dict[str, str]


def read_suite(name: str) -> list[Row]:
    """A suite of this folder, or else one of convtune's built-in workloads."""
    path = ROOT / f"benchmarks/suites/{name}.csv"
    with (path if path.exists() else ROOT / f"configs/workloads/{name}.csv").open(encoding="utf-8") as file:
        return [{key: value for key, value in row.items() if value} for row in csv.DictReader(file)]


@dataclass(frozen=True)
class ModelPart:
    name: str
    about: str
    suite: str
    packages: tuple[str, ...]
    times_compiling: bool = True  # with the shared database, so that its trials can shorten that time

    def rows(self) -> list[Row]:
        return read_suite(self.suite)


@dataclass(frozen=True)
class CommandPart:
    """Measured by convtune's own commands."""

    name: str
    about: str
    packages: tuple[str, ...] = ()

    def rows(self) -> list[Row]:
        """A problem's title is its flags."""
        return [row if "title" in row else {"title": f"`{row['flags']}`", **row} for row in read_suite(self.name)]


@dataclass(frozen=True)
class LayerPart:
    name: str
    about: str
    suites: tuple[str, ...] = ("resnet50_b128",)
    op: str = "fprop"
    plain: bool = False
    family: str | None = None
    dependent_launch: bool = True
    packages: tuple[str, ...] = ("cupy",)

    def rows(self) -> list[Row]:
        """They are named SUITE/LAYER."""
        return [
            {"op": self.op, **row, "suite": suite, "name": f"{suite}/{row['name']}"}
            for suite in self.suites
            for row in read_suite(suite)
        ]


@dataclass(frozen=True)
class Effort:
    """Where trials are kept, and how long models are tuned. Single layers always get a default search."""

    db: Path
    tunes: bool = True
    time_limit: float | None = None


Part = ModelPart | LayerPart | CommandPart

_ONNX = ("onnx", "onnxscript")
_CONVOLUTIONS = ("resnet50_b128", "resnet50_b1", "diffusion", "irregular")
_ALL: list[Part] = [
    ModelPart("networks", "Eleven networks from ONNX, beside torch.compile", "networks", ("torchvision", *_ONNX)),
    ModelPart("networks-pytorch", "The same networks through convtune.optimize", "networks", ("torchvision",)),
    ModelPart("classifiers", "Ten more networks through convtune.optimize", "classifiers", ("torchvision", "timm")),
    ModelPart("stable-diffusion", "Its UNet and its decoder, in a pipeline", "stable_diffusion", ("diffusers",)),
    ModelPart("pytorch", "ResNet-50: the cost of a call, new weights, and training", "pytorch", ("torchvision",)),
    ModelPart(
        "quantised",
        "Three networks in 8 bits",
        "quantised",
        ("torchvision", "onnx", "onnxruntime"),
        times_compiling=False,
    ),
    ModelPart(
        "trained",
        "The accuracy of a pretrained ResNet-50",
        "trained",
        ("timm", "onnx", "onnxruntime"),
        times_compiling=False,
    ),
    ModelPart(
        "ranges",
        "Four networks for a range of sizes, beside fixed ones",
        "ranges",
        ("torchvision", *_ONNX),
        times_compiling=False,
    ),
    ModelPart("operators", "Memory-bound operators, beside a copy", "operators", _ONNX, times_compiling=False),
    LayerPart("layers", "Four suites of convolutions, beside cuDNN", _CONVOLUTIONS),
    LayerPart("plain", "ResNet-50's layers, with only kernels that need no launcher", plain=True),
    LayerPart("mma", "ResNet-50's layers, with only the mma family", family="mma"),
    LayerPart("dgrad", "ResNet-50's gradients for the inputs", op="dgrad"),
    LayerPart("wgrad", "ResNet-50's gradients for the weights", op="wgrad"),
    LayerPart("gemm", "Matrix products, beside cuBLAS", ("gemm",)),
    LayerPart("not-fitted", "Layers that the cost models were not fitted to", ("other_networks",)),
    LayerPart("no-dependent-launch", "The four suites without dependent launch", _CONVOLUTIONS, dependent_launch=False),
    CommandPart("types", "Other types, layouts and operations, beside cuDNN"),
    CommandPart("packed", "Weights of 4 and 2 bits, beside cuBLASLt in f16"),
    CommandPart("search", "The time and memory of searches, and how good guesses are", ("psutil",)),
]
PARTS = {part.name: part for part in _ALL}


def _matches(row: Row, pattern: str) -> bool:
    return any(fnmatchcase(name, pattern) for name in (row["name"], *row["name"].split("/")))


def select(names: Sequence[str], only: Sequence[str]) -> dict[Part, list[Row]]:
    """The rows of those parts, or of all parts, that match any pattern of `only`."""
    if unknown := [name for name in names if name not in PARTS]:
        raise ValueError(f"there is no part '{unknown[0]}'. The parts are {', '.join(PARTS)}.")
    chosen = {PARTS[name]: PARTS[name].rows() for name in names or PARTS}
    for pattern in only:
        if not any(_matches(row, pattern) for rows in chosen.values() for row in rows):
            raise ValueError(f"--only '{pattern}' matches no row of these parts. --list shows their rows.")
    chosen = {
        part: [row for row in rows if any(_matches(row, pattern) for pattern in only or ["*"])]
        for part, rows in chosen.items()
    }
    return {part: rows for part, rows in chosen.items() if rows}
