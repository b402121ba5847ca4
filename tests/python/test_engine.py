"""libconvtune_engine and convtune.Engine, on a driver whose memory is the host's."""

import contextlib
import ctypes
import gc
import re
import subprocess
import sys
import types
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from fake_gpu import build_driver
from test_library import has_driver, output_of
from tiny_engine import CHOOSING_ENGINE, ENGINE, RANGED_ENGINE, X, Y, expected

import convtune
from convtune import dlpack, engine_library, frameworks, locations

HERE = Path(__file__).parent
HEADER = HERE.parents[1] / "src/engine/convtune_engine.h"

C_PROGRAM = r"""
#include <stdio.h>
#include <stdlib.h>
#include "convtune_engine.h"
int main(int argc, char** argv) {
  convtune_engine* engine;
  convtune_engine_status status = convtune_engine_load(argv[argc - 1], CONVTUNE_ENGINE_CURRENT_DEVICE, &engine);
  if (status != CONVTUNE_ENGINE_OK) return printf("%d %s", status, convtune_engine_last_error()) < 0;
  const convtune_engine_tensor* more = convtune_engine_output(engine, 1);
  const void* inputs[] = {calloc(64, 1), calloc(64, 1)};
  const int64_t* shapes[] = {convtune_engine_input(engine, 0)->shape, NULL};
  void* outputs[] = {malloc(64), malloc(more->bytes)};
  status = convtune_engine_run(engine, inputs, shapes, outputs, malloc(convtune_engine_workspace_size(engine)), NULL);
  printf("%d %s %s %g ", status, more->name, more->dtype, ((float*)outputs[1])[15]);
  printf("%d", convtune_engine_input(engine, 2) == NULL);
  convtune_engine_release(engine);
  return 0;
}
"""


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    if has_driver():
        pytest.skip("a real driver, or another test's, is loaded")
    return ctypes.CDLL(
        build_driver(locations.engine_library(), tmp_path_factory.mktemp("adder"), HERE / "fake_adder.c")
    )


@pytest.fixture
def engine(driver):
    loaded = convtune.Engine(ENGINE)
    yield loaded
    loaded.release()


def count(driver, name):
    return ctypes.c_int.in_dll(driver, name).value


class OnGpu(np.ndarray):
    """An array of the standard's kind, which says that it is on a GPU."""

    gpu = 0

    def __dlpack_device__(self):
        return 2, self.gpu

    def __dlpack__(self, stream=None):
        return np.asarray(self).__dlpack__()

    def __array_namespace__(self):
        return np


def on_gpu(array, gpu=0):
    moved = array.view(OnGpu)
    moved.gpu = gpu
    return moved


def test_the_library_is_small_and_needs_only_the_system(tmp_path):
    needed = re.findall(r"\(NEEDED\).*\[(.+?)\.so", output_of("readelf", "--dynamic", locations.engine_library()))
    assert "libc" in needed
    system = {"libc", "libm", "libdl", "libpthread", "libstdc++", "libgcc_s"}
    assert {name for name in needed if not name.startswith("ld-")} <= system
    output_of("strip", locations.engine_library(), "-o", tmp_path / "stripped")
    assert (tmp_path / "stripped").stat().st_size < 1_000_000


def test_the_library_exports_what_its_header_declares():
    listing = ("nm", "--dynamic", "--defined-only", "--format=just-symbols", locations.engine_library())
    assert set(output_of(*listing).split()) == set(re.findall(r"\b(convtune_\w+)\(", HEADER.read_text()))


