"""`run model.onnx --reference`, against ONNX's node tests and against PyTorch through both of its exporters."""

import json
import subprocess
import warnings

import numpy as np
import onnx
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper
from onnx.backend.test.case.node import collect_testcases
from torch import nn
from torch.nn import functional as F

from convtune import locations

NODE_TESTS = """
argmin_keepdims_random_select_last_index attention_3d_gqa_causal attention_4d_attn_mask_bool
attention_4d_with_past_and_present_qk_matmul_bias averagepool_2d_ceil averagepool_2d_dilations
averagepool_2d_pads_count_include_pad batchnorm_epsilon_training_mode cast_FLOAT_to_FLOAT16 celu clip_splitbounds
constant_pad_axes conv_with_autopad_same convtranspose_output_shape convtranspose_group_2 cumsum_1d_int32_exclusive
depthtospace_example dropout_default_mask elu_example flatten_negative_axis2
gather_2d_indices gather_elements_negative_indices gathernd_example_int32_batch_dim1 gelu_tanh_2 gemm_all_attributes
group_normalization_epsilon instancenorm_epsilon isinf_negative l2normalization_axis_1
layer_normalization_3d_axis1_epsilon logsoftmax_large_number lrn matmul_bcast
maxpool_with_argmax_2d_precomputed_strides mish mod_mixed_sign_float32 mod_mixed_sign_int64 mvn
pow_types_int64_float32 range_float_type_positive_delta reduce_l1_keep_dims_random
reduce_prod_keepdims_random reshape_zero_and_negative_dim resize_downsample_scales_cubic_antialias
resize_tf_crop_and_resize_extrapolation_value resize_upsample_sizes_nearest_not_larger rms_normalization_4d_axis2
scatternd_multiply selu slice_neg_steps spacetodepth split_2d_uneven_split_opset18 tile triu_neg where_long_example
wrap_pad xor_bcast3v1d
dequantizelinear dequantizelinear_axis dequantizelinear_blocked dequantizelinear_e4m3fn dequantizelinear_e4m3fn_float16
dequantizelinear_e4m3fn_zero_point dequantizelinear_e5m2 dequantizelinear_int2 dequantizelinear_int4
dequantizelinear_uint2 dequantizelinear_uint4 qlinearconv qlinearmatmul_2D_int8_float16 qlinearmatmul_2D_int8_float32
qlinearmatmul_2D_uint8_float16 qlinearmatmul_2D_uint8_float32 qlinearmatmul_3D_int8_float16
qlinearmatmul_3D_int8_float32 qlinearmatmul_3D_uint8_float16 qlinearmatmul_3D_uint8_float32 quantizelinear
quantizelinear_axis quantizelinear_blocked_asymmetric quantizelinear_e4m3fn quantizelinear_e5m2 quantizelinear_int2
quantizelinear_int4 quantizelinear_uint2 quantizelinear_uint4
"""


def convtune(folder, *words, code=0):
    done = subprocess.run([locations.program(), "run", *words], cwd=folder, capture_output=True, text=True, check=False)
    assert done.returncode == code, done.stderr
    return done


def run(folder, inputs, *flags):
    """The outputs of model.onnx, for arrays by name."""
    words = ["model.onnx", "--reference", *flags]
    for i, (name, array) in enumerate(inputs.items()):
        np.save(folder / f"in{i}.npy", array)
        words += ["--input", f"{name}=in{i}.npy"]
    outputs = onnx.load(folder / "model.onnx", load_external_data=False).graph.output
    for i, output in enumerate(outputs):
        words += ["--output", f"{output.name}=out{i}.npy"]
    convtune(folder, *words)
    return [np.load(folder / f"out{i}.npy") for i in range(len(outputs))]


@pytest.fixture(scope="module")
def node_tests():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return {case.name: case for case in collect_testcases(None)}


@pytest.mark.parametrize("name", NODE_TESTS.split())
def test_node(node_tests, name, tmp_path):
    case = node_tests[f"test_{name}"]
    graph = case.model.graph
    inputs, expected = (
        [numpy_helper.to_array(value) if isinstance(value, TensorProto) else np.asarray(value) for value in values]
        for values in case.data_sets[0]
    )
    feeds = {declared.name: value for declared, value in zip(graph.input, inputs, strict=True)}
    # As in real models, all but the data are constants. So are weights of a type that NumPy lacks.
    for constant in list(feeds)[0 if name.startswith("range") or inputs[0].dtype.isbuiltin != 1 else 1 :]:
        graph.initializer.append(numpy_helper.from_array(feeds.pop(constant), constant))
    onnx.save(case.model, tmp_path / "model.onnx")
    if (
        name.startswith("qlinearmatmul") and "_int8" in name
    ):  # their outputs wrap around, where the definition saturates
        exact = (inputs[0] - inputs[2].astype(int)) @ (inputs[3] - inputs[5].astype(int))
        levels = exact * (inputs[1].astype(float) * inputs[4] / inputs[6]) + inputs[7]
        expected = [np.where(levels < -128, -128, expected[0])]
    for got, wanted in zip(run(tmp_path, feeds), expected, strict=True):
        wanted = (
            wanted if wanted.dtype.isbuiltin == 1 else wanted.astype(np.float32 if got.dtype.kind == "f" else got.dtype)
        )
        np.testing.assert_allclose(got, wanted, rtol=2e-4, atol=2e-5, strict=True)


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.down = nn.Sequential(nn.Conv2d(3, 8, 3, 1, 1), nn.BatchNorm2d(8), nn.SiLU(), nn.MaxPool2d(3, 2, 1))
        self.up = nn.Sequential(nn.GroupNorm(2, 8), nn.ConvTranspose2d(8, 8, 2, 2), nn.PixelShuffle(2))

    def forward(self, x):
        low = self.down(x)
        first, second = F.interpolate(low, scale_factor=4).chunk(2, 1)
        smooth = F.interpolate(low, size=(20, 20), mode="bilinear")
        y = torch.cat([self.up(low), F.normalize(first * second, dim=1), smooth], 1)
        y[:, 1:3, ::2] = y[:, 4:6, 1::2].sigmoid()
        y = F.interpolate(F.pad(y, (1, 2, 0, 1), "reflect"), scale_factor=0.7, mode="bicubic", align_corners=True)
        return F.avg_pool2d(y, 3, 2, 1, ceil_mode=True).view(x.shape[0], -1)


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.patches, self.token = nn.Conv2d(3, 8, 5, 5), nn.Parameter(torch.randn(1, 1, 8))
        self.attention, self.norm = nn.MultiheadAttention(8, 2, batch_first=True), nn.LayerNorm(8)
        self.head = nn.Sequential(nn.Linear(8, 16), nn.GELU(), nn.Linear(16, 4))

    def forward(self, x):
        x = self.norm(torch.cat([self.token.expand(x.shape[0], -1, -1), self.patches(x).flatten(2).transpose(1, 2)], 1))
        return self.head(x + self.attention(x, x, x, need_weights=False)[0])[:, 0]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("network", [Decoder, Transformer])
