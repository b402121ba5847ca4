"""Searches on several GPUs of the fake driver: two H100s, and a T4."""

import json
import os
import re
import signal
from pathlib import Path

import pytest
from fake_gpu import living_members, wait_until

PROBLEM = ["--shape", "1,8,8,8,8,3,1,1", "--groups", "8"]
SEARCH = ["search", "--family=depthwise", "--plain", "--strategy=exhaustive", "--jobs=1"]
WORKLOAD = [*SEARCH, "--workload=layers.csv", "--trials=6"]
ON_BOTH = [*WORKLOAD, "--device", "0, 1"]


@pytest.fixture(autouse=True)
def _workload_in_the_cache(gpu):
    """So that no GPU waits for a compiler while the other's candidate runs out of time."""
    (gpu.folder / "layers.csv").write_text("name,N,C,H,W,F,K,S,P,G\na,1,8,8,8,8,3,1,1,8\nb,2,8,8,8,8,3,1,1,8\n")
    if not list(Path(gpu.environment["XDG_CACHE_HOME"]).glob("convtune")):
        gpu.run(*WORKLOAD, "--db=warm.sqlite")
        (gpu.states[0] / "checks").unlink()


def hung_on_both(gpu, *command, check):
    hangs = [gpu.plant("hang", check, index) for index in (0, 1)]
    search = gpu.start(*command)
    wait_until(lambda: not any(hang.exists() for hang in hangs))
    return search


def test_a_workload_keeps_both_busy_and_is_printed_in_order(gpu):
    search = hung_on_both(gpu, *ON_BOTH, "--json", check=1)
    assert len(living_members(search.pid)) == 4  # with one compiler for both
    gpu.end_hang(1)
    wait_until(lambda: gpu.count("checks", 1) >= 3)
    gpu.end_hang(0)
    done = gpu.finish(search)
    winners = json.loads(done.stdout)
    assert [(winner["layers"], winner["stage"]) for winner in winners] == [([name], "final_round") for name in "ab"]
    assert sorted(gpu.printed("best"), key=lambda winner: winner["layers"]) == winners
    assert re.fullmatch(r"Measuring on GPUs 0, 1 \(NVIDIA H100.*\n1/2 a: 3 trials.*\n2/2 b: 3 trials.*\n", done.stderr)
    assert gpu.statuses() == ["ok"] * 6
    assert gpu.run(*WORKLOAD).stderr.count("already finished") == 2


@pytest.mark.parametrize("obstacle", [None, "exclusive mode", "no lock", "few compilers"])
def test_two_problems_take_turns_on_one_gpu_where_they_can(gpu, obstacle):
    if obstacle == "exclusive mode":
        gpu.environment["FAKE_EXCLUSIVE"] = "1"
    if obstacle == "no lock":
        gpu.lock_files[0].unlink(missing_ok=True)
        gpu.lock_files[0].symlink_to("nowhere")
    jobs = 7 if obstacle == "few compilers" else 8
    hang = gpu.plant("hang", 1)
    search = gpu.start(*(word for word in WORKLOAD if word != "--jobs=1"), f"--jobs={jobs}")
    wait_until(lambda: not hang.exists())
    assert len(living_members(search.pid)) == 1 + jobs + (1 if obstacle else 2)
    gpu.end_hang()
    assert re.fullmatch(r"1/2 a: 3 trials.*\n2/2 b: 3 trials.*\n", gpu.finish(search).stderr)
    assert gpu.count("overlaps") == 0
    assert gpu.statuses() == ["ok"] * 6


def test_one_problem_keeps_both_busy(gpu):
    search = hung_on_both(gpu, *SEARCH, *PROBLEM, "--trials=3", "--device=1,0", check=1)
    for index in (0, 1):
        gpu.end_hang(index)
    gpu.finish(search)
    assert gpu.statuses() == ["ok"] * 3
    assert gpu.count("checks", 0) == 1


def test_a_fault_on_one_costs_one_trial(gpu):
    gpu.plant("kill", 2, 1)
    gpu.run(*ON_BOTH)
    assert gpu.statuses("--layer=a") == ["ok"] * 3
    assert gpu.statuses("--layer=b") == ["ok", "crash", "ok"]


def test_a_fault_on_a_problems_second_gpu_costs_one_trial(gpu):
    gpu.plant("kill", 1, 1)
    gpu.run(*SEARCH, *PROBLEM, "--trials=3", "--device=0,1")
    assert sorted(gpu.statuses()) == ["crash", "ok", "ok"]


