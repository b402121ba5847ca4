"""The benchmarks' command, stored results and page."""

import os
import re
import shutil
import subprocess
import sys
from concurrent.futures.process import BrokenProcessPool
from xml.etree import ElementTree

import pytest
from manual import ROOT

sys.path.append(str(ROOT))

from benchmarks import charts, command, machine, page, parts, tables
from benchmarks.parts import PARTS
from benchmarks.results import Results

PAGE, STORED = ROOT / "docs/performance.md", ROOT / "benchmarks/results"


class Copy:
    """A copy of the page with no results, and a GPU on which a row takes 10 µs unless it is in `outcomes`."""

    def __init__(self, folder, monkeypatch):
        self.folder, self.page, self.results = folder, folder / "page.md", Results(folder / "results")
        self.gpu, self.outcomes, self.measured = "Some GPU", {}, []
        shutil.copy(PAGE, self.page)
        monkeypatch.setattr(machine, "describe", lambda _: {"gpu": self.gpu, "libraries": "CUDA 1.0"})
        monkeypatch.setattr(command, "_measure", self._measure)

    def _measure(self, _, rows, effort):
        effort.db.touch()
        for row in rows:
            outcome = self.outcomes.get(row["name"], {"us": 10.0, "speedup": 2.0})
            if isinstance(outcome, BaseException):
                raise outcome
            self.measured.append(row["name"])
            yield row["name"], outcome

    def run(self, *arguments, commit="abc"):
        places = [f"--page={self.page}", f"--results={self.results.folder}", f"--db={self.folder}/db"]
        return command.main([*arguments, *places, f"--commit={commit}"])

    def stored(self, part, *keys):
        return [tuple(row.get(key) for key in keys) for row in self.results.read(PARTS[part])]


@pytest.fixture
def copy(tmp_path, monkeypatch):
    return Copy(tmp_path, monkeypatch)


def texts_of(picture):
    return [label.text for label in ElementTree.parse(picture).findall(".//{*}text")]


def test_the_page_and_its_charts_are_what_the_stored_results_give(tmp_path):
    emptied = re.sub(r"(?s)(:begin -->).*?(<!-- [\w-]+:end)", r"\1stale\2", PAGE.read_text())
    assert "| stem |" not in emptied
    (tmp_path / "page.md").write_text(emptied)
    without_torch = "import sys, runpy; sys.modules['torch'] = None; runpy.run_module('benchmarks')"
    subprocess.run([sys.executable, "-c", without_torch, "--page-only", f"--page={tmp_path}/page.md"], cwd=ROOT)
    assert (tmp_path / "page.md").read_bytes() == PAGE.read_bytes()
    for name in ("networks.svg", "speedup.svg"):  # their coordinates depend on matplotlib's version
        assert texts_of(tmp_path / name) == texts_of(PAGE.with_name(name))


def test_every_stored_row_is_shown():
    results = Results(STORED)
    assert {path.stem for path in STORED.iterdir()} <= set(PARTS)
    for part in PARTS.values():
        assert sum(map(len, tables.by_gpu(part, results).values())) == len(results.read(part)), part.name


def test_the_page_names_every_part_and_flag():
    flags = set(re.findall(r"--[a-z-]+", command._parser().format_usage()))
    assert {*PARTS, *flags} <= set(re.findall(r"`([\w-]+)", PAGE.read_text()))


@pytest.mark.parametrize("suite", ["resnet50_b1", "resnet50_b128"])
def test_resnets_layers_are_those_of_the_built_in_workload(suite):
    built_in = (ROOT / f"configs/workloads/{suite}.csv").read_text().splitlines()[1:]
    ours = [[row[key] for key in "NCHWFKSP"] for row in parts.read_suite(suite)]
    assert sorted(ours) == sorted(line.split(",")[1:9] for line in built_in)


@pytest.mark.parametrize(
    ("arguments", "listed"),
    [
        ("networks --only resnet50_b1", "networks: resnet50_b1"),
        ("dgrad --only l4.3x3*,stem", "dgrad: resnet50_b128/stem resnet50_b128/l4.3x3s2 resnet50_b128/l4.3x3"),
        ("--only resnet50_b1/stem layers", "layers: resnet50_b1/stem"),
        ("--only vae,softmax", "stable-diffusion: vae\noperators: softmax"),
    ],
)
def test_only_takes_whole_names_and_patterns(capsys, arguments, listed):
    assert command.main([*arguments.split(), "--list"]) == 0
    assert capsys.readouterr().out == f"{listed}\n"


def test_a_run_replaces_only_its_rows_on_its_gpu(copy):
    assert copy.run("networks", "--only=unet,vocoder", commit="old") == 0
    copy.outcomes = {"unet": {"us": 5.123456, "speedup": 4.0}}
    assert copy.run("networks", "--only=unet,detector", "--time-limit=20", commit="new") == 0
    copy.gpu = "Other GPU"
    assert copy.run("networks", "--only=unet") == 0
    assert copy.stored("networks", "name", "gpu", "commit", "us") == [
        ("detector", "Some GPU", "new", "10"),
        ("unet", "Some GPU", "new", "5.1235"),
        ("vocoder", "Some GPU", "old", "10"),
        ("unet", "Other GPU", "abc", "5.1235"),
    ]
    text = copy.page.read_text()
    assert "\n`vocoder`: Measured on Some GPU at commit old (CUDA 1.0).\n" in text
    assert "\n`detector`, `unet`: Built with `--time-limit 20`. The database already held trials" in text
    assert "\nMeasured on Other GPU at commit abc (CUDA 1.0).\n" in text
    assert text.count("| U-Net | 4x3x512x512 | 5 | 4.00x |") == 2
    assert any("on Some GPU" in label for label in texts_of(copy.folder / "networks.svg"))