@pytest.mark.parametrize(("dynamo", "opset"), [(False, 14), (False, 20), (True, 18), (True, 23)])
def test_exports_at_their_own_batch_and_another(network, dynamo, opset, tmp_path):
    if dynamo:
        pytest.importorskip("onnxscript")
    torch.manual_seed(0)
    model, x = network().eval(), torch.randn(3, 3, 10, 10)
    torch.onnx.export(model, (x[:1],), tmp_path / "model.onnx", input_names=["x"], dynamo=dynamo, opset_version=opset)
    expected = model(x).detach().numpy()
    np.testing.assert_allclose(run(tmp_path, {"x": x[:1].numpy()})[0], expected[:1], atol=1e-5, strict=True)
    np.testing.assert_allclose(run(tmp_path, {"x": x.numpy()}, "--batch=3")[0], expected, atol=1e-5, strict=True)


def save_copies(folder, **arrays):
    """A model that gives each input NAME back as NAME_copy."""
    nodes = [helper.make_node("Identity", [name], [f"{name}_copy"]) for name in arrays]
    inputs, outputs = (
        [
            helper.make_tensor_value_info(name + ending, helper.np_dtype_to_tensor_dtype(a.dtype), [None] * a.ndim)
            for name, a in arrays.items()
        ]
        for ending in ("", "_copy")
    )
    onnx.save(helper.make_model(helper.make_graph(nodes, "copies", inputs, outputs)), folder / "model.onnx")
    for name, array in arrays.items():
        np.save(folder / f"{name}.npy", array)


def test_every_type_passes_through_exactly(tmp_path):
    arrays = {
        "large": np.array([2**63 - 1, -(2**63), 2**53 + 1]),
        "scalar": np.array(-7, np.int32),
        "mask": np.array([[True, False], [True, True]]).T,
        "pixels": np.array([0, 255], np.uint8),
        "half": np.array([0.1, -np.inf], np.float16),
        "empty": np.zeros((2, 0), np.float32),
    }
    save_copies(tmp_path, **arrays)
    for got, wanted in zip(run(tmp_path, arrays), arrays.values(), strict=True):
        np.testing.assert_array_equal(got, wanted, strict=True)


def test_names_may_be_left_out_where_there_is_one(tmp_path):
    save_copies(tmp_path, x=np.ones((2, 3), np.float32))
    printed = convtune(tmp_path, "--input", "x.npy", "model.onnx", "--reference", "-o", "y.npy", "--json").stdout
    assert json.loads(printed) == {"outputs": [{"name": "x_copy", "dtype": "f32", "shape": [2, 3], "file": "y.npy"}]}
    assert np.load(tmp_path / "y.npy").sum() == 6


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--input a=a.npy -o a_copy=y.npy", "the input 'b' is not given"),
        ("--input a.npy --input b=b.npy -o a_copy=y.npy", "which input"),
        ("--input a=a.npy --input a=b.npy -o a_copy=y.npy", "'a' twice"),
        ("--input a=a.npy --input b=a.npy -o a_copy=y.npy", "0.5, which s32 cannot hold"),
        ("--input a=a.npy --input b=b.npy -o y.npy", "'a_copy', 'b_copy'"),
        ("--input a=a.npy --input b=b.npy -o c=y.npy", "no output 'c'"),
        ("--input a=a.npy --input b=b.npy -o a_copy=y.npy -o b_copy=./y.npy", "two outputs"),
        ("--input a=a.npy --input b=b.npy -o a_copy=y.npy -o b_copy=b.npy", "is an input"),
        ("--input a=a.npy --input b=b.npy -o a_copy=model.onnx", "is an input"),
        ("--input a=a.npy --input b=b.npy -o a_copy=y.npy --gemm 1,2,3", "single layer"),
    ],
)
def test_mistakes_write_nothing(words, message, tmp_path):
    save_copies(tmp_path, a=np.array([0.5], np.float32), b=np.array([1], np.int32))
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert message in convtune(tmp_path, "model.onnx", "--reference", *words.split(), code=2).stderr
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
