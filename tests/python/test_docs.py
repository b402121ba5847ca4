"""Every code block of the manual is run without a GPU, or else checked in another way. An unknown kind fails."""

import ast
import contextlib
import json
import os
import re
import shlex
import shutil
import sqlite3
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from manual import BLOCKS, QUANTISATION, ROOT, TUTORIAL, blocks_of
from onnx_nets import Net
from tiny_engine import ENGINE, X

from convtune import locations

STEM = "128,3,224,224,64,7,2,3"
NEEDS_A_GPU = re.compile(r"#.*\bGPUs?\b")
# The manual's examples are all of the same few problems, so that each kernel is compiled once.
LAYERS = f"name,N,C,H,W,F,K,S,P\nstem,{STEM}\n"
MMA = {"block_row_warps": 2, "block_col_warps": 1, "warp_row_tiles": 2, "warp_col_tiles": 1, "chunk": 2}
MMA |= {"stage": 2, "use_async": 1, "raster": 0, "vec": 8}


class Reader:
    """Someone in a folder with the files that the examples name, who has neither a GPU nor Slurm."""

    def __init__(self, folder, home):
        self.folder = folder
        self.environment = os.environ | {
            "PATH": f"{home}/bin:{os.environ['PATH']}",
            "XDG_CACHE_HOME": str(home),
            "CUDA_VISIBLE_DEVICES": "",
        }

    def run(self, command, code=0):
        shell = ["bash", "-euo", "pipefail", "-c", command]
        done = subprocess.run(shell, cwd=self.folder, env=self.environment, capture_output=True, text=True, timeout=600)
        assert done.returncode == code, f"{command}\n{done.stderr}"
        return done

    def read(self, name):
        return (self.folder / name).read_text()


def write_model(folder):
    net = Net(folder)
    image = net.input(1, 3, 224, 224)
    layer = net.op("Conv", image, net.weights(64, 3, 7, 7), net.weights(64), strides=[2, 2], pads=[3] * 4)
    net.save(net.op("Relu", layer)).rename(folder / "model.onnx")
    shutil.copy(folder / "model.onnx", folder / "other.onnx")
    for name in ("model_input", "image"):
        np.save(folder / name, net.feeds[image])
    net = Net(folder)
    image = net.input(1, 3, 8, 8, declared=["batch", 3, "height", "width"])
    net.save(net.op("Relu", image)).rename(folder / "open.onnx")


def write_nni_experiment(reader, name):
    reader.run(f"convtune export --format nni -o {name}")
    with contextlib.closing(sqlite3.connect(reader.folder / name)) as database, database:
        database.execute("DELETE FROM TrialJobEvent")
        event = "INSERT INTO TrialJobEvent (trialJobId, event, data) VALUES ('a', ?, ?)"
        database.executemany(event, [("WAITING", json.dumps({"parameters": MMA})), ("SUCCEEDED", None)])
        database.execute("INSERT INTO MetricData VALUES (1, 'a', 0, 'FINAL', 0, '\"0.5\"')")


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    files = home / "files"
    files.mkdir()
    (home / "bin").mkdir()
    (home / "bin/convtune").symlink_to(Path(locations.program()).resolve())
    for client in ("sbatch", "squeue", "scancel"):  # so that no example can reach a real cluster
        (home / "bin" / client).symlink_to(shutil.which("false"))
    (files / "layers.csv").write_text(LAYERS)
    (files / "net.csv").write_text(next(block.text for block in BLOCKS if block.language == "csv"))
    write_model(files)
    for name in ("model.engine", "pair.engine"):
        shutil.copy(ENGINE, files / name)
    for name in ("first", "second"):
        np.save(files / name, X)
    for name, shape in {"x": (1, 224, 224, 3), "w": (64, 7, 7, 3), "bias": 64}.items():
        np.save(files / name, np.ones(shape, np.float16))
    for name, shape in {"a": (512, 64), "b": (64, 512), "c": (512, 512)}.items():
        np.save(files / name, np.ones(shape, np.float32))
    reader = Reader(files, home)
    reader.run("convtune search --workload layers.csv && convtune export --format registry")
    reader.run("for copy in old h100 a100; do cp nni.sqlite $copy.sqlite; done")
    write_nni_experiment(reader, "by_nni.sqlite")
    return home


@pytest.fixture
def reader(home, tmp_path):
    return Reader(shutil.copytree(home / "files", tmp_path / "files"), home)


def check_excuse(reader, command):
    """For a command that builds, installs or needs a GPU, and so is not run: all that it names must be there."""
    match shlex.split(command, comments=True):
        case ["scripts/quickstart" | "scripts/test" as script]:
            assert os.access(ROOT / script, os.X_OK)
        case ["python3", "-m", "benchmarks", *words]:
            subprocess.run([sys.executable, "-m", "benchmarks", *words, "--list"], cwd=ROOT, check=True)
        case ["sudo", "apt-get", "install", *packages]:
            assert set(packages) <= set(re.split(r"[\s:]+", (ROOT / "scripts/setup.sh").read_text()))
        case ["cmake", "-S", folder, *_]:
            assert (reader.folder / folder / "CMakeLists.txt").is_file()
        case ["nvcc", *_, source, "-lcuda", "-o", _]:
            assert f"// Build: {command}\n" in reader.read(source)
        case [program] if program.endswith("_profiler"):
            assert f"// Run: {program}\n" in reader.read(f"{program}.cu")
        case [program, weights, *_] if program.endswith("_example"):
            assert f"add_executable({Path(program).name} " in reader.read(Path(weights).with_name("CMakeLists.txt"))
            assert (reader.folder / weights).is_file()
        case _:
            pytest.fail(f"this command is neither run nor known to need a GPU or a build: {command}")


