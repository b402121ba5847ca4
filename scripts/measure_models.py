#!/usr/bin/env python3
"""Measures convtune in PyTorch, on models with random weights. Needs a GPU, torchvision, timm and diffusers.

    architectures  Ten of torchvision's and timm's at batch 32, or any one of them by name, beside torch.compile
    unet, vae      Stable Diffusion 1.5's UNet and decoder, in a pipeline: errors, and times in a CUDA graph
    baselines      The same two under torch.compile, which are also unet-compiled and vae-compiled
    overhead       ResNet-50 at batch 1, called directly and in a CUDA graph
    weights        ResNet-50: the memory held, saving and loading, and new weights
    training       A step of ResNet-50 at batch 128 under bf16 autocast, beside torch.compile

Each runs in a process of its own, and times come only when all are ready. Exits 1 if one fails or is wrong.
"""

import argparse
import contextlib
import copy
import functools
import importlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch._inductor.config
import torchvision  # type: ignore[import-untyped]
from torch.utils._pytree import tree_leaves

from model_bench import Bench, compile_now, in_graph, is_all_engines, microseconds

TORCHVISION = ("shufflenet_v2_x1_0", "regnet_y_1_6gf", "resnext50_32x4d", "mobilenet_v3_large", "swin_t")
TIMM = ("resnetv2_50d_gn", "rexnet_100", "ghostnet_100", "poolformer_s12", "vit_small_patch16_224")


def error_of(found: object, exact: object) -> float:
    ours, theirs = (torch.cat([each.float().flatten() for each in tree_leaves(tree)]) for tree in (found, exact))
    return float(torch.dist(ours, theirs) / theirs.norm())


def is_right(bench: Bench, ours: object, pytorchs: object, exact: object) -> bool:
    our_error, their_error = error_of(ours, exact), error_of(pytorchs, exact)
    bench.say(f"error against f32 {our_error:.2e}; PyTorch's f16 {their_error:.2e}")
    return our_error <= 1.5 * their_error + 2e-4


@torch.no_grad()
def network(name: str, seed: int = 0) -> Any:  # noqa: ANN401
    """Every branch counts, and batch norm has the statistics that it really sees, so activations keep a usual size."""
    torch.manual_seed(seed)
    create = importlib.import_module("timm").create_model if name in TIMM else torchvision.models.get_model
    model = create(name).cuda().eval()
    for key, parameter in model.named_parameters():
        if key.endswith(("bn3.weight", ".scale")):  # the last scale of a residual branch
            parameter.uniform_(0.1, 0.4)
        elif parameter.dim() == 1:
            parameter.uniform_(0.5, 1) if key.endswith("weight") else parameter.normal_(0, 0.2)
        elif not parameter.any():
            parameter.normal_(0, 0.02)
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.train().momentum = 1
    model(images(8))
    return model.eval().to(memory_format=torch.channels_last)


def images(batch: int) -> torch.Tensor:
    return torch.randn(batch, 3, 224, 224, device="cuda").contiguous(memory_format=torch.channels_last)


def architecture(bench: Bench) -> None:
    model, x = network(bench.name), images(32).half()
    exact = model(x.float())
    torch._inductor.config.freezing = True  # which folds batch norms
    compiled = torch.compile(copy.deepcopy(model.half()), dynamic=False)
    compile_now(lambda: compiled(x))
    fast = bench.optimize(model, images(32).half())
    is_close = is_right(bench, fast(x), model(x), exact)
    bench.have_machine_alone()
    torch.backends.cudnn.benchmark = True
    ours, theirs = microseconds([in_graph(lambda: fast(x)), in_graph(lambda: compiled(x))], 10)
    bench.say(f"{ours:.0f} us in a CUDA graph, and with torch.compile {theirs:.0f}: {theirs / ours:.2f}x")
    assert is_close and is_all_engines(fast)


def pipeline(part: str) -> Any:  # noqa: ANN401
    """That part has Stable Diffusion 1.5's sizes, and the other is small."""
    diffusers = importlib.import_module("diffusers")
    torch.manual_seed(0)
    widths = {"unet": (320, 640, 1280, 1280), "vae": (128, 256, 512, 512)}
    sizes = {
        name: {"block_out_channels": widths[name] if name == part else (64,) * 4, "layers_per_block": 2}
        for name in widths
    }
    with torch.device("cuda"):
        unet = diffusers.UNet2DConditionModel(64, cross_attention_dim=768, **sizes["unet"])
        vae = diffusers.AutoencoderKL(3, 3, ("DownEncoderBlock2D",) * 4, ("UpDecoderBlock2D",) * 4, **sizes["vae"])
    for model in (unet, vae):
        model.eval().half().to(memory_format=torch.channels_last)
    scheduler = diffusers.DDIMScheduler(steps_offset=1, clip_sample=False)
    pipe = diffusers.StableDiffusionPipeline(vae, None, None, unet, scheduler, None, None, None, False)
    pipe.set_progress_bar_config(disable=True)
    return pipe


