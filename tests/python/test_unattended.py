"""Searches that meet bad candidates, signals, full disks and each other."""

import contextlib
import fcntl
import os
import re
import signal
import sqlite3
import stat
import subprocess
import time
from pathlib import Path

import pytest
from fake_gpu import living_members, wait_until

TRIALS = 5
PROBLEM = ["--shape", "1,8,8,8,8,3,1,1", "--groups", "8"]
SEARCH = [
    "search",
    *PROBLEM,
    "--family=depthwise",
    "--plain",
    "--strategy=exhaustive",
    f"--trials={TRIALS}",
    "--jobs=2",
]
NEXT_IN_LINE = 1  # a byte of the lock file
BUSY = "another process was using the GPU"


def hung_search(gpu, check):
    hang = gpu.plant("hang", check)
    search = gpu.start(*SEARCH)
    wait_until(lambda: not hang.exists())
    return search


def test_each_bad_candidate_costs_one_trial(gpu):
    for check, fault in enumerate(["fault", "kill", "hang"], start=2):
        gpu.plant(fault, check)
    search = gpu.start(*SEARCH)
    assert "3 failed" in gpu.finish(search).stderr
    trials = gpu.printed("trials")
    assert [trial["status"] for trial in trials] == ["ok", "crash", "crash", "timeout", "ok"]
    for trial, cause in zip(trials[1:4], ["faulted", "Killed", "no answer"], strict=True):
        assert cause in trial["reason"]
    assert gpu.printed("best")[0]["stage"] == "final_round"
    wait_until(lambda: not living_members(search.pid))


def test_a_killed_search_leaves_no_worker_and_gives_up_its_turn(gpu):
    search = hung_search(gpu, 1)
    assert len(living_members(search.pid)) == 4
    search.kill()
    gpu.finish(search, -signal.SIGKILL)
    wait_until(lambda: not living_members(search.pid))
    gpu.run(*SEARCH)


def test_ctrl_c_prints_the_best_so_far_and_how_to_resume(gpu):
    search = hung_search(gpu, 3)
    os.killpg(search.pid, signal.SIGINT)
    stopped = gpu.finish(search, 130)
    (best,) = gpu.printed("best")
    assert re.search(rf"(?m)^ *{best['trial']} +{1e3 * best['latency']:.2f} ", stopped.stdout)
    assert "same command again" in stopped.stderr
    assert gpu.statuses() == ["ok", "ok"]
    wait_until(lambda: not living_members(search.pid))
    assert "resumed from the database" in gpu.run(*SEARCH).stderr
    assert len({str(trial["params"]) for trial in gpu.printed("trials")}) == TRIALS


def test_ctrl_z_stops_no_worker_in_its_turn(gpu):
    search = hung_search(gpu, 1)
    for worker in set(living_members(search.pid)) - {search.pid}:
        blocked = re.search(r"SigBlk:\s*(\w+)", Path(f"/proc/{worker}/status").read_text())[1]
        assert int(blocked, 16) >> (signal.SIGTSTP - 1) & 1


def test_eight_searches_share_a_gpu_and_a_database(gpu):
    gpu.run(*SEARCH, "--db=alone.sqlite")  # so that only one of them compiles
    searches = [gpu.start(*SEARCH, "--retune") for _ in range(8)]
    for search in searches:
        assert BUSY not in gpu.finish(search).stderr
    assert gpu.count("overlaps") == 0
    assert gpu.statuses() == ["ok"] * 8 * TRIALS
    assert sorted(file.name for file in gpu.folder.iterdir()) == ["alone.sqlite", "nni.sqlite"]
    with contextlib.closing(sqlite3.connect(gpu.folder / "nni.sqlite")) as database:
        assert database.execute("PRAGMA journal_mode").fetchall() == [("delete",)]
    assert stat.S_IMODE(gpu.lock_files[0].stat().st_mode) == 0o666


def test_a_long_wait_for_a_turn_is_no_timeout_and_only_a_stranger_is_a_disturbance(gpu):
    with gpu.used_by_another_program():
        search = hung_search(gpu, 1)
        with gpu.lock_files[0].open("r+") as lock:
            fcntl.lockf(lock, fcntl.LOCK_EX, 1, NEXT_IN_LINE)
            gpu.end_hang()
            time.sleep(5.5)  # a candidate's limit is 5 s
            assert gpu.count("checks") == 1
        assert BUSY in gpu.finish(search).stderr
    assert gpu.statuses() == ["ok"] * TRIALS


def test_a_process_that_is_said_to_be_idle_is_no_disturbance(gpu):
    with gpu.used_by_another_program():
        assert BUSY not in gpu.run(*SEARCH, "--idle-processes=1").stderr
        assert BUSY in gpu.run(*SEARCH, "--retune").stderr


def on_a_small_disk(gpu, preparation, *arguments, code):
    """Runs the program where only it sees that `disk` is a file system, and keeps what is left there in `after`."""
    if subprocess.run(["unshare", "--map-root-user", "--mount", "true"], check=False).returncode != 0:
        pytest.skip("this system lets no user mount a file system")
    script = f"""set -e; mkdir -p disk; mount -t tmpfs -o size=1m none disk; rm -rf after; {preparation}
        status=0; "$@" || status=$?; cp -r disk after; exit $status"""
    behind = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh"]
    return gpu.run(*arguments, behind=behind, code=code).stderr


def leaving(kibibytes):
    return f"head -c $(( ($(df --output=avail disk | tail -1) - {kibibytes}) * 1024 )) /dev/zero >disk/filler"


def files_in(folder):
    return {file.relative_to(folder): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def test_a_full_or_read_only_disk_gives_a_clear_error_and_spoils_no_database(gpu):
    gpu.run(*SEARCH)
    again = [*SEARCH, "--retune", "--db=disk/nni.sqlite"]
    for preparation, cause in ((leaving(4), "the disk is full"), ("mount -o remount,ro disk", "read-only")):
        assert cause in on_a_small_disk(gpu, f"cp nni.sqlite disk; {preparation}", *again, code=1)
        assert gpu.statuses("--db=after/nni.sqlite") == ["ok"] * TRIALS
    assert "read-only" in on_a_small_disk(gpu, "mount -o remount,ro disk", *again, code=2)
    assert "Read-only" in on_a_small_disk(gpu, "mount -o remount,ro disk", "export", "-o", "disk/info.json", code=2)


def test_a_limit_on_file_size_is_an_error_too(gpu):
    limited = ["sh", "-c", 'ulimit -f 8; exec "$@"', "sh"]
    assert "limit on file size" in gpu.run(*SEARCH, behind=limited, code=1).stderr


@pytest.mark.parametrize("flags", ["--format=cuda", "--format=library", "--all", "--format=registry"])
def test_an_export_appears_whole_or_not_at_all(gpu, flags):
    gpu.run(*SEARCH, "--layer=first")
    (gpu.folder / "before").mkdir()
    gpu.run("export", flags, "-o", "before/out")
    old = files_in(gpu.folder / "before")
    gpu.run(*SEARCH, "--layer=second")
    # There is room for small files, and for one kernel of the two of --all.
    room = 4 + max(map(len, old.values())) // 1024 if flags == "--all" else 8
    for earlier, expected in (("true", {}), ("cp -r before/* disk", old)):
        error = on_a_small_disk(gpu, f"{earlier}; {leaving(room)}", "export", flags, "-o", "disk/out", code=1)
        assert "No space left" in error
        (gpu.folder / "after/filler").unlink()
        assert files_in(gpu.folder / "after") == expected
