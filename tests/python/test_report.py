"""`convtune report`, as headless Chromium shows it."""

import contextlib
import json
import re
import shutil
import sqlite3
import time

import pytest
from fake_gpu import FakeGpu

LAYERS = [{"name": name, "shape": f"1,{c},8,8,{c},3,1,1", "groups": c} for name, c in [("thin", 8), ("wide", 16)]]
SEARCH = ["search", "--workload=net.json", "--family=depthwise", "--plain", "--jobs=2"]
# Copies of the first trial, numbered by i from 1.
ADD_TRIALS = """
    WITH RECURSIVE numbers (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM numbers WHERE i < {count})
    INSERT INTO trials (search_id, sequence, ended_ms, family, params, program_hash, plain, status, reason, note, stage,
                        latency_ms, registers, spilled_bytes, shared_bytes, predicted_rank, stale)
    SELECT search_id, (SELECT max(id) FROM trials) + i, 0, family, {params}, {hash}, 1, '{status}', {reason}, '',
           'probe', {ms}, i % 200, 0, 0, i, {stale} FROM numbers, trials WHERE id = 1"""


@pytest.fixture(scope="module")
def measured(installed_driver, tmp_path_factory):
    with contextlib.closing(FakeGpu(installed_driver, tmp_path_factory.mktemp("measured"))) as gpu:
        (gpu.folder / "net.json").write_text(json.dumps(LAYERS))
        gpu.run(*SEARCH, "--trials=4")
    return gpu.folder


@pytest.fixture
def tuned(gpu, measured):
    shutil.copytree(measured, gpu.folder, dirs_exist_ok=True)
    return gpu


def execute(gpu, sql, *values, file="nni.sqlite"):
    with contextlib.closing(sqlite3.connect(gpu.folder / file)) as database, database:
        return database.execute(sql, values).fetchall()


def add_trials(gpu, count, **columns):
    usual = {"params": "params", "hash": "i", "status": "ok", "reason": "''", "ms": "NULL", "stale": 0}
    execute(gpu, ADD_TRIALS.format(count=count, **usual | columns))


def column(rows, title):
    return [row[title] for row in rows]


def test_winners_and_their_source_are_those_of_best(tuned, report):
    before = (tuned.folder / "nni.sqlite").read_bytes()
    page, best = report(), tuned.printed("best")
    assert (tuned.folder / "nni.sqlite").read_bytes() == before
    assert column(page.rows("#winners"), "µs") == [f"{winner['latency'] * 1e3:.2f}" for winner in best]
    assert "No peer's time is stored for 2 problems" in page.text("#speedups")
    for index in (1, 0):
        page.evaluate(f"new Promise((done) => {{ onhashchange = () => done(); location.hash = {index}; }})")
        trial = best[index]["trial"]
        source = execute(tuned, "SELECT source FROM trials t, programs p ON p.id = program_id WHERE t.id = ?", trial)
        assert [(page.text("#source pre"),)] == source
        assert page.each("#trials .winner", "node.cells[0].textContent") == [str(trial)]
    assert column(report("--layer=wide").rows("#winners"), "layer") == ["wide"]
    assert column(report("--shape=1,8,8,8,8,3,1,1", "--groups=8").rows("#winners"), "layer") == ["thin"]
    assert "No trial won" in report("--family=mma").text("#source")


def test_speedups_are_the_latest_of_bench_and_a_registry_has_them_too(tuned, report):
    thin, wide = (winner["trial"] for winner in tuned.printed("best"))
    for row in [(thin, 1, 0.009), (thin, 2, 0.016), (wide, 1, 0.001), (wide, 2, None)]:
        execute(tuned, "INSERT INTO benchmarks VALUES (?, ?, 0.002, 'cuDNN 9', ?)", *row)
    tuned.run("export", "--format=registry")
    for database in ("nni.sqlite", "registry.json"):
        page = report("--db", database)
        assert column(page.rows("#speedups"), "speed-up") == ["8.00×", "0.50×"]  # noqa: RUF001
        assert "Geometric mean of 2: 2.00" in page.text("#speedups")
        faster, slower = page.each("#speedups .bar", "parseFloat(node.style.width)")
        assert faster == pytest.approx(3 * slower, rel=1e-3)
        assert "__global__" in page.text("#source pre")


