#!/usr/bin/env python3
"""Measures convtune in PyTorch, on models with random weights. Needs a GPU, torchvision and diffusers.

    unet, vae   Stable Diffusion 1.5's UNet and decoder, in a pipeline: errors, and times in a CUDA graph
    baselines   The same two under torch.compile; these are two processes, unet-compiled and vae-compiled
    overhead    ResNet-50 at batch 1, called directly and in a CUDA graph
    weights     ResNet-50: the memory held, new weights, and saving and loading
    training    A step of ResNet-50 at batch 128 under bf16 autocast, beside torch.compile

Each runs in a process of its own. They trace and compile side by side, and take turns to tune and to time.
Exits 1 if one fails or is wrong.
"""

import argparse
import contextlib
import copy
import fcntl
import functools
import importlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import torch
import torchvision  # type: ignore[import-untyped]
from torch.utils._pytree import tree_leaves

import convtune
from convtune import gpu, tuning

Function = Callable[[], object]


class Bench:
    """One measurement's process."""

    def __init__(self, name: str, options: argparse.Namespace) -> None:
        self.name, self.options, self.folder, self._began = name, options, Path(options.folder), time.perf_counter()
        self.flags = ["--idle-processes=8", *([f"--time-limit={options.time_limit}"] if options.time_limit else [])]

    def say(self, text: str) -> None:
        print(f"{time.perf_counter() - self._began:5.0f} s  {self.name}: {text}", flush=True)

    @contextlib.contextmanager
    def turn(self) -> Iterator[None]:
        torch.cuda.synchronize()
        with (self.folder / "gpu.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def in_turn(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return self.turn()(function)

    def optimize(self, model: Callable[..., Any], *args: object, **kwargs: object) -> Any:  # noqa: ANN401
        fast = convtune.optimize(
            model, args, self.options.db, example_kwargs=kwargs, search_flags=self.flags, verbose=False
        )
        self.say(fast.report.summary())
        assert not any(part.refusal for part in fast.report.parts) and not fast.report.operators
        return fast

    def microseconds(self, functions: Sequence[Function], calls: int, *, waits: bool = False) -> list[float]:
        """For each function, the median of rounds in which they take turns. With `waits`, each call is waited for."""
        rounds: list[list[float]] = [[] for _ in functions]
        with self.turn():
            for _ in range(7):
                for function, times in zip(functions, rounds, strict=True):
                    function()
                    torch.cuda.synchronize()
                    start = time.perf_counter()
                    for _ in range(calls):
                        function()
                        if waits:
                            torch.cuda.synchronize()
                    torch.cuda.synchronize()
                    times.append(1e6 * (time.perf_counter() - start) / calls)
        return [statistics.median(times) for times in rounds]

    def time_in_graph(self, function: Function) -> None:
        (us,) = self.microseconds([in_graph(function)], 5)
        (self.folder / f"{self.name}.json").write_text(json.dumps(us))
        self.say(f"{us:.0f} us in a CUDA graph")


def in_graph(function: Function) -> Function:
    function(), function()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        function()
    return graph.replay


def error_of(found: object, exact: object) -> float:
    ours, theirs = (torch.cat([each.float().flatten() for each in tree_leaves(tree)]) for tree in (found, exact))
    return float(torch.dist(ours, theirs) / theirs.norm())


def resnet(seed: int = 0) -> torch.nn.Module:
    """With the statistics that batch norm really sees, so that activations keep a usual size."""
    torch.manual_seed(seed)
    with torch.device("cuda"), torch.no_grad():
        model: torch.nn.Module = torchvision.models.resnet50(
            norm_layer=functools.partial(torch.nn.BatchNorm2d, momentum=1)
        )
        for name, parameter in model.named_parameters():
            if name.endswith("bn3.weight"):
                parameter.uniform_(0.1, 0.4)  # the last scale of a residual branch
        model(torch.randn(8, 3, 224, 224))
    return model.eval().to(memory_format=torch.channels_last)  # type: ignore[call-overload,no-any-return]


def images(batch: int) -> torch.Tensor:
    return torch.randn(batch, 3, 224, 224, device="cuda").contiguous(memory_format=torch.channels_last)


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

    model = target_in(getattr(pipe, part))
    if is_baseline:
        compiled = torch.compile(model, dynamic=False)
        return bench.time_in_graph(lambda: compiled(*args, return_dict=False))
    exact = target_in(copy.deepcopy(getattr(pipe, part)).float())(*(x.float() if x.dim() else x for x in args))
    before, fast = generated(), bench.optimize(model, *args)
    ours, theirs = error_of(fast(*args), exact), error_of(model(*args), exact)
    bench.say(f"error against f32 {ours:.2e}; PyTorch's f16 {theirs:.2e}")
    bench.time_in_graph(lambda: fast(*args))
    setattr(*((pipe, "unet") if part == "unet" else (pipe.vae, "decode")), fast)
    distance = error_of(generated(), before)
    bench.say(f"in a pipeline, the image is {distance:.2e} from PyTorch's; other inputs: {fast.report.other_inputs}")
    assert ours <= 1.5 * theirs + 2e-4 and distance < 0.05 and not fast.report.other_inputs
    return None


def overhead(bench: Bench) -> None:
    x = images(1).half()
    fast = bench.optimize(resnet().half(), x)
    graph = in_graph(lambda: fast(x))
    for waits in (False, True):
        direct, replayed = bench.microseconds([lambda: fast(x), graph], 200, waits=waits)
        manner = "each waited for" if waits else "back to back"
        bench.say(f"{manner}: {direct:.1f} us, and {replayed:.1f} us in a CUDA graph: {direct - replayed:+.1f} us")


def weights(bench: Bench) -> None:
    first, second, x = resnet().half(), resnet(1).half(), images(1).half()
    wanted, size = second(x), sum(each.nbytes for each in first.state_dict().values())
    before = torch.cuda.memory_allocated()
    fast = bench.optimize(first, x)
    held = torch.cuda.memory_allocated() - before
    packed = sum(call.engine.recipe.weight_bytes for call in fast._variants.all[0].plan.calls)
    bench.say(
        f"the model has {size / 1e6:.1f} MB; the engine {packed / 1e6:.1f} MB, and PyTorch {held / 1e6:.1f} MB more"
    )

    bits = fast(x)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        y = fast(x)
    for model in (second, first):
        with bench.turn():
            start = time.perf_counter()
            fast.load_state_dict(model.state_dict())
            torch.cuda.synchronize()
            seconds = time.perf_counter() - start
        graph.replay()
        is_right = torch.equal(y, bits) if model is first else error_of(y, wanted) < 0.02
        outcome = "the first bits" if model is first else "their result"
        bench.say(f"new weights in {seconds:.3f} s; the graph gives {outcome}: {is_right}")
        assert is_right

    with tempfile.TemporaryDirectory() as folder:
        torch.save([fast, x, bits], saved := Path(folder) / "saved.pt")
        paths = {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)), "CONVTUNE_PROGRAM": "/absent"}
        check = "import torch; m, x, y = torch.load('saved.pt', weights_only=False); assert torch.equal(m(x), y)"
        check += "; assert m.report.layers[0].in_convtune and not m.report.other_inputs"
        subprocess.run([sys.executable, "-c", check], cwd=folder, env=os.environ | paths, check=True)
        bench.say(
            f"saved in {saved.stat().st_size / 1e6:.1f} MB; another process, without the command, gets the same bits"
        )


