import json
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from xml.etree import ElementTree

SCRIPT = Path(__file__).resolve().parents[2] / "scripts" / "performance_page.py"
PAGE = "# Intro\n<!-- results:begin -->\nstale\n<!-- results:end -->\nMethod\n"


def layer(name, us, peer_us):
    return {"name": name, "us": us, "peer_us": peer_us, "over_floor": 1.5}


class PerformancePage(unittest.TestCase):
    def setUp(self):
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.folder = Path(scratch.name)
        self.page, self.chart = self.folder / "page.md", self.folder / "chart.svg"
        self.page.write_text(PAGE)

    def results(self, label, *layers):
        path = self.folder / f"{len(list(self.folder.iterdir()))}.json"
        path.write_text(json.dumps({"gpu": "Some GPU", "suites": {"net": {"layers": layers}}}))
        return f"{label}={path}"

    def run_script(self, *sources):
        command = [sys.executable, SCRIPT, "--page", self.page, "--chart", self.chart, *sources]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    def page_from(self, *sources):
        done = self.run_script(*sources)
        self.assertEqual(done.returncode, 0, done.stderr)
        return self.page.read_text(encoding="utf-8")

    def test_tables_show_wins_losses_and_failures(self):
        failed, alone = {"name": "broken", "error": "wrong"}, {"name": "alone", "us": 3, "over_floor": 2}
        page = self.page_from(self.results("default", layer("won", 10, 80), layer("lost", 20, 10), failed, alone))
        self.assertIn("| default | net | 4 | 2.00x | 0.50x | 1 | 1 |", page)
        self.assertIn("| won | 10.0 | 80.0 | 8.00x | 1.50x |", page)
        self.assertIn("| lost | 20.0 | 10.0 | 0.50x (loss) | 1.50x |", page)
        self.assertIn("| broken | failed |", page)
        self.assertIn("| alone | 3.0 | n/a | n/a | 2.00x |", page)

    def test_only_the_marked_part_changes_and_a_second_run_changes_nothing(self):
        source = self.results("default", layer("a", 1, 2))
        page = self.page_from(source)
        self.assertTrue(page.startswith("# Intro\n") and page.endswith("\nMethod\n"))
        self.assertNotIn("stale", page)
        self.assertEqual(self.page_from(source), page)

    def test_repeated_runs_count_by_their_median(self):
        page = self.page_from(*(self.results("default", layer("a", 10, peer_us)) for peer_us in (90, 10, 20)))
        self.assertIn("| a | 10.0 | 20.0 | 2.00x |", page)

    def test_chart_shows_the_first_label_on_a_log_scale(self):
        first = self.results("default", layer("<won>", 1, 4), layer("lost", 2, 1))
        self.page_from(first, self.results("plain", layer("other", 1, 9)))
        picture = ElementTree.parse(self.chart)
        won, lost = (picture.find(f".//*[@id='net.{row}']/{{*}}path") for row in (0, 1))
        (start, won_end), (lost_start, lost_end) = (map(float, bar.get("d").split()[1:5:3]) for bar in (won, lost))
        self.assertAlmostEqual(won_end - start, 2 * (start - lost_end), delta=0.2)
        self.assertAlmostEqual(lost_start, start, delta=0.2)
        self.assertNotEqual(won.get("style"), lost.get("style"))
        self.assertIsNone(picture.find(".//*[@id='net.2']"))
        self.assertIn("<won>", [label.text for label in picture.findall(".//{*}text")])

    def test_bad_input_changes_nothing(self):
        good = self.results("default", layer("a", 1, 2))
        cases = [
            (PAGE, good.partition("=")[2], "LABEL=FILE"),
            (PAGE, self.results("default", {"name": "untimed"}), "does not hold timed results"),
            (PAGE, f"default={self.folder / 'absent.json'}", "absent.json"),
            ("No markers\n", good, "results:begin"),
        ]
        for page, source, message in cases:
            with self.subTest(message):
                self.page.write_text(page)
                done = self.run_script(source)
                self.assertEqual(done.returncode, 2)
                self.assertIn(message, done.stderr)
                self.assertEqual(self.page.read_text(), page)
                self.assertFalse(self.chart.exists())
