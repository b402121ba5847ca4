"""Holds convtune's results to PyTorch's."""

import torch
from torch.utils._pytree import tree_leaves

from .results import Figures

_SLACK = 2e-4  # for results that PyTorch gets exactly right


def distance(found: object, exact: object) -> float:
    """The worst output's distance from the exact one, as a share of its size. NaN counts as far."""
    pairs = zip(tree_leaves(found), tree_leaves(exact), strict=True)
    return max(float(((x.float() - y.float()).norm() / y.float().norm()).nan_to_num(9)) for x, y in pairs)


def hold_to_pytorch(ours: object, pytorchs: object, exact: object, factor: float = 1.5) -> Figures:
    """A model's result may be `factor` times as far from the exact one as PyTorch's is in the same type."""
    our_distance, their_distance = distance(ours, exact), distance(pytorchs, exact)
    figures: Figures = {"distance": our_distance, "pytorch_distance": their_distance}
    if their_distance:
        figures["error"] = our_distance / their_distance
    if our_distance > factor * their_distance + _SLACK:
        figures["failure"] = "further from the f32 result than PyTorch is"
    return figures


def count_wrong(found: torch.Tensor, exact: torch.Tensor) -> int:
    """How many values of a layer's result are further from the float64 one than rounding explains."""
    allowed = max(torch.finfo(found.dtype).eps, _SLACK) * (exact.abs() + exact.square().mean().sqrt())
    return int((~((found.double() - exact).abs() <= allowed)).sum())  # negated, so that NaN is wrong