def test_a_kernel_keeps_its_speedup_when_timed_again_but_not_in_another_regime(tuned, report):
    execute(tuned, "INSERT INTO benchmarks SELECT id, 1, 0.002, 'cuDNN 9', 0.006 FROM trials")
    tuned.run(*SEARCH, "--layer=thin", "--trials=2", "--retune")
    tuned.run(*SEARCH, "--layer=thin", "--trials=2", "--cache=warm")
    assert tuned.printed("best")[0]["trial"] > 4
    page = report()
    assert "Geometric mean of 2: 3.00" in page.text("#speedups")
    assert "another regime: 2 trials" in page.text("#progress p")
    assert report("--cache=warm").each("#speedups table") == []


def test_each_gpu_has_its_own_roofline(tuned, report):
    execute(tuned, "UPDATE searches SET device = json_set(device, '$.name', 'Card ' || subject_id)")
    assert [title.split(";")[0] for title in report().each("#roofline h3")] == ["Card 1", "Card 2"]
    assert column(report("--target=card2").rows("#winners"), "layer") == ["wide"]


def test_the_roofline_places_a_winner_by_its_rate(tuned, report):
    execute(tuned, "UPDATE trials SET latency_ms = 0.001")
    page = report()
    flops = [2 * 8 * 8 * 9 * channels for channels in (8, 16)]
    rates = [float(re.search(r"(\S+) TFLOP/s", tip)[1]) for tip in page.each("#roofline circle")]
    assert rates == pytest.approx([count / 1e6 for count in flops], rel=1e-3)
    heights = page.each("#roofline line", "node.x1.baseVal.value < node.x2.baseVal.value && node.y1.baseVal.value")
    labels = page.each("#roofline line", "Number(node.nextSibling.textContent)")
    ticks = {label: height for label, height in zip(labels, heights, strict=True) if height}
    doubling = (ticks[0.1] - ticks[1]) * 0.30103
    thin, wide = page.each("#roofline circle", "node.cy.baseVal.value")
    assert thin - wide == pytest.approx(doubling, abs=0.1)


def test_without_measurements_predictions_are_shown_and_marked(gpu, measured, report):
    shutil.copy(measured / "net.json", gpu.folder)
    gpu.run(*SEARCH, "--offline", "--layer=thin", "--topk=3")
    page = report()
    assert column(page.rows("#winners"), "state") == ["unmeasured"]
    assert "unmeasured and unverified" in page.text("#source p")
    for section in ("#speedups", "#roofline", "#progress", "#effects"):
        assert "Predicted, not measured" in page.text(f"{section} p")
    space = gpu.printed(
        "space", "--shape=1,8,8,8,8,3,1,1", "--groups=8", "--family=depthwise", "--plain", "--offline", "--explain"
    )
    assert column(page.rows("#speedups"), "predicted µs") == [f"{space[0]['prediction']['predicted_us']:.2f}"]
    assert len(page.each("#progress .trial")) == len(page.rows("#trials")) >= 3
    assert not re.search("µs|TFLOP", page.text("#winners th, #trials th"))


def test_failures_are_counted_by_reason_and_doubtful_times_lead_nothing(tuned, report):
    execute(tuned, "UPDATE trials SET latency_ms = 0.005")
    add_trials(tuned, 1, status="timeout", reason="'it hung'")
    add_trials(tuned, 3, status="wrong_result", reason="(i * 7) || ' values are wrong'", hash="'bad'")
    add_trials(tuned, 1, ms="0.001", hash="'bad'")
    add_trials(tuned, 1, ms="0.002", stale=1)
    page = report()
    failures = [list(row.values())[:4] for row in page.rows("#failures")]
    assert failures == [
        ["wrong_result", "3", "", "7 values are wrong"],
        ["timeout", "1", "", "it hung"],
        ["wrong_result", "1", "", "the same program gave a wrong result in trial 6"],
    ]
    assert re.search(r"ends at 5\.00 µs.*regime: 1 trial", page.text("#progress p"))
    page.tab.fill("#words", "WRONG 14")
    assert "14 values are wrong" in column(page.rows("#trials"), "reason")
    assert set(column(page.rows("#trials"), "status")) == {"wrong_result"}


def test_the_controls_choose_a_family_and_every_problem(tuned, report):
    params = "json_object('family', 'mma', 'stage', 2 + i % 2)"
    add_trials(tuned, 4, ms="i", params=params)
    execute(tuned, "UPDATE trials SET family = 'mma' WHERE id > 4")
    page = report()
    assert column(page.rows("#effects"), "value") == ["depthwise", "mma"]
    page.tab.select_option("#effects select", "mma")
    stages = [list(row.values())[:4] for row in page.rows("#effects .panels > :last-child")]
    assert stages == [["2", "2", "2000.00", "3000.00"], ["3", "2", "1000.00", "2000.00"]]
    page.tab.check("#every-problem")
    page.press("#trials", "trial")
    assert column(page.rows("#trials"), "trial") == list("12345678")


