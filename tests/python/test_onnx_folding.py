"""Holds the layers of a model's library, with their folded weights, to onnx's reference evaluator."""

import json
import math

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from onnx_nets import ONNX_DATA, Net, check_layers, convtune, library_nodes


@pytest.fixture
def net(tmp_path):
    return Net(tmp_path)


def test_a_residual_block_with_a_projection(net):
    x = net.input(2, 4, 4, 4)
    main = net.norm(net.conv(net.op("Relu", net.norm(net.conv(x)))))
    y = net.op("Relu", net.op("Add", net.norm(net.conv(x)), main))
    assert net.epilogues(y) == ["bias,relu", "bias", "bias,residual,relu"]


@pytest.mark.parametrize(
    ("op", "x", "w", "attributes"),
    [
        (
            "Conv",
            (2, 4, 7, 6),
            (6, 2, 3, 2),
            {"group": 2, "strides": [2, 1], "dilations": [1, 2], "pads": [0, 1, 2, 0]},
        ),
        ("Conv", (1, 3, 6, 7), (6, 3, 4, 2), {"auto_pad": "SAME_LOWER"}),
        ("Conv", (1, 3, 6, 7), (6, 3, 4, 2), {"auto_pad": "SAME_UPPER"}),
        ("Conv", (1, 3, 9), (6, 3, 2), {"strides": [3]}),
        ("Conv", (1, 2, 3, 4, 5), (6, 2, 1, 2, 3), {}),
        (
            "ConvTranspose",
            (2, 3, 4, 3),
            (3, 6, 3, 2),
            {"strides": [2, 3], "pads": [1, 0, 0, 1], "output_padding": [1, 2]},
        ),
        ("ConvTranspose", (1, 3, 4, 3), (3, 6, 3, 3), {"strides": [2, 2], "auto_pad": "SAME_LOWER"}),
    ],
)
def test_batch_norm_goes_into_every_kind_of_convolution(net, op, x, w, attributes):
    y = net.op(op, net.input(*x), net.weights(*w), net.weights(6), **attributes)
    assert net.epilogues(net.norm(y, 6)) == ["bias"]


def test_a_grouped_transposed_convolution_is_scaled_by_output_channel(net):
    # The evaluator mishandles such groups, so it gets them as two convolutions.
    w, gains = net.random.normal(size=(4, 3, 2, 2)), net.random.normal(size=(6, 1, 1))
    x = net.input(1, 4, 3, 3)
    halves = [net.op("Gather", x, net.constant([i, i + 1], np.int64), axis=1) for i in (0, 2)]
    both = [net.op("ConvTranspose", half, w[i : i + 2]) for half, i in zip(halves, (0, 2), strict=True)]
    apart = net.op("Mul", net.op("Concat", *both, axis=1), gains)
    values = ReferenceEvaluator(onnx.load(net.save(apart))).run(None, net.feeds, intermediate=True)
    y = net.op("Mul", net.op("ConvTranspose", x, w, group=2), gains)
    assert check_layers(net.save(y), values | {y: values[apart]})[-1]["folded"] == [y]


def test_constant_arithmetic_is_folded_if_it_is_per_channel(net):
    gains = net.op("Unsqueeze", net.weights(4), net.constant([1, 2], np.int64))
    y = net.op("Div", net.op("Sub", net.op("Mul", gains, net.op("Add", net.weights(1, 4, 1, 1), net.conv())), 0.5), 3.0)
    assert net.epilogues(net.op("Relu", net.op("Identity", y))) == ["bias,relu"]


def gelu(net, y, gate):
    return net.op("Mul", net.op("Mul", y, net.op("Add", gate, 1.0)), 0.5)


def tanh_gate(net, y):
    cubic = net.op("Add", y, net.op("Mul", 0.044715, net.op("Pow", y, 3.0)))
    return net.op("Tanh", net.op("Mul", math.sqrt(2 / math.pi), cubic))


