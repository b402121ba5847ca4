"""Operators that compute each element from those at the same place."""

import torch

from .builder import Arguments, Builder, Result, Unsupported, translates

_FUNCTIONS = {
    **{name: name.capitalize() for name in ("abs", "cos", "erf", "exp", "log", "neg", "reciprocal", "sigmoid", "sign")},
    **{name: name.capitalize() for name in ("sin", "sqrt", "tanh", "relu", "mish", "selu")},
    "silu": "Swish",
    "hardswish": "HardSwish",
}
_COMPARISONS = {"eq": "Equal", "lt": "Less", "le": "LessOrEqual", "gt": "Greater", "ge": "GreaterOrEqual"}
_ARITHMETIC = {"mul": "Mul", "maximum": "Max", "minimum": "Min"}
_NEGLIGIBLE_SOFTPLUS = 15  # past this, softplus(x) rounds to x in f32


def _operands(b: Builder, a: Arguments, *operands: torch.Tensor | float) -> list[str]:
    """In the result's type."""
    return [b.cast(each, a.result.dtype) for each in operands]


@translates(*_FUNCTIONS)
def _function(b: Builder, a: Arguments) -> Result:
    return b.op(_FUNCTIONS[a.name], *_operands(b, a, a.x))


@translates("floor", "ceil", "round")
def _rounding(b: Builder, a: Arguments) -> Result:
    if a.decimals:
        raise Unsupported("it rounds to decimals")
    return b.op(a.name.capitalize(), a.x) if a.x.is_floating_point() else b.label(a.x)


@translates("rsqrt")
def _rsqrt(b: Builder, a: Arguments) -> Result:
    return b.op("Pow", *_operands(b, a, a.x, -0.5))


@translates("isnan", "isinf")
def _is_special(b: Builder, a: Arguments) -> Result:
    return b.op("IsNaN" if a.name == "isnan" else "IsInf", b.cast(a.x, torch.float32))


@translates("gelu")
def _gelu(b: Builder, a: Arguments) -> Result:
    return b.op("Gelu", a.x, approximate=a.approximate)


@translates("leaky_relu")
def _leaky_relu(b: Builder, a: Arguments) -> Result:
    return b.op("LeakyRelu", a.x, alpha=float(a.negative_slope))


@translates("prelu")
def _prelu(b: Builder, a: Arguments) -> Result:
    slopes = [a.weight.numel(), *[1] * (a.x.dim() - 2)] if a.weight.numel() > 1 else []
    return b.op("PRelu", a.x, b.reshape(a.weight, slopes))


@translates("elu", "celu")
def _elu(b: Builder, a: Arguments) -> Result:
    if a.name == "elu" and (a.scale, a.input_scale) != (1, 1):
        raise Unsupported("it is scaled")
    return b.op(a.name.capitalize(), a.x, alpha=float(a.alpha))


@translates("hardsigmoid")
def _hardsigmoid(b: Builder, a: Arguments) -> Result:
    return b.op("HardSigmoid", a.x, alpha=1 / 6, beta=0.5)


@translates("softplus")
def _softplus(b: Builder, a: Arguments) -> Result:
    x, beta, threshold = _operands(b, a, a.x, a.beta, a.threshold)
    scaled = b.op("Mul", x, beta) if a.beta != 1 else x
    result = b.op("Div", b.op("Softplus", scaled), beta) if a.beta != 1 else b.op("Softplus", x)
    if a.threshold >= _NEGLIGIBLE_SOFTPLUS:
        return result
    return b.op("Where", b.op("Greater", scaled, threshold), x, result)


@translates("clamp", "clamp_min", "clamp_max", "hardtanh", "relu6")
def _clamp(b: Builder, a: Arguments) -> Result:
    bounds = {"relu6": (0, 6), "hardtanh": (a.min_val, a.max_val)}.get(a.name, (a.min, a.max))
    result, *limits = (None if each is None else b.cast(each, a.result.dtype) for each in (a.x, *bounds))
    if not any(isinstance(each, torch.Tensor) for each in bounds):
        return b.op("Clip", result, *limits)
    for kind, limit in zip(("Max", "Min"), limits, strict=True):
        result = b.op(kind, result, limit) if limit else result
    return b.label(result)


