#!/usr/bin/env python3
"""Write the per-layer tables of docs/performance.md, and the chart docs/speedup.svg, from measured results.

Each result file is JSON: {"gpu": NAME, "suites": {SUITE: {"layers": [LAYER, ...]}}}, where a layer has "name" and
either "error" or "us", "over_floor" and, if its peer ran it, "peer_us". Files that share a label are joined, and a
layer measured several times is shown by its run of median speed-up. The chart shows the first label.
"""

import argparse
import html
import json
import math
import statistics
import sys
from dataclasses import dataclass
from pathlib import Path

DOCS = Path(__file__).resolve().parent.parent / "docs"
BEGIN, END = "<!-- results:begin -->", "<!-- results:end -->"


@dataclass(frozen=True)
class Layer:
    name: str
    us: float | None  # None if it failed
    peer_us: float | None
    over_floor: float | None

    @property
    def speedup(self) -> float | None:
        return self.peer_us / self.us if self.us and self.peer_us else None


@dataclass(frozen=True)
class Suite:
    label: str
    gpu: str
    name: str
    layers: list[Layer]

    @property
    def speedups(self) -> list[float]:
        return [layer.speedup for layer in self.layers if layer.speedup]


def typical_run(runs: list[Layer]) -> Layer:
    """A failure in any run is shown; of an even number of runs, the less flattering middle one."""
    failures = [run for run in runs if run.us is None]
    return failures[0] if failures else sorted(runs, key=lambda run: run.speedup or 0)[(len(runs) - 1) // 2]


def read_suites(sources: list[str]) -> list[Suite]:
    runs: dict[tuple[str, str, str], dict[str, list[Layer]]] = {}
    for source in sources:
        label, _, path = source.rpartition("=")
        if not label:
            raise ValueError(f"'{source}' has no label; write it as LABEL=FILE")
        try:
            results = json.loads(Path(path).read_text(encoding="utf-8"))
            for name, suite in results["suites"].items():
                for row in suite["layers"]:
                    if "error" in row:
                        layer = Layer(row["name"], None, None, None)
                    else:
                        layer = Layer(row["name"], row["us"], row.get("peer_us"), row["over_floor"])
                    runs.setdefault((label, results["gpu"], name), {}).setdefault(layer.name, []).append(layer)
        except (KeyError, TypeError, AttributeError, json.JSONDecodeError) as error:
            raise ValueError(f"{path} does not hold timed results ({error!r}); see --help for the format") from error
    return [Suite(*key, [typical_run(timed) for timed in layers.values()]) for key, layers in runs.items()]


def cell(value: float | None, pattern: str) -> str:
    return "n/a" if value is None else pattern.format(value)


def table(header: list[str], rows: list[list[str]], text_columns: int) -> str:
    rule = ["---" if column < text_columns else "---:" for column in range(len(header))]
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, rule, *rows])


def summary_row(suite: Suite) -> list[str]:
    speedups = suite.speedups
    return [
        suite.label,
        suite.name,
        str(len(suite.layers)),
        cell(statistics.geometric_mean(speedups) if speedups else None, "{:.2f}x"),
        cell(min(speedups, default=None), "{:.2f}x"),
        str(sum(speedup < 1 for speedup in speedups)),
        str(sum(layer.us is None for layer in suite.layers)),
    ]


def layer_row(layer: Layer) -> list[str]:
    if layer.us is None:
        return [layer.name, "failed", "", "", ""]
    speedup = cell(layer.speedup, "{:.2f}x (loss)" if (layer.speedup or 1) < 1 else "{:.2f}x")
    return [layer.name, f"{layer.us:.1f}", cell(layer.peer_us, "{:.1f}"), speedup, cell(layer.over_floor, "{:.2f}x")]


def tables(suites: list[Suite]) -> str:
    header = ["search", "suite", "layers", "geometric mean", "worst", "losses", "failed"]
    parts = [table(header, [summary_row(suite) for suite in suites], text_columns=2)]
    for suite in suites:
        parts.append(f"### {suite.name}, {suite.label} ({suite.gpu})")
        header = ["layer", "µs", "peer µs", "speed-up", "over floor"]
        parts.append(table(header, [layer_row(layer) for layer in suite.layers], text_columns=1))
    return "\n\n".join(parts)


