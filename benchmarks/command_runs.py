"""Measures the parts that need only convtune's own commands, one row after another."""

import shlex
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from . import program, searches
from .parts import CommandPart, Row
from .results import Figures, failure


def _benched(flags: str, db: Path) -> dict[str, Any]:
    problem = [*shlex.split(flags), f"--db={db}"]
    program.convtune("search", *problem, "--no-shipped")
    (layer,) = program.printed("bench", *problem)["layers"]
    return dict(layer)


def beside_a_library(row: Row, db: Path) -> Figures:
    """The library computes the row's `baseline` problem, if it has one."""
    ours = _benched(row["flags"], db)
    peer_ms = (_benched(row["baseline"], db) if "baseline" in row else ours)["peer_latency"]
    figures: Figures = {"us": ours["latency"] * 1e3}
    if peer_ms is not None:
        figures |= {"baseline_us": peer_ms * 1e3, "speedup": peer_ms / ours["latency"]}
    return figures


def measure(part: CommandPart, rows: list[Row], db: Path) -> Iterator[tuple[str, Figures]]:
    for row in rows:
        try:
            with tempfile.TemporaryDirectory() as folder:
                figures = searches.measure(row, Path(folder)) if part.name == "search" else beside_a_library(row, db)
        except Exception as error:
            figures = failure(error)
        yield row["name"], figures
