import json
import sqlite3
import subprocess
import sys
import tempfile
import unittest
from contextlib import closing
from pathlib import Path

SCRIPT = Path(__file__).resolve().parents[2] / "scripts" / "ship_results.py"
H100 = "NVIDIA H100 80GB HBM3"
# Logs its arguments, and prints the file named after its command. It fails if there is none.
STAND_IN = """#!/bin/sh
cd "$(dirname "$0")" && echo "$@" >> log
name=$1
while [ "$1" != --db ]; do
  [ "$1" = --plain ] && name=plain
  shift
done
cp trials.sqlite "$2" && cat $name.json
"""


def trial(m, tile, plain, **changes):
    kernel = {"family": "mma", "params": {"family": "mma", "tile": tile, "feed": "tma"}, "plain": plain}
    return {"problem": {"op": "gemm", "m": m}, "device": H100, "measured": True, "latency": tile / 8} | kernel | changes


class ShipResults(unittest.TestCase):
    def setUp(self):
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.folder = Path(scratch.name)
        self.program, self.output = self.folder / "convtune", self.folder / "out.json"
        self.program.write_text(STAND_IN)
        self.program.chmod(0o755)
        self.output.write_text("old")
        with closing(sqlite3.connect(self.folder / "trials.sqlite")) as database:
            database.execute("CREATE TABLE searches AS SELECT 'NVRTC 1.2' AS compiler")

    def answer(self, **commands):
        for name, trials in commands.items():
            (self.folder / f"{name}.json").write_text(json.dumps(trials))

    def run_script(self, *workloads):
        command = [sys.executable, SCRIPT, "--convtune", self.program, "--output", self.output, *workloads]
        return subprocess.run(command, capture_output=True, text=True)

    def assert_refused(self, reason, *workloads):
        result = self.run_script(*workloads)
        self.assertNotEqual(result.returncode, 0)
        self.assertIn(reason, result.stderr)
        self.assertNotIn("Traceback", result.stderr)
        self.assertEqual(self.output.read_text(), "old")

    def test_writes_a_line_for_each_problem_with_its_distinct_winners(self):
        winners = [trial(1, 2, False), trial(2, 3, True), trial(3, 1, False)]
        self.answer(search=winners, best=winners, plain=[trial(2, 3, True), trial(1, 4, True)])
        further = self.folder / "further.csv"
        further.touch()
        self.assertEqual(self.run_script(further).returncode, 0)

        text = self.output.read_text()
        rows = json.loads(text)
        self.assertEqual(
            [[winner["latency"] for winner in row["winners"]] for row in rows], [[0.25, 0.5], [0.375], [0.125]]
        )
        self.assertEqual(
            text.splitlines()[2],
            f'{{"problem":{{"op":"gemm","m":2}},"gpu":"{H100}","compiler":"NVRTC 1.2",'
            '"winners":[{"family":"mma","config":"tile=3,feed=tma","plain":true,"latency":0.375}]},',
        )
        searches = [line for line in (self.folder / "log").read_text().splitlines() if line.startswith("search")]
        self.assertTrue(all("--no-shipped" in line for line in searches))
        self.assertEqual(sum("resnet18_b1.csv" in line for line in searches[:-1]), 1)
        self.assertIn(str(further), searches[-1])

    def test_keeps_the_old_file_unless_all_was_measured_on_the_target(self):
        self.assert_refused("absent.csv does not exist", self.folder / "absent.csv")
        self.assert_refused("exit status 1")
        self.answer(search=[trial(1, 2, True, device="Other GPU")])
        self.assert_refused("measured on Other GPU")
        self.answer(search=[trial(1, 2, True, measured=False)])
        self.assert_refused("not measured")