def test_names_stay_text(tuned, report):
    name = '</script><img src=x onerror="window.planted=1"><!--<script>\'@SCRIPT@ &lt; ${1} \\ \u2028'
    execute(tuned, "UPDATE layers SET name = ? || CAST(x'ff' AS TEXT)", name)
    execute(tuned, "UPDATE searches SET device = json_set(device, '$.name', ?)", name)
    execute(tuned, "UPDATE programs SET source = ?", name)
    execute(tuned, "UPDATE trials SET note = ?1, params = json_set(params, '$.__proto__', ?1 || id)", name)
    add_trials(tuned, 1, status="crash", reason="note")
    page = report()
    for part in ("#summary", "#roofline", "#failures", "#problem", "#effects", "#source pre", "#trials"):
        assert name in page.text(part)
    assert page.rows("#winners")[0]["layer"] == name + "\ufffd"
    assert page.evaluate("[document.images.length, document.scripts.length, 'planted' in window]") == [0, 2, False]


def test_100000_trials_stay_quick(tuned, report):
    params = "json_set(params, '$.serial', i, '$.half', i % 2)"
    add_trials(tuned, 100_000, ms="1 + i % 2 + (i * 7919 % 100000) / 1e5", params=params)
    start = time.monotonic()
    page = report()
    assert page.evaluate("document.querySelectorAll('*').length") < 10_000
    assert (tuned.folder / "report.html").stat().st_size < 25e6
    page.press("#trials", "µs")
    assert column(page.rows("#trials"), "µs")[:2] == ["2999.99", "2999.97"]
    page.press("#trials", "Next")
    assert page.rows("#trials")[0]["µs"] == "2995.99"
    page.tab.fill("#words", "serial=54321,")
    assert len(page.rows("#trials")) == 1
    assert time.monotonic() - start < 60, "many times what a busy machine takes"


@pytest.mark.parametrize(("mode", "best", "winner"), [("minimize", "-1", "job1"), ("maximize", "8", "job3")])
def test_nni(gpu, report, mode, best, winner):
    execute(gpu, "CREATE TABLE TrialJobEvent (timestamp, trialJobId, event, data, logPath)")
    execute(gpu, "CREATE TABLE MetricData (timestamp, trialJobId, parameterId, type, sequence, data)")
    execute(gpu, "CREATE TABLE ExperimentProfile (params, id, revision)")
    profile = {"tuner": {"classArgs": {"optimize_mode": mode}}}
    execute(gpu, "INSERT INTO ExperimentProfile VALUES (?, 'a', 1)", json.dumps(profile))
    assert "0 trials" in report().text("#summary")
    for i, (metric, stage) in enumerate([("3", 10), ("-1", 10), ("4", 2), ("8", 10), ("NaN", 2)]):
        parameters = json.dumps({"parameters": {"stage": stage, "nested": {"a": None}}})
        for event in [("WAITING", parameters), ("SUCCEEDED", None)]:
            execute(gpu, "INSERT INTO TrialJobEvent VALUES (1, ?, ?, ?, '')", f"job{i}", *event)
        execute(gpu, "INSERT INTO MetricData VALUES (1, ?, 0, 'FINAL', 0, ?)", f"job{i}", metric)
    page = report()
    assert f"ends at {best}." in page.text("#progress p")
    assert [list(row.values())[:4] for row in page.rows("#effects")] == [["2", "1", "4", "4"], ["10", "3", best, "3"]]
    assert column(page.rows("#trials"), "trial")[::4] == [winner, "job4"]
    assert column(page.rows("#failures"), "status") == ["no_metric"]
    assert "µs" not in page.text("th, p, svg")
    assert "Leave out --plain" in gpu.run("report", "--plain", code=2).stderr


def test_bad_input_writes_nothing(tuned):
    before = {file: file.read_bytes() for file in tuned.folder.iterdir()}
    for flags in ["--db=absent", "--target=t4", "--layer=thick", "--family=x", "--output=nni.sqlite", "-o - --json"]:
        tuned.run("report", *flags.split(), code=2)
    assert tuned.run("report", "-o", "-").stdout.startswith("<!DOCTYPE html>")
    assert {file: file.read_bytes() for file in tuned.folder.iterdir()} == before
