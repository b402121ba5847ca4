"""inspect, run, bench and export on an engine, with a driver and a runtime whose memory is the host's."""

import contextlib
import ctypes
import json
import os
import shutil
import sqlite3
import subprocess
from pathlib import Path

import numpy as np
import pytest
from fake_gpu import build_driver
from tiny_engine import CHOOSING_ENGINE, ENGINE, RANGED_ENGINE, X, Y, expected

from convtune import locations

HERE = Path(__file__).parent
INPUTS = ("--input", "x=x.npy", "--input", "y=y.npy")
EXPORT = ("export", "tiny.engine", "--format", "library", "--name", "net")


@pytest.fixture(scope="module")
def adder(tmp_path_factory):
    return build_driver(locations.program(), tmp_path_factory.mktemp("adder"), HERE / "fake_adder.c").parent


@pytest.fixture
def convtune(adder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(ENGINE, "tiny.engine")
    shutil.copy(RANGED_ENGINE, "ranged.engine")
    np.save("x", X)
    np.save("y", Y)

    def run(*arguments, code=0, gpu=True):
        driver = {"LD_LIBRARY_PATH": f"{adder}:{os.environ.get('LD_LIBRARY_PATH', adder)}"}
        environment = os.environ | (driver if gpu else {"CUDA_VISIBLE_DEVICES": ""})
        done = subprocess.run([locations.program(), *arguments], env=environment, capture_output=True, text=True)
        assert done.returncode == code, done.stderr
        return done.stderr if code else done.stdout

    return run


def test_inspect_needs_no_gpu(convtune):
    report = json.loads(convtune("inspect", "tiny.engine", "--json", gpu=False))
    assert report["inputs"][1] == {"name": "y", "dtype": "f32", "shape": [2, 8]}
    assert [output["name"] for output in report["outputs"]] == ["sum", "more"]
    assert (report["workspace_bytes"], report["weight_bytes"], report["verified"]) == (128, 512, False)
    assert [[kernel[key] for key in ("name", "family", "nodes", "latency")] for kernel in report["kernels"]] == [
        ["shift", "add", ["/Add"], 0.0015],
        ["join", "add", ["/Add_1", "/Identity"], 0.0015],
        ["again", "add", ["/Add_2"], None],
    ]
    lines = [" ".join(line.split()) for line in convtune("inspect", "tiny.engine", gpu=False).splitlines()]
    assert {"Input x: f32 2x8", "join add 1.50 0.25 /Add_1, /Identity"} < set(lines)
    assert "unverified" in lines[0]


@pytest.mark.parametrize("command", [["inspect"], ["bench"], ["run", *INPUTS], ["export", "--format", "library"]])
def test_a_truncated_engine_is_refused(convtune, command):
    Path("cut.engine").write_bytes(ENGINE.read_bytes()[:-1])
    assert "'cut.engine': the engine is damaged: it is truncated" in convtune(*command, "cut.engine", code=2)


def test_a_file_of_the_wrong_kind_is_named_as_such(convtune):
    with contextlib.closing(sqlite3.connect("trials.sqlite")) as database:
        database.execute("CREATE TABLE trials (id)")
    for command in ("report", "export", "bench"):
        assert "is a database, not an engine. Give it with --db" in convtune(command, "trials.sqlite", code=2)
    assert "is an engine already" in convtune("compile", "tiny.engine", code=2)
    for command in (["best"], ["search", "--gemm", "64,64,64"]):
        assert "is an engine, not a database" in convtune(*command, "--db", "tiny.engine", code=2)
    assert "is an engine, not a workload" in convtune("search", "tiny.engine", code=2)
    assert Path("tiny.engine").read_bytes() == ENGINE.read_bytes()


def test_a_path_with_an_equals_sign_needs_the_inputs_name(convtune):
    Path("x.npy").rename("lr=0.1.npy")
    rest = ("--input", "y=y.npy", "-o", "sum=sum.npy")
    assert "--input NAME=lr=0.1.npy" in convtune("run", "tiny.engine", "--input", "lr=0.1.npy", *rest, code=2)
    convtune("run", "tiny.engine", "--input", "x=lr=0.1.npy", *rest)


def test_run_writes_the_named_outputs(convtune):
    np.save("y", np.asfortranarray(Y, np.float64))
    convtune("run", "tiny.engine", *INPUTS, "-o", "more=more.npy", "--output", "sum=sum.npy")
    np.testing.assert_array_equal([np.load("sum.npy"), np.load("more.npy")], expected(X, Y))


def test_run_refuses_before_it_needs_a_gpu(convtune):
    np.save("flat", Y.ravel())
    for flags, message in [
        (["--input", "x=x.npy", "--input", "y=flat.npy", "-o", "sum=s.npy"], "'y' must be f32 2x8, not f32 16"),
        (["--input", "x=x.npy", "-o", "sum=s.npy"], "'y'"),
        ([*INPUTS, "-o", "sum=tiny.engine"], "is an input of this command"),
        ([*INPUTS, "-o", "sum=s.npy", "--reference"], "--reference"),
        ([*INPUTS, "-o", "sum=s.npy", "--dtype", "f16"], "--dtype"),
    ]:
        assert message in convtune("run", "tiny.engine", *flags, code=2, gpu=False)
    assert "GPU" in convtune("run", "tiny.engine", *INPUTS, "-o", "sum=s.npy", code=3, gpu=False)
    refusal = convtune("run", "tiny.engine", *INPUTS, "-o", "sum=s.npy", "--device", "2", code=3)
    assert "Tesla T4" in refusal and "convtune compile tiny.onnx -o tiny.engine" in refusal
    assert not Path("s.npy").exists()


def test_bench_times_the_whole_and_each_step(convtune):
    report = json.loads(convtune("bench", "tiny.engine", "--json"))
    assert (report["latency"], report["stream_latency"], report["floor"]) == pytest.approx((0.007, 0.006, 0.00075))
    assert [kernel["latency"] for kernel in report["kernels"]] == pytest.approx([0.002] * 3)
    assert report["kernels"][0]["tuned_latency"] == 0.0015
    lines = [" ".join(line.split()) for line in convtune("bench", "tiny.engine").splitlines()]
    assert "takes 7.00 us in a CUDA graph" in lines[0]
    assert lines[-2].startswith("join add 2.00 33") and lines[-2].endswith("/Add_1, /Identity")
    assert "--cudnn" in convtune("bench", "tiny.engine", "--cudnn", "x", code=2)


def test_export_replaces_only_what_it_wrote(convtune):
    assert "--format library" in convtune("export", "tiny.engine", code=2)
    assert "--family" in convtune(*EXPORT, "--family", "mma", code=2)
    assert "was not exported from an engine" in convtune(*EXPORT, "-o", ".", code=2)
    written = json.loads(convtune(*EXPORT, "--json", gpu=False))
    assert sorted(written) == sorted(str(path) for path in Path("net").rglob("*") if path.is_file())
    Path("net/src/mine.cu").write_text("mine")
    convtune(*EXPORT[:-1], "other", "-o", "net")
    assert {path.name for path in Path("net/src").iterdir()} == {"mine.cu", "model.cpp"} | {
        f"other_kernel{index}.cu" for index in (0, 1)
    }
    assert not Path("net/net.weights").exists()
    with Path("net/example.cpp").open("a") as example:
        example.write("// my work\n")
    assert "example.cpp' would be replaced" in convtune(*EXPORT, code=2)
    assert Path("net/example.cpp").read_text().endswith("my work\n")


def build_example(*flags):
    include = Path(shutil.which("nvcc") or "/usr/local/cuda/bin/nvcc").resolve().parents[1] / "include"
    compiler = ["c++", "-std=c++17", "-Wall", "-Wextra", "-Werror", "-isystem", include, *flags]
    subprocess.run(
        [*compiler, "-shared", "-fPIC", "net/src/model.cpp", HERE / "fake_runtime.cpp", "-o", "libnet.so"], check=True
    )
    subprocess.run([*compiler, "net/example.cpp", "./libnet.so", "-o", "example"], check=True)


def example(*arguments, **environment):
    return subprocess.run(["./example", *arguments], env=environment, capture_output=True, text=True).stderr


def test_the_exported_host_code_and_example(convtune):
    convtune(*EXPORT)
    build_example()
    Y.tofile("y.bin")
    assert example("net/net.weights", "x.npy", "y.bin", "sum.bin", "more.npy") == ""
    results = [np.fromfile("sum.bin", np.float32).reshape(2, 8), np.load("more.npy")]
    np.testing.assert_array_equal(results, expected(X, Y))

    np.save("fortran", np.asfortranarray(X))
    Path("cut.weights").write_bytes(Path("net/net.weights").read_bytes()[:-1])
    assert "output more: f32 (2, 8)" in example()
    assert "'fortran_order': False" in example("net/net.weights", "fortran.npy", "y.bin", "a", "b")
    assert "must hold 64 bytes" in example("net/net.weights", "x.npy", "tiny.engine", "a", "b")
    assert "truncated" in example("cut.weights", "x.npy", "y.bin", "a", "b")
    assert "for sm_90, and GPU 0 is sm_80" in example("net/net.weights", "x.npy", "y.bin", "a", "b", FAKE_AMPERE="1")

    net, model, pair = ctypes.CDLL("./libnet.so"), ctypes.c_void_p(), ctypes.c_void_p * 2
    net.net_last_error.restype = ctypes.c_char_p
    assert net.net_load(b"net/net.weights", ctypes.byref(model)) == 0
    shape = (ctypes.c_int64 * 2)(2, 9)
    for outputs, shapes, message in [
        (pair(0x3000, 0x4008), None, b"'more' must be 64 bytes"),
        (pair(0x2030, 0x4000), None, b"'sum' overlaps 'y'"),
        (pair(0x3000, 0x4000), pair(None, ctypes.addressof(shape)), b"axis 1 of 'y' is 9"),
    ]:
        assert net.net_run(model, pair(0x1000, 0x2000), shapes, outputs, ctypes.c_void_p(0x5000), None) == 1
        assert message in net.net_last_error()
    net.net_release(model)


def save_rows(x_rows, y_rows=None):
    """Returns what the ranged engine gives for them."""
    x, y = (np.arange(rows * 8, dtype=np.float32).reshape(rows, 8) for rows in (x_rows, y_rows or x_rows))
    np.save("x", x), np.save("y", y * 3)
    return np.concatenate([x * 4, x * 4])


def test_inspect_and_bench_take_a_size_of_the_range(convtune):
    (both,) = json.loads(convtune("inspect", "ranged.engine", "--json"))["outputs"]
    assert (both["min_shape"], both["shape"], both["max_shape"]) == ([4, 8], [4, 8], [16, 8])
    assert "Input y: f32 2x8, from 2x8 to 8x8" in convtune("inspect", "ranged.engine")
    assert "Output both: f32 12x8\n" in convtune("inspect", "ranged.engine", "--shapes", "x=6x8,y=6x8")
    assert len(json.loads(convtune("bench", "ranged.engine", "--shapes", "x=6x8,y=6x8", "--json"))["kernels"]) == 2
    assert "as in x=2x8,y=2x8" in convtune("bench", "ranged.engine", "--shapes", "6x8", code=2)


def test_run_takes_its_sizes_from_the_files(convtune):
    for rows in 0, 2, 6, 8:
        both = save_rows(rows)
        convtune("run", "ranged.engine", *INPUTS, "-o", "both.npy")
        np.testing.assert_array_equal(np.load("both.npy"), both, strict=True)
    for rows, message in [
        ((10,), "axis 0 of input 'x' is 10, and this engine takes 2 to 8"),
        ((5,), "The nearest are 4 and 6"),
        ((4, 6), "axis 0 of input 'y' is 6, and must equal axis 0 of input 'x'"),
    ]:
        save_rows(*rows)
        assert message in convtune("run", "ranged.engine", *INPUTS, "-o", "both.npy", code=2, gpu=False)


def test_the_exported_example_takes_the_range(convtune):
    convtune("export", "ranged.engine", *EXPORT[2:])
    build_example("-DRANGED")
    files = "net/net.weights", "x.npy", "y.npy", "both.npy"
    for rows in 0, 2, 6, 8:
        both = save_rows(rows)
        assert example(*files) == ""
        np.testing.assert_array_equal(np.load("both.npy"), both, strict=True)
    for rows, message in ((10,), "axis 0 of 'x' is 10"), ((5,), "only some sizes from 2 to 8"), ((4, 6), "must equal"):
        save_rows(*rows)
        assert message in example(*files)


def test_an_exported_step_picks_its_kernel_by_size(convtune):
    convtune("export", CHOOSING_ENGINE, *EXPORT[2:])
    build_example("-DRANGED")
    for rows, written in (2, 4), (6, 7), (8, 16):
        both = save_rows(rows)
        assert example("net/net.weights", "x.npy", "y.npy", "both.npy") == ""
        assert (np.load("both.npy") == both).all(axis=1).sum() == written
