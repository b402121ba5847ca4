#!/usr/bin/env python3
"""Rebuild a GPU's shipped results by tuning configs/workloads/, and any further workloads, on that GPU.

The file is replaced only if every search succeeds. Build convtune again afterwards, since it is built in.
"""

import argparse
import json
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
Record = dict[str, Any]


def convtune(program: Path, database: Path, *arguments: str) -> list[Record]:
    command = [str(program.resolve()), *arguments, "--db", str(database), "--json"]
    records: list[Record] = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    return records


def require_measured_on(gpu: str, trials: list[Record]) -> None:
    for trial in trials:
        if trial["device"] != gpu or not trial["measured"]:
            found = f"measured on {trial['device']}" if trial["measured"] else "not measured"
            sys.exit(f"a winner was {found}; run this on {gpu}, or choose another --target")


def compiler_of(database: Path) -> str:
    with closing(sqlite3.connect(database)) as connection:
        return str(connection.execute("SELECT compiler FROM searches").fetchone()[0])


def file_text(trials: list[Record], compiler: str) -> str:
    """A JSON array with a line for each problem, so that a diff shows which winners changed."""
    rows: dict[str, Record] = {}
    for trial in trials:
        empty = {"problem": trial["problem"], "gpu": trial["device"], "compiler": compiler, "winners": []}
        winners = rows.setdefault(json.dumps(trial["problem"]), empty)["winners"]
        config = ",".join(f"{name}={value}" for name, value in trial["params"].items() if name != "family")
        latency = round(trial["latency"], 6)
        winner = {"family": trial["family"], "config": config, "plain": trial["plain"], "latency": latency}
        if winner not in winners:
            winners.append(winner)
    return "[\n" + ",\n".join(json.dumps(row, separators=(",", ":")) for row in rows.values()) + "\n]\n"


def tune(program: Path, gpu: str, workloads: list[Path], kept: Path | None) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        database = kept or Path(scratch) / "trials.sqlite"
        for workload in workloads:
            # With --device, a machine without a GPU fails instead of searching offline.
            flags = ["--workload", str(workload), "--no-shipped", "--device", "0"]
            require_measured_on(gpu, convtune(program, database, "search", *flags))
        winners = convtune(program, database, "best") + convtune(program, database, "best", "--plain")
        require_measured_on(gpu, winners)
        return file_text(winners, compiler_of(database))


def main() -> None:
    targets = sorted(path.stem for path in (ROOT / "configs/devices").glob("*.json"))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", type=Path, help="further workloads")
    parser.add_argument("--convtune", type=Path, default=ROOT / "build/convtune")
    parser.add_argument("--target", choices=targets, default="h100", help="this machine's GPU (default: h100)")
    parser.add_argument("--output", type=Path, help="default: configs/tuned/TARGET.json")
    parser.add_argument("--db", type=Path, help="keep the trials here, to resume; all of its winners are shipped")
    args = parser.parse_args()
    output = args.output or ROOT / f"configs/tuned/{args.target}.json"
    for path in [args.convtune, output.parent, *args.workloads]:
        if not path.exists():
            parser.error(f"{path} does not exist")

    gpu = json.loads((ROOT / f"configs/devices/{args.target}.json").read_text())["name"]
    workloads = sorted((ROOT / "configs/workloads").glob("*.csv")) + args.workloads
    try:
        output.write_text(tune(args.convtune, gpu, workloads, args.db))
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
