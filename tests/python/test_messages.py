"""What a newcomer sees after a mistake, and on a terminal."""

import contextlib
import os
import pty
import re
import shlex
import subprocess

import pytest
from cluster_user import OFFLINE, run

from convtune import locations

PROBLEM = ["--shape", "1,8,8,8,8,3,1,1", "--groups", "8"]
COLOUR, BAR = re.compile(r"\033\[\d+m"), re.compile(r"\r\[[# ]+\]")


@pytest.fixture(autouse=True)
def working_folder(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp()))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("serch --gemm 8,8,8", "there is no command 'serch'. Did you mean 'search'?"),
        ("optimise", "there is no command 'optimise'. See `convtune --help`."),
        ("--db x best", "'--db' is no flag here; a command comes first."),
        ("search --shap=1,2", "search has no flag '--shap'. Did you mean '--shape'?"),
        ("space --workload gemm", "space has no flag '--workload'. See `convtune space --help`."),
        ("search --shape 128 3 224", "'3' belongs to no flag."),
        ("best my.sqlite", "after its flag:\n  convtune best --db nni.sqlite"),
        ("search --shape", "--shape needs a value."),
        ("best --db a --db b", "--db is given more than once."),
        ("trials --csv --json", "excludes"),
    ],
)
def test_a_mistake_in_the_command_line_is_explained(arguments, message):
    assert message in run(*arguments.split(), code=2).stderr


def suggestion(*arguments, code=2):
    """The arguments of the command that an error suggests."""
    error = run(*arguments, code=code).stderr
    return shlex.split(re.search(r"(?:`|run: )convtune ([^`\n]+)", error)[1])


def test_suggested_commands_name_the_database_and_the_target():
    database = ["--db", "my trials.sqlite"]
    assert suggestion("best", *database) == ["search", "PROBLEM", *database]
    run("search", *PROBLEM, *OFFLINE, "--target=t4", *database)
    assert suggestion("export", "--trial=999", *database) == ["trials", *database]
    assert suggestion("search", "--gemm=8,8,8", "--from", database[1]) == ["best", *database]
    assert suggestion("export", "--format=cuda", "--batches=1", *database)[-4:-2] == database

    export = ["export", "--family=mma", "--target=t4", *database]
    run(*suggestion(*export, code=1), "--topk=1")
    run(*export)


def on_a_terminal(streams, *arguments):
    """What the terminal shows if `streams` go to it, and what the other streams carry."""
    ours, theirs = pty.openpty()
    pipes = {name: theirs if name in streams else subprocess.PIPE for name in ("stdout", "stderr")}
    with subprocess.Popen([locations.program(), *arguments], **pipes) as process:
        os.close(theirs)
        shown = b""
        with contextlib.suppress(OSError):  # how a terminal ends
            while chunk := os.read(ours, 4096):
                shown += chunk
        os.close(ours)
        return shown.decode(), b"".join(filter(None, process.communicate())).decode()


@pytest.mark.parametrize(
    ("streams", "environment", "colour", "bar"),
    [
        ("stdout stderr", {}, True, True),
        ("stdout stderr", {"NO_COLOR": ""}, True, True),
        ("stdout stderr", {"NO_COLOR": "1"}, False, True),
        ("stdout stderr", {"TERM": "dumb"}, False, False),
        ("stdout", {}, True, False),
        ("stderr", {}, False, True),
        ("", {}, False, False),
    ],
)
def test_only_a_terminal_gets_colour_and_bars(monkeypatch, streams, environment, colour, bar):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    shown, piped = on_a_terminal(streams, "search", *PROBLEM, *OFFLINE)
    assert "depthwise" in shown + piped
    assert (bool(COLOUR.search(shown)), bool(BAR.search(shown)), "\033" in shown) == (colour, bar, colour or bar)
    assert not re.search("[\033\r]", piped)


def test_an_error_is_red_only_on_a_terminal():
    assert "\033[31merror: " in on_a_terminal("stderr", "best")[0]
    assert on_a_terminal("stdout", "best")[1].startswith("error: ")