def diffusion(bench: Bench) -> None:
    part, _, is_baseline = bench.name.partition("-")
    pipe, random = pipeline(part), functools.partial(torch.randn, device="cuda", dtype=torch.float16)
    prompts = random(2, 77, 768)
    args = (
        (random(2, 4, 64, 64), torch.tensor(500, device="cuda"), prompts) if part == "unet" else (random(1, 4, 64, 64),)
    )

    def target_in(module: Any) -> Any:  # noqa: ANN401
        return module if part == "unet" else module.decode

    def generated() -> torch.Tensor:
        given = {"prompt_embeds": prompts[:1], "negative_prompt_embeds": prompts[1:], "output_type": "pt"}
        result: torch.Tensor = pipe(
            **given, num_inference_steps=3, generator=torch.Generator("cuda").manual_seed(1)
        ).images
        return result

    def time_in_graph(function: Callable[..., object]) -> None:
        bench.have_machine_alone()
        torch.backends.cudnn.benchmark = True
        (us,) = microseconds([in_graph(lambda: function(*args, return_dict=False))], 5)
        (bench.folder / f"{bench.name}.json").write_text(json.dumps(us))
        bench.say(f"{us:.0f} us in a CUDA graph")

    model = target_in(getattr(pipe, part))
    if is_baseline:
        compiled = torch.compile(model, dynamic=False)
        compile_now(lambda: compiled(*args, return_dict=False))
        time_in_graph(compiled)
        return
    exact = target_in(copy.deepcopy(getattr(pipe, part)).float())(*(x.float() if x.dim() else x for x in args))
    before, fast = generated(), bench.optimize(model, *args, return_dict=False)
    is_close = is_right(bench, fast(*args, return_dict=False), model(*args), exact)
    setattr(*((pipe, "unet") if part == "unet" else (pipe.vae, "decode")), fast)
    distance = error_of(generated(), before)
    bench.say(f"in a pipeline, the image is {distance:.2e} from PyTorch's; other inputs: {fast.report.other_inputs}")
    time_in_graph(fast)
    assert is_close and distance < 0.05 and is_all_engines(fast)


def overhead(bench: Bench) -> None:
    x = images(1).half()
    fast = bench.optimize(network("resnet50").half(), x)
    graph = in_graph(lambda: fast(x))
    bench.have_machine_alone()
    for waits in (False, True):
        direct, replayed = microseconds([lambda: fast(x), graph], 200, waits=waits)
        manner = "each waited for" if waits else "back to back"
        bench.say(f"{manner}: {direct:.1f} us, and {replayed:.1f} us in a CUDA graph: {direct - replayed:+.1f} us")
    assert is_all_engines(fast)


def weights(bench: Bench) -> None:
    first, second, x = network("resnet50").half(), network("resnet50", 1).half(), images(1).half()
    wanted, size = second(x), sum(each.nbytes for each in first.state_dict().values())
    before = torch.cuda.memory_allocated()
    fast = bench.optimize(first, x)
    held = torch.cuda.memory_allocated() - before
    packed = sum(call.engine.recipe.weight_bytes for call in fast._variants.all[0].plan.calls)
    bench.say(
        f"the model has {size / 1e6:.1f} MB; the engine {packed / 1e6:.1f} MB, and PyTorch {held / 1e6:.1f} MB more"
    )

    bits = fast(x)
    with tempfile.TemporaryDirectory() as folder:
        torch.save([fast, x, bits], saved := Path(folder) / "saved.pt")
        paths = {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)), "CONVTUNE_PROGRAM": "/absent"}
        check = "import torch; m, x, y = torch.load('saved.pt', weights_only=False); assert torch.equal(m(x), y)"
        check += "; assert m.report.layers[0].in_convtune and not m.report.other_inputs"
        subprocess.run([sys.executable, "-c", check], cwd=folder, env=os.environ | paths, check=True)
        bench.say(
            f"saved in {saved.stat().st_size / 1e6:.1f} MB; another process, without the command, gets the same bits"
        )

    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        y = fast(x)
    bench.have_machine_alone()
    for model in (second, first):
        start = time.perf_counter()
        fast.load_state_dict(model.state_dict())
        torch.cuda.synchronize()
        seconds = time.perf_counter() - start
        graph.replay()
        agrees = torch.equal(y, bits) if model is first else error_of(y, wanted) < 0.02
        outcome = "the first bits" if model is first else "their result"
        bench.say(f"new weights in {seconds:.3f} s; the graph gives {outcome}: {agrees}")
        assert agrees and is_all_engines(fast)