def test_a_c_program_runs_an_engine_or_hears_why_not(driver, tmp_path):
    (tmp_path / "user.c").write_text(C_PROGRAM)
    library, program = Path(locations.engine_library()), tmp_path / "user"
    flags = ["-std=c99", "-pedantic", "-Wall", "-Werror", f"-I{HEADER.parent}", f"-Wl,-rpath,{library.parent}"]
    output_of("cc", *flags, tmp_path / "user.c", library, "-o", program)
    with_driver = {"LD_LIBRARY_PATH": str(Path(driver._name).parent)}
    assert subprocess.check_output([program, ENGINE], env=with_driver, text=True) == "0 more f32 38 1"
    assert re.match("3 .*no NVIDIA driver", output_of(program, ENGINE))
    assert re.match("2 .*not an engine", output_of(program, HEADER))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": 0}, "input 'x' is at 0x0, and must be 64 bytes"),
        ({"more": 0x4008}, "output 'more' is at 0x4008.*aligned to 16"),
        ({"workspace": 0}, "the workspace is at 0x0"),
        ({"sum": 0x2030}, "output 'sum' overlaps input 'y'"),
        ({"workspace": 0x3F90}, "the workspace overlaps output 'more'"),
        ({"shape": (2, 9)}, "input 'y' is 2x9, and this engine takes 2x8"),
        ({"outputs": None}, "`outputs` is NULL"),
    ],
)
def test_a_wrong_call_launches_nothing(driver, engine, change, message):
    call = {"x": 0x1000, "y": 0x2000, "sum": 0x3000, "more": 0x4000, "workspace": 0x5000, "shape": (2, 8)} | change
    pair, shape = ctypes.c_void_p * 2, (ctypes.c_int64 * 2)(*call["shape"])
    outputs = call.get("outputs", pair(call["sum"], call["more"]))
    arguments = (pair(call["x"], call["y"]), pair(None, ctypes.addressof(shape)), outputs, call["workspace"], None)
    launches = count(driver, "launches")
    with pytest.raises(convtune.BadInput, match=message):
        engine_library.check(engine_library.library().convtune_engine_run(engine._handle, *arguments))
    assert count(driver, "launches") == launches


def test_takes_inputs_in_order_or_by_name(driver, engine):
    assert engine.inputs == (convtune.TensorSpec("x", "f32", (2, 8)), convtune.TensorSpec("y", "f32", (2, 8)))
    x, y = on_gpu(X), on_gpu(Y)
    before = count(driver, "allocations"), count(driver, "waits")
    results = [engine(x, y), engine(x, y=y), engine(y=y, x=x)]
    engine(y, x)
    for result in results:
        np.testing.assert_array_equal(result, expected(X, Y))
    assert (count(driver, "allocations"), count(driver, "waits")) == (before[0], before[1] + 4)


def test_a_range_of_sizes_allocates_nothing(driver):
    engine = convtune.Engine(RANGED_ENGINE)
    assert engine.outputs == (convtune.TensorSpec("both", "f32", (4, 8), (4, 8), (16, 8)),)
    allocations = count(driver, "allocations")
    for rows in 8, 2, 0, 6, 8, 2:
        x = np.arange(rows * 8, dtype=np.float32).reshape(rows, 8)
        np.testing.assert_array_equal(
            engine(on_gpu(x), on_gpu(np.asfortranarray(x * 2))), np.concatenate([x * 3] * 2), strict=True
        )
    assert count(driver, "allocations") == allocations
    with pytest.raises(convtune.BadInput, match="axis 1 of input 'y' is 4, and this engine takes only 8"):
        engine(on_gpu(X), on_gpu(X[:, :4]))
    engine.release()


def test_a_step_picks_its_kernel_by_size(driver):
    engine = convtune.Engine(CHOOSING_ENGINE)
    for rows, written in (2, 4), (6, 7), (8, 16):
        x = np.random.default_rng(rows).random((rows, 8), dtype=np.float32)
        is_right = (engine(on_gpu(x), on_gpu(x)) == np.concatenate([x + x] * 2)).all(axis=1)
        assert is_right.sum() == written
    engine.release()


def test_copies_inputs_that_are_strided_or_misaligned(engine):
    shifted = np.concatenate([np.zeros(1, np.float32), Y.ravel()])[1:].reshape(2, 8)
    for x in (np.asfortranarray(X), X[:, ::-1], np.repeat(X, 2, axis=1)[:, ::2]):
        np.testing.assert_array_equal(engine(on_gpu(x), on_gpu(shifted)), expected(x, Y))


