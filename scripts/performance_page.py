#!/usr/bin/env python3
"""Write the per-layer tables of docs/performance.md, and the chart docs/speedup.svg, from measured results.

Each result file is JSON: {"gpu": NAME, "suites": {SUITE: {"layers": [LAYER, ...]}}}, where a layer has "name" and
either "error" or "us", "over_floor" and, if its peer ran it, "peer_us". Files that share a label are joined, and a
layer measured several times is shown by its run of median speed-up. The chart shows the first label.
"""

import argparse
import io
import json
import statistics
import sys
from dataclasses import dataclass
from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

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
STYLE = {"font.size": 8, "svg.fonttype": "none", "svg.hashsalt": "convtune", "text.parse_math": False}
STYLE |= dict.fromkeys(("text.color", "axes.edgecolor", "xtick.color", "ytick.color"), INK)
ROW_INCHES, TITLE_ROWS = 0.16, 3


def draw_panel(axes: Axes, suite: Suite, limits: tuple[float, float]) -> None:
    """Bars grow from 1x on a log scale, so that a gain and a loss of the same factor are equally long."""
    axes.set_title(f"{suite.name}: geometric mean {statistics.geometric_mean(suite.speedups):.2f}x", loc="left")
    axes.set(xscale="log", xlim=limits, ylim=(len(suite.layers) - 0.5, -0.5), frame_on=False)
    axes.set_yticks(range(len(suite.layers)), [layer.name for layer in suite.layers])
    axes.tick_params(length=0)
    axes.xaxis.set_visible(False)
    axes.axvline(1, color=INK, linewidth=0.8)
    for row, layer in enumerate(suite.layers):
        speedup = layer.speedup or 1
        axes.barh(row, speedup - 1, left=1, color=WIN if speedup >= 1 else LOSS, gid=f"{suite.name}.{row}")
        label = f"{speedup:.2f}x" if layer.speedup else "failed" if layer.us is None else "no cuDNN engine"
        axes.annotate(label, (max(speedup, 1), row), (3, 0), textcoords="offset points", va="center")


@matplotlib.rc_context(STYLE)
def chart(suites: list[Suite]) -> str:
    shown = [suite for suite in suites if suite.label == suites[0].label and suite.speedups]
    if not shown:
        raise ValueError("no layer of the first label was timed beside cuDNN, so there is nothing to chart")
    speedups = [speedup for suite in shown for speedup in suite.speedups]
    pairs = [shown[first : first + 2] for first in range(0, len(shown), 2)]
    heights = [max(len(suite.layers) for suite in pair) for pair in pairs]
    figure = Figure((9, ROW_INCHES * (sum(heights) + TITLE_ROWS * (len(pairs) + 1))), layout="constrained")
    figure.suptitle(f"Speed-up over cuDNN on {shown[0].gpu} (log scale; the line is cuDNN)", fontweight="bold")
    grid = figure.add_gridspec(len(pairs), 2, height_ratios=heights)
    for place, suite in enumerate(shown):
        draw_panel(figure.add_subplot(grid[place]), suite, (min(0.98, *speedups), 1.5 * max(2, *speedups)))
    figure.savefig(picture := io.StringIO(), format="svg", transparent=True, metadata={"Date": None})
    return picture.getvalue()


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
