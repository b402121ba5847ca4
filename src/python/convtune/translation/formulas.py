"""Computes the sizes that vary within an ONNX model, from the shapes of its inputs."""

import functools
from collections.abc import Mapping

import sympy
from torch.utils._sympy import functions

from .builder import Builder, Unsupported

_OPERATORS = {sympy.Add: "Add", sympy.Mul: "Mul", functions.Max: "Max", functions.Min: "Min"}
_OPERATORS |= {functions.Mod: "Mod", functions.PythonMod: "Mod"}


def define_sizes(b: Builder, wanted: Mapping[str, sympy.Expr], axes: Mapping[sympy.Expr, tuple[str, int]]) -> None:
    """Adds nodes that give each wanted name its value. `axes` has the inputs' names and axes by their sizes."""

    @functools.cache
    def label(formula: sympy.Expr) -> str:
        if formula.is_Integer:
            return b.label([int(formula)])
        if formula in axes:
            name, axis = axes[formula]
            return b.op("Shape", name, start=axis, end=axis + 1)
        if isinstance(formula, functions.FloorDiv):  # ONNX's Div rounds towards zero
            top, bottom = map(label, formula.args)
            return b.op("Div", b.op("Sub", top, b.op("Mod", top, bottom)), bottom)
        if formula.is_Pow and formula.exp.is_Integer and formula.exp > 1:
            return b.op("Mul", label(formula.base), label(formula.base ** (formula.exp - 1)))
        if type(formula) not in _OPERATORS:
            raise Unsupported("a size in it does not follow from those of its part's inputs")
        return functools.reduce(functools.partial(b.op, _OPERATORS[type(formula)]), map(label, formula.args))

    for name, formula in wanted.items():
        b.op("Identity", label(formula), output=name)