def test_names_a_wrong_input(engine):
    x = on_gpu(X)
    for arguments, names, message in [
        ((x,), {}, "input 'y' is missing; this engine takes 'x', 'y'"),
        ((x, x, x), {}, "3 inputs were given"),
        ((x, x), {"x": x}, "input 'x' was given twice"),
        ((x,), {"self": x}, "there is no input 'self'"),
        ((x, on_gpu(X.astype(float))), {}, "input 'y' is f64 2x8, and this engine takes f32 2x8"),
        ((x, on_gpu(X.ravel())), {}, "input 'y' is f32 16, and"),
        ((x, X), {}, "input 'y' is not on a GPU"),
        ((on_gpu(X, 1), x), {}, "input 'x' is on GPU 1, and the engine is on GPU 0"),
        ((x, [1]), {}, "input 'y' is a list"),
    ]:
        with pytest.raises(convtune.BadInput, match=message):
            engine(*arguments, **names)


def test_threads_share_an_engine_whatever_their_context(driver):
    engine = convtune.Engine(ENGINE.read_bytes(), device=1)

    def run_in(context):
        driver.cuCtxSetCurrent(ctypes.c_void_p(context))
        y = Y * (context or 0)
        np.testing.assert_array_equal(engine(on_gpu(X, 1), on_gpu(y, 1)), expected(X, y))
        driver.cuCtxGetCurrent(ctypes.byref(after := ctypes.c_void_p()))
        assert after.value == context

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(run_in, [None, 1, 2, 3] * 20))
    engine.release()
    assert count(driver, "launches_in_wrong_context") == count(driver, "loads_unsafe_in_capture") == 0
    with pytest.raises(convtune.BadInput, match="was released"):
        engine(on_gpu(X, 1), on_gpu(Y, 1))


def test_another_architecture_is_refused_and_another_size_is_warned_of(driver):
    with pytest.raises(convtune.GpuUnusable, match=r"(?s)sm_90.*Tesla T4 \(sm_75\).*convtune compile tiny.onnx"):
        convtune.Engine(ENGINE, device=2)
    with pytest.raises(convtune.GpuUnusable, match="no such GPU; the last is 2"):
        convtune.Engine(ENGINE, device=3)
    multiprocessors = ctypes.c_int.in_dll(driver, "multiprocessors")
    multiprocessors.value = 114
    try:
        with pytest.warns(RuntimeWarning, match=r"(?s)132 multiprocessors, and GPU 0 has 114.*convtune compile"):
            convtune.Engine(ENGINE).release()
    finally:
        multiprocessors.value = 132


@pytest.mark.parametrize("capturing", [False, True])
def test_cupy_runs_on_its_stream_and_a_graph_keeps_the_engine_loaded(driver, monkeypatch, capturing):
    stream = types.SimpleNamespace(ptr=77, is_capturing=lambda: capturing)
    cupy = types.ModuleType("cupy")
    cupy.ndarray, cupy.empty = OnGpu, lambda *arguments: on_gpu(np.empty(*arguments))
    cupy.cuda = types.SimpleNamespace(Device=contextlib.nullcontext, get_current_stream=lambda: stream)
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    engine = convtune.Engine(ENGINE)
    gc.collect()
    waits, frees, unloads = (count(driver, name) for name in ("waits", "frees", "unloads"))
    np.testing.assert_array_equal(engine(on_gpu(np.asfortranarray(X)), on_gpu(Y)), expected(X, Y))
    assert (count(driver, "last_stream"), count(driver, "waits")) == (77, waits)
    del engine
    assert (count(driver, "frees") - frees, count(driver, "unloads") - unloads) == ((0, 0) if capturing else (1, 2))


def test_pytorch_tensors(driver, engine, monkeypatch):
    torch = pytest.importorskip("torch")
    x, y = torch.tensor(X, requires_grad=True), torch.tensor(Y).T.contiguous().T
    with pytest.raises(convtune.BadInput, match="input 'x' is not on a GPU"):
        engine(x, y)
    with pytest.raises(convtune.BadInput, match="of different libraries"):
        engine(on_gpu(X), y)
    for name, dtype in frameworks.pytorch().types.items():
        exported = types.SimpleNamespace(
            __dlpack__=lambda stream, dtype=dtype: torch.empty(3, dtype=dtype).__dlpack__()
        )
        assert dlpack.view_of(exported, None).dtype == name

    empty = torch.empty
    monkeypatch.setattr(frameworks.Torch, "gpu_of", lambda *_: 0)
    monkeypatch.setattr(torch, "empty", lambda shape, dtype, device: empty(shape, dtype=dtype))
    monkeypatch.setattr(torch._C, "_cuda_getCurrentRawStream", lambda _: 55, raising=False)
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: False)
    np.testing.assert_array_equal([result.numpy() for result in engine(x, y)], expected(X, Y))
    assert count(driver, "last_stream") == 55
    with pytest.raises(convtune.BadInput, match="input 'y' is bf16 2x8"):
        engine(x, y.bfloat16())


