#!/usr/bin/env python3
"""Turn one problem's exhaustive search into a file for tests/search/replay/.

    convtune search PROBLEM --strategy exhaustive --db all.sqlite
    convtune trials --json --db all.sqlite | scripts/record_replay.py > tests/search/replay/unseen/NAME.txt

The first line is the problem. A line that starts with "=" gives a family and its parameters' names, and each line below
it gives their values and the time in microseconds.
"""

import json
import sys
from collections import defaultdict
from typing import Any


def recording(trials: list[dict[str, Any]]) -> str:
    problems = {json.dumps(trial["problem"], separators=(",", ":")) for trial in trials}
    if len(problems) != 1:
        raise SystemExit(f"the trials are of {len(problems)} problems; name one to `convtune trials`")
    times: dict[str, dict[str, float]] = defaultdict(dict)
    for trial in trials:
        if trial["measured"]:
            parameters = {name: str(value) for name, value in trial["params"].items() if name != "family"}
            times[f"= {trial['family']} {','.join(parameters)}"][",".join(parameters.values())] = trial["latency"] * 1e3
    lines = list(problems)
    for heading, rows in sorted(times.items()):
        lines += [heading, *(f"{values} {us:.4g}" for values, us in sorted(rows.items()))]
    return "\n".join(lines)


if __name__ == "__main__":
    print(recording(json.load(sys.stdin)))
