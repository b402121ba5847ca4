"""What the benchmarks measure, and how they check it, with the CPU in the GPU's place."""

import contextlib
import functools
import json
import os
import shutil
import subprocess
import sys
import threading
import time
from types import SimpleNamespace

import pytest
import torch
from manual import ROOT
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

sys.path.append(str(ROOT))

import convtune
from benchmarks import (
    accuracy,
    inference,
    layer_checks,
    layer_runs,
    machine,
    model_runs,
    networks,
    quantised,
    ranges,
    timing,
    trained,
)
from benchmarks.job import Job
from benchmarks.layers import layer_of
from benchmarks.parts import PARTS, Effort, read_suite
from convtune import locations

CONV = dict(zip("NCHWFKSPDG", ["2", "4", "9", "8", "6", "3x2", "2", "1x0", "1", "2"], strict=True))
GEMM = {"M": "5", "N": "6", "K": "8", "trans_a": "1", "trans_b": "0"}
LAYERS = [CONV | {"op": "fprop"}, CONV | {"op": "dgrad"}, CONV | {"op": "wgrad"}, GEMM]
SMALL = {"name": "small", "source": "group_norm", "input": "2x128x4x4"}


class OnTheCpu(TorchFunctionMode):
    def __torch_function__(self, function, _, args=(), kwargs=None):
        def moved(value):
            return "cpu" if isinstance(value, str) and value == "cuda" else value

        return function(*map(moved, args), **{key: moved(value) for key, value in (kwargs or {}).items()})


class Replay:
    def __init__(self, function):
        self.function = function

    def __call__(self):
        self.outputs = self.function()


def each_takes_10_us_longer(functions):
    for function in functions:
        function()
    return [10.0 * (place + 1) for place in range(len(functions))]


@pytest.fixture
def cpu(monkeypatch):
    monkeypatch.setattr(timing, "Graph", Replay)
    monkeypatch.setattr(timing, "take_turns", each_takes_10_us_longer)
    monkeypatch.setattr(timing, "kernels_of", lambda _: [("convtune_map", 1.0)])
    monkeypatch.setattr(torch, "compile", lambda model, **_: model)
    monkeypatch.setattr(torch.cuda, "synchronize", lambda: None)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(L2_cache_size=0))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with OnTheCpu():
        yield


@pytest.fixture
def job(cpu, tmp_path):
    return Job(Effort(tmp_path / "db", tunes=False), tmp_path, 1, threading.Barrier(1), contextlib.nullcontext())


@pytest.mark.parametrize(
    ("source", "shape", "outputs"),
    [
        ("detector", [1, 3, 64, 64], [(1, 4, 84), (1, 80, 84)]),
        ("unet", [1, 3, 32, 32], [(1, 2, 32, 32)]),
        ("vae_decoder", [1, 4, 2, 2], [(1, 3, 16, 16)]),
        ("upscaler", [1, 3, 4, 4], [(1, 3, 16, 16)]),
        ("vocoder", [1, 80, 2], [(1, 1, 512)]),
        ("video_decoder", [1, 16, 1, 1, 1], [(1, 3, 4, 8, 8)]),
        ("torchvision:mobilenet_v2", [1, 3, 32, 32], [(1, 1000)]),
        ("timm:poolformer_s12", [1, 3, 32, 32], [(1, 1000)]),
    ],
)
@torch.no_grad()
def test_a_network_follows_its_input_in_either_layout(source, shape, outputs):
    model, (x, other) = networks.network(source, shape, "cpu"), torch.randn(2, *shape)
    exact = model(x)
    assert [each.shape for each in tree_leaves(exact)] == outputs
    assert 0.01 < accuracy.distance(model(other), exact) < 9
    converted = networks.with_channels_last(model, len(shape))
    assert accuracy.distance(converted(networks.channels_last(x)), exact) < 1e-3
    filters = [each for each in model.parameters() if each.dim() == len(shape)]
    assert filters and all(each.movedim(1, -1).is_contiguous() or len(shape) == 3 for each in filters)


def test_every_operator_reads_about_100_mb():
    for row in read_suite("operators"):
        shape = networks.shape_of(row)
        x = torch.empty(shape, dtype=torch.float16, device="meta")
        assert x.nbytes == pytest.approx(100e6, rel=0.03)
        assert 0 < networks._create(row["source"]).to("meta", x.dtype)(x).numel() <= x.numel()


@pytest.mark.parametrize(("ours", "is_wrong"), [(1.014, False), (1.016, True), (float("nan"), True)])
def test_the_worst_output_is_held_to_pytorchs(ours, is_wrong):
    one = torch.ones(4)
    figures = accuracy.hold_to_pytorch((one, ours * one), (1.01 * one, one), (one, one))
    assert ("failure" in figures) == is_wrong
    assert is_wrong or figures["error"] == pytest.approx(1.4, abs=1e-3)


def optimized(model, refusal=None):
    fast = functools.partial(model)
    parts = [convtune.PartReport("a", "b", 1, 1, refusal, None, None)]
    fast.report = convtune.Report([], {}, parts=parts)
    return fast


