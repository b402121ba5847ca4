"""`convtune workload` on public models and command lists, and on small models."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from onnx_nets import ONNX_DATA, Net, convtune

ROOT = Path(__file__).resolve().parents[2]
PROGRAM = Path(os.environ.get("CONVTUNE_PROGRAM", ROOT / "build/convtune"))
PUBLIC_DATA = os.environ.get("CONVTUNE_PUBLIC_DATA")


def workload(*arguments):
    """With no Python to be found."""
    command = [PROGRAM, "workload", *arguments]
    return subprocess.run(command, env={"PATH": "/nonexistent"}, capture_output=True, text=True, check=False)


def rows_of(*arguments):
    result = workload(*arguments, "--json")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


@pytest.fixture
def model(tmp_path):
    net = Net(tmp_path)
    flat = net.op("Flatten", net.op("Relu", net.conv()))
    return net.save(net.op("Gemm", flat, net.weights(64, 3)))


@pytest.mark.parametrize(
    ("file", "convolutions", "gemms"),
    [
        (ONNX_DATA / "light/light_resnet50.onnx", 53, 1),
        (ONNX_DATA / "light/light_inception_v2.onnx", 69, 1),
        (ONNX_DATA / "light/light_shufflenet.onnx", 49, 1),
        (ONNX_DATA / "node/test_convtranspose_output_shape/model.onnx", 1, 0),
        ("miopen/Inception3_v1_FP16_BS128.txt", 128, 0),
        ("miopen/Resnet50_v1.5_FP16_BS256.txt", 150, 0),
        ("deepbench/conv_training.csv", 94, 0),
        ("deepbench/gemm_training.csv", 0, 160),
    ],
)
def test_public_files_are_read_and_their_json_is_read_back(tmp_path, file, convolutions, gemms):
    if not PUBLIC_DATA and not Path(file).is_absolute():
        pytest.skip("CONVTUNE_PUBLIC_DATA names no folder of public files")
    rows = rows_of(Path(PUBLIC_DATA or "", file))
    assert sum(row["count"] for row in rows if row["problem"]["op"] != "gemm") == convolutions
    assert sum(row["count"] for row in rows if row["problem"]["op"] == "gemm") == gemms
    (tmp_path / "again.json").write_text(json.dumps(rows))
    assert rows_of(tmp_path / "again.json") == rows


def test_it_says_what_was_assumed_and_left_out(model):
    result = workload(model, "--batch", "5")
    assert "f16 NHWC" in result.stderr
    assert "--shape 5,4,4,4,4,3,1,1 --epilogue relu" in result.stdout
    assert "--gemm 5,3,64" in result.stdout
    assert "Left out Flatten2: Flatten is no convolution" in result.stdout


def test_every_line_that_is_left_out_is_named(tmp_path):
    pools = "".join(f"MIOpenDriver pool -n {n}\n" for n in (1, 2, 3, 4, 4))
    (tmp_path / "log").write_text(pools + "MIOpenDriver conv -n 1\n")
    assert "Left out line 1, line 2, line 3, line 4 (2 times): pool" in workload(tmp_path / "log").stdout


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_workloads_spaces_and_registries_may_have_any_documented_encoding(tmp_path, encoding):
    def run(*arguments):
        environment = {**os.environ, "XDG_CACHE_HOME": str(tmp_path)}
        result = subprocess.run([PROGRAM, *arguments], cwd=tmp_path, env=environment, capture_output=True, check=False)
        assert result.returncode == 0, result.stderr
        return result.stdout.decode()

    (tmp_path / "net.csv").write_text("name,M,N,K\ncafé,1,64,64\n", encoding=encoding)
    (tmp_path / "space.json").write_text('// é\n{"family": {"_type": "choice", "_value": ["mma"]}}', encoding=encoding)
    run("search", "--offline", "--workload", "net.csv", "--space", "space.json", "--trials", "1")
    (tmp_path / "registry.json").write_text(run("export", "--format", "registry", "-o", "-"), encoding=encoding)
    printed = run("best", "--db", "registry.json", "--json")
    assert [(best["layers"], best["family"]) for best in json.loads(printed)] == [(["café"], "mma")]
    for text in (printed, run("export", "--extended", "-o", "-")):
        (tmp_path / "again.json").write_text(text, encoding=encoding)
        assert rows_of(tmp_path / "again.json")[0]["problem"] == json.loads(printed)[0]["problem"]


def test_flags_override_a_model(model):
    (row,) = rows_of(model, "--op", "wgrad", "--layout", "nchw", "--dtype", "bf16")
    assert [row["problem"][key] for key in ("op", "layout", "out_dtype", "epilogue")] == [
        "wgrad",
        "nchw",
        "bf16",
        "none",
    ]


def test_search_takes_a_model_without_the_flag(tmp_path):
    net = Net(tmp_path)
    path = net.save(net.op("MatMul", net.input(1, 8, 64, declared=[1, "tokens", 64]), net.weights(64, 64)))
    flags = ["--shapes=1x24x64", f"--db={tmp_path}/db.sqlite"]
    (winner,) = json.loads(convtune("search", path, "--offline", "--topk=1", "--json", *flags).stdout)
    assert (winner["layers"], winner["problem"]["m"]) == (["MatMul0"], 24)
    convtune("export", "--format=library", f"--workload={path}", f"--output={tmp_path}/library", *flags)
    assert (tmp_path / "library/weights/kernels.b.bin").stat().st_size == 64 * 64 * 2


def test_shapes_are_refused_for_other_workloads():
    assert "--shapes is for an ONNX model" in workload("resnet18_b1", "--shapes=1x3x8x8").stderr


def test_a_damaged_model_is_bad_input(model):
    model.write_bytes(model.read_bytes()[:-100])
    result = workload(model)
    assert (result.returncode, result.stdout) == (2, "")
    assert "cut short" in result.stderr
