"""Writes a part of a graph as an ONNX model, in the JSON form that needs no protobuf here."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch.fx import Node

from .graphs import example, symbolic
from .host_tensors import bytes_of, digest_of, on_host, order_of
from .partition import Part
from .symbolic import Symbols, formula_of
from .translation import ONNX_TYPES, Builder, Fragment, Unsupported, define_sizes

_OPSET = 24
_DATA_FILE = "weights.bin"
_PARAMETER = "convtune:parameter"  # no kernel gets the values of such a tensor compiled in

# A tensor, and its axes in the order in which the model has them.
Stored = tuple[torch.Tensor, list[int]]


def _port(name: str, node: Node, order: Sequence[int]) -> dict[str, Any]:
    formulas = [formula_of(symbolic(node).shape[axis]) for axis in order]
    sizes = [{"dimValue": int(each)} if each.is_number else {"dimParam": str(each)} for each in formulas]
    return {
        "name": name,
        "type": {"tensorType": {"elemType": ONNX_TYPES[example(node).dtype], "shape": {"dim": sizes}}},
    }


def _order(node: Node) -> list[int]:
    return order_of(example(node).shape, node.meta["stride"])


class OnnxModel:
    """Each input, weight and output is dense in the order that its strides give, and a Transpose stands beside it. So
    the engine reads and writes PyTorch's own layouts, and no copy is needed outside it.
    """

    def __init__(
        self,
        part: Part,
        fragments: Sequence[Fragment],
        names: Mapping[Node, str],
        values: Mapping[Node, torch.Tensor],
        symbols: Symbols | None = None,
    ) -> None:
        """Raises Unsupported if it cannot state the sizes that vary."""
        before, after = Builder("input", "input"), Builder("output", "output")
        self.input_orders = {f"input:{node.name}": _order(node) for node in part.inputs}
        self.output_orders = [_order(node) for node in part.outputs]
        self.range_flags = self._state_ranges(part, fragments, symbols, before) if symbols else []
        self.weight_orders: dict[str, list[int]] = {}
        self.literals: dict[str, torch.Tensor] = {}
        self._weights: dict[str, torch.Tensor] = {}

        def arrives(node: Node, name: str, order: list[int]) -> None:
            undone = sorted(range(len(order)), key=order.__getitem__)
            before.op("Identity", before.op("Transpose", name, perm=undone) if order else name, output=node.name)

        for node, (name, order) in zip(part.inputs, self.input_orders.items(), strict=True):
            arrives(node, name, order)
        for node in part.constants:
            value, order = values[node], order_of(values[node].shape, values[node].stride())
            if not node.meta["is_fixed"]:
                name = f"weight:{names[node]}"
                self._weights[name], self.weight_orders[name] = value, order
                arrives(node, name, order)
            elif value.numel() > 1 and bool((value == value.flatten()[0]).all()):
                before.op("Expand", on_host(value.flatten()[0]), list(value.shape), output=node.name)
            else:
                self.literals[name := f"literal:{digest_of(value)}"] = on_host(value)
                arrives(node, name, [])
        for node in part.outputs:
            laid_out = after.op("Transpose", node.name, perm=_order(node)) if _order(node) else node.name
            after.op("Identity", laid_out, output=f"output:{node.name}")

        pieces: list[Builder | Fragment] = [before, *fragments, after]
        for piece in pieces:
            self.literals |= {name: on_host(tensor) for name, tensor in piece.literals.items()}
        self.output_shapes = [tuple(example(node).shape[axis] for axis in _order(node)) for node in part.outputs]
        graph = {
            "name": "part",
            "node": [node for piece in pieces for node in piece.nodes],
            "initializer": self._initializers(),
            "input": [_port(f"input:{node.name}", node, _order(node)) for node in part.inputs],
            "output": [_port(f"output:{node.name}", node, _order(node)) for node in part.outputs],
        }
        model = {"irVersion": 10, "producerName": "pytorch", "opsetImport": [{"version": _OPSET}], "graph": graph}
        self.text = json.dumps(model)

    def _state_ranges(self, part: Part, fragments: Sequence[Fragment], symbols: Symbols, before: Builder) -> list[str]:
        """Defines the sizes that the fragments use, and returns the flags for `compile`."""
        axes: dict[Any, tuple[str, int]] = {}
        least, most = list[str](), list[str]()
        for node, (name, order) in zip(part.inputs, self.input_orders.items(), strict=True):
            formulas = [formula_of(symbolic(node).shape[axis]) for axis in order]
            if varying := {each: (name, axis) for axis, each in enumerate(formulas) if not each.is_number}:
                axes |= varying
                ends = [symbols.ends_of(each) for each in formulas]
                if None in ends:
                    raise Unsupported("a size of its part's inputs does not grow steadily with the model's")
                for listed, shape in zip((least, most), zip(*filter(None, ends), strict=True), strict=True):
                    listed.append(f"{name}={'x'.join(map(str, shape))}")
        define_sizes(before, {name: size for each in fragments for name, size in each.sizes.items()}, axes)
        return [f"--min-shapes={','.join(least)}", f"--max-shapes={','.join(most)}"] if axes else []

    def digest(self, flags: Sequence[str]) -> str:
        """It is equal for models that differ only in the values of their weights."""
        return hashlib.sha256(repr((self.text, *flags, *self.range_flags)).encode()).hexdigest()[:32]

    def write(self, folder: Path) -> Path:
        with (folder / _DATA_FILE).open("wb") as file:
            for tensor, order in self._stored().values():
                dense = on_host(tensor, order)
                file.write(bytes_of(dense))
        (folder / "part.onnx").write_text(self.text)
        return folder / "part.onnx"

    def _stored(self) -> dict[str, Stored]:
        weights = {name: (tensor, self.weight_orders[name]) for name, tensor in self._weights.items()}
        return weights | {name: (tensor, list(range(tensor.dim()))) for name, tensor in self.literals.items()}

    def _initializers(self) -> list[dict[str, Any]]:
        listed: list[dict[str, Any]] = []
        offset = 0
        for name, (tensor, order) in self._stored().items():
            place = [{"key": "location", "value": _DATA_FILE}, {"key": "offset", "value": str(offset)}]
            listed.append({"name": name, "dims": [tensor.shape[axis] for axis in order]})
            listed[-1] |= {"dataType": ONNX_TYPES[tensor.dtype], "dataLocation": "EXTERNAL", "externalData": place}
            listed[-1] |= {"docString": _PARAMETER} if name in self._weights else {}
            offset += tensor.nbytes
        return listed
