"""Draws speed-ups as SVG bar charts."""

import io
import statistics
from collections.abc import Callable
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .parts import Row
from .tables import commits_of, speedups_of

# Middle tones with no background, so that one picture reads on white and on near-black.
_INK, _WIN, _LOSS = "#768390", "#2f81f7", "#db6d28"
_STYLE: dict[Any, object] = {"font.size": 8, "svg.fonttype": "none", "svg.hashsalt": "convtune"}
_STYLE |= dict.fromkeys(("text.color", "axes.edgecolor", "xtick.color", "ytick.color"), _INK)
_ROW_INCHES, _TITLE_ROWS = 0.16, 3


def _draw_panel(axes: Axes, title: str, rows: list[Row], label: Callable[[Row], str]) -> None:
    """Bars grow from 1x on a log scale, so that a gain and a loss of the same factor are equally long."""
    axes.set_title(f"{title}: geometric mean {statistics.geometric_mean(speedups_of(rows)):.2f}x", loc="left")
    axes.set(ylim=(len(rows) - 0.5, -0.5), frame_on=False)
    axes.set_yticks(range(len(rows)), [label(row) for row in rows])
    axes.tick_params(length=0)
    axes.xaxis.set_visible(False)
    axes.axvline(1, color=_INK, linewidth=0.8)
    for place, row in enumerate(rows):
        (speedup,) = speedups_of([row]) or [1]
        axes.barh(place, speedup - 1, left=1, color=_WIN if speedup >= 1 else _LOSS, gid=row["name"])
        text = "failed" if "failure" in row else f"{speedup:.2f}x" if "speedup" in row else "no baseline"
        axes.annotate(text, (max(speedup, 1), place), (3, 0), textcoords="offset points", va="center")


@matplotlib.rc_context(_STYLE)
def chart(baseline: str, panels: dict[str, list[Row]], label: Callable[[Row], str]) -> str:
    """The panels go two abreast, on one scale. Each must have a speed-up, and all must be of one GPU."""
    rows = [row for panel in panels.values() for row in panel]
    speedups, lengths, columns = speedups_of(rows), [len(panel) for panel in panels.values()], min(len(panels), 2)
    heights = [max(lengths[first : first + columns]) for first in range(0, len(lengths), columns)]
    figure = Figure((9, _ROW_INCHES * (sum(heights) + _TITLE_ROWS * (len(heights) + 1))), layout="constrained")
    title = f"Speed-up over {baseline} on {rows[0]['gpu']}, at commit {commits_of(rows)} (log scale; the line is 1x)"
    figure.suptitle(title, fontweight="bold")
    grid = figure.add_gridspec(len(heights), columns, height_ratios=heights)
    for place, (name, panel) in enumerate(panels.items()):
        axes = figure.add_subplot(grid[place])
        axes.set(xscale="log", xlim=(min(0.98, *speedups), max(2, *speedups) ** 1.15))
        _draw_panel(axes, name, panel, label)
    figure.savefig(picture := io.StringIO(), format="svg", transparent=True, metadata={"Date": None})
    return picture.getvalue()
