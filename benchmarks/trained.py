"""Holds engines of a pretrained classifier to PyTorch in f16, and to ONNX Runtime in int8, on a photo."""

import copy
import importlib
from dataclasses import replace

import torch
from matplotlib import cbook
from PIL import Image
from torch import Tensor, nn

from . import quantised
from .accuracy import hold_to_pytorch
from .job import Job
from .parts import Row
from .results import Figures


def _views_of_a_photo(model: nn.Module) -> Tensor:
    """The whole of Matplotlib's sample portrait, then its mirror image, and a crop at each corner."""
    data = importlib.import_module("timm.data")
    prepare = data.create_transform(**data.resolve_model_data_config(model))
    photo = Image.open(str(cbook.get_sample_data("grace_hopper.jpg", asfileobj=False))).convert("RGB")
    width, height = photo.size
    corners = [(left, top) for left in (0, width // 4) for top in (0, height // 4)]
    crops = [photo.crop((left, top, left + 3 * width // 4, top + 3 * height // 4)) for left, top in corners]
    return torch.stack([prepare(view) for view in (photo, photo.transpose(Image.Transpose.FLIP_LEFT_RIGHT), *crops)])


def measure(job: Job, row: Row) -> Figures:
    model = importlib.import_module("timm").create_model(row["source"], pretrained=True).eval().to("cuda")
    x = _views_of_a_photo(model).to("cuda")
    if "levels" in row:
        quantised.quantise(model, x[1:], row, job.model_path)
        (theirs,) = quantised.by_onnx_runtime(job.model_path, x)
    else:
        quantised.export_with_open_batch(model, x, job.model_path)
        theirs = copy.deepcopy(model).half()(x.half())
    with job.alone():
        untuned = replace(job, effort=replace(job.effort, tunes=False))
        return hold_to_pytorch(untuned.compile_export("--dtype=f16", f"--batch={len(x)}")(x), theirs, model(x))
