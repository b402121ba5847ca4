"""Models as ONNX Runtime's quantisers write them, beside its own results. docs/quantisation.md's example runs too."""

import json
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import safetensors
from manual import QUANTISATION, blocks_of
from onnx import TensorProto, helper, numpy_helper
from onnx_nets import Net, convtune
from onnxruntime import quantization
from test_docs import Reader
from test_onnx_run import run

from convtune import locations

SAMPLES = np.random.default_rng(2).normal(size=(8, 2, 3, 16, 16)).astype(np.float32)


def save(net, output, name="model.onnx", opset=20):
    """With the types and versions that ONNX Runtime asks for."""
    model = onnx.load(net.save(output))
    model.graph.output[0].type.tensor_type.elem_type = TensorProto.FLOAT
    model.ir_version, model.opset_import[0].version = 10, opset
    if any(node.domain for node in model.graph.node):
        model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    onnx.save(model, net.path.with_name(name))
    return net.path.with_name(name)


def write_classifier(folder, name):
    net = Net(folder)
    net.declared.append(helper.make_tensor_value_info("image", TensorProto.FLOAT, SAMPLES.shape[1:]))

    def conv(x, channels, filters, taps, group=1):
        weights = net.random.normal(size=(filters, channels // group, taps, taps)) / taps / (channels / group) ** 0.5
        return net.op("Conv", x, weights, net.weights(filters), pads=[taps // 2] * 4, group=group)

    x = net.op("MaxPool", net.op("Relu", conv("image", 3, 16, 3)), kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    x = net.op("Relu", net.op("Add", conv(x, 16, 16, 3), x))
    gate = conv(x, 16, 16, 3, group=16)
    branches = net.op("Mul", gate, net.op("Sigmoid", gate)), net.op("LeakyRelu", conv(x, 16, 16, 1), alpha=0.1)
    x = net.op("AveragePool", net.op("Concat", *branches, axis=1), kernel_shape=[2, 2], strides=[2, 2])
    x = net.op("Flatten", net.op("GlobalAveragePool", x))
    x = net.op("Gemm", x, net.random.normal(size=(16, 32)) / 4, net.weights(16), transB=1)
    return save(net, net.op("Softmax", net.op("MatMul", x, net.random.normal(size=(16, 10)) / 8)), name)


class Samples(quantization.CalibrationDataReader):
    def __init__(self):
        self.batches = iter(SAMPLES)

    def get_next(self):
        return next(({"image": batch} for batch in self.batches), None)


def runtime_output(path, feeds):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(path, options).run(None, feeds)[0]


def products_of(engine):
    kernels = json.loads(convtune("inspect", engine, "--json").stdout)["kernels"]
    return [kernel["problem"] for kernel in kernels if kernel["problem"].startswith(("--shape ", "--gemm "))]


def weights_of(engine):
    with safetensors.safe_open(engine, "np") as file:
        return [file.get_tensor(name).tobytes() for name in file.keys() if name.startswith("weights/")]  # noqa: SIM118


# Without VNNI, ONNX Runtime's integer kernels overflow unless the weights have a reduced range.
ON_LEVELS = {"quant_format": quantization.QuantFormat.QOperator, "reduce_range": True}
UNSIGNED = {"activation_type": quantization.QuantType.QUInt8}
SETTINGS = {
    "defaults": {},
    "symmetric": {"per_channel": True, "extra_options": {"ActivationSymmetric": True}},
    "unsigned": UNSIGNED | {"weight_type": quantization.QuantType.QUInt8},
    "operators": ON_LEVELS | UNSIGNED | {"per_channel": True},
    "signed operators": ON_LEVELS,
}


@pytest.mark.parametrize("settings", SETTINGS.values(), ids=SETTINGS)
def test_the_interpreter_gives_the_runtimes_levels(tmp_path, settings):
    model = tmp_path / "model.onnx"
    quantization.quantize_static(write_classifier(tmp_path, "float.onnx"), model, Samples(), **settings)
    feeds = {"image": SAMPLES[0]}
    wanted = runtime_output(model, feeds)
    assert len(np.unique(wanted)) > 5
    np.testing.assert_allclose(run(tmp_path, feeds)[0], wanted, atol=1.01 / 255)  # one of softmax's levels
    np.testing.assert_allclose(run(tmp_path, {"image": SAMPLES[0, :1]}, "--batch=1")[0], wanted[:1], atol=1.01 / 255)


def test_the_manuals_example_multiplies_levels_in_every_layer(tmp_path):
    write_classifier(tmp_path, "model.onnx")
    np.save(tmp_path / "samples.npy", SAMPLES)
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/convtune").symlink_to(Path(locations.program()).resolve())
    reader = Reader(tmp_path, tmp_path)
    script, commands, *_ = blocks_of(QUANTISATION)
    (tmp_path / "quantise.py").write_text(script.text)
    for command in commands.commands():
        reader.run(command.replace("python", sys.executable).replace("compile", "compile --no-tune"))
    products = products_of(tmp_path / "int8.engine")
    assert len(products) == 5
    steps = json.loads(convtune("inspect", tmp_path / "int8.engine", "--json").stdout)["kernels"]
    # The sixth layer is the first, which is fused with the image's quantisation and the pool.
    assert {"image_QuantizeLinear", "Conv0", "MaxPool2"} <= set(steps[0]["nodes"])
    assert [step["name"] for step in steps if "DequantizeLinear" in step["name"]] == []
    assert all("--dtype s8" in problem and "--out-dtype" not in problem for problem in products)


def pair(net, x, scale, zero_point, name=None):
    levels = net.op("QuantizeLinear", x, scale, zero_point)
    net.nodes[-1].name = name or levels
    return net.op("DequantizeLinear", levels, scale, zero_point)


@pytest.mark.parametrize("scale", [0, np.nan, np.inf, [0.5, 0]], ids=str)
def test_a_useless_scale_is_refused_by_its_node(tmp_path, scale):
    net = Net(tmp_path)
    zero_point = net.constant(np.zeros(np.shape(scale)), np.int8)
    model = save(net, pair(net, net.input(3, 2), net.constant(scale), zero_point, "the culprit"))
    message = convtune("compile", model, "--offline", code=2).stderr
    assert "the culprit" in message and "a scale of" in message


def float8_zero(net):
    net.stored.append(helper.make_tensor("zero", TensorProto.FLOAT8E4M3FN, [], [0]))
    return "zero"


def test_float8_rounds_as_the_runtime_does(tmp_path):
    net = Net(tmp_path)
    x = net.input(4096)
    net.feeds[x] = np.concatenate([np.arange(-1024, 1024) / 2, np.arange(-1024, 1024) / 2**12]).astype(np.float32)
    model = save(net, pair(net, x, net.constant(1), float8_zero(net)))
    np.testing.assert_array_equal(run(tmp_path, net.feeds)[0], runtime_output(model, net.feeds))


def test_float8_on_a_gpu_without_it_is_refused_by_its_node(tmp_path):
    net = Net(tmp_path)
    scale, zero = net.constant(0.25), float8_zero(net)
    x = pair(net, net.input(32, 32), scale, zero, "the culprit")
    model = save(net, net.op("MatMul", x, pair(net, net.weights(32, 32), scale, zero)))
    message = convtune("compile", model, "--offline", "--target=a100", code=2).stderr
    assert "the culprit" in message and "e4m3 needs sm_89" in message


def nbits_model(folder, bits, zero_points, depth=96, block=32):
    """A MatMulNBits of random bytes, with its feeds."""
    net = Net(folder)
    blocks = -(-depth // block)
    levels = net.random.integers(0, 256, (24, blocks, block * bits // 8))
    inputs = [net.input(2, 3, depth), net.constant(levels, np.uint8), net.random.normal(size=24 * blocks) / 16]
    inputs.append(
        net.constant(net.random.integers(0, 256, 24 * -(-blocks * bits // 8)), np.uint8) if zero_points else ""
    )
    y = net.op("MatMulNBits", *inputs, domain="com.microsoft", K=depth, N=24, bits=bits, block_size=block)
    return save(net, y), net.feeds


@pytest.mark.parametrize(("bits", "zero_points", "depth"), [(4, False, 96), (4, True, 80), (8, True, 96)])
def test_packed_weights_are_the_runtimes(tmp_path, bits, zero_points, depth):
    model, feeds = nbits_model(tmp_path, bits, zero_points, depth)
    np.testing.assert_allclose(run(tmp_path, feeds)[0], runtime_output(model, feeds), rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize(("bits", "zero_points", "packing"), [(4, False, "s4"), (4, True, "u4"), (2, False, "s2")])
def test_an_engine_keeps_weights_packed(tmp_path, bits, zero_points, packing):
    model, _ = nbits_model(tmp_path, bits, zero_points)
    convtune("compile", model, "--offline", "--no-tune", "--dtype=f16", "-o", tmp_path / "model.engine")
    (product,) = products_of(tmp_path / "model.engine")
    assert f"--weight-dtype {packing} --group-size 32" in product
    # Packing is part of the recipe, so the same weights must give the same bytes again.
    convtune("refit", tmp_path / "model.engine", "--weights", model, "-o", tmp_path / "again.engine")
    assert weights_of(tmp_path / "again.engine") == weights_of(tmp_path / "model.engine")


def quantising_weights_to_4_bits(net, then="DequantizeLinear"):
    scales, blocks = net.constant(np.full((2, 24), 1 / 16), np.float32), {"axis": 0, "block_size": 32}
    levels = net.op("QuantizeLinear", net.weights(64, 24), scales, output_dtype=TensorProto.INT4, **blocks)
    weights = net.op(then, levels, scales, **blocks) if then == "DequantizeLinear" else net.op(then, levels)
    return save(net, net.op("MatMul", net.input(2, 64), weights))


def test_weights_that_the_model_quantises_to_4_bits_are_packed(tmp_path):
    model = quantising_weights_to_4_bits(Net(tmp_path))
    convtune("compile", model, "--offline", "--no-tune", "--dtype=f16", "-o", tmp_path / "model.engine")
    (product,) = products_of(tmp_path / "model.engine")
    assert "--weight-dtype s4 --group-size 32" in product


def test_no_other_operator_takes_4_bits(tmp_path):
    model = quantising_weights_to_4_bits(Net(tmp_path), then="Neg")
    assert "has the type int4" in convtune("compile", model, "--offline", code=2).stderr


def test_refit_refuses_a_scale_that_f16_cannot_hold(tmp_path):
    path, _ = nbits_model(tmp_path, 4, zero_points=False)
    convtune("compile", path, "--offline", "--no-tune", "--dtype=f16", "-o", tmp_path / "model.engine")
    model = onnx.load(path)
    scales = model.graph.initializer[1]
    scales.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(scales) * 2**21, scales.name))
    onnx.save(model, path)
    refit = ["refit", tmp_path / "model.engine", "--weights", path, "-o", tmp_path / "again.engine"]
    assert "f16 cannot hold" in convtune(*refit, code=2).stderr


def test_two_bit_weights_lie_lowest_bits_first(tmp_path):
    model, feeds = nbits_model(tmp_path, 2, zero_points=False)
    packed, scales = map(numpy_helper.to_array, onnx.load(model).graph.initializer)
    levels = (packed[..., None] >> np.arange(0, 8, 2) & 3).reshape(24, 3, 32)
    weights = ((levels - 2.0) * scales.reshape(24, 3, 1)).reshape(24, 96)
    np.testing.assert_allclose(run(tmp_path, feeds)[0], feeds["input0"] @ weights.T, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("is_empty", [True, False])
def test_only_a_block_of_zeros_may_have_no_scale(tmp_path, is_empty):
    net = Net(tmp_path)
    levels = np.array([[0, -8], [0 if is_empty else 1, 7], [-3, 2]])
    net.stored.append(helper.make_tensor("levels", TensorProto.INT4, levels.shape, levels.ravel()))
    scales = np.array([[0, 0.5], [2, 3]])
    weights = net.op("DequantizeLinear", "levels", scales, axis=0, block_size=2)
    model = save(net, net.op("MatMul", net.input(4, 3), weights), opset=21)
    if not is_empty:
        assert "a scale of 0" in convtune("compile", model, "--offline", code=2).stderr
        return
    wanted = net.feeds["input0"] @ (levels * scales[[0, 0, 1]])
    np.testing.assert_allclose(run(tmp_path, net.feeds)[0], wanted, rtol=1e-5)
