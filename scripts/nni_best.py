#!/usr/bin/env python3
"""Print a database's best trial as JSON, the way scripts written for NNI find it.

It knows only NNI's tables. On a convtune database of one problem and GPU, it agrees with `convtune best`.
Like those scripts it passes stored text to eval, so use it only on databases that you trust.
"""

import argparse
import json
import sqlite3
import sys
from contextlib import closing
from pathlib import Path


def best_trial(database: sqlite3.Connection) -> dict[str, object] | None:
    metrics = database.execute("SELECT * FROM MetricData").fetchall()
    if not metrics:
        return None
    latency, trial = min((float(row[-1].strip('"')), row[1]) for row in metrics)
    query = "SELECT * FROM TrialJobEvent WHERE trialJobId = ? AND event = 'WAITING'"
    event = database.execute(query, (trial,)).fetchone()
    parameters = eval(event[3], {"__builtins__": {}})["parameters"]
    return {"trial": trial, "latency": latency, "params": parameters}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("database", nargs="?", type=Path, default=Path("nni.sqlite"))
    path = parser.parse_args().database
    try:
        with closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)) as database:
            best = best_trial(database)
    except sqlite3.Error as error:
        sys.exit(f"{path}: {error}")
    if best is None:
        sys.exit(f"{path} holds no measured trial")
    print(json.dumps(best))


if __name__ == "__main__":
    main()
