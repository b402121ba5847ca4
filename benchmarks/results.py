"""Keeps each part's results in a CSV file, with one line for each row and GPU."""

import csv
from collections.abc import Mapping
from pathlib import Path

from .parts import Part, Row

# What a measurement found. A wrong or missing result has the reason under "failure".
Figures = dict[str, float | str]

_SOURCE = ("gpu", "commit", "libraries", "note")


def failure(error: Exception) -> Figures:
    return {"failure": " ".join(f"{type(error).__name__}: {error}".split())[:400]}


def as_text(figures: Mapping[str, float | str]) -> Row:
    return {key: value if isinstance(value, str) else f"{value:.5g}" for key, value in figures.items()}


class Results:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def path(self, part: Part) -> Path:
        return self.folder / f"{part.name}.csv"

    def read(self, part: Part) -> list[Row]:
        """Empty cells are left out."""
        if not (path := self.path(part)).exists():
            return []
        with path.open(encoding="utf-8", newline="") as file:
            rows = [{key: value for key, value in row.items() if value} for row in csv.DictReader(file)]
        if not all({"name", "gpu", "commit"} <= row.keys() and None not in row for row in rows):
            raise ValueError(f"{path} is damaged: each line needs a name, a gpu and a commit, and no extra cells")
        return rows

    def store(self, part: Part, new: Row) -> None:
        """Replaces that GPU's row of this name."""
        old = self.read(part)
        gpus = list(dict.fromkeys(row["gpu"] for row in [*old, new]))
        places = {row["name"]: place for place, row in enumerate(part.rows())}
        rows = [row for row in old if (row["gpu"], row["name"]) != (new["gpu"], new["name"])] + [new]
        rows.sort(key=lambda row: (gpus.index(row["gpu"]), places.get(row["name"], len(places))))
        figures = sorted({key for row in rows for key in row} - {"name", *_SOURCE})

        # A run that is cut off here leaves the old file whole.
        self.folder.mkdir(parents=True, exist_ok=True)
        draft = self.path(part).with_suffix(".tmp")
        with draft.open("w", encoding="utf-8", newline="") as file:
            writer = csv.DictWriter(file, ["name", *figures, *_SOURCE], lineterminator="\n")
            writer.writeheader()
            writer.writerows(rows)
        draft.replace(self.path(part))