@torch.enable_grad()
def training(bench: Bench) -> None:
    model, x, labels = network("resnet50").train(), images(128), torch.randint(1000, (128,), device="cuda")

    def step(function: Callable[..., torch.Tensor], is_mixed: bool = True) -> list[torch.Tensor | None]:
        model.zero_grad()
        with torch.autocast("cuda", torch.bfloat16, is_mixed):
            loss = torch.nn.functional.cross_entropy(function(x), labels)
        loss.backward()
        return [parameter.grad for parameter in model.parameters()]

    exact = step(model, is_mixed=False)
    torch.backends.cudnn.benchmark = True
    inductor = torch.compile(model, dynamic=False)
    options: dict[str, Any] = {"db": bench.db, "search_flags": bench.flags}
    ours = torch.compile(model, dynamic=False, backend="convtune", options=options)
    errors = []
    for name, function in (("eager", model), ("torch.compile", inductor), ("convtune", ours)):
        with bench.turn() if function is model else contextlib.nullcontext():  # cuDNN times its kernels
            step(function)
        errors.append(error_of(step(function), exact))
        bench.say(f"{name}: the gradients are {errors[-1]:.3e} from those in f32")
    bench.have_machine_alone()
    theirs_us, ours_us = microseconds([lambda: step(inductor), lambda: step(ours)], 4)
    bench.say(f"both passes take {ours_us:.0f} us, and with torch.compile {theirs_us:.0f}: {theirs_us / ours_us:.3f}x")
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        step(ours)
        torch.cuda.synchronize()
    kernels = [event for event in profile.events() or () if event.device_type.name == "CUDA"]
    for word in ("convtune", "triton", "cudnn|xmma|cutlass|nvjet", "at::"):
        alike = [each.device_time for each in kernels if any(part in each.name for part in word.split("|"))]
        bench.say(f"{len(alike)} kernels of {word} take {sum(alike):.0f} us")
    assert errors[2] <= 1.1 * max(errors[:2])


BASELINES = ("unet-compiled", "vae-compiled")
GROUPS = {"architectures": TORCHVISION + TIMM, "baselines": BASELINES}
MEASUREMENTS = {"overhead": overhead, "weights": weights, "training": training}
MEASUREMENTS |= dict.fromkeys(("unet", "vae", *BASELINES), diffusion) | dict.fromkeys(TORCHVISION + TIMM, architecture)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="+", choices=[*MEASUREMENTS, *GROUPS], metavar="MEASUREMENT")
    parser.add_argument("--db", default="nni.sqlite")
    parser.add_argument("--time-limit", type=float, help="seconds of tuning for each model")
    parser.add_argument("--no-tune", action="store_true", help="take stored winners and guesses")
    parser.add_argument("--folder", help=argparse.SUPPRESS)  # which the processes share
    parser.add_argument("--processes", help=argparse.SUPPRESS)
    options = parser.parse_args()
    names = [each for name in options.names for each in GROUPS.get(name, [name])]
    if options.folder:
        limit = [f"--time-limit={options.time_limit}"] if options.time_limit else []
        bench = Bench(
            names[0],
            Path(options.folder),
            options.db,
            [f"--idle-processes={options.processes}", *limit],
            not options.no_tune,
        )
        torch.backends.cudnn.allow_tf32 = False
        with bench.at_work(), torch.no_grad():
            MEASUREMENTS[bench.name](bench)
        return 0

    cores = max(len(os.sched_getaffinity(0)) // len(names), 3)
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", str(cores))
    with tempfile.TemporaryDirectory() as folder:
        flags = [f"--db={options.db}", f"--time-limit={options.time_limit or 0}"]
        flags += [f"--folder={folder}", f"--processes={len(names)}", *["--no-tune"] * options.no_tune]
        processes = [subprocess.Popen([sys.executable, __file__, name, *flags]) for name in names]
        failed = [name for name, process in zip(names, processes, strict=True) if process.wait() != 0]
        times = {path.stem: json.loads(path.read_text()) for path in Path(folder).glob("*.json")}
    for part in ("unet", "vae"):
        if part in times and f"{part}-compiled" in times:
            print(f"{part}: {times[f'{part}-compiled'] / times[part]:.2f}x torch.compile")
    print(f"failed: {', '.join(failed)}" if failed else "all are right")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
