#!/usr/bin/env python3
"""Measures the kernels that the library guesses for a workload's layers against the winners of a search.

Needs a GPU, and src/python on PYTHONPATH. The guesses draw on --known and the shipped results. A search
pinned to each guess times it in a database of its own, by the same rules as the winner.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import convtune
from convtune import locations


def command(*words: str) -> list[dict[str, Any]]:
    result = subprocess.run([locations.program(), *words, "--json"], check=True, stdout=subprocess.PIPE)
    records: list[dict[str, Any]] = json.loads(result.stdout)
    return records


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workload", default="benchmarks/suites/other_networks.csv")
    parser.add_argument("--known", help="a database of other layers, for the guesses to learn from")
    parser.add_argument("--db", default="guessed_layers.sqlite", help="where the layers are tuned, or were")
    options = parser.parse_args()

    known = convtune.Store(options.known) if options.known else None
    winners = command("search", f"--workload={options.workload}", f"--db={options.db}")
    with ThreadPoolExecutor() as pool:
        choices = list(pool.map(lambda winner: convtune.select(winner["problem"], known).choice, winners))
    if not all(choice.guess for choice in choices):
        parser.error(f"{options.known} holds some of these layers, so the library would not guess")

    ratios = []
    for winner, choice in zip(winners, choices, strict=True):
        name = winner["layers"][0]
        with tempfile.TemporaryDirectory() as folder:
            layer = [f"--workload={options.workload}", f"--layer={name}", f"--config={choice.params}"]
            command("search", *layer, "--no-shipped", f"--db={folder}/guess.sqlite")
            trials = command("trials", f"--db={folder}/guess.sqlite")  # a pin admits other lowerings too
        (guess,) = (
            trial for trial in trials if ",".join(f"{k}={v}" for k, v in trial["params"].items()) == choice.params
        )
        if guess["latency"] is None:
            sys.exit(f"{name}: the guess ({choice.params}) is {guess['status']}: {guess['reason']}")
        ratios.append(guess["latency"] / winner["latency"])
        times = f"{1000 * guess['latency']:8.1f} us, tuned {1000 * winner['latency']:8.1f} us"
        print(f"{name:20} {times}, {ratios[-1]:.3f}x; {choice.origin}")
    print(f"geometric mean of guess / tuned: {statistics.geometric_mean(ratios):.3f}")


if __name__ == "__main__":
    main()