@pytest.mark.parametrize(("stop", "code"), [(KeyboardInterrupt(), 130), (BrokenProcessPool(), 1)])
def test_a_stopped_run_keeps_its_rows_and_resumes(copy, stop, code):
    copy.outcomes = {"weights": {"failure": "wrong"}, "training": stop}
    assert copy.run("pytorch") == code
    assert copy.stored("pytorch", "name", "failure") == [("calls", None), ("weights", "wrong"), ("new_size", None)]
    copy.outcomes, copy.measured = {}, []
    assert copy.run("pytorch", "--resume") == 0
    assert copy.measured == ["weights", "training"]
    assert copy.stored("pytorch", "failure") == [(None,)] * 4
    assert "| Training at batch 128 | speed-up | 2.00x |" in copy.page.read_text()


def test_tables_show_wins_losses_and_failures(copy, capsys):
    copy.outcomes = {
        "resnet50_b1/l1.1x1a": {"us": 10, "baseline_us": 80, "speedup": 8, "over_floor": 1.5},
        "resnet50_b1/l1.3x3": {"us": 20, "baseline_us": 10, "speedup": 0.5, "over_floor": 1.5},
        "resnet50_b1/l1.expand": {"us": 1, "speedup": 90, "failure": 'wrong, "very"'},
        "resnet50_b1/l1.reduce": {"us": 3, "over_floor": 2},
    }
    assert copy.run("layers", "--only=resnet50_b1/l1.*") == 1
    assert "failed: layers resnet50_b1/l1.expand\n" in capsys.readouterr().out
    text = copy.page.read_text()
    assert "| layers | resnet50_b1 | Some GPU | abc | 4 | 2.00x | 0.50x | 1 | 1 |" in text
    assert "| l1.1x1a | 10.0 | 80.0 | 8.00x | 1.50x |" in text
    assert "| l1.3x3 | 20.0 | 10.0 | 0.50x (loss) | 1.50x |" in text
    assert "| l1.expand | failed |  |  |  |" in text
    assert "| l1.reduce | 3.0 | n/a | n/a | 2.00x |" in text
    assert {"8.00x", "failed", "no baseline"} <= set(texts_of(copy.folder / "speedup.svg"))


def test_a_chart_has_a_log_scale():
    rows = [{"name": name, "speedup": gain, "gpu": "G", "commit": "c"} for name, gain in (("won", "4"), ("lost", ".5"))]
    picture = ElementTree.fromstring(charts.chart("cuDNN", {"suite": rows}, tables.short_name))
    won, lost = (picture.find(f".//*[@id='{row['name']}']/{{*}}path") for row in rows)
    (start, won_end), (lost_start, lost_end) = (map(float, bar.get("d").split()[1:5:3]) for bar in (won, lost))
    assert won_end - start == pytest.approx(2 * (start - lost_end), abs=0.2)
    assert lost_start == pytest.approx(start, abs=0.2)
    assert won.get("style") != lost.get("style")


@pytest.mark.parametrize(
    ("arguments", "files", "message"),
    [
        ("nets", {}, "no part 'nets'"),
        ("gemm --only unet", {}, "'unet' matches no row"),
        ("gemm --only=", {}, "'' matches no row"),
        ("gemm --page-only", {}, "takes no PART"),
        ("--page-only", {}, "no folder of results"),
        ("gemm", {"page.md": "No markers"}, "networks:begin"),
        ("gemm", {"results/mma.csv": "name,us\nstem,1"}, "mma.csv is damaged"),
        ("gemm", {"results/networks.csv": "name,gpu,commit,us\nunet,G,c,fast"}, "'fast'"),
    ],
)
def test_bad_input_measures_and_changes_nothing(copy, capsys, arguments, files, message):
    for name, text in files.items():
        (copy.folder / name).parent.mkdir(exist_ok=True)
        (copy.folder / name).write_text(text)
    before = copy.page.read_text()
    assert copy.run(*arguments.split()) == 2
    assert message in capsys.readouterr().err
    assert (copy.measured, copy.page.read_text()) == ([], before)


@pytest.mark.parametrize("seconds", ["0", "-1", "nan", "soon"])
def test_a_time_limit_is_positive(capsys, seconds):
    with pytest.raises(SystemExit, match="2"):
        command.main([f"--time-limit={seconds}"])
    assert "not a positive number of seconds" in capsys.readouterr().err


def test_without_a_gpu_it_says_so_and_stores_nothing(tmp_path):
    places = [f"--results={tmp_path}/results", f"--db={tmp_path}/db"]
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    words = [sys.executable, "-m", "benchmarks", "networks", *places]
    done = subprocess.run(words, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 3
    assert "needs an NVIDIA GPU" in done.stderr and "Traceback" not in done.stderr
    assert list(tmp_path.iterdir()) == []


def test_a_copy_without_git_must_name_its_commit(tmp_path, monkeypatch):
    monkeypatch.setattr(machine, "ROOT", tmp_path)
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path.parent))
    with pytest.raises(ValueError, match="--commit"):
        machine.commit()


def test_a_part_without_results_names_its_command(tmp_path):
    assert "There are no results yet. `python3 -m benchmarks operators`" in page.render(PAGE, Results(tmp_path))
