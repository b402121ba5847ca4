"""--help, --version and bash completion, for whichever commands the program has."""

import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest

from convtune import locations

COMPLETION = Path(__file__).parents[2] / "src/cli/completion.bash"
COMPLETE = """source "$1"; shift
COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
[[ $(complete -p convtune) =~ -F\\ ([^ ]+) ]]
"${BASH_REMATCH[1]}" "$1" "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
printf '%s\\n' "${COMPREPLY[@]}"
"""


def output(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def help_of(*command):
    return output(locations.program(), *command, "--help")


def flags_in(text):
    return {flag for line in text.splitlines() if line.startswith("  -") for flag in line.split()[0].split(",")}


def completions(*words, folder=None):
    printed = output("bash", "-c", COMPLETE, "bash", COMPLETION, locations.program(), *words, cwd=folder)
    return set(filter(None, printed.splitlines()))


COMMANDS = re.findall(r"^  (\S+)", help_of().partition("Subcommands:")[2].partition("Example:")[0], re.MULTILINE)


@pytest.mark.parametrize("command", COMMANDS)
def test_each_help_has_an_example_of_its_own_flags(command):
    text = help_of(command)
    example = text.partition("Example:\n")[2]
    assert example.startswith(f"  convtune {command} ")
    own_words = shlex.split(example.partition(" -- ")[0])
    assert {word for word in own_words if word.startswith("-")} <= flags_in(text)


@pytest.mark.parametrize("command", COMMANDS)
def test_help_fits_a_wide_terminal(command):
    flags_and_summaries = help_of(command).partition("Example:")[0] + help_of()
    assert max(map(len, flags_and_summaries.splitlines())) <= 100


def test_the_first_help_has_an_example():
    assert "Example:\n  convtune compile " in help_of()


def test_workload_lists_only_the_flags_that_it_takes():
    assert {"--batch", "--dtype", "--shapes"} <= flags_in(help_of("workload"))
    assert not {"--shape", "--gemm", "--map"} & flags_in(help_of("workload"))


def test_commands_are_completed():
    assert {"search", "best", "export"} < completions("") == set(COMMANDS)
    assert completions("be") == {"best", "bench"}
    assert completions("--") == {"--help", "--version"}
    assert completions("nonsense", "--j") == set()


@pytest.mark.parametrize("command", COMMANDS)
def test_every_flag_is_completed(command):
    assert {"--json"} < completions(command, "--") == {flag for flag in flags_in(help_of(command)) if "--" in flag}


def test_a_flag_may_follow_one_that_takes_no_value():
    assert completions("search", "--offline", "--top") == {"--topk"}
    assert completions("search", "--retune", "--top") == {"--topk"}


def test_all_gpus_are_offered_only_where_several_are_taken():
    assert completions("search", "--device", "a") == {"all"}
    assert completions("bench", "--device", "a") == set()


def test_files_are_completed_only_where_one_is_taken(tmp_path):
    names = {"a b.sqlite", "a$(touch planted)"}
    for name in names:
        (tmp_path / name).touch()
    for words in (["best", "--db"], ["best", "--db", "="], ["export", "-o"], ["merge"], ["merge", "x"], ["workload"]):
        assert completions(*words, "a", folder=tmp_path) == names, words
    assert completions("search", "--shape", "", folder=tmp_path) == set()
    assert completions("merge", "--d", folder=tmp_path) == {"--db"}
    assert completions("search", "--", "--", folder=tmp_path) == set()
    completions("$(touch planted)", "$(touch planted)", folder=tmp_path)
    assert {file.name for file in tmp_path.iterdir()} == names


OLD_DRIVER = "int cuDriverGetVersion(int* version) { *version = 11040; return 0; }"
NVML = """#include <string.h>
int nvmlInit_v2(void) { return %d; }
int nvmlSystemGetDriverVersion(char* text, unsigned size) { strncpy(text, "470.57.02", size); return 0; }"""


@pytest.mark.parametrize(
    ("cuda", "nvml", "expected"),
    [
        (OLD_DRIVER, NVML % 0, "driver 470.57.02 for CUDA 11.4"),
        (OLD_DRIVER, NVML % 9, "driver for CUDA 11.4"),
        (OLD_DRIVER, "int nothing;", "driver for CUDA 11.4"),
        ("int cuDriverGetVersion(int* version) { return 34; }", NVML % 0, "no NVIDIA driver"),
    ],
    ids=["too old to use", "NVML fails", "no NVML", "the toolkit's stub"],
)
def test_version_names_nvrtc_and_the_driver(tmp_path, cuda, nvml, expected):
    for name, source in {"libcuda.so.1": cuda, "libnvidia-ml.so.1": nvml}.items():
        output("cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / name, input=source)
    environment = os.environ | {"LD_LIBRARY_PATH": f"{tmp_path}:{os.environ.get('LD_LIBRARY_PATH', tmp_path)}"}
    printed = output(locations.program(), "--version", env=environment)
    assert re.fullmatch(rf"convtune [\d.]+ \(NVRTC \d+\.\d+, {re.escape(expected)}\)\n", printed)
