"""--min-shapes and --max-shapes on the command line. test_engine_commands.py runs an engine that has a range."""

import ctypes
import itertools
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from offline_user import User, has_gpu
from onnx_nets import Net
from test_engine_refit import weights_in
from torch.nn import functional

import convtune

INVALID_VALUE = 1
GEMM = "--gemm 24,40,64 --gemm-batch 2 --min-shapes a=1x1x1,b=1x1x1 --max-shapes a=3x70x130,b=3x130x90"
MAP = "--map 'a * sigmoid(b)' --shapes a=33x48,b=48 --min-shapes a=1x1,b=1 --max-shapes a=200x100,b=100"


def convolved(x, w):
    return functional.conv2d(x.permute(0, 3, 1, 2), w.permute(0, 3, 1, 2), stride=2, padding=1).permute(0, 2, 3, 1)


# The flags, the inputs' shapes in terms of the header's sizes, and the result.
KERNELS = {
    "gemm": (GEMM, lambda s: [(s["stack"], s["M"], s["K"]), (s["stack"], s["K"], s["N"])], torch.matmul),
    "map": (MAP, lambda s: [(s["axis0"], s["axis1"]), (s["axis1"],)], lambda a, b: a * b.sigmoid()),
    "conv": (
        "--shape 4,64,20,20,64,3,2,1 --epilogue none --min-shapes 1x64x1x1 --max-shapes 9x64x40x50",
        lambda s: [(s["N"], s["H"], s["W"], 64), (64, 3, 3, 64)],
        convolved,
    ),
    "mean": (
        "--reduce mean --axes 1 --shapes 40x512 --min-shapes 1x1 --max-shapes 300x3000",
        lambda s: [(s["axis0"], s["axis1"])],
        lambda x: x.mean(1),
    ),
}


def user_with_a_gpu(folder):
    """Skips the test if there is none."""
    if not has_gpu() or not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    user = User(folder)
    user.environment["CUDA_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES", "0")
    return user


def built(user, flags):
    """The exported library, and the range of each of its sizes."""
    user.run(f"convtune search {flags} --topk 1 && convtune export {flags} --format cuda --name any")
    options = re.search(r"// Build: nvcc (.*) -shared", user.read("any.cu"))[1]
    stubs = Path(shutil.which("nvcc") or "/usr/local/cuda/bin/nvcc").resolve().parents[1] / "lib64/stubs"
    user.run(f"nvcc {options} -include any.h -shared -Xcompiler -fPIC any.cu -L{stubs} -lcuda -o any.so")
    listed = re.findall(r"sizes\[\d+\] +(\w+), from (\d+) to (\d+)", user.read("any.h"))
    return stubs, {name: (int(least), int(most)) for name, least, most in listed}


def test_a_reduction_may_shrink_to_one_element(tmp_path):
    flags, user = KERNELS["mean"][0], User(tmp_path)
    user.run(f"convtune search {flags} --topk 1 && convtune export {flags} --format cuda --name any")
    assert "axis1, from 1 to 3000" in user.read("any.h")


def test_the_exported_function_refuses_sizes_outside_the_range(tmp_path):
    user = User(tmp_path)
    stubs, ranges = built(user, MAP)
    assert ranges == {"axis0": (1, 200), "axis1": (1, 100)}
    assert "UNVERIFIED" in user.read("any.cu")
    (tmp_path / "libcuda.so.1").symlink_to(stubs / "libcuda.so")
    calls = [f"any_ranged((int64_t[]){{{sizes}}}, p, p, p, p, 0)" for sizes in ("201, 8", "8, -1", "0, 8")]
    calls += ["any_ranged(0, p, p, p, p, 0)", "any_ranged((int64_t[]){8, 8}, p, 0, p, p, 0)"]
    prints = "".join(f'printf("%d ", {call});' for call in calls)
    (tmp_path / "use.c").write_text(
        f'#include <stdio.h>\n#include "any.h"\nint main() {{ void* p = (void*)256; {prints} }}'
    )
    codes = user.run("export LD_LIBRARY_PATH=.; cc use.c any.so -o use && ./use").stdout
    assert list(map(int, codes.split())) == [INVALID_VALUE, INVALID_VALUE, 0, INVALID_VALUE, INVALID_VALUE]