@translates("add", "sub", "rsub")
def _add(b: Builder, a: Arguments) -> Result:
    first, second = _operands(b, a, *((a.other, a.x) if a.name == "rsub" else (a.x, a.other)))
    scaled = second if a.alpha == 1 else b.op("Mul", second, *_operands(b, a, a.alpha))
    return b.op("Add" if a.name == "add" else "Sub", first, scaled)


@translates(*_ARITHMETIC)
def _arithmetic(b: Builder, a: Arguments) -> Result:
    return b.op(_ARITHMETIC[a.name], *_operands(b, a, a.x, a.other))


@translates("div", "floor_divide")
def _div(b: Builder, a: Arguments) -> Result:
    x, y = _operands(b, a, a.x, a.other)
    mode = "floor" if a.name == "floor_divide" else a.rounding_mode
    if mode and a.result.is_floating_point():
        raise Unsupported("it rounds a quotient of reals")
    return b.op("Div", b.op("Sub", x, b.op("Mod", x, y)) if mode == "floor" else x, y)


@translates("remainder", "fmod")
def _remainder(b: Builder, a: Arguments) -> Result:
    return b.op("Mod", *_operands(b, a, a.x, a.other), fmod=int(a.name == "fmod"))


@translates("pow")
def _pow(b: Builder, a: Arguments) -> Result:
    return b.op("Pow", *_operands(b, a, a.x, a.exponent))


@translates(*_COMPARISONS, "ne")
def _comparison(b: Builder, a: Arguments) -> Result:
    dtype, other = torch.result_type(a.x, a.other), a.other
    if not dtype.is_floating_point:
        dtype = dtype if isinstance(other, torch.Tensor) else torch.int64
    elif not isinstance(other, torch.Tensor):
        other = torch.tensor(other, dtype=dtype, device="cpu")  # PyTorch rounds the number too
    holds = b.op(_COMPARISONS.get(a.name, "Equal"), b.cast(a.x, dtype), b.cast(other, dtype))
    return b.op("Not", holds) if a.name == "ne" else holds


@translates(*(f"{kind}_{name}" for kind in ("logical", "bitwise") for name in ("and", "or", "xor", "not")))
def _logic(b: Builder, a: Arguments) -> Result:
    if a.result.dtype != torch.bool:
        raise Unsupported("it works on the bits of integers")
    operands = (a.x,) if a.other is None else (a.x, a.other)
    return b.op(a.name.partition("_")[2].capitalize(), *_operands(b, a, *operands))


@translates("where")
def _where(b: Builder, a: Arguments) -> Result:
    return b.op("Where", a.condition, *_operands(b, a, a.self, a.other))


@translates("masked_fill")
def _masked_fill(b: Builder, a: Arguments) -> Result:
    return b.op("Where", a.mask, *_operands(b, a, a.value, a.x))


@translates("to", "_to_copy", "type_as", "clone", "contiguous", "alias", "detach", "lift_fresh_copy")
@translates("resolve_conj", "resolve_neg", "prims::convert_element_type")
def _conversion(b: Builder, a: Arguments) -> Result:
    return b.cast(a.x, a.result.dtype)


@translates("copy")
def _copy(b: Builder, a: Arguments) -> Result:
    return b.op("Expand", b.cast(a.src, a.result.dtype), list(a.result.shape))


@translates("zeros_like", "new_zeros", "ones_like", "new_ones", "full_like", "new_full", "zeros", "ones", "full")
def _filled(b: Builder, a: Arguments) -> Result:
    return b.filled(a.result.shape, a.fill_value if "full" in a.name else int("ones" in a.name), a.result.dtype)
