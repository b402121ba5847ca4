"""Measures convtune, stores the results, and rewrites the tables and charts of docs/performance.md from them.

Without a PART, it measures all. Exit codes: 1 if a row failed or was wrong, 2 for bad arguments or files, and 3 if
the GPU, a program or a package is missing.
"""

import argparse
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

from . import ROOT, machine, page
from .parts import PARTS, CommandPart, Effort, LayerPart, ModelPart, Part, Row, select
from .results import Figures, Results, as_text


def _seconds(text: str) -> float:
    if not (text.replace(".", "", 1).isdecimal() and float(text) > 0):
        raise argparse.ArgumentTypeError(f"'{text}' is not a positive number of seconds")
    return float(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python3 -m benchmarks",
        description=__doc__,
        epilog="parts:\n" + "\n".join(f"  {part.name:22}{part.about}" for part in PARTS.values()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("parts", nargs="*", metavar="PART")
    add("--only", metavar="NAMES", help="only these networks, suites or layers, as in unet,diffusion,'l1.*'")
    add("--resume", action="store_true", help="skip the rows that have a result for this GPU and commit")
    add("--list", action="store_true", help="print the names of the chosen rows, and measure nothing")
    add("--page-only", action="store_true", help="rewrite the page from the stored results; needs no GPU")
    add("--db", type=Path, default=ROOT / "build/benchmarks.sqlite", help="default: build/benchmarks.sqlite")
    add("--time-limit", type=_seconds, metavar="SECONDS", help="the most tuning for each model")
    add("--no-tune", action="store_true", help="build models from stored winners and guesses")
    add("--commit", help="the commit to record (default: git's HEAD)")
    add("--results", type=Path, default=ROOT / "benchmarks/results", help="default: benchmarks/results")
    add("--page", type=Path, default=ROOT / "docs/performance.md", help="the page; its charts go beside it")
    return parser


def _measure(part: Part, rows: list[Row], effort: Effort) -> Iterator[tuple[str, Figures]]:
    # Imported here, so that the page can be written without PyTorch.
    from . import command_runs, layer_runs, model_runs

    if isinstance(part, LayerPart):
        return layer_runs.measure(part, rows, effort.db)
    if isinstance(part, CommandPart):
        return command_runs.measure(part, rows, effort.db)
    return model_runs.measure(part, rows, effort)


def _note(part: Part, effort: Effort) -> str:
    """What sets this run apart from a default one."""
    if not isinstance(part, ModelPart):
        return ""
    if not effort.tunes:
        return "Built with `--no-tune`."
    limit = [f"Built with `--time-limit {effort.time_limit:g}`."] if effort.time_limit else []
    is_warm = part.times_compiling and effort.db.exists()
    return " ".join(limit + ["The database already held trials, which can shorten compiling."] * is_warm)


def _measure_all(chosen: dict[Part, list[Row]], results: Results, options: argparse.Namespace) -> int:
    source = machine.describe(chosen) | {"commit": options.commit or machine.commit()}
    effort = Effort(options.db.resolve(), not options.no_tune, options.time_limit)
    effort.db.parent.mkdir(parents=True, exist_ok=True)
    failed = []
    for part, rows in chosen.items():
        if options.resume:
            same = [row for row in results.read(part) if all(row[key] == source[key] for key in ("gpu", "commit"))]
            rows = [row for row in rows if not any(old["name"] == row["name"] and "failure" not in old for old in same)]
        print(f"{part.name}: {len(rows)} to measure on {source['gpu']}", flush=True)
        note = _note(part, effort)
        try:
            for name, figures in _measure(part, rows, effort) if rows else ():
                results.store(part, {"name": name, **as_text(figures), **source, "note": note})
                print(f"  {name:28}", *(f"{key}={value}" for key, value in as_text(figures).items()), flush=True)
                failed += [f"{part.name} {name}"] * ("failure" in figures)
        except BrokenProcessPool:
            failed.append(f"{part.name} (a process died, perhaps for lack of memory; try fewer rows with --only)")
        page.rewrite(options.page, results)
    print(f"failed: {', '.join(failed)}" if failed else "all results are right")
    return int(bool(failed))


def _run(options: argparse.Namespace) -> int:
    if options.page_only and (options.parts or options.only):
        raise ValueError("--page-only rewrites the whole page, so it takes no PART and no --only")
    chosen = select(options.parts, [] if options.only is None else options.only.split(","))
    results = Results(options.results)
    if options.list:
        for part, rows in chosen.items():
            print(f"{part.name}:", *(row["name"] for row in rows))
        return 0
    if options.page_only:
        if not results.folder.is_dir():
            raise ValueError(f"there is no folder of results at {results.folder}")
        page.rewrite(options.page, results)
        return 0
    page.render(options.page, results)  # a fault in these files should show before the GPU is used
    return _measure_all(chosen, results, options)


def main(arguments: Sequence[str] | None = None) -> int:
    try:
        return _run(_parser().parse_intermixed_args(arguments))
    except (machine.UnusableError, OSError, ValueError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 3 if isinstance(error, machine.UnusableError) else 2
    except KeyboardInterrupt:
        print("Stopped. The finished rows are stored, and --resume measures the rest.", file=sys.stderr)
        return 130
