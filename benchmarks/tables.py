"""Turns stored results into Markdown tables, each with the GPU and the commit that it comes from."""

import statistics
from collections.abc import Callable, Iterable, Sequence

from .parts import LayerPart, Part, Row
from .results import Results

# Each column has a heading, a figure, and that figure's format.
Column = tuple[str, str, str]

NETWORK_COLUMNS: list[Column] = [
    ("µs", "us", "{:.0f}"),
    ("`torch.compile`, µs", "compiled_us", "{:.0f}"),
    ("eager, µs", "eager_us", "{:.0f}"),
    ("speed-up", "speedup", "{:.2f}x"),
    ("error", "error", "{:.2f}"),
    ("compile, s", "compile_s", "{:.0f}"),
    ("again, s", "again_s", "{:.1f}"),
]
QUANTISED_COLUMNS: list[Column] = [
    ("µs", "us", "{:.0f}"),
    ("images a second", "images_s", "{:,.0f}"),
    ("error", "error", "{:.2f}"),
]
RANGE_COLUMNS: list[Column] = [
    ("time", "time_ratio", "{:.2f}x"),
    ("at worst", "worst_time_ratio", "{:.2f}x"),
    ("compile time", "compile_ratio", "{:.1f}x"),
    ("a new size, µs", "new_size_us", "{:.0f}"),
    ("error", "error", "{:.2f}"),
]
OPERATOR_COLUMNS: list[Column] = [
    ("µs", "us", "{:.1f}"),
    ("share", "share", "{:.0%}"),
    ("the copy, TB/s", "copy_tb_s", "{:.2f}"),
]
LAYER_COLUMNS: list[Column] = [
    ("µs", "us", "{:.1f}"),
    ("baseline, µs", "baseline_us", "{:.1f}"),
    ("speed-up", "speedup", "{:.2f}x"),
    ("over floor", "over_floor", "{:.2f}x"),
]
TRAINED_COLUMNS: list[Column] = [
    ("its distance", "pytorch_distance", "{:.2%}"),
    ("the engine's distance", "distance", "{:.2%}"),
    ("error", "error", "{:.2f}"),
]
SEARCH_FIGURES: list[Column] = [
    ("from nothing: the median", "median_s", "{:.1f} s"),
    ("from nothing: the slowest", "slowest_s", "{:.1f} s"),
    ("the same search again: the median", "again_s", "{:.2f} s"),
    ("from nothing", "whole_s", "{:.0f} s"),
    ("peak memory", "peak_gib", "{:.1f} GiB"),
    ("time beside the winner's: the geometric mean", "time_ratio", "{:.2f}x"),
    ("time beside the winner's: the worst", "worst_time_ratio", "{:.2f}x"),
]
PYTORCH_FIGURES: list[Column] = [
    ("called directly, back to back", "direct_us", "{:.1f} µs"),
    ("in a CUDA graph, back to back", "graph_us", "{:.1f} µs"),
    ("called directly, waiting for each", "waited_direct_us", "{:.1f} µs"),
    ("in a CUDA graph, waiting for each", "waited_graph_us", "{:.1f} µs"),
    ("of the model", "model_mb", "{:.1f} MB"),
    ("of the engine", "engine_mb", "{:.1f} MB"),
    ("that PyTorch holds besides", "held_mb", "{:.1f} MB"),
    ("in a saved module", "saved_mb", "{:.1f} MB"),
    ("loading new ones", "new_weights_s", "{:.3f} s"),
    ("its first call", "new_size_s", "{:.1f} s"),
    ("forward and backward", "us", "{:.0f} µs"),
    ("the same with `torch.compile`", "compiled_us", "{:.0f} µs"),
    ("speed-up", "speedup", "{:.2f}x"),
    ("error of the gradients", "error", "{:.2f}"),
]


def grouped(rows: Iterable[Row], key: Callable[[Row], str]) -> dict[str, list[Row]]:
    groups: dict[str, list[Row]] = {}
    for row in rows:
        groups.setdefault(key(row), []).append(row)
    return groups


def by_gpu(part: Part, results: Results) -> dict[str, list[Row]]:
    """The stored rows, with what their suite says of them. Those that the suite no longer has are left out."""
    known = {row["name"]: row for row in part.rows()}
    rows = [known[row["name"]] | row for row in results.read(part) if row["name"] in known]
    return grouped(rows, lambda row: row["gpu"])


def short_name(row: Row) -> str:
    return row["name"].rpartition("/")[2]


def speedups_of(rows: Iterable[Row]) -> list[float]:
    return [float(row["speedup"]) for row in rows if "speedup" in row and "failure" not in row]


def commits_of(rows: Iterable[Row]) -> str:
    return ", ".join(dict.fromkeys(row["commit"] for row in rows))


