"""`convtune submit` on real Slurm daemons. test_cluster.py runs this inside scripts/with-slurm."""

import os
import re
import subprocess
import time
from pathlib import Path

import pytest
from cluster_user import OFFLINE, QUICK, layers_of, printed, run, write_workload
from fake_gpu import wait_until

if os.environ.get("SLURM_CONF") != f"{os.environ.get('CONVTUNE_SLURM_FOLDER')}/slurm.conf":
    pytest.exit("these tests submit and cancel jobs, so they run only inside scripts/with-slurm")

SUBMIT = ["submit", "--workload=layers.csv"]


def output_of(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def field(job, name):
    return re.search(rf"\b{name}=(\S*)", output_of("scontrol", "show", "job", job))[1]


def wait_for_empty_queue():
    wait_until(lambda: time.sleep(0.1) or not output_of("squeue", "--noheader"))


def outcome(submission):
    """The merge job's final state and log."""
    wait_for_empty_queue()
    return field(submission["merge"]["job"], "JobState"), Path(submission["folder"], "merge.log").read_text()


@pytest.fixture(autouse=True)
def working_folder(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp()))
    yield
    output_of("scancel", "--partition=main")
    wait_for_empty_queue()


def test_the_cluster_is_on_loopback_alone():
    links = output_of("ip", "-brief", "link", "show", "up").splitlines()
    assert [link.split()[0] for link in links] == ["lo"]
    listeners = output_of("ss", "--no-header", "--listening", "--numeric", "--tcp").splitlines()
    assert [line.split()[3].partition(":")[0] for line in listeners] == ["127.0.0.1"] * 2


def test_a_failed_shard_is_named_and_is_the_only_one_resubmitted(tmp_path, monkeypatch):
    # No part of a name may be run by the shell, or expanded by sbatch.
    here = tmp_path / "a b'\"$(touch ran)`touch ran`;%j{}"
    here.mkdir()
    monkeypatch.chdir(here)
    names = write_workload(here / "layers.csv", [8, 16, 24])
    Path("$(touch ran)'.json").write_text('{"family": {"_type": "choice", "_value": ["depthwise"]}}')
    submit = [*SUBMIT, "--shards=3", "--dtype=bf16", "--space=$(touch ran)'.json", *OFFLINE, "--", "--gres=gpu:1"]
    shards = here / "nni.sqlite.shards"
    shards.mkdir()
    (shards / "shard-1.sqlite").write_text("damaged")

    first = printed(*submit, "--hold")
    assert "afterany:" + first["array"]["job"] in field(first["merge"]["job"], "Dependency")
    assert "gpu" in field(first["array"]["job"], "TresPerNode")
    assert "TresPerNode" not in output_of("scontrol", "show", "job", first["merge"]["job"])
    assert f"scancel {first['array']['job']} {first['merge']['job']}" in run(*submit, code=2).stderr
    (here / "layers.csv").write_text("edited while the jobs wait")
    output_of("scontrol", "release", f"{first['array']['job']},{first['merge']['job']}")
    state, log = outcome(first)
    assert state == "FAILED"
    assert re.findall(r"shard (\d) failed.*; see (.*)", log) == [("1", str(shards / "shard-1.log"))]
    assert "shard-1.sqlite" in (shards / "shard-1.log").read_text()
    assert layers_of(printed("best")) == names - {"c16"}

    write_workload(here / "layers.csv", [8, 16, 24])
    (shards / "shard-1.sqlite").unlink()
    second = printed(*submit)
    assert second["shards"] == [1]
    assert outcome(second)[0] == "COMPLETED"
    winners = printed("best")
    assert layers_of(winners) == names
    assert {winner["problem"]["dtype"] for winner in winners} == {"bf16"}
    assert [(shards / f"shard-{i}.log").read_text().count(f"Shard {i}/3 has 1") for i in (0, 2)] == [1, 1]
    assert not list(tmp_path.rglob("ran"))

    third = printed(*submit)
    assert third["array"]["job"] is None
    assert "new trials: 0" in outcome(third)[1]
    assert printed("submit", "--dry-run", "--seed=1", *submit[1:])["shards"] == [0, 1, 2]


def test_a_requeued_shard_resumes(gpu, monkeypatch):
    """Only measurements are worth resuming, so this one runs on the driver that pretends."""
    for name, value in gpu.environment.items():
        monkeypatch.setenv(name, value)
    write_workload(Path("layers.csv"), [8])
    hang = gpu.plant("hang", 3)
    submission = printed(*SUBMIT, "--shards=1", *QUICK, "--strategy=exhaustive", "--trials=4")
    shard, database = submission["array"]["job"] + "_0", "--db=nni.sqlite.shards/shard-0.sqlite"
    wait_until(lambda: not hang.exists())
    output_of("scontrol", "requeue", shard)
    wait_until(lambda: field(shard, "JobState") == "PENDING")
    assert [trial["status"] for trial in printed("trials", database)] == ["ok"] * 2
    assert field(submission["merge"]["job"], "JobState") == "PENDING"

    time.sleep(1.1)  # slurmd refuses a job in the second in which it revoked it
    output_of("scontrol", "update", f"JobId={shard}", "StartTime=now")  # rather than in two minutes
    assert outcome(submission)[0] == "COMPLETED"
    assert "resumed from the database" in Path(submission["folder"], "shard-0.log").read_text()
    trials = printed("trials")
    assert [trial["status"] for trial in trials] == ["ok"] * 5  # the leader is timed again, for the final round
    assert len({str(trial["params"]) for trial in trials}) == 4


def test_a_cancelled_shard_is_named():
    names = write_workload(Path("layers.csv"), [8, 16])
    submission = printed(*SUBMIT, "--shards=2", *OFFLINE, "--merge-options=--time 5", "--", "--hold")
    output_of("scancel", submission["array"]["job"] + "_0")
    output_of("scontrol", "release", submission["array"]["job"] + "_1")
    state, log = outcome(submission)
    assert (state, re.findall(r"shard (\d) failed", log)) == ("FAILED", ["0"])
    assert layers_of(printed("best")) == names - {"c16"}


@pytest.mark.parametrize("flags", [["--", "--partition=absent"], ["--merge-options=-p absent", "--", "--hold"]])
def test_nothing_is_left_if_sbatch_refuses_either_job(flags):
    write_workload(Path("layers.csv"), [8, 16])
    assert "invalid partition" in run(*SUBMIT, "--shards=2", *OFFLINE, *flags, code=2).stderr
    assert output_of("squeue", "--noheader") == ""
    assert list(Path().iterdir()) == [Path("layers.csv")]
