"""Decides between a layer's kernel and PyTorch, by times that the database keeps."""

from typing import Any

import torch
from torch.fx import Node
from torch.fx.node import map_arg

from . import calls, gpu
from .graphs import constant
from .layers import Layer
from .native import Choice, Store
from .report import LayerReport

_PEER = "PyTorch"


def _time_both(layer: Layer, device: torch.device) -> list[float]:
    generator = torch.Generator(device).manual_seed(0)
    values: dict[Node | None, torch.Tensor] = {}
    for node, form in ((layer.input, layer.call.inputs[0]), (layer.residual, layer.call.inputs[3])):
        if node and form:
            values[node] = form.empty(device).normal_(generator=generator)
    text = layer.call.text()

    def run_kernel() -> None:
        calls.run(values[layer.input], constant(layer.weight), layer.terms, values.get(layer.residual), text)

    def run_nodes() -> None:
        known = dict(values)
        for node in layer.nodes:
            args, kwargs = map_arg((node.args, node.kwargs), lambda each: known.get(each, constant(each)))
            target: Any = node.target
            known[node] = target(*args, **kwargs)

    return gpu.time_in_turn([run_kernel, run_nodes], device)


def decide(layer: Layer, choice: Choice, store: Store | None, device: torch.device, measure: bool) -> LayerReport:
    """A kernel that was never timed beside PyTorch is taken, unless `measure` is set: it is then timed first."""
    if layer.call.auxiliary:
        return LayerReport(layer.name, True, choice.origin, layer.call.problem)
    times = None
    if store and choice.trial:
        if measure and not store.comparison(choice.trial, _PEER):
            store.record_comparison(choice.trial, _PEER, *_time_both(layer, device))
        times = store.comparison(choice.trial, _PEER)
    taken = times is None or times[0] < times[1]
    reason = choice.origin if taken else "which is faster"
    return LayerReport(layer.name, taken, reason, layer.call.problem, choice.guess, choice.params, *(times or ()))