def check_commands(reader, block):
    for command in block.commands():
        if command.startswith("convtune submit "):
            dry_run = command.replace("submit", "submit --dry-run", 1)
            assert "sbatch " in reader.run(dry_run).stdout
        elif command.startswith("convtune ") and NEEDS_A_GPU.search(command):
            assert "GPU" in reader.run(command, code=3).stderr
        elif command.startswith("convtune "):
            reader.run(command)
        elif command.startswith("export PATH="):
            path = subprocess.check_output(["bash", "-c", f"{command}\necho $PATH"], cwd=ROOT, text=True)
            assert Path(path.split(":")[0]).resolve() == (ROOT / "build").resolve()
        else:
            check_excuse(reader, command)


def check_transcript(reader, block):
    """A command and what it prints. The numbers, and why there is no GPU, depend on the model and the machine."""
    command, shown = block.text.removeprefix("$ ").split("\n", 1)
    printed = reader.run(f"{command} 2>&1").stdout
    varying = re.compile(r"\b\d+|(?<=Cannot measure or check: )[^.]+")
    assert varying.sub("0", printed) == varying.sub("0", shown)


def check_excerpt(_, block):
    assert any(block.text in source.read_text() for source in (ROOT / "src").rglob("*.cpp"))


def check_space(reader, block):
    (reader.folder / "space.json").write_text(block.text)
    listed = json.loads(reader.run("convtune space --gemm 512,512,512 --space space.json --json").stdout)
    assert set(json.loads(block.text)) <= set(listed[0]["params"])


def check_workload(reader, block):
    (reader.folder / "workload").write_text(block.text)
    layers = json.loads(reader.run("convtune workload workload --json").stdout)
    assert len(layers) == len(re.findall(r"^ *[{.]", block.text, re.MULTILINE))


def check_csv(reader, block):
    (reader.folder / "table.csv").write_text(block.text)
    _header, *rows = block.commands()
    assert len(json.loads(reader.run("convtune workload table.csv --json").stdout)) == len(rows)


def check_c(reader, block):
    if "NAME" in block.text:
        flags = "--gemm 8,64,64 --db dynamic.sqlite " + (
            "--min-shapes 4x64" if "ranged" in block.text else "--batches 8"
        )
        reader.run(
            f"convtune search {flags} --family mma --topk 1 && convtune export {flags} --format cuda --name NAME"
        )
        for declaration in block.text.split(";")[:-1]:
            assert " ".join(declaration.split()) in " ".join(reader.read("NAME.h").split())
        return
    (reader.folder / "use.c").write_text(
        "#include <stdio.h>\n#include <convtune.h>\n#include <convtune_engine.h>\nint cudaMalloc(void**, size_t);\n"
        f"int use(void* x, void* w, void* bias, void* y, void* workspace, void* stream) {{\n{block.text}return 0;\n}}"
    )
    includes = shlex.join(f"-I{ROOT / 'src' / folder}" for folder in ("runtime", "engine"))
    reader.run(f"cc -std=c99 -Wall -Werror -fsyntax-only {includes} use.c")


def check_launch(reader, block):
    reader.run("convtune search --gemm 8,64,64 --epilogue bias,residual --family mma --plain --topk 1 --db l.sqlite")
    (launch,) = json.loads(reader.run("convtune export --db l.sqlite -o -").stdout)["launches"]
    assert f">>>({', '.join(argument['pointer']['buffer'] for argument in launch['arguments'])});" in block.text


def check_cmake(_, block):
    """scripts/check_packages builds that project."""
    consumer = (ROOT / "tests/packaging/consumer/CMakeLists.txt").read_text()
    for line in block.commands():
        assert line.partition("#")[0].strip().replace("(app ", "(consumer ") in consumer


def check_python(_, block):
    """It needs a GPU, and PyTorch is slow to import, so its calls are held to the package's source."""
    sources = [ast.parse(file.read_text()) for file in (ROOT / "src/python/convtune").glob("*.py")]
    functions = {node.name: node.args for source in sources for node in source.body if type(node) is ast.FunctionDef}
    for kind in (node for source in sources for node in source.body if type(node) is ast.ClassDef):
        for constructor in (node for node in kind.body if getattr(node, "name", "") == "__init__"):
            del constructor.args.args[:1]  # self
            functions[kind.name] = constructor.args
    calls = [node for node in ast.walk(ast.parse(block.text)) if ast.unparse(node).startswith("convtune.")]
    calls = [call for call in calls if type(call) is ast.Call]
    assert calls
    for call in calls:
        takes = functions[call.func.attr]
        by_name = takes.args[len(call.args) :] + takes.kwonlyargs
        assert len(takes.args) - len(takes.defaults) <= len(call.args) <= len(takes.args)
        assert {keyword.arg for keyword in call.keywords} <= {argument.arg for argument in by_name}


CHECKS = {
    "sh": check_commands,
    "console": check_transcript,
    "c++": check_excerpt,
    "json": check_space,
    "jsonc": check_workload,
    "text": check_workload,
    "csv": check_csv,
    "c": check_c,
    "cpp": check_launch,
    "cmake": check_cmake,
    "python": check_python,
}


# test_tutorial.py and test_quantised.py run these, since each needs the files that those before it wrote.
IN_SEQUENCE = blocks_of(TUTORIAL) + blocks_of(QUANTISATION)[:2]


@pytest.mark.parametrize("block", [block for block in BLOCKS if block not in IN_SEQUENCE], ids=str)
def test_block(reader, block):
    CHECKS[block.language](reader, block)
