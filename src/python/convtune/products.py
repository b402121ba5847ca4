"""States ATen's convolutions, their gradients and its matrix products as single kernels."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from . import gpu, problems
from .calls import Call, Launcher
from .graphs import aten
from .problems import Form, dense, per_axis
from .rehearsal import span

INTERCEPTED = {aten.convolution.default, aten.convolution_backward.default}
INTERCEPTED |= {aten.mm.default, aten.mm.out, aten.addmm.default, aten.addmm.out}

Tensors = Sequence[torch.Tensor | None]
# Takes a key, the tensors, PyTorch's function of them, a function from its result and a database to the Product, and
# the tensor to write to, if any.
Run = Callable[..., torch.Tensor]


def _form_of(tensor: torch.Tensor) -> Form:
    return Form(tuple(tensor.shape), tensor.stride(), tensor.dtype)


@dataclass
class Product:
    """One kernel in place of a call of PyTorch. It holds no tensor."""

    call: Call
    device: torch.device
    forms: Sequence[Form | None]  # of the tensors that PyTorch's function takes
    places: Sequence[int]  # of the kernel's a, b and bias among those
    theirs: Callable[..., torch.Tensor]
    launcher: Launcher | None = None

    def run(self, tensors: Tensors, out: torch.Tensor | None = None) -> torch.Tensor:
        assert self.launcher
        operands = [tensors[place] for place in self.places]
        if out is None or (out.data_ptr() % 16 == 0 and self.call.output.holds(out)):
            return self.launcher(*operands, out=out)
        return out.copy_(self.launcher(*operands))

    def times(self) -> list[float]:
        """Of the kernel, with any copies that it needs, and of PyTorch."""
        generator = torch.Generator(self.device).manual_seed(0)

        def random(form: Form) -> torch.Tensor:
            values = torch.randn(span(*form[:2]), dtype=form.dtype, device=self.device, generator=generator)
            return values.as_strided(form.shape, form.stride)

        tensors = [form and random(form) for form in self.forms]
        return gpu.time_in_turn([lambda: self.run(tensors), lambda: self.theirs(*tensors)], self.device)


def _has_kernels(tensors: Tensors, result: torch.Tensor) -> bool:
    if result.dtype not in problems.TYPE_NAMES or result.numel() == 0:
        return False
    if result.dtype == torch.bfloat16 and not gpu.is_ampere_or_later(result.device):
        return False
    return all(each is None or (each.dtype == result.dtype and each.numel() > 0) for each in tensors)


def _key(name: str, tensors: Tensors, is_convolution: bool) -> object:
    first: Any = tensors[0]
    layouts = [None if each is None else (each.shape, each.stride(), each.dtype) for each in tensors]
    return name, first.device, problems.uses_tf32(first.dtype, first.device, is_convolution=is_convolution), *layouts


def _run_convolution(role: int, tensors: Any, layer: Sequence[Any], theirs: Run, run: Run) -> torch.Tensor:  # noqa: ANN401
    """The roles are 0 for the result, from x, w and the bias; and 1 and 2 for dx and dw, from x, w and dy.

    A transposed convolution is the dgrad of the forward one whose input has its output's size.
    """
    stride, padding, dilation, is_transposed, _output_padding, groups = layer

    def describe(result: torch.Tensor, db: str | None) -> Product | None:
        x, w, y = tensors[0], tensors[1], tensors[2] if role else result
        rank, (wide, narrow) = w.dim() - 2, (y, x) if is_transposed else (x, y)
        steps, pads, gaps = (per_axis(each, rank) for each in (stride, padding, dilation))
        windows = zip(wide.shape[2:], w.shape[2:], steps, pads, gaps, strict=False)
        sizes = [(size + 2 * pad - (taps - 1) * gap - 1) // step + 1 for size, taps, step, pad, gap in windows]
        if not _has_kernels(tensors, result) or x.dim() != w.dim() or sizes != list(narrow.shape[2:]):
            return None
        op = "wgrad" if role == 2 else "dgrad" if (role == 1) != is_transposed else "fprop"
        places = ((0, 1, 2), (2, 1), (2, 0) if is_transposed else (0, 2))[role]
        operands = [tensors[place] for place in places[:2]]
        layouts = [last for last in (True, False) if dense(result.shape, x.dtype, last).holds(result)]
        if not layouts:
            return None
        last = max(layouts, key=lambda last: sum(dense(each.shape, x.dtype, last).holds(each) for each in operands))
        bias = dense(y.shape[1:2], x.dtype) if role == 0 and tensors[2] is not None else None
        problem = problems.convolution(wide, w, steps, pads * 2, gaps, groups)
        problem |= {"op": op, "layout": "nhwc" if last else "nchw", "epilogue": "bias" if bias else "none"}
        call = Call(
            problem, [*(dense(each.shape, x.dtype, last) for each in operands), bias, None], _form_of(result), db
        )
        return Product(call, x.device, [each if each is None else _form_of(each) for each in tensors], places, theirs)

    return run(_key(f"{role}{layer}", tensors, is_convolution=True), tensors, theirs, describe, None)


def _run_gradients(args: Sequence[Any], run: Run) -> tuple[torch.Tensor | None, ...]:
    dy, x, w, _bias_sizes, *layer, wanted = args

    def gradient(role: int) -> torch.Tensor:
        def theirs(x: torch.Tensor, w: torch.Tensor, dy: torch.Tensor) -> torch.Tensor:
            results: list[torch.Tensor] = aten.convolution_backward.default(
                dy, x, w, None, *layer, [role == 1, role == 2, False]
            )
            return results[role - 1]

        return _run_convolution(role, (x, w, dy), layer, theirs, run)

    of_bias = dy.sum([0, *range(2, dy.dim())]) if wanted[2] else None
    return gradient(1) if wanted[0] else None, gradient(2) if wanted[1] else None, of_bias


def _linear(
    a: torch.Tensor, b: torch.Tensor, bias: torch.Tensor | None, out: torch.Tensor | None = None
) -> torch.Tensor:
    return torch.mm(a, b, out=out) if bias is None else torch.addmm(bias, a, b, out=out)


def _run_linear(tensors: Any, out: torch.Tensor | None, run: Run) -> torch.Tensor:  # noqa: ANN401
    def describe(result: torch.Tensor, db: str | None) -> Product | None:
        a, b, bias = tensors
        if not _has_kernels(tensors, result) or not result.is_contiguous():
            return None
        by_columns = [not each.is_contiguous() and each.stride(0) == 1 for each in (a, b)]
        forms = [
            Form(tuple(each.shape), (1, each.shape[0]), a.dtype) if is_transposed else dense(each.shape, a.dtype)
            for each, is_transposed in zip((a, b), by_columns, strict=True)
        ]
        problem = problems.gemm(a.shape[0], b.shape[1], a.shape[1], a.dtype, a.device)
        problem |= {"trans_a": by_columns[0], "trans_b": by_columns[1], "epilogue": "none" if bias is None else "bias"}
        call = Call(problem, [*forms, None if bias is None else dense(bias.shape, a.dtype), None], _form_of(result), db)
        return Product(
            call, a.device, [each if each is None else _form_of(each) for each in tensors], (0, 1, 2), _linear
        )

    return run(_key("linear", tensors, is_convolution=False), tensors, _linear, describe, out)


def run_by_products(operator: Any, args: Sequence[Any], kwargs: Mapping[str, Any], run: Run) -> Any:  # noqa: ANN401
    """Computes one of the INTERCEPTED operators, with a call of `run` for each product in it."""
    if operator is aten.convolution_backward.default:
        return _run_gradients(args, run)
    if operator is aten.convolution.default:
        layer = list(args[3:])
        return _run_convolution(0, args[:3], layer, lambda *tensors: operator(*tensors, *layer), run)
    if len(args) == 2:
        return _run_linear((*args, None), kwargs.get("out"), run)
    bias, a, b = args
    bias = bias[0] if bias.dim() == 2 and (bias.stride(0) == 0 or len(bias) == 1) and len(bias) else bias
    if bias.shape != b.shape[1:] or (kwargs.get("alpha", 1), kwargs.get("beta", 1)) != (1, 1):
        return operator(*args, **kwargs)
    return _run_linear((a, b, bias), kwargs.get("out"), run)