@pytest.mark.parametrize(
    ("optimize", "failure"),
    [
        (lambda model, _: optimized(model), None),
        (lambda model, _: optimized(model, "slower"), "PyTorch ran a part"),
        (lambda model, x: optimized(lambda _, y=model(*x): y), "further from the f32 result"),  # noqa: B008
        (lambda *_: 1 / 0, "ZeroDivisionError"),
    ],
)
def test_a_network_is_checked_on_an_input_that_it_was_not_built_for(job, monkeypatch, optimize, failure):
    monkeypatch.setattr(convtune, "optimize", lambda model, example, **_: optimize(model, example))
    figures = model_runs.attempt(inference.through_pytorch, job, SMALL)
    if failure:
        assert failure in figures["failure"]
    else:
        assert "failure" not in figures
        assert [figures[key] for key in ("us", "compiled_us", "eager_us", "speedup", "error")] == [10, 20, 30, 2, 1]


def test_an_operator_is_exported_compiled_and_compared_with_a_copy(job, monkeypatch):
    row = {"source": "max_pool", "input": "1x8x8x8"}
    monkeypatch.setattr(convtune, "Engine", lambda path: path.stat().st_size and torch.nn.MaxPool2d(3, 2, 1))
    monkeypatch.setattr(timing, "kernels_of", lambda _: [("convtune_reduce", 1.0), ("Memcpy DtoD", 1.0)])
    figures = model_runs.attempt(inference.beside_a_copy, job, row)
    assert figures["failure"] == "another library's kernels ran"
    assert (figures["distance"], figures["kernels"], figures["foreign_kernels"]) == (0, 2, 1)
    assert figures["share"] == pytest.approx((1.25 / 10) / (2 / 20))


@pytest.mark.parametrize("wrong_width", [None, 7])
def test_a_range_is_compiled_and_checked_at_random_sizes(job, monkeypatch, wrong_width):
    row = {"source": "max_pool", "input": "1x8x4x8", "least": "1x8x4x4", "most": "1x8x4x9", "multiple": "1x1x1x1"}
    largest = []

    def engine(x):
        return torch.nn.functional.max_pool2d(x, 3, 2, 1) + (x.shape[3] == wrong_width)

    def load(path):
        (x,) = json.loads(subprocess.check_output([locations.program(), "inspect", path, "--json"]))["inputs"]
        largest.append(x.get("max_shape"))
        return engine

    monkeypatch.setattr(convtune, "Engine", load)
    figures = model_runs.attempt(ranges.measure, job, row | {"others": "1x8x4x5"})
    assert largest == [None, [1, 8, 4, 9], None, None]
    assert figures["time_ratio"] == pytest.approx(0.5) and figures["compile_ratio"] > 0
    assert "at [1, 8, 4, 7], further" in figures["failure"] if wrong_width else "failure" not in figures


@pytest.mark.parametrize("row", read_suite("trained"), ids=lambda row: row["name"])
@pytest.mark.parametrize("fault", [0, 0.1])
def test_a_trained_network_is_held_to_its_peer_on_a_photo(job, monkeypatch, row, fault):
    model = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 16, 16), torch.nn.ReLU(), torch.nn.Conv2d(8, 4, 14))
    monkeypatch.setattr("timm.create_model", lambda *_, pretrained: model)
    monkeypatch.setattr(convtune, "Engine", lambda _: lambda x: quantised.by_onnx_runtime(job.model_path, x)[0] + fault)
    figures = model_runs.attempt(trained.measure, job, row)
    assert figures.get("failure") == ("further from the f32 result than PyTorch is" if fault else None)
    assert (figures["pytorch_distance"] > 0.002) == ("levels" in row)


def test_random_sizes_are_ones_that_the_networks_take():
    for row in read_suite("ranges"):
        least, most, multiple = (torch.tensor(ranges._shape(row[key])) for key in ("least", "most", "multiple"))
        shapes = torch.tensor(ranges.random_shapes(row, 200))
        assert ((least <= shapes) & (shapes <= most) & (shapes % multiple == 0)).all()
        assert len(shapes.unique(dim=0)) > 50


def kernel_for(layer, fault=lambda *_: None):
    def launch(a, b, bias, out):
        out.copy_(layer.reference(a, b, bias))
        fault(a, out)

    return layer_checks.Kernel(launch, layer_checks.Buffer((4,), torch.uint8))


def write(targets, sources):
    for target, source in zip(targets, sources, strict=True):
        target.copy_(source)


@pytest.mark.parametrize("row", LAYERS, ids=lambda row: row.get("op", "gemm"))
def test_a_layers_baseline_does_the_job_of_its_reference(row):
    layer = layer_of(row)
    a, b, bias, out = (torch.randn(shape, dtype=torch.float64) for shape in layer.shapes)
    (found,) = (each for each in tree_leaves(layer.baselines(a, b, bias, out)[0]()) if each is not None)
    found = found.movedim(1, -1)
    torch.testing.assert_close((found + bias).relu() if layer.has_bias else found, layer.reference(a, b, bias))


