"""`convtune refit`, and the recipe by which Python refits, on engines that are compiled offline."""

import copy
import json
import shutil
import subprocess
from pathlib import Path
from unittest import mock

import cpu_kernels
import numpy as np
import pytest
import safetensors.numpy
import torch
from onnx_nets import Net
from tiny_engine import ENGINE
from torch import nn

import convtune
from convtune import locations, part_engines
from convtune.host_tensors import on_host

OFFLINE = ("--offline", "--no-tune", "--target=t4")


def command(*arguments, code=0):
    done = subprocess.run([locations.program(), *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == code, done.stderr
    return done.stderr if code else done.stdout


def weights_in(path):
    tensors = {
        name: values for name, values in safetensors.numpy.load_file(path).items() if name.startswith("weights/")
    }
    return {int(name.split("/")[1]): values.tobytes() for name, values in tensors.items()}


def save_model(path, seed, *, shares_zeros=False, slope=0.1, filters=8, prefix=""):
    """An exporter stores the equal tensors of a new batch norm once, and may name tensors as it likes."""
    net = Net(path.parent)
    net.path, net.random = path, np.random.default_rng(seed)
    y = net.op("Conv", net.input(1, 8, 4, 4), net.weights(filters, 8, 3, 3), pads=[1] * 4)
    if shares_zeros:
        ones, zeros = net.constant(np.ones(filters)), net.constant(np.zeros(filters))
        y = net.op("BatchNormalization", y, ones, zeros, zeros, ones, epsilon=0.1)
    else:
        y = net.norm(y, filters)
    y = net.op("Conv", net.op("PRelu", y, net.constant([slope])), net.weights(1, filters, 1, 1), net.weights(1))
    for tensor in net.stored:
        tensor.name = prefix + tensor.name
    for node in net.nodes:
        node.input[:] = [prefix + name if name.startswith("constant") else name for name in node.input]
    return net.save(y)


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    folder = tmp_path_factory.mktemp("first")
    model = save_model(folder / "a.onnx", 1, shares_zeros=True)
    command("compile", model, "--dtype=f16", "--batch=2", *OFFLINE, "-o", folder / "a.engine")
    return folder / "a.engine"


def test_an_engine_of_version_2_still_takes_other_weights(tmp_path):
    frozen, other, again = ENGINE.with_name("version2.engine"), tmp_path / "other.engine", tmp_path / "again.engine"
    for seed in (1, 2):
        save_model(tmp_path / f"{seed}.onnx", seed)
    command("refit", frozen, "--weights", tmp_path / "2.onnx", "-o", other)
    command("refit", other, "--weights", tmp_path / "1.onnx", "-o", again)
    assert weights_in(again) == weights_in(frozen) != weights_in(other)


def test_gives_the_weights_that_compiling_would_and_then_the_first_again(first, tmp_path):
    other = save_model(tmp_path / "b.onnx", 2, prefix="renamed.")
    assert "4 of the 4 weights are new" in command("refit", first, "--weights", other, "-o", tmp_path / "b.engine")
    command("compile", other, "--dtype=f16", "--batch=2", *OFFLINE, "-o", tmp_path / "compiled.engine")
    assert weights_in(tmp_path / "b.engine") == weights_in(tmp_path / "compiled.engine") != weights_in(first)
    again = command(
        "refit", tmp_path / "b.engine", "--weights", first.with_suffix(".onnx"), "-o", tmp_path / "a.engine", "--json"
    )
    assert weights_in(tmp_path / "a.engine") == weights_in(first)
    assert json.loads(again)["inputs"][0]["shape"] == [2, 8, 4, 4]


def test_refuses_by_name_what_is_more_than_weights(first, tmp_path):
    def refusal(engine=first, output=tmp_path / "b.engine", **change):
        return command("refit", engine, "--weights", save_model(tmp_path / "b.onnx", 2, **change), "-o", output, code=2)

    assert "the value of 'constant5', which is compiled into a kernel" in refusal(slope=0.2)
    assert "its node 'Conv0' differs" in refusal(filters=16)
    assert "format version 1" in refusal(ENGINE)
    own = shutil.copy(first, tmp_path / "own.engine")
    assert "input" in refusal(own, own)
    assert not (tmp_path / "b.engine").exists() and Path(own).read_bytes() == first.read_bytes()


def test_python_packs_only_the_weights_whose_tensors_changed(tmp_path):
    old = nn.Sequential(
        nn.Conv2d(8, 8, 3), nn.BatchNorm2d(8), nn.PReLU(), nn.Upsample(scale_factor=1.5, mode="bilinear")
    )
    new = copy.deepcopy(old.eval())
    with torch.no_grad():
        new[1].running_var.uniform_(2, 3), new[2].weight.fill_(0.7)

    engines = []
    for model in (old, new):
        spy = mock.patch.object(cpu_kernels.CpuEngine, "compiled", wraps=cpu_kernels.CpuEngine.compiled)
        with cpu_kernels.installed(), spy as compiled:
            convtune.optimize(model, torch.randn(1, 8, 6, 6), db=None, tune=False, verbose=False)
            onnx_model, sample, _, device = compiled.call_args.args
            # All of the real function but loading, and with the flag for a GPU left out.
            run = part_engines.tuning.subprocess.Popen
            offline = lambda words, run=run, **options: run([w for w in words if w != "--device=0"], **options)  # noqa: E731
            real = part_engines.PartEngine.compiled
            with (
                mock.patch("subprocess.Popen", offline),
                mock.patch.object(part_engines, "PartEngine", lambda file, _: file),
            ):
                engine_file, kernels = real(onnx_model, sample, ["--no-tf32=conv", *OFFLINE], device)
        (path := tmp_path / f"{len(engines)}.engine").write_bytes(engine_file)
        engines.append(weights_in(path))
        assert any(name.startswith("0/conv2d") for kernel in kernels for name in kernel["nodes"])

    def fetch(names):
        state = new.state_dict()
        return onnx_model.literals | {
            name: on_host(state[name.removeprefix("weight:")]) for name in names if "weight:" in name
        }

    recipe = part_engines.Recipe(part_engines.Recipe((tmp_path / "0.engine").read_bytes()).bare_engine())
    every, some = recipe.pack(None, fetch), recipe.pack({"weight:2.weight"}, fetch)
    assert {number: packed.numpy().tobytes() for number, packed in every.items()} == engines[1] != engines[0]
    assert [packed.view(torch.float32).tolist() for packed in some.values()] == [[pytest.approx(0.7)]]