@pytest.mark.parametrize(
    ("expected", "build"),
    [
        ("relu6", lambda net, y: net.op("Clip", y, 0.0, net.op("Constant", value_float=6.0))),
        ("relu", lambda net, y: net.op("Clip", y, 0.0)),
        ("leaky_relu:0.25", lambda net, y: net.op("LeakyRelu", y, alpha=0.25)),
        ("leaky_relu:0.5", lambda net, y: net.op("PRelu", y, [0.5])),
        ("sigmoid", lambda net, y: net.op("Sigmoid", y)),
        ("silu", lambda net, y: net.op("Mul", net.op("Sigmoid", y), y)),
        ("hardswish", lambda net, y: net.op("HardSwish", y)),
        ("hardswish", lambda net, y: net.op("Mul", y, net.op("HardSigmoid", y, alpha=1 / 6))),
        ("gelu_tanh", lambda net, y: net.op("Gelu", y, approximate="tanh")),
        ("gelu_tanh", lambda net, y: gelu(net, y, tanh_gate(net, y))),
        ("gelu", lambda net, y: gelu(net, y, net.op("Erf", net.op("Div", y, math.sqrt(2))))),
        # None of these is an epilogue, or not all of it.
        ("none", lambda net, y: net.op("Clip", y, 0.0, 5.0)),
        ("none", lambda net, y: net.op("PRelu", y, net.weights(4, 1, 1))),
        ("none", lambda net, y: net.op("Mul", y, net.op("HardSigmoid", y))),
        ("none", lambda net, y: gelu(net, y, net.op("Erf", net.op("Div", y, 2.0)))),
        ("none", lambda net, y: net.op("Add", net.op("Relu", y), y)),
        ("none", lambda net, y: net.op("Add", y, y)),
        ("none", lambda net, y: net.op("Add", y, net.weights(4))),
        ("none", lambda net, y: net.op("Add", y, net.weights(1, 1, 4, 1, 1))),
        ("none", lambda net, y: net.op("Add", y, net.input(2, 4, 1, 1))),
        ("none", lambda net, y: net.op("Sub", net.weights(4, 1, 1), y)),
        ("none", lambda net, y: net.op("Sub", y, net.input(2, 4, 4, 4))),
        ("none", lambda net, y: net.op("Sum", y, net.input(2, 4, 4, 4), net.input(2, 4, 4, 4))),
        ("relu", lambda net, y: net.norm(net.op("Relu", y))),
        ("residual", lambda net, y: net.norm(net.op("Add", y, net.input(2, 4, 4, 4)))),
        ("residual", lambda net, y: net.op("Add", net.op("Add", y, net.input(2, 4, 4, 4)), net.input(2, 4, 4, 4))),
    ],
)
def test_what_follows_a_convolution(net, expected, build):
    assert net.epilogues(build(net, net.conv())) == [expected]


def test_a_value_that_others_see_is_not_folded_away(net):
    output, gated, branched = net.norm(net.conv()), net.conv(), net.conv()
    gate = net.op("Sigmoid", gated)
    result = [helper.make_tensor_value_info("inner", TensorProto.FLOAT, None)]
    branch = helper.make_graph([helper.make_node("Neg", [branched], ["inner"])], "branch", [], result)
    chosen = net.op("If", net.constant(True, bool), then_branch=branch, else_branch=branch)
    ends = [net.op("Relu", output), net.op("Mul", gated, gate), net.op("Relu", branched)]
    assert net.epilogues(output, gate, chosen, *ends) == ["bias", "none", "none"]


def test_weights_given_at_run_time_take_no_factor(net):
    y = net.op("Conv", net.input(2, 4, 4, 4), net.input(4, 4, 1, 1))
    biased = net.op("Conv", net.input(2, 4, 4, 4), net.weights(4, 4, 1, 1), net.input(4))
    assert net.epilogues(net.op("Relu", net.norm(y)), net.op("Relu", net.norm(biased))) == ["none", "bias"]


def test_matrix_products(net):
    normed = net.norm(net.op("Gemm", net.input(3, 5), net.weights(4, 5), net.weights(4), transB=1, alpha=2.0, beta=0.5))
    added = net.norm(net.op("Gemm", net.input(5, 3), net.weights(5, 4), net.input(3, 4), transA=1, beta=0.5))
    tokens = net.op("Add", net.op("MatMul", net.input(2, 4, 5), net.weights(5, 4)), net.weights(4))
    scaled = net.op("Add", net.op("Mul", tokens, net.weights(4)), net.input(2, 4, 4))
    across = net.norm(net.op("MatMul", net.input(2, 4, 5), net.weights(5, 4)))  # normalises the rows
    stacked = net.op("MatMul", net.input(2, 3, 4, 5), net.input(2, 3, 5, 6))
    repeated = net.op("MatMul", net.weights(4, 5), net.input(2, 5, 6))
    expected = ["bias", "residual", "bias,residual", "none", "none"]
    assert net.epilogues(normed, added, scaled, across, stacked, repeated) == expected
    assert f"Left out {repeated}: it repeats one operand" in convtune("workload", net.path).stdout


