"""convtune.conv2d."""

import os
import warnings
from collections.abc import Sequence

import torch

from . import calls, gpu, problems, tuning
from .errors import BadInput, GuessWarning
from .native import AnyPath, Store

_launchers: dict[tuple[object, ...], calls.Launcher] = {}


def _output_shape(
    x: torch.Tensor, w: torch.Tensor, stride: list[int], pads: list[int], dilation: list[int]
) -> list[int]:
    slack = [x.shape[2 + i] + pads[i] + pads[2 + i] - (w.shape[2 + i] - 1) * dilation[i] - 1 for i in range(2)]
    return [x.shape[0], w.shape[0], slack[0] // stride[0] + 1, slack[1] // stride[1] + 1]


def _prepare(call: calls.Call, device: torch.device, tune: bool) -> calls.Launcher:
    index = gpu.index_of(device)
    if tune and call.db:
        tuning.search([("conv2d", call.problem)], call.db, index)
    (kernel,) = calls.select_all([call], Store(call.db) if call.db else None, index)
    if kernel.choice.guess:
        layer = " by ".join(str(list(form.shape)) for form in call.inputs[:2] if form)
        message = f"conv2d of {layer} is untuned, so its kernel is {kernel.choice.origin}. tune=True measures it."
        warnings.warn(message, GuessWarning, stacklevel=1)
    return calls.Launcher(call, device)


def _conv2d(
    x: torch.Tensor,
    w: torch.Tensor,
    bias: torch.Tensor | None,
    residual: torch.Tensor | None,
    stride: list[int],
    pads: list[int],
    dilation: list[int],
    groups: int,
    channels_last: bool,
    activation: str | None,
    db: str | None,
    tune: bool,
) -> torch.Tensor:
    has_bias, has_residual = bias is not None, residual is not None
    window = (*stride, *pads, *dilation, groups)
    key = (x.shape, x.dtype, x.device, w.shape, has_bias, has_residual, window, channels_last, activation, db, tune)
    if key not in _launchers:
        epilogue = problems.epilogue(bias=has_bias, residual=has_residual, activation=activation)
        problem = problems.convolution(x, w, stride, pads, dilation, groups)
        problem |= {"layout": "nhwc" if channels_last else "nchw", "epilogue": epilogue}
        output = problems.dense(_output_shape(x, w, stride, pads, dilation), x.dtype, channels_last)
        operands = [problems.dense(tensor.shape, x.dtype, channels_last) for tensor in (x, w)]
        terms = [problems.dense(w.shape[:1], x.dtype) if has_bias else None, output if has_residual else None]
        call = calls.Call(problem, [*operands, *terms], output, calls.database_path(db, tune))
        _launchers[key] = _prepare(call, x.device, tune)
    return _launchers[key](x, w, bias, residual)


def _fake_conv2d(
    x: torch.Tensor,
    w: torch.Tensor,
    _bias: object,
    _residual: object,
    stride: list[int],
    pads: list[int],
    dilation: list[int],
    _groups: int,
    channels_last: bool,
    *_selection: object,
) -> torch.Tensor:
    return problems.dense(_output_shape(x, w, stride, pads, dilation), x.dtype, channels_last).empty(x.device)


torch.library.define(
    "convtune::conv2d",
    "(Tensor x, Tensor w, Tensor? bias, Tensor? residual, SymInt[] stride, SymInt[] pads, SymInt[] dilation,"
    " SymInt groups, bool channels_last, str? activation, str? db, bool tune) -> Tensor",
)
torch.library.impl("convtune::conv2d", "default", _conv2d)
torch.library.register_fake("convtune::conv2d", _fake_conv2d)


def conv2d(
    x: torch.Tensor,
    w: torch.Tensor,
    bias: torch.Tensor | None = None,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] | str = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
    *,
    residual: torch.Tensor | None = None,
    activation: str | None = None,
    db: AnyPath | None = calls.DEFAULT_DATABASE,
    tune: bool = False,
) -> torch.Tensor:
    """activation(torch.nn.functional.conv2d(x, w, bias, ...) + residual), for inference: the result has no gradient.

    The result is channels-last if `x` is, which is the fast layout; `w` is copied at each call unless it has the same.
    `activation` is one of --epilogue's, such as "relu" or "leaky_relu:0.1". The first call of each shape selects its
    kernel from `db`, after tuning it if `tune` is set.
    """
    if x.dim() != 4 or w.dim() != 4 or x.shape[1] != w.shape[1] * groups:
        raise BadInput(f"conv2d takes x [N, C, H, W] and w [F, C / {groups}, Kh, Kw], not {x.shape} and {w.shape}")
    if x.dtype not in problems.TYPE_NAMES:
        raise BadInput(f"conv2d takes float16, bfloat16 or float32, not {x.dtype}")
    strides, dilations = problems.per_axis(stride, 2), problems.per_axis(dilation, 2)
    if len(strides) != 2 or len(dilations) != 2 or min(strides) < 1:
        raise BadInput(f"stride {stride} and dilation {dilation} must each be one positive number, or two")
    pads = problems.pads_of(padding, w.shape[2:], dilations)
    if len(pads) != 4 or (isinstance(padding, str) and (padding, strides) != ("same", [1, 1]) and padding != "valid"):
        raise BadInput(f"padding {padding!r} must be one number, two, 'valid', or with stride 1, 'same'")
    path = None if db is None else os.fspath(db)
    with torch.no_grad():
        result: torch.Tensor = torch.ops.convtune.conv2d.default(
            x, w, bias, residual, strides, pads, dilations, groups, x.stride(1) == 1, activation, path, tune
        )
    return result
