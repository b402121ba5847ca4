"""Norms and softmax."""

from collections.abc import Sequence

import torch

from .builder import Arguments, Builder, Operand, Result, Unsupported, translates


def _affine(b: Builder, a: Arguments, shape: Sequence[int]) -> list[Operand]:
    scale = b.filled(shape, 1, a.x.dtype) if a.weight is None else a.weight
    return [scale, b.filled(shape, 0, a.x.dtype) if a.bias is None else a.bias]


@translates("batch_norm", "instance_norm", "native_batch_norm", "_native_batch_norm_legit_no_training")
@translates("cudnn_batch_norm", "_batch_norm_no_update")
def _batch_norm(b: Builder, a: Arguments) -> Result:
    channels, epsilon = a.x.shape[1:2], float(a.epsilon if a.eps is None else a.eps)
    operands = [a.x, *_affine(b, a, channels)]
    if a.use_input_stats:
        result = b.op("InstanceNormalization", *operands, epsilon=epsilon)
    elif a.training:
        unused = b.filled(channels, 0, a.x.dtype)
        result = b.op("BatchNormalization", *operands, unused, unused, epsilon=epsilon, training_mode=1)
    else:
        result = b.op("BatchNormalization", *operands, a.running_mean, a.running_var, epsilon=epsilon)
    return result if isinstance(a.result, torch.Tensor) else [result]


@translates("layer_norm")
def _layer_norm(b: Builder, a: Arguments) -> Result:
    scale, _ = _affine(b, a, a.normalized_shape)
    return b.op("LayerNormalization", a.x, scale, a.bias, axis=-len(a.normalized_shape), epsilon=float(a.eps))


@translates("group_norm")
def _group_norm(b: Builder, a: Arguments) -> Result:
    return b.op(
        "GroupNormalization", a.x, *_affine(b, a, a.x.shape[1:2]), num_groups=a.num_groups, epsilon=float(a.eps)
    )


@translates("rms_norm")
def _rms_norm(b: Builder, a: Arguments) -> Result:
    scale = b.filled(a.normalized_shape, 1, a.x.dtype) if a.weight is None else b.cast(a.weight, a.result.dtype)
    epsilon = torch.finfo(torch.float32).eps if a.eps is None else float(a.eps)  # also for 16-bit types
    return b.op("RMSNormalization", a.x, scale, axis=-len(a.normalized_shape), epsilon=epsilon)


@translates("softmax", "_softmax", "log_softmax", "_log_softmax")
def _softmax(b: Builder, a: Arguments) -> Result:
    if a.x.dim() == 0:
        raise Unsupported("it is of a single number")
    return b.op("LogSoftmax" if "log" in a.name else "Softmax", b.cast(a.x, a.result.dtype), axis=a.dim)
