"""The benchmarks that run convtune's own commands, on the fake driver."""

import json
import shlex
import subprocess
import sys

import pytest
from manual import ROOT

sys.path.append(str(ROOT))

from benchmarks import command_runs, program
from benchmarks.parts import PARTS

MEASURE = """
import json, pathlib, sys
from benchmarks import command_runs, parts
part, row, db = sys.argv[1:]
print(json.dumps(next(command_runs.measure(parts.PARTS[part], [json.loads(row)], pathlib.Path(db)))[1]))
"""


def measured(gpu, part, **row):
    """In a process of its own, since the library loads the driver."""
    words = [sys.executable, "-c", MEASURE, part, json.dumps(row), gpu.folder / "db"]
    return json.loads(subprocess.check_output(words, cwd=ROOT, env=gpu.environment))


@pytest.fixture
def workload(gpu):
    (path := gpu.folder / "tiny.csv").write_text("name,M,N,K,dtype\nonly,1,8,8,f32\n")
    return str(path)


def test_every_problem_is_one_that_convtune_takes():
    for row in PARTS["types"].rows() + PARTS["packed"].rows():
        for flags in filter(None, (row["flags"], row.get("baseline"))):
            assert program.printed("space", *shlex.split(flags), "--target=h100"), flags


def test_a_problem_is_searched_and_benched(gpu):
    figures = measured(gpu, "types", name="a", flags="--gemm 1,8,8 --dtype f32")
    assert figures.keys() == {"us"} and figures["us"] > 0  # no library runs on the fake driver
    assert "ended with code 2" in measured(gpu, "types", name="a", flags="--gemm 1,8")["failure"]


def test_packed_weights_are_compared_with_the_librarys_time_for_another_problem(monkeypatch, tmp_path):
    benched = {"packed": {"latency": 0.002, "peer_latency": None}, "whole": {"latency": 0.007, "peer_latency": 0.008}}
    monkeypatch.setattr(command_runs, "_benched", lambda flags, _: benched[flags])
    figures = command_runs.beside_a_library({"flags": "packed", "baseline": "whole"}, tmp_path)
    assert figures == {"us": 2, "baseline_us": 8, "speedup": 4}


def test_a_second_search_reuses_the_first(gpu, workload):
    figures = measured(gpu, "search", name="layer", workload=workload)
    assert 0 < figures["again_s"] < figures["median_s"] == figures["slowest_s"]


def test_the_memory_of_a_search_includes_its_compilers(gpu, workload):
    figures = measured(gpu, "search", name="workload", workload=workload)
    assert figures["whole_s"] > 0 and 0.1 < figures["peak_gib"] < 64


def test_a_guess_is_timed_as_the_winner_is(gpu, workload):
    figures = measured(gpu, "search", name="guesses", workload=workload)
    assert figures == pytest.approx({"time_ratio": 1, "worst_time_ratio": 1})  # all fake kernels take equally long