def test_ctrl_c_stops_both_and_the_same_command_finishes(gpu):
    search = hung_on_both(gpu, *ON_BOTH, "--json", check=2)
    os.killpg(search.pid, signal.SIGINT)
    assert [winner["layers"] for winner in json.loads(gpu.finish(search, 130).stdout)] == [["a"], ["b"]]
    assert gpu.statuses() == ["ok"] * 2
    wait_until(lambda: not living_members(search.pid))
    assert [winner["stage"] for winner in gpu.printed(*ON_BOTH)] == ["final_round"] * 2


def test_ctrl_c_stops_a_problem_that_both_are_measuring(gpu):
    search = hung_on_both(gpu, *SEARCH, *PROBLEM, "--trials=3", "--device=0,1", check=1)
    os.killpg(search.pid, signal.SIGINT)
    assert "same command again" in gpu.finish(search, 130).stderr
    wait_until(lambda: not living_members(search.pid))


def test_no_worker_outlives_a_killed_search(gpu):
    search = hung_on_both(gpu, *ON_BOTH, check=1)
    search.kill()
    gpu.finish(search, -signal.SIGKILL)
    wait_until(lambda: not living_members(search.pid))


@pytest.mark.parametrize("problems", [["--from=old.sqlite", "--shard=0/1", "--plain"], [*PROBLEM, "--batches=1,2"]])
def test_old_databases_shards_and_batches_are_shared_too(gpu, problems):
    gpu.run(*WORKLOAD, "--db=old.sqlite")
    before = gpu.count("checks", 0)
    assert len(gpu.printed("search", *problems, "--family=depthwise", "--trials=2", "--device=0,1")) == 2
    assert gpu.count("checks", 0) > before
    assert gpu.count("checks", 1) > 0


def test_problems_without_names_are_told_by_their_numbers(gpu):
    for batch in (1, 2):
        gpu.run(*SEARCH, *PROBLEM, f"--batch={batch}", "--trials=1", "--db=old.sqlite")
    said = gpu.run("search", "--from=old.sqlite", "--family=depthwise", "--plain", "--trials=2", "--device=0,1").stderr
    assert re.findall(r"^(.*): 1 trials", said, re.MULTILINE) == ["1/2", "2/2"]


def test_indices_and_all_are_those_of_the_visible_gpus(gpu):
    gpu.environment["CUDA_VISIBLE_DEVICES"] = "1"
    assert "Measuring on GPUs" not in gpu.run(*WORKLOAD, "--device=all").stderr
    assert gpu.count("checks", 0) == 0 < gpu.count("checks", 1)
    assert "--device 1: there is no such GPU" in gpu.run(*ON_BOTH, code=3).stderr
    gpu.environment["CUDA_VISIBLE_DEVICES"] = "1,0"
    assert "Measuring on GPUs 0, 1" in gpu.run(*WORKLOAD, "--device=all", "--retune").stderr
    gpu.environment["CUDA_VISIBLE_DEVICES"] = ""
    assert "--device all" in gpu.run(*WORKLOAD, "--device=all", code=3).stderr


def test_a_list_that_cannot_be_used_is_refused_and_leaves_no_database(gpu):
    for devices, code, cause in (
        ("all", 2, "--device 0,1 (NVIDIA H100 80GB HBM3); --device 2 (Tesla T4)"),
        ("0,3", 3, "--device 3"),
        ("1,1", 2, "twice"),
        ("0;1", 2, "'0;1'"),
    ):
        assert cause in gpu.run(*WORKLOAD, "--device", devices, code=code).stderr
    for command in ("bench", "run", "space"):
        for devices in ("0,1", "all"):
            assert "only search takes several" in gpu.run(command, *PROBLEM, "--device", devices, code=2).stderr
    assert not (gpu.folder / "nni.sqlite").exists()


def test_a_workload_ends_with_its_winners_and_their_total(gpu):
    (gpu.folder / "layers.csv").write_text(
        "name,N,C,H,W,F,K,S,P,G,count\na,1,8,8,8,8,3,1,1,8,3\nb,2,8,8,8,8,3,1,1,8,1\n"
    )
    summary = gpu.run(*WORKLOAD).stdout.partition("Winners:\n")[2]
    times = {winner["layers"][0]: winner["latency"] * 1e3 for winner in gpu.printed("best")}
    rows = [line.split() for line in summary.splitlines()[1:3]]
    assert [(row[0], row[1], row[-1]) for row in rows] == [("a", "3", "depthwise"), ("b", "1", "depthwise")]
    total = float(re.search(r"Together the layers take ([\d.]+) us", summary)[1])
    assert total == pytest.approx(3 * times["a"] + times["b"], abs=0.06)
