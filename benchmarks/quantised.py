"""Quantises a network with ONNX Runtime, compiles it, and holds the engine's result to ONNX Runtime's."""

import importlib
from pathlib import Path
from types import SimpleNamespace

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from . import timing
from .accuracy import hold_to_pytorch
from .inference import count_kernels, only_own_kernels
from .job import Job
from .networks import network, shape_of
from .parts import Row
from .results import Figures

SAMPLES = 2  # to calibrate on, and as many to compare


def _with_e4m3_levels(path: Path) -> None:
    """Keeps the scales. The largest int8 level is well within e4m3's range."""
    onnx = importlib.import_module("onnx")
    model = onnx.load(path)
    for tensor in model.graph.initializer:
        if tensor.data_type == onnx.TensorProto.INT8:
            levels = torch.tensor(onnx.numpy_helper.to_array(tensor)).to(torch.float8_e4m3fn)
            tensor.ClearField("int32_data")
            tensor.data_type, tensor.raw_data = (
                onnx.TensorProto.FLOAT8E4M3FN,
                levels.view(torch.uint8).numpy().tobytes(),
            )
    del model.graph.value_info[:]
    onnx.save(model, path)


def _without_pairs_before_sums(path: Path) -> None:
    """Of a residual block's two terms, NVIDIA's tools quantise only the shortcut. PyTorch exports that one last."""
    onnx = importlib.import_module("onnx")
    model = onnx.load(path)
    writers = {node.output[0]: node for node in model.graph.node}
    for node in [each for each in model.graph.node if each.op_type == "Add"]:
        dequantiser = writers[node.input[0]]
        if dequantiser.op_type == "DequantizeLinear":
            quantiser = writers[dequantiser.input[0]]
            node.input[0] = quantiser.input[0]
            model.graph.node.remove(dequantiser)
            model.graph.node.remove(quantiser)
    onnx.save(model, path)


def export_with_open_batch(model: nn.Module, x: Tensor, path: Path) -> None:
    open_batch = {"input_names": ["x"], "dynamic_axes": {"x": {0: "batch"}}}
    torch.onnx.export(model, (x[:1],), str(path), dynamo=False, opset_version=19, **open_batch)  # type: ignore[arg-type]


def quantise(model: nn.Module, samples: Tensor, row: Row, path: Path) -> None:
    """Symmetrically and by filter, unless the row asks for ONNX Runtime's defaults.

    If the row lists operators, only their inputs are quantised, as NVIDIA's tools do it.
    """
    quantization, source = importlib.import_module("onnxruntime.quantization"), path.with_stem("float")
    export_with_open_batch(model, samples, source)
    is_symmetric = "defaults" not in row
    batches, operators = iter(samples.cpu().numpy()[:, None]), row.get("operators", "").split()
    quantization.quantize_static(
        source,
        path,
        SimpleNamespace(get_next=lambda: next(({"x": batch} for batch in batches), None)),
        op_types_to_quantize=operators,
        per_channel=is_symmetric,
        extra_options={"ActivationSymmetric": is_symmetric, "OpTypesToExcludeOutputQuantization": operators},
    )
    if "Add" in operators:
        _without_pairs_before_sums(path)
    if row["levels"] == "e4m3":
        _with_e4m3_levels(path)


def by_onnx_runtime(path: Path, x: Tensor) -> list[Tensor]:
    """Node by node, since its fused kernels do not take 8-bit floats."""
    runtime = importlib.import_module("onnxruntime")
    options = runtime.SessionOptions()
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    outputs = runtime.InferenceSession(path, options).run(None, {"x": x.cpu().numpy()})
    return [torch.from_numpy(each).to(x.device) for each in outputs]


def measure(job: Job, row: Row) -> Figures:
    shape = shape_of(row)
    model, x = network(row["source"], shape, "cuda"), torch.randn(shape, device="cuda")
    quantise(model, x[-SAMPLES:], row, job.model_path)
    exact, theirs = model(x[:SAMPLES]), by_onnx_runtime(job.model_path, x[:SAMPLES])
    with job.alone():
        engine = job.compile_export("--dtype=f16", f"--batch={len(x)}")
        graph = timing.warm_graph(lambda: engine(x))
        (us,) = timing.take_turns([graph])
        figures = hold_to_pytorch([each[:SAMPLES] for each in tree_leaves(graph.outputs)], theirs, exact)
        figures |= count_kernels(graph)
    return only_own_kernels(figures) | figures | {"us": us, "images_s": len(x) / us * 1e6}