@torch.enable_grad()
def training(bench: Bench) -> None:
    model, x, labels = resnet().train(), images(128), torch.randint(1000, (128,), device="cuda")

    def step(function: Callable[..., torch.Tensor], is_mixed: bool = True) -> list[torch.Tensor | None]:
        model.zero_grad()
        with torch.autocast("cuda", torch.bfloat16, is_mixed):
            loss = torch.nn.functional.cross_entropy(function(x), labels)
        loss.backward()
        return [parameter.grad for parameter in model.parameters()]

    exact = step(model, is_mixed=False)
    torch.backends.cudnn.benchmark = True
    inductor = torch.compile(model, dynamic=False)
    options: dict[str, Any] = {"db": bench.options.db, "search_flags": bench.flags}
    ours = torch.compile(model, dynamic=False, backend="convtune", options=options)
    errors = []
    for name, function in (("eager", model), ("torch.compile", inductor), ("convtune", ours)):
        with bench.turn() if function is model else contextlib.nullcontext():  # cuDNN times its kernels
            step(function)
        errors.append(error_of(step(function), exact))
        bench.say(f"{name}: the gradients are {errors[-1]:.3e} from those in f32")
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        step(ours)
        torch.cuda.synchronize()
    kernels = [event for event in profile.events() or () if event.device_type.name == "CUDA"]
    for word in ("convtune", "triton", "cudnn|xmma|cutlass|nvjet", "at::"):
        alike = [each.device_time for each in kernels if any(part in each.name for part in word.split("|"))]
        bench.say(f"{len(alike)} kernels of {word} take {sum(alike):.0f} us")
    theirs_us, ours_us = bench.microseconds([lambda: step(inductor), lambda: step(ours)], 4)
    bench.say(f"both passes take {ours_us:.0f} us, and with torch.compile {theirs_us:.0f}: {theirs_us / ours_us:.3f}x")
    assert errors[2] <= 1.1 * max(errors[:2])


MEASUREMENTS = {"overhead": overhead, "weights": weights, "training": training}
MEASUREMENTS |= dict.fromkeys(("unet", "vae", "unet-compiled", "vae-compiled"), diffusion)


def measure(bench: Bench) -> None:
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = bench.name.endswith("-compiled")
    # Only these parts of optimize and of the backend need the GPU to themselves.
    with (
        mock.patch.object(tuning, "run", bench.in_turn(tuning.run)),
        mock.patch.multiple(
            gpu, time_calls=bench.in_turn(gpu.time_calls), time_in_turn=bench.in_turn(gpu.time_in_turn)
        ),
        torch.no_grad(),
    ):
        MEASUREMENTS[bench.name](bench)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="+", choices=[*MEASUREMENTS, "baselines"], metavar="MEASUREMENT")
    parser.add_argument("--db", default="nni.sqlite")
    parser.add_argument("--time-limit", type=float, help="seconds of tuning for each model")
    parser.add_argument("--folder", help=argparse.SUPPRESS)  # which the processes share
    options = parser.parse_args()
    if options.folder:
        measure(Bench(options.names[0], options))
        return 0

    names = [
        each
        for name in options.names
        for each in (["unet-compiled", "vae-compiled"] if name == "baselines" else [name])
    ]
    with tempfile.TemporaryDirectory() as folder:
        flags = [f"--db={options.db}", f"--folder={folder}", f"--time-limit={options.time_limit or 0}"]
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
