"""Measures the UNet and the decoder of Stable Diffusion 1.5, with random weights, and tries each in a pipeline."""

import copy
import functools
import importlib
import time
from typing import Any

import torch

from . import timing
from .accuracy import distance, hold_to_pytorch
from .inference import beside_pytorch, compiled_now, count_kernels, only_engines
from .job import Job
from .networks import shape_of
from .parts import Row
from .results import Figures

WIDTHS = {"unet": (320, 640, 1280, 1280), "vae": (128, 256, 512, 512)}


def _pipeline(part: str) -> Any:  # noqa: ANN401
    """That part has its real size, and the other is small."""
    diffusers = importlib.import_module("diffusers")
    torch.manual_seed(0)
    sizes = {
        name: {"block_out_channels": WIDTHS[name] if name == part else (64,) * 4, "layers_per_block": 2}
        for name in WIDTHS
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


def _image(pipe: Any, prompts: torch.Tensor) -> object:  # noqa: ANN401
    given = {"prompt_embeds": prompts[:1], "negative_prompt_embeds": prompts[1:], "output_type": "pt"}
    return pipe(**given, num_inference_steps=3, generator=torch.Generator("cuda").manual_seed(1)).images


def measure(job: Job, row: Row) -> Figures:
    part, random = row["name"], functools.partial(torch.randn, device="cuda", dtype=torch.float16)
    pipe, prompts, latents = _pipeline(part), random(2, 77, 768), random(shape_of(row))
    args = (latents, torch.tensor(500, device="cuda"), prompts) if part == "unet" else (latents,)

    def target_in(module: Any) -> Any:  # noqa: ANN401
        return module if part == "unet" else module.decode

    module = getattr(pipe, part)
    model, image = target_in(module), _image(pipe, prompts)
    exact = target_in(copy.deepcopy(module).float())(*(x.float() if x.dim() else x for x in args), return_dict=False)
    eager = functools.partial(model, *args, return_dict=False)
    compiled = compiled_now(target_in(copy.deepcopy(module)), *args, return_dict=False)
    with job.alone():
        began = time.perf_counter()
        fast = job.optimize(model, *args, return_dict=False)
        figures: Figures = {"compile_s": time.perf_counter() - began}
        graph = timing.warm_graph(lambda: fast(*args, return_dict=False))
        graph()
        figures |= hold_to_pytorch(graph.outputs, eager(), exact) | count_kernels(graph)
        figures |= beside_pytorch(graph, compiled, eager)
        setattr(*((pipe, "unet") if part == "unet" else (pipe.vae, "decode")), fast)
        figures["image_distance"] = change = distance(_image(pipe, prompts), image)
    if change >= 0.05:
        figures["failure"] = "the pipeline's image differs from PyTorch's"
    return only_engines(fast) | figures