class Replayer:
    """Calls convtune_engine_replay with one of many sets of pointers."""

    def __init__(self, engine):
        self.engine, self.outputs = engine, np.zeros((40, 2, 2, 8), np.float32)
        self.x, self.workspace = X.copy(), np.zeros(engine.workspace_size, np.uint8)

    def __call__(self, place=0):
        pair = ctypes.c_void_p * 2
        self.outputs[place] = 0
        lists = pair(self.x.ctypes.data, Y.ctypes.data), None, pair(*(each.ctypes.data for each in self.outputs[place]))
        replay = engine_library.library().convtune_engine_replay
        engine_library.check(replay(self.engine._handle, *lists, self.workspace.ctypes.data, 9))
        return self.outputs[place]


def test_pointers_that_repeat_get_a_graph_except_in_a_capture(driver, engine):
    replay, capture, counts = Replayer(engine), ctypes.c_int.in_dll(driver, "callers_capture"), []
    for capture.value in (0, 0, 0, 1, 0):
        replay.x += 1
        before = count(driver, "launches"), count(driver, "graphs")
        np.testing.assert_array_equal(replay(), expected(replay.x, Y))
        counts.append((count(driver, "launches") - before[0], count(driver, "graphs") - before[1]))
        assert count(driver, "last_stream") == 9
    assert counts == [(3, 0), (3, 1), (0, 0), (3, 0), (0, 0)]


def test_more_sets_of_pointers_than_graphs_replace_only_idle_ones(driver, engine):
    replay, before = Replayer(engine), count(driver, "graphs")
    for place in list(range(20)) * 20:
        np.testing.assert_array_equal(replay(place), expected(X, Y))
    assert count(driver, "graphs") - before == 16
    for place in [30, 31] * 150:
        np.testing.assert_array_equal(replay(place), expected(X, Y))
    assert count(driver, "graphs") - before == 18


def test_a_new_weight_reaches_an_existing_graph(engine):
    replay, set_weight = Replayer(engine), engine_library.library().convtune_engine_set_weight
    replay(), replay()
    ramp = np.arange(20, dtype=np.float32) + 5
    engine_library.check(set_weight(engine._handle, 1, ramp.ctypes.data, ramp.nbytes, None))
    np.testing.assert_array_equal(replay(), expected(X + 5, Y))
    for weight, size in ((1, 76), (2, 80), (-1, 80)):
        with pytest.raises(convtune.BadInput, match="has no weight"):
            engine_library.check(set_weight(engine._handle, weight, ramp.ctypes.data, size, None))


def test_the_engine_of_a_pytorch_part_launches_and_refits(driver, monkeypatch):
    torch = pytest.importorskip("torch")
    part_engines = pytest.importorskip("convtune.part_engines")
    packed = {1: (torch.arange(20.0) + 5).view(torch.uint8)}
    monkeypatch.setattr(part_engines, "Recipe", lambda _: types.SimpleNamespace(pack=lambda *_: packed))
    monkeypatch.setattr(part_engines.gpu, "index_of", lambda _: 0)
    monkeypatch.setattr(part_engines.gpu, "stream", lambda _: 33)
    engine, outputs = part_engines.PartEngine(ENGINE.read_bytes(), torch.device("cpu")), np.zeros((2, 2, 8), np.float32)
    engine.refit(None, None)
    engine.launch([X.ctypes.data, Y.ctypes.data], [each.ctypes.data for each in outputs])
    np.testing.assert_array_equal(outputs, expected(X + 5, Y))
    assert count(driver, "last_stream") == 33
