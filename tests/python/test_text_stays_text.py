"""Names and stored fields that look like code must come out of every command as mere text."""

import ast
import contextlib
import csv
import io
import json
import re
import shutil
import sqlite3
import subprocess

import pytest
from fake_gpu import FakeGpu

MARK = "PLANTED"
NAMES = [
    f"a\n#error {MARK}\n",
    f"b\\\nint {MARK};\r*/ int {MARK}; /*",
    f'c"); int {MARK}; //??/',
    f"'); DROP TABLE trials; -- {MARK}",
    f"$(touch {MARK}) `touch {MARK}`; touch {MARK}",
    f'd")\nmessage(FATAL_ERROR {MARK})\n#${{HOME}}@NAME@{{}}%s',
    f"../../{MARK}",
    f"/{MARK}",
    "..",
    f"={MARK}()",
    f"\t@{MARK}()",
    f"e;+{MARK}()",
    f"\x1b]0;{MARK}\x07\x1b[2J\u009b2J",
]
EVERYTHING = "=" + " ".join(NAMES) + "\\"
CONTROLS = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f]")
SHAPE = {"shape": "1,8,8,8,8,3,1,1", "groups": 8}


@pytest.fixture(scope="module")
def tuned(installed_driver, tmp_path_factory):
    """Its database has the names as layers, and all of them in the GPU's name and in each trial's texts."""
    gpu = FakeGpu(installed_driver, tmp_path_factory.mktemp("tuned"))
    (gpu.folder / "net.json").write_text(json.dumps([{"name": name, **SHAPE} for name in NAMES]))
    gpu.search = gpu.run("search", "--workload=net.json", "--family=depthwise", "--plain", "--trials=2", "--jobs=2")
    with contextlib.closing(sqlite3.connect(gpu.folder / "nni.sqlite")) as database, database:
        database.execute("UPDATE subjects SET gpu = ?", [EVERYTHING])
        database.execute("UPDATE searches SET device = json_set(device, '$.name', ?1), compiler = ?1", [EVERYTHING])
        database.execute(
            "UPDATE trials SET reason = ?1, note = ?1, params = json_set(params, '$.odd', ?1)", [EVERYTHING]
        )
    yield gpu
    gpu.close()


def code_of(source):
    """What the compiler sees, less its strings and the names that convtune made of letters, digits and _."""
    own = re.sub(r"(?m)^#include .*", "", source)
    command = ["cc", "-E", "-P", "-trigraphs", "-w", "-x", "c++", "-"]
    seen = subprocess.run(command, input=own, capture_output=True, text=True, check=True).stdout
    return re.sub(r'"(?:[^"\\\n]|\\.)*"|\b(?:[a-z]+_)?(?:conv|kernels)_\w+', "", seen)


def exported(gpu, *flags):
    written = [gpu.folder / path for path in gpu.printed("export", *flags)]
    assert written
    return written


def test_the_database_holds_the_names_as_they_were_given(tuned):
    (best,) = tuned.printed("best")
    assert sorted(best["layers"]) == sorted(name.strip() for name in NAMES)
    assert (best["device"], best["note"]) == (EVERYTHING, EVERYTHING)
    for name in best["layers"]:
        assert tuned.printed("best", f"--layer={name}")[0]["layers"] == [name]


@pytest.mark.parametrize("kind", ["info", "cuda", "profiler", "nnfusion"])
def test_no_kernel_takes_them_for_code_or_a_path(tuned, kind):
    files = exported(tuned, "--all", f"--format={kind}", "-o", kind)
    folders = {file.resolve().parent for file in files}
    assert len(folders) == len(NAMES)
    assert {folder.parent for folder in folders} == {(tuned.folder / kind).resolve()}
    assert all(re.fullmatch(r"\w[\w.-]*", folder.name) for folder in folders)
    texts = [json.loads(file.read_text())["code"] if file.suffix == ".json" else file.read_text() for file in files]
    code = code_of("\n".join(texts))
    assert code.count("__global__") >= len(NAMES)
    assert MARK not in code