def with_tables(page: str, suites: list[Suite]) -> str:
    before, _, rest = page.partition(BEGIN)
    _, end, after = rest.partition(END)
    if not end:
        raise ValueError(f"the page has no place for the tables; add the lines {BEGIN} and {END}")
    return f"{before}{BEGIN}\n\n{tables(suites)}\n\n{END}{after}"


# Middle tones with no background, so that one picture reads on white and on near-black.
INK, WIN, LOSS = "#768390", "#2f81f7", "#db6d28"
PANEL_WIDTH, NAME_WIDTH, BAR_SPACE, ROW_HEIGHT, HEADING_HEIGHT = 440, 125, 255, 15, 46


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" {style}>{html.escape(words)}</text>'


def panel_height(suite: Suite) -> int:
    return HEADING_HEIGHT + ROW_HEIGHT * len(suite.layers)


def panel(suite: Suite, least: float, most: float) -> list[str]:
    """Bars grow from 1x on a log scale, so that a gain and a loss of the same factor are equally long."""

    def x_of(speedup: float) -> float:
        return NAME_WIDTH + BAR_SPACE * math.log(speedup / least) / math.log(most / least)

    mean = statistics.geometric_mean(suite.speedups)
    shapes = [text(8, 28, f"{suite.name}: geometric mean {mean:.2f}x", 'font-size="13" font-weight="600"')]
    top, even = HEADING_HEIGHT - 8, x_of(1)
    for row, layer in enumerate(suite.layers):
        y = top + row * ROW_HEIGHT
        shapes.append(text(NAME_WIDTH - 6, y + 11, layer.name, 'text-anchor="end"'))
        if layer.speedup is None:
            shapes.append(text(even + 5, y + 11, "failed" if layer.us is None else "no cuDNN engine"))
            continue
        left, right = sorted((even, x_of(layer.speedup)))
        colour = WIN if layer.speedup >= 1 else LOSS
        shapes.append(f'<rect x="{left:.1f}" y="{y + 2}" width="{right - left:.1f}" height="11" fill="{colour}"/>')
        shapes.append(text(right + 5, y + 11, f"{layer.speedup:.2f}x"))
    shapes.append(f'<path d="M{even:.1f} {top}v{ROW_HEIGHT * len(suite.layers)}" stroke="{INK}"/>')
    return shapes


def chart(suites: list[Suite]) -> str:
    shown = [suite for suite in suites if suite.label == suites[0].label and suite.speedups]
    if not shown:
        raise ValueError("no layer of the first label was timed beside cuDNN, so there is nothing to chart")
    speedups = [speedup for suite in shown for speedup in suite.speedups]
    least, most = min(1, *speedups), max(2, *speedups)
    title = f"Speed-up over cuDNN on {shown[0].gpu} (log scale; the line is cuDNN)"
    shapes = [f"<title>{html.escape(title)}</title>", text(8, 20, title, 'font-size="15" font-weight="600"')]
    heights = [26] * min(2, len(shown))
    for suite in shown:
        column = heights.index(min(heights))
        shapes.append(f'<g transform="translate({column * PANEL_WIDTH} {heights[column]})">')
        shapes += [*panel(suite, least, most), "</g>"]
        heights[column] += panel_height(suite)
    width, height = 2 * PANEL_WIDTH, max(heights)
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" '
        f'role="img" font-family="Segoe UI, Helvetica, Arial, sans-serif" font-size="11" fill="{INK}">'
    )
    return "\n".join([opening, *shapes, "</svg>", ""])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("results", nargs="+", metavar="LABEL=FILE")
    parser.add_argument("--page", type=Path, default=DOCS / "performance.md", help=f"holds {BEGIN} and {END}")
    parser.add_argument("--chart", type=Path, default=DOCS / "speedup.svg")
    arguments = parser.parse_args()
    try:
        suites = read_suites(arguments.results)
        page, picture = with_tables(arguments.page.read_text(encoding="utf-8"), suites), chart(suites)
        arguments.chart.write_text(picture, encoding="utf-8")
        arguments.page.write_text(page, encoding="utf-8")
    except (OSError, ValueError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main())
