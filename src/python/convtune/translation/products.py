"""Matrix products and attention."""

import math

import torch

from .builder import Arguments, Builder, Result, translates


@translates("matmul", "mm", "bmm", "mv", "dot")
def _matmul(b: Builder, a: Arguments) -> Result:
    other = next(each for each in (a.other, a.mat2, a.vec, a.tensor) if each is not None)
    return b.op("MatMul", b.cast(a.x, a.result.dtype), b.cast(other, a.result.dtype))


@translates("linear")
def _linear(b: Builder, a: Arguments) -> Result:
    if a.weight.dim() != 2 or (a.bias is not None and a.bias.dim() != 1):
        product: torch.Tensor = a.x @ a.weight.t()
        return product if a.bias is None else product + a.bias
    rows = b.reshape(a.x, [math.prod(a.x.shape[:-1]), a.x.shape[-1]])
    return b.reshape(b.op("Gemm", rows, a.weight, a.bias, transB=1), a.result.shape)


@translates("addmm")
def _addmm(b: Builder, a: Arguments) -> Result:
    operands = (b.cast(each, a.result.dtype) for each in (a.mat1, a.mat2, a.x))
    return b.op("Gemm", *operands, alpha=float(a.alpha), beta=float(a.beta))


@translates("baddbmm")
def _baddbmm(b: Builder, a: Arguments) -> Result:
    product = torch.bmm(a.batch1, a.batch2) * a.alpha
    return b.cast(product if a.beta == 0 else torch.add(product, a.x, alpha=a.beta), a.result.dtype)


def _visible(mask: torch.Tensor) -> torch.Tensor:
    return mask if mask.dtype == torch.bool else mask != -math.inf


def _may_hide_a_row(mask: torch.Tensor) -> bool:
    """Weights that hide nothing are a learned bias, and so will other weights in their place be."""
    known = getattr(mask, "known", None)
    if known is None or (mask.dtype == torch.bool and not vars(mask)["is_fixed"]):
        return True
    return not (_visible(known).any(-1) if vars(mask)["is_fixed"] else _visible(known)).all()


def _changes_nothing(mask: torch.Tensor) -> bool:
    known = getattr(mask, "known", None)
    is_fixed = known is not None and vars(mask)["is_fixed"]
    return known is not None and is_fixed and bool(known.all() if mask.dtype == torch.bool else not known.any())


@translates("scaled_dot_product_attention")
def _attention(b: Builder, a: Arguments) -> Result:
    *outer, heads = a.result.shape[:-2] or (1,)

    def with_four_axes(tensor: torch.Tensor, head_count: int) -> str:
        last = [head_count, *tensor.shape[-2:]]
        return b.reshape(b.op("Expand", tensor, [*outer, *last]), [math.prod(outer), *last])

    shared = a.key.shape[-3] if a.enable_gqa else heads
    operands = [with_four_axes(a.query, heads), with_four_axes(a.key, shared), with_four_axes(a.value, shared)]
    mask = None if a.attn_mask is None or _changes_nothing(a.attn_mask) else a.attn_mask
    if mask is not None:
        operands.append(with_four_axes(torch.atleast_2d(mask), heads) if len(outer) > 1 else b.label(mask))
    scale = 1 / math.sqrt(a.query.shape[-1]) if a.scale is None else float(a.scale)
    result = b.reshape(b.op("Attention", *operands, is_causal=int(a.is_causal), scale=scale), a.result.shape)
    if mask is None or not _may_hide_a_row(mask):
        return result
    # PyTorch gives zeros for a query that sees no key, and ONNX gives NaN.
    return b.op("Where", _visible(mask).any(-1, keepdim=True), result, b.cast(0, a.result.dtype))