def test_a_library_has_them_in_no_code_path_or_cmake_command(tuned):
    files = exported(tuned, "--format=library", "-o", "library")
    assert set(files) == {file for file in (tuned.folder / "library").rglob("*") if file.is_file()}
    assert all(re.fullmatch(r"(\w+/)?\w+\.\w+", str(file.relative_to(tuned.folder / "library"))) for file in files)
    for file in files:
        if file.suffix in (".h", ".cu", ".cpp"):
            assert MARK not in code_of(file.read_text()), file
    cmake = (tuned.folder / "library/CMakeLists.txt").read_text()
    assert len(re.findall(r"(?m)^add_kernel\(src/\w+\.cu \w+ \w+\)$", cmake)) == 1
    assert MARK not in re.sub(r"kernels_\w+", "", cmake)
    functions = json.loads((tuned.folder / "library/library.json").read_text())["functions"]
    assert len({function["function"] for function in functions}) == len(NAMES)


def test_a_registry_and_a_merge_carry_them_unchanged(tuned):
    exported(tuned, "--format=registry")
    tuned.run("merge", "registry.json", "--db=merged.sqlite")
    fields = ["layers", "device", "params", "note", "reason"]
    before, after = (tuned.printed("best", f"--db={name}.sqlite")[0] for name in ("nni", "merged"))
    assert [after[field] for field in fields] == [before[field] for field in fields]


def test_the_eval_of_an_nni_script_finds_only_data(tuned):
    (real_tables,) = exported(tuned, "--format=nni", "-o", "for_nni.sqlite")
    for file in (tuned.folder / "nni.sqlite", real_tables):
        with contextlib.closing(sqlite3.connect(file)) as database:
            (data,) = database.execute("SELECT data FROM TrialJobEvent WHERE event = 'WAITING'").fetchone()
        assert ast.literal_eval(data)["parameters"]["odd"] == EVERYTHING


def test_stored_parameters_are_never_rendered_as_code(tuned):
    tuned.run("merge", "nni.sqlite", "--db=rendered.sqlite")
    for name in tuned.printed("best")[0]["params"].keys() - {"odd"}:
        shutil.copy(tuned.folder / "rendered.sqlite", tuned.folder / "changed.sqlite")
        with contextlib.closing(sqlite3.connect(tuned.folder / "changed.sqlite")) as database, database:
            change = "UPDATE trials SET program_id = NULL, params = json_set(params, ?, ?)"
            database.execute(change, [f"$.{name}", f"1; int {MARK}"])
        export = tuned.start("export", "--db=changed.sqlite", "--trial=1", "--format=cuda", "-o", "-")
        out, err = export.communicate()
        assert export.returncode in (0, 2), err
        assert MARK not in code_of(out), name


@pytest.mark.parametrize("separator", [",", ";"])
def test_a_spreadsheet_finds_no_formula(tuned, separator):
    for name in NAMES:
        text = tuned.run("trials", "--csv", f"--layer={name.strip()}").stdout
        rows = list(csv.reader(io.StringIO(text), delimiter=separator))
        assert MARK in text
        assert separator == ";" or [len(row) for row in rows] == [len(rows[0])] * 3
        assert not [cell for row in rows for cell in row if cell.strip().startswith(tuple("=+-@"))]


def test_a_terminal_gets_no_control_characters(tuned):
    (tuned.folder / "bad.json").write_text(json.dumps([{"shape": NAMES[-1]}]))
    commands = {
        ("best",): 0,
        ("trials",): 0,
        ("trials", "--csv"): 0,
        ("workload", "net.json"): 0,
        ("export", "--all", "-o", "again"): 0,
        ("workload", "bad.json"): 2,
        ("best", "--layer=absent"): 2,
        ("best", "--target=absent"): 2,
        ("best", "--family=mma"): 1,
    }
    for result in [tuned.search, *(tuned.run(*command, code=code) for command, code in commands.items())]:
        assert MARK in result.stdout + result.stderr, result.args
        assert not CONTROLS.search(result.stdout + result.stderr), result.args


def test_a_suggested_command_gives_a_shell_only_words(tuned):
    name = f"it's $(touch {MARK}); `touch {MARK}`"
    shutil.copy(tuned.folder / "nni.sqlite", tuned.folder / name)
    search = tuned.run("best", "--gemm=1,1,1", f"--db={name}", code=2).stderr.partition("First run: ")[2]
    exported(tuned, "--format=cuda", "-o", f"{name}.cu")
    build = re.search("// Build: (.*)", (tuned.folder / f"{name}.cu").read_text())[1]
    for command, word in ((search, name), (build, f"{name}.cu")):
        shell = subprocess.run(
            ["sh", "-c", f"printf '%s\\n' {command}"], cwd=tuned.folder, capture_output=True, check=True
        )
        assert word in shell.stdout.decode().splitlines()