def test_a_search_tunes_both_ends(tmp_path):
    user = User(tmp_path)
    user.run(f"convtune search {GEMM} --topk 1")
    stored = [tuple(row["problem"][key] for key in ("gemm_batch", "m", "n", "k")) for row in user.printed("best")]
    assert sorted(stored) == [(1, 1, 1, 1), (2, 24, 40, 64), (3, 70, 90, 130)]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("search --gemm 8,8,8 --min-shapes a=9x8", "the problem's M is 8, which is not between 9 and 8"),
        ("search --gemm 8,8,8 --max-shapes x=9x8", "--max-shapes: it must be like a=8x8,b=8x8"),
        ("search --gemm 8,8,8 --max-shapes a=8x8", "let no size vary"),
        ("search --gemm 8,8,8 --max-shapes a=9x8 --batches 4", "--batches"),
        ("search --shape 1,8,8,8,8,3,1,1 --max-shapes w=8x8x5x5", "axis 2 of 'w' cannot vary"),
        ("search --workload resnet50_b1 --max-shapes 2x3x224x224", "use `convtune compile`"),
        ("export --gemm 8,8,8 --max-shapes a=9x8", "Use --format cuda"),
    ],
)
def test_a_bad_range_is_named(tmp_path, command, message):
    user = User(tmp_path)
    if command.startswith("export"):
        user.run("convtune search --gemm 8,8,8 --topk 1")
    assert message in user.run(f"convtune {command}", code=2).stderr


def test_an_engine_with_a_range_takes_other_weights(tmp_path):
    for seed in 1, 2:
        net = Net(tmp_path)
        net.random = np.random.default_rng(seed)
        x = net.input(1, 8, 4, 4, declared=["batch", 8, 4, "width"])
        net.save(net.norm(net.op("Conv", x, net.weights(8, 8, 1, 1)), 8)).rename(tmp_path / f"{seed}.onnx")
    user = User(tmp_path)
    flags = "--dtype f16 --no-tune --target t4 --min-shapes 1x8x4x2 --max-shapes 2x8x4x4"
    user.run(f"convtune compile 1.onnx {flags} && convtune compile 2.onnx {flags}")
    (x,) = user.printed("refit 1.engine --weights 2.onnx -o new.engine")["inputs"]
    assert (x["min_shape"], x["max_shape"]) == ([1, 8, 4, 2], [2, 8, 4, 4])
    first, second, new = (weights_in(tmp_path / f"{name}.engine") for name in (1, 2, "new"))
    assert new == second != first


def test_compile_tunes_the_usual_size_and_an_end_that_is_far_from_it(gpu):
    net = Net(gpu.folder)
    x = net.input(1, 16, 4, 4, declared=["batch", 16, 4, "width"])
    net.save(net.op("Relu", net.op("Conv", x, net.weights(16, 16, 1, 1))))
    shapes = ["--min-shapes=1x16x4x2", "--shapes=2x16x4x3", "--max-shapes=6x16x4x9"]
    assert gpu.printed("compile", "net.onnx", "--dtype=f16", "--trials=1", *shapes)["verified"]
    layers = [row["problem"] for row in gpu.printed("best") if row["problem"]["op"] == "fprop"]
    assert {(layer["batch"], layer["size"][1]) for layer in layers} == {(2, 3), (6, 9)}


def test_export_checks_ranged_kernels_on_a_gpu(gpu):
    flags = ["--gemm=8,64,64", "--max-shapes=a=16x64"]
    gpu.run("search", *flags, "--family=mma", "--trials=1")
    checks = gpu.count("checks")
    gpu.run("export", *flags, "--format=cuda", "--name=any")
    assert gpu.count("checks") > checks
    assert "ranged kernels were checked" in (gpu.folder / "any.cu").read_text()