def _is_loss(row: Row) -> bool:
    """The times can show a loss that a rounded speed-up hides."""
    if "speedup" not in row or "failure" in row:
        return False
    return float(row["speedup"]) < 1 or float(row.get("baseline_us", "inf")) < float(row["us"])


def _table(header: Sequence[str], lines: Iterable[Sequence[str]], text_columns: int) -> str:
    rule = ["---" if column < text_columns else "---:" for column in range(len(header))]
    return "\n".join(f"| {' | '.join(line)} |" for line in [header, rule, *lines])


def _cell(row: Row, key: str, pattern: str) -> str:
    if key not in row:
        return "n/a"
    return pattern.format(float(row[key])) + " (loss)" * (key == "speedup" and _is_loss(row))


def _figures_table(labels: dict[str, str], columns: list[Column], rows: list[Row]) -> str:
    """A wrong result's times are not shown, and nor is a column that no row has."""
    shown = [column for column in columns if any(column[1] in row for row in rows)] or columns[:1]
    lines = []
    for row in rows:
        cells = [_cell(row, key, pattern) for _, key, pattern in shown]
        if "failure" in row:
            cells = ["failed"] + [""] * (len(shown) - 1)
        lines.append([*(row[key] for key in labels.values()), *cells])
    return _table([*labels, *(heading for heading, _, _ in shown)], lines, len(labels))


def _caption(rows: list[Row]) -> str:
    """A sentence that does not hold for all rows starts with the names of those that it holds for."""

    def origin(row: Row) -> str:
        libraries = f" ({row['libraries']})" if "libraries" in row else ""
        return f"Measured on {row['gpu']} at commit {row['commit']}{libraries}."

    sentences = []
    for sentence, some in [*grouped(rows, origin).items(), *grouped(rows, lambda row: row.get("note", "")).items()]:
        names = ", ".join(f"`{short_name(row)}`" for row in some)
        sentences += [sentence if len(some) == len(rows) else f"{names}: {sentence}"] * bool(sentence)
    return "\n".join(sentences)


def _joined(part: Part, pieces: list[str]) -> str:
    return "\n\n".join(pieces) or f"There are no results yet. `python3 -m benchmarks {part.name}` measures them."


def figures(part: Part, results: Results, labels: dict[str, str], columns: list[Column]) -> str:
    """A line for each row. `labels` has the heading and the suite's column for each of the first cells."""
    pieces = []
    for rows in by_gpu(part, results).values():
        pieces += [_caption(rows), _figures_table(labels, columns, rows)]
    return _joined(part, pieces)


def measures(part: Part, results: Results, subject: str, columns: list[Column]) -> str:
    """A line for each figure, where rows have different ones."""
    pieces = []
    for rows in by_gpu(part, results).values():
        lines = []
        for row in rows:
            found = [[label, _cell(row, key, pattern)] for label, key, pattern in columns if key in row]
            lines += [[row["title"], *line] for line in ([["", "failed"]] if "failure" in row else found)]
        pieces += [_caption(rows), _table([subject, "measure", "result"], lines, 2)]
    return _joined(part, pieces)


def _suites(parts: Iterable[LayerPart], results: Results) -> list[tuple[LayerPart, str, list[Row]]]:
    return [
        (part, suite, rows)
        for part in parts
        for on_one_gpu in by_gpu(part, results).values()
        for suite, rows in grouped(on_one_gpu, lambda row: row["suite"]).items()
    ]


def _summary(rows: list[Row]) -> list[str]:
    speedups = speedups_of(rows)
    typical = [f"{statistics.geometric_mean(speedups):.2f}x", f"{min(speedups):.2f}x"] if speedups else ["n/a"] * 2
    return [str(len(rows)), *typical, str(sum(map(_is_loss, rows))), str(sum("failure" in row for row in rows))]


def layer_summary(parts: Sequence[LayerPart], results: Results) -> str:
    header = ["part", "suite", "GPU", "commit", "layers", "geometric mean", "worst", "losses", "failed"]
    lines = [
        [part.name, suite, rows[0]["gpu"], commits_of(rows), *_summary(rows)]
        for part, suite, rows in _suites(parts, results)
    ]
    return _joined(parts[0], [_table(header, lines, 4)] if lines else [])


def layers(parts: Sequence[LayerPart], results: Results) -> str:
    pieces = []
    for part, suite, rows in _suites(parts, results):
        table = _figures_table({"layer": "title"}, LAYER_COLUMNS, [row | {"title": short_name(row)} for row in rows])
        pieces += [f"### {part.name}: {suite} ({rows[0]['gpu']})", _caption(rows), table]
    return _joined(parts[0], pieces)
