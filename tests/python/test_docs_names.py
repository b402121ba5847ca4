"""The links, paths and flags that the manual names exist, and it names every flag."""

import re

import pytest
from manual import FENCED, PAGES, ROOT, anchors_of, blocks_of, code_of, prose_of
from test_help import COMMANDS, flags_in, help_of

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)

FLAG = re.compile(r"(?<![\w-])--[a-z][a-z0-9_-]*")
FLAGS = {command: flags_in(help_of(command)) for command in COMMANDS}
ALL_FLAGS = flags_in(help_of()).union(*FLAGS.values())
OTHER_PROGRAMS = re.compile(r"(cmake|cpack|ctest|ncu|nvcc|nvidia-smi|pip|build/test_\w+)(?![\w/])")
# Of sbatch, of the benchmarks and of MIOpenDriver.
FOREIGN_FLAGS = {
    "cluster.md": {"--array", "--wrap", "--wait", "--quiet", "--test-only", "--exclusive", "--gres", "--time"}
    | {"--clusters"},
    "performance.md": {"--only", "--list", "--resume", "--page-only", "--commit", "--results", "--page"},
    "workloads.md": {"--forw", "--mode", "--in_layout", "--fil_layout", "--out_layout"},
}


def flags_of_script(name):
    return set(FLAG.findall((ROOT / name).read_text()))


@each_page
def test_links_resolve(page):
    for link in re.findall(r"\]\(([^)]+)\)", prose_of(page)):
        if not link.startswith("https://"):
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            assert target.exists(), link
            assert not anchor or anchor in anchors_of(target), link


def test_the_readme_links_every_page():
    assert all(f"](docs/{page.name})" in prose_of(PAGES[0]) for page in PAGES[1:])


@each_page
def test_no_block_escapes_the_reader(page):
    assert blocks_of(page) or "```" not in page.read_text()
    assert not re.search(r"```|~~~|\n\n {4,}[^|\s]", FENCED.sub("", page.read_text()))


@each_page
def test_paths_exist(page):
    for code in code_of(page):
        for path in re.findall(r"(?<![\w/.])(?:benchmarks|scripts|tests|templates|configs|docs|src)/[\w./-]*", code):
            assert re.search("NAME|_vN", path) or (ROOT / path).exists(), code


@each_page
def test_flags_exist(page):
    scripts = re.findall(r"scripts/[\w.-]+", " ".join(code_of(page)))
    of_this_page = ALL_FLAGS.union(FOREIGN_FLAGS.get(page.name, ()), *map(flags_of_script, scripts))
    for code in code_of(page):
        first, *_ = code.removeprefix("convtune ").split()
        if first in FLAGS:
            known, code = FLAGS[first], code.partition(" -- ")[0]
        elif first.startswith("scripts/") and first != "scripts/":
            known = flags_of_script(first) | ALL_FLAGS  # some pass flags on
        elif OTHER_PROGRAMS.match(first):
            continue
        else:
            known = of_this_page
        assert set(FLAG.findall(code)) <= known, code


def test_every_command_and_flag_is_in_the_manual():
    named = {flag for page in PAGES for code in code_of(page) for flag in FLAG.findall(code)}
    assert {flag for flag in ALL_FLAGS if FLAG.match(flag)} - named == set()
    assert set(COMMANDS) <= set(code_of(ROOT / "docs/commands.md"))