@pytest.mark.parametrize("kind", KERNELS)
def test_an_exported_kernel_is_right_at_random_sizes(tmp_path, kind):
    user = user_with_a_gpu(tmp_path)
    flags, shapes_at, function = KERNELS[kind]
    _, ranges = built(user, flags)
    library, random = ctypes.CDLL(tmp_path / "any.so"), np.random.default_rng(0)
    library.any_workspace_size.restype = ctypes.c_size_t
    workspace = torch.empty(library.any_workspace_size() + 1, dtype=torch.uint8, device="cuda")
    for attempt in range(40):
        step = 8 if attempt % 2 else 1  # aligned sizes have kernels of their own
        sizes = {
            name: max(random.integers(least, most + 1) // step * step, least) for name, (least, most) in ranges.items()
        }
        inputs = [torch.randn(shape, device="cuda").half() for shape in shapes_at(sizes)]
        wanted = function(*(each.double() for each in inputs))
        result = torch.full([wanted.numel() + 64], torch.nan, dtype=torch.half, device="cuda")
        unused = [0, 0] if kind in {"gemm", "conv"} else []
        pointers = [*(each.data_ptr() for each in inputs), *unused, result.data_ptr(), workspace.data_ptr(), 0]
        assert library.any_ranged((ctypes.c_int64 * len(sizes))(*sizes.values()), *map(ctypes.c_void_p, pointers)) == 0
        torch.testing.assert_close(result[:-64].double(), wanted.flatten(), rtol=2e-3, atol=4e-3, msg=str(sizes))
        assert result[-64:].isnan().all()


def test_a_layer_that_picks_its_kernel_by_size_is_right_at_every_size(tmp_path):
    user = user_with_a_gpu(tmp_path)
    layer = torch.nn.Conv2d(256, 128, 3, padding=1).cuda().half()
    images = torch.randn(400, 256, 8, 8, device="cuda").half()
    torch.onnx.export(
        layer, (images[:2],), tmp_path / "net.onnx", dynamo=False, input_names=["x"], dynamic_axes={"x": {0: "batch"}}
    )
    done = user.run("convtune compile net.onnx --min-shapes 60x256x8x8 --shapes 132x256x8x8 --max-shapes 400x256x8x8")
    assert int(re.search(r"by size: (\d+)", done.stdout)[1]) > 0
    engine, wanted = convtune.Engine(tmp_path / "net.engine"), layer.float()(images.float())
    for batch in range(60, 401, 5):
        torch.testing.assert_close(engine(images[:batch]).float(), wanted[:batch], rtol=5e-3, atol=5e-3)


class Uneven(torch.nn.Module):
    """Each step leaves out or repeats rows and columns, by an amount that changes with the size."""

    def forward(self, x):
        height, width = x.shape[2:]
        padded = functional.pad(x, (0, (4 - width % 4) % 4, 0, (4 - height % 4) % 4), mode="reflect")
        pooled = functional.max_pool2d(x, 2)
        cropped = functional.avg_pool2d(padded, 3, 1, 1)[:, :, :height, :width]
        return pooled, functional.interpolate(pooled, (height, width)), cropped


def compile_uneven(user):
    axes = {"input_names": ["x"], "dynamic_axes": {"x": {2: "height", 3: "width"}}}
    torch.onnx.export(Uneven(), (torch.zeros(1, 8, 9, 9),), user.folder / "net.onnx", dynamo=False, **axes)
    return user.printed("compile net.onnx --no-tune --min-shapes 1x8x6x6 --max-shapes 1x8x21x21")


def test_pools_resizes_and_crops_take_a_range_of_both_height_and_width(tmp_path):
    outputs = compile_uneven(User(tmp_path))["outputs"]
    assert [each["min_shape"][2:] + each["max_shape"][2:] for each in outputs] == [
        [3, 3, 10, 10],
        *[[6, 6, 21, 21]] * 2,
    ]


def test_pools_resizes_and_crops_are_right_at_every_height_and_width(tmp_path):
    user = user_with_a_gpu(tmp_path)
    compile_uneven(user)
    engine = convtune.Engine(tmp_path / "net.engine")
    for height, width in itertools.product(range(6, 22), repeat=2):
        x = torch.randn(1, 8, height, width, device="cuda")
        torch.testing.assert_close(tuple(engine(x)), Uneven()(x), msg=f"at {height}x{width}")


class PaddedAsInTensorFlow(torch.nn.Conv3d):
    def forward(self, x):
        lacking = [torch.clamp(torch.ceil(size / 2) * 2 + 1 - size, min=0).long() for size in reversed(x.shape[2:])]
        return super().forward(functional.pad(x, [end for pad in lacking for end in (pad // 2, pad - pad // 2)]))


def test_three_varying_axes_take_padding_that_is_computed_from_them(tmp_path):
    model = torch.nn.Sequential(*(PaddedAsInTensorFlow(8, 8, 3, 2) for _ in range(2)))
    axes = {"input_names": ["x"], "dynamic_axes": {"x": {2: "depth", 3: "height", 4: "width"}}}
    torch.onnx.export(model, (torch.zeros(1, 8, 8, 8, 8),), tmp_path / "net.onnx", dynamo=False, **axes)
    shapes = "--min-shapes 1x8x8x8x8 --shapes 1x8x8x10x12 --max-shapes 1x8x18x13x18"
    (output,) = User(tmp_path).printed(f"compile net.onnx --no-tune {shapes}")["outputs"]
    assert (output["min_shape"], output["max_shape"]) == ([1, 8, 2, 2, 2], [1, 8, 5, 4, 5])