def test_a_library_has_a_file_for_every_constant_argument(net):
    positioned = net.op("Add", net.op("MatMul", net.input(2, 3, 5), net.weights(5, 4)), net.weights(2, 3, 4))
    mixed = net.op("Gemm", net.weights(5, 3), net.input(5, 4), transA=1)
    stencil = net.op("Conv", net.weights(2, 4, 4, 4), net.input(4, 4, 3, 3), pads=[1] * 4)
    shifted = net.op("Add", stencil, net.weights(2, 4, 4, 4))
    assert net.epilogues(positioned, mixed, shifted) == ["residual", "none", "residual"]
    files = [set(node["files"]) for node in library_nodes(net.path, "nhwc")]
    assert files == [{"b", "residual"}, {"a"}, {"a", "residual"}]


def test_nothing_is_folded_across_a_change_of_shape_or_type(net):
    flat = net.op("Relu", net.op("Flatten", net.conv()))
    narrow = net.op("Relu", net.op("Cast", net.conv(), to=TensorProto.FLOAT16))
    assert net.epilogues(flat, narrow) == ["none", "none"]


def sizes(path, *flags):
    rows = json.loads(convtune("workload", path, "--json", *flags).stdout)
    return [row["problem"].get("batch") or row["problem"]["m"] for row in rows]


def test_an_open_batch_reaches_through_computed_shapes(net):
    y = net.conv(net.input(2, 4, 4, 4, declared=["n", 4, 4, 4]))
    first = net.op("Gather", net.op("Shape", y), net.constant([0], np.int64))
    tokens = net.op("Reshape", y, net.op("Concat", first, net.constant([-1, 8], np.int64), axis=0))
    path = net.save(net.op("MatMul", tokens, net.weights(8, 3)))
    assert sizes(path, "--batch=5") == [5, 40]
    assert sizes(path) == [1, 8]
    assert "--batch" in convtune("workload", path).stderr


def test_a_fixed_batch_is_replaced_even_in_a_reshape(net):
    flat = net.op("Reshape", net.conv(), net.constant([2, 64], np.int64))
    assert sizes(net.save(net.op("Gemm", flat, net.input(64, 3))), "--batch=7") == [7, 7]


def test_an_open_height_needs_shapes(net):
    path = net.save(net.conv(net.input(2, 4, 4, 4, declared=["n", 4, "h", 4])))
    refusal = convtune("workload", path, "--batch=2", code=2).stderr
    assert "'input0' [n, 4, h, 4] leaves axis 2 open; give its sizes with --shapes" in refusal
    assert "--shape 2,4,9,4,4," in convtune("workload", path, "--shapes=2x4x9x4").stdout


def test_weights_in_another_file(net):
    y = net.norm(net.conv())
    inside = library_nodes(net.save(y), "nhwc")
    assert library_nodes(net.save(y, save_as_external_data=True, location="data", size_threshold=0), "nhwc") == inside
    refused = convtune("export", f"--workload={net.path}", "--dtype=f32", "-o", net.path.parent / "data", code=2)
    assert "is an input" in refused.stderr


def test_onnx_node_tests():
    kinds = ("basic_conv_*", "conv_*", "convtranspose*", "gemm_default_[nv]*_bias", "gemm_transpose?", "matmul_[23]d")
    cases = [case for kind in kinds for case in sorted(ONNX_DATA.glob(f"node/test_{kind}/test_data_set_0"))]
    assert len(cases) >= 23
    for case in cases:
        tensors = [onnx.load_tensor(path) for path in case.glob("*.pb")]
        values = {tensor.name: numpy_helper.to_array(tensor) for tensor in tensors}
        assert len(check_layers(case.parent / "model.onnx", values)) == 1, case
