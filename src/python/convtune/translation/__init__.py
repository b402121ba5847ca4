"""Translates ATen operators to ONNX operators, which is the form in which `convtune compile` takes a model."""

from . import elementwise, indexing, norms, products, reductions, views, windows
from .builder import ONNX_TYPES, Builder, Unsupported
from .formulas import define_sizes
from .nodes import Fragment, node_named, translate

# Importing the modules of operators fills the table.
__all__ = [
    "ONNX_TYPES",
    "Builder",
    "Fragment",
    "Unsupported",
    "define_sizes",
    "elementwise",
    "indexing",
    "node_named",
    "norms",
    "products",
    "reductions",
    "translate",
    "views",
    "windows",
]