@pytest.mark.parametrize("row", LAYERS, ids=lambda row: row.get("op", "gemm"))
def test_a_right_kernel_passes_and_is_timed_for_one_call(cpu, row):
    layer = layer_of(row)
    layer_checks.check(layer, kernel_for(layer), write)
    figures = layer_checks.race(layer, kernel_for(layer))
    assert (figures["us"], figures["baseline_us"], figures["speedup"]) == (10 / 4, 20 / 4, 2)
    assert figures["over_floor"] == pytest.approx(2.5e-6 * 3e12 / layer.bytes)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda _, out: out[0, 0].add_(0.05), "1 of 30 values are wrong"),
        (lambda _, out: out[0, 0].fill_(torch.nan), "1 of 30 values are wrong"),
        (lambda _, out: out.as_strided((31,), (1,))[-1].zero_(), "wrote outside"),
    ],
)
def test_a_wrong_kernel_is_caught(cpu, fault, message):
    layer = layer_of(GEMM)
    with pytest.raises(layer_checks.WrongResultError, match=message):
        layer_checks.check(layer, kernel_for(layer, fault), write)


def test_a_kernel_that_reads_stale_inputs_is_caught(cpu):
    layer = layer_of(GEMM)
    with pytest.raises(layer_checks.WrongResultError, match="writes the inputs late"):
        layer_checks.check(layer, kernel_for(layer), lambda *_: None)


@pytest.mark.skipif(not shutil.which("nvcc"), reason="nvcc is not on PATH")
@pytest.mark.parametrize("row", [CONV | {"op": "dgrad"}, GEMM | {"out_dtype": "f32"}], ids=["dgrad", "gemm"])
def test_a_layer_is_tuned_exported_and_built(tmp_path, monkeypatch, row):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    layer_runs.tune(PARTS["plain"], [row], tmp_path / "db", tmp_path)
    layer_runs.build(PARTS["plain"], row, tmp_path / "db", tmp_path / "layer_0", "90a")
    built = (tmp_path / "layer_0.bin").read_bytes()
    assert built.startswith(b"\x7fELF") and b".text.layer_0" in built


def test_a_search_without_dependent_launch_cannot_export_the_default_winner(tmp_path):
    databases = {
        name: next(flag for flag in layer_runs._flags(PARTS[name], tmp_path / "a.db") if flag.startswith("--db"))
        for name in ("layers", "mma", "no-dependent-launch")
    }
    assert databases["layers"] == databases["mma"] != databases["no-dependent-launch"]


def test_the_timer_holds_the_gpu_rotates_the_order_and_takes_medians(monkeypatch):
    log = []

    class Event:
        def __init__(self, enable_timing):
            assert enable_timing

        def record(self):
            self.at = len(log)

        def synchronize(self):
            pass

        def elapsed_time(self, stop):
            return sum(log[self.at : stop.at]) * (100 if len(log) == 3 else 1)  # one sample is disturbed

    monkeypatch.setattr(torch.cuda, "Event", Event)
    monkeypatch.setattr(torch.cuda, "_sleep", lambda _: log.append("hold"))
    assert timing.take_turns([lambda: log.append(1), lambda: log.append(2)]) == [1000, 2000]
    assert log[:12] == ["hold", 1, 1, "hold", 2, 2, "hold", 2, 2, "hold", 1, 1]


def test_jobs_prepare_together_and_then_take_turns_even_if_one_fails(cpu, tmp_path):
    log, all_ready, gpu = [], threading.Barrier(3, timeout=20), threading.Lock()

    def measurement(job, row):
        time.sleep(1 / row["speed"])
        log.append("prepared")
        with job.alone():
            log.append("begun")
            time.sleep(0.05)
            log.append("ended")

    def work(speed):
        model_runs.attempt(measurement, Job(Effort(tmp_path), tmp_path, 3, all_ready, gpu), {"speed": speed})

    threads = [threading.Thread(target=work, args=[speed]) for speed in (0, 5, 100)]
    for action in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            action(thread)
    assert log == ["prepared"] * 2 + ["begun", "ended"] * 2


def test_a_failure_in_a_models_process_comes_back_as_its_row(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", dict(os.environ))
    found = dict(model_runs.measure(PARTS["networks"], [SMALL | {"source": "absent"}], Effort(tmp_path / "db")))
    assert found == {"small": {"failure": "KeyError: 'absent'"}}


def test_the_machine_is_described_or_what_it_lacks_is_named(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "Some GPU")
    monkeypatch.setattr(torch.backends.cudnn, "version", lambda: 91900)
    described = machine.describe([PARTS["networks"]])
    assert described["gpu"] == "Some GPU" and "cuDNN 9.19," in described["libraries"]
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(machine.UnusableError, match="package cupy"):
        machine.describe([PARTS["gemm"]])
    monkeypatch.setenv("CONVTUNE_PROGRAM", "/absent")
    with pytest.raises(machine.UnusableError, match="cannot run convtune"):
        machine.describe([PARTS["networks"]])
