"""Fills the marked places of the performance page, and draws its charts, from the stored results."""

import functools
from pathlib import Path

from . import charts, tables
from .parts import PARTS, CommandPart, LayerPart, ModelPart, Part, Row
from .results import Results


def _blocks(results: Results) -> dict[str, str]:
    """What goes between <!-- NAME:begin --> and <!-- NAME:end -->, by name."""
    blocks, listed = {}, []
    networks = {"network": "title", "input": "input"}
    for part in PARTS.values():
        table = functools.partial(tables.figures, part, results)
        match part:
            case ModelPart(name="pytorch"):
                blocks[part.name] = tables.measures(part, results, "ResNet-50", tables.PYTORCH_FIGURES)
            case ModelPart(name="operators"):
                blocks[part.name] = table({"operator": "title", "input": "input"}, tables.OPERATOR_COLUMNS)
            case ModelPart(name="quantised"):
                blocks[part.name] = table(networks, tables.QUANTISED_COLUMNS)
            case ModelPart(name="trained"):
                blocks[part.name] = table({"type": "title", "beside": "beside"}, tables.TRAINED_COLUMNS)
            case ModelPart(name="ranges"):
                blocks[part.name] = table(networks, tables.RANGE_COLUMNS)
            case ModelPart():
                blocks[part.name] = table(networks, tables.NETWORK_COLUMNS)
            case CommandPart(name="search"):
                blocks[part.name] = tables.measures(part, results, "task", tables.SEARCH_FIGURES)
            case CommandPart():
                blocks[part.name] = table({"problem": "title"}, tables.LAYER_COLUMNS)
            case LayerPart(dependent_launch=False):
                blocks[part.name] = tables.layer_summary([part], results)
            case LayerPart():
                listed.append(part)
    return blocks | {"summary": tables.layer_summary(listed, results), "layers": tables.layers(listed, results)}


def _charted(part: Part, results: Results) -> list[Row]:
    """The rows of the GPU with the most speed-ups; of two with as many, the one that was added later."""
    measured = [rows for rows in tables.by_gpu(part, results).values() if tables.speedups_of(rows)]
    return max(reversed(measured), key=lambda rows: len(tables.speedups_of(rows)), default=[])


def _charts(results: Results) -> dict[str, str]:
    pictures = {}
    if rows := _charted(PARTS["networks"], results):
        pictures["networks.svg"] = charts.chart(
            "torch.compile", {"Whole networks in f16": rows}, lambda row: f"{row['title']}, {row['input']}"
        )
    if rows := _charted(PARTS["layers"], results):
        suites = tables.grouped(rows, lambda row: row["suite"])
        panels = {suite: layers for suite, layers in suites.items() if tables.speedups_of(layers)}
        pictures["speedup.svg"] = charts.chart("cuDNN", panels, tables.short_name)
    return pictures


def render(page: Path, results: Results) -> str:
    text = page.read_text(encoding="utf-8")
    try:
        blocks = _blocks(results)
    except ValueError as error:
        raise ValueError(f"cannot read the results in {results.folder}: {error}") from error
    for name, block in blocks.items():
        begin, end = f"<!-- {name}:begin -->", f"<!-- {name}:end -->"
        before, _, rest = text.partition(begin)
        _, found, after = rest.partition(end)
        if not found:
            raise ValueError(f"{page} has no place for a table. Add the lines {begin} and {end}.")
        text = f"{before}{begin}\n\n{block}\n\n{end}{after}"
    return text


def rewrite(page: Path, results: Results) -> None:
    for name, text in ({page.name: render(page, results)} | _charts(results)).items():
        page.with_name(name).write_text(text, encoding="utf-8")
