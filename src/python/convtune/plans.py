"""A graph of engines and PyTorch's operators, ready to run."""

import contextlib
import functools
import itertools
import operator
import weakref
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import GraphModule

from .constants import Constants
from .errors import Error
from .host_tensors import on_host, strides_in_order
from .nesting import Structure, rebuild
from .onnx_models import OnnxModel
from .part_engines import PartEngine
from .problems import Form, describe
from .rehearsal import memory_of

_ALIGNMENT = 16
_MOST_REMEMBERED_SHAPES = 1024
_numbers = itertools.count()
_calls: "weakref.WeakValueDictionary[str, EngineCall]" = weakref.WeakValueDictionary()


class EngineCall:
    """An engine as a function of PyTorch's tensors. `checked` are the inputs whose layout may be another."""

    def __init__(
        self,
        engine: PartEngine,
        model: OnnxModel,
        forms: tuple[Sequence[Form], Sequence[Form]],
        checked: Sequence[int],
        device: torch.device,
    ) -> None:
        self.engine, self.device, (self.inputs, self.outputs) = engine, device, forms
        self._checked = [(place, self.inputs[place]) for place in checked]
        self._literals, self.weight_orders = model.literals, model.weight_orders
        # Inductor keeps compiled code between processes, so a name must not stand for other outputs there.
        self.name = f"{model.digest([repr(self.outputs)])}.{next(_numbers)}"
        self.guard: Callable[[bool], None] | None = None
        _calls[self.name] = self

    def __call__(self, given: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        # In few steps: they are most of a small network's time on the host.
        inputs = list(given)
        for place, form in self._checked:
            tensor = inputs[place]
            if (tensor.shape, tensor.stride(), tensor.dtype) != form or tensor.device != self.device or tensor.is_neg():
                inputs[place] = self._arranged(tensor, form)
        addresses = list(map(torch.Tensor.data_ptr, inputs))
        if functools.reduce(operator.or_, addresses) % _ALIGNMENT:
            inputs = list(map(self._arranged, inputs, self.inputs))
            addresses = list(map(torch.Tensor.data_ptr, inputs))
        outputs = [form.empty(self.device) for form in self.outputs]
        self.engine.launch(addresses, list(map(torch.Tensor.data_ptr, outputs)))
        return outputs

    def refit(self, constants: Constants, changed: Collection[str] | None = None) -> None:
        """With the present values of the constants of these names, or of all."""

        def fetch(wanted: Collection[str]) -> dict[str, torch.Tensor]:
            names = {name: name.removeprefix("weight:") for name in wanted if name in self.weight_orders}
            values = constants.values(names.values())
            return self._literals | {
                name: on_host(values[own], self.weight_orders[name]) for name, own in names.items()
            }

        self.engine.refit(None if changed is None else {f"weight:{name}" for name in changed}, fetch)

    def _arranged(self, tensor: torch.Tensor, form: Form) -> torch.Tensor:
        if (tensor.shape, tensor.dtype, tensor.device) != (form.shape, form.dtype, self.device):
            raise Error(f"an operator gave {describe(tensor)}, and {list(form.shape)} {form.dtype} when it was traced")
        return form.arranged(tensor.resolve_neg())


class RangedEngineCall(EngineCall):
    """For an engine that takes a range of sizes. At each size, the axes lie in memory in the same order."""

    def __init__(self, engine: PartEngine, model: OnnxModel, *others: Any) -> None:  # noqa: ANN401
        super().__init__(engine, model, *others)
        input_orders, output_orders, forms = (
            list(model.input_orders.values()),
            model.output_orders,
            (self.inputs, self.outputs),
        )

        @functools.lru_cache(_MOST_REMEMBERED_SHAPES)
        def forms_for(*shapes: torch.Size) -> tuple[list[Form], list[Form], object]:
            listed, stored = engine.at_shapes(
                [[shape[axis] for axis in order] for shape, order in zip(shapes, input_orders, strict=True)]
            )
            results = [
                [shape[order.index(axis)] for axis in range(len(order))]
                for shape, order in zip(stored, output_orders, strict=True)
            ]
            return _resized(forms[0], shapes, input_orders), _resized(forms[1], results, output_orders), listed

        self._forms_for = forms_for

    def __call__(self, given: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        input_forms, output_forms, shapes = self._forms_for(*[tensor.shape for tensor in given])
        inputs = list(map(self._arranged, given, input_forms))
        outputs = [form.empty(self.device) for form in output_forms]
        self.engine.launch(list(map(torch.Tensor.data_ptr, inputs)), list(map(torch.Tensor.data_ptr, outputs)), shapes)
        return outputs


def _resized(forms: Sequence[Form], shapes: Sequence[Sequence[int]], orders: Sequence[Sequence[int]]) -> list[Form]:
    return [
        form if tuple(shape) == form.shape else Form(tuple(shape), strides_in_order(shape, order), form.dtype)
        for form, shape, order in zip(forms, shapes, orders, strict=True)
    ]


def _run_compiled(inputs: Sequence[torch.Tensor], name: str, is_first: bool, has_gradients: bool) -> list[torch.Tensor]:
    """A compiled function runs none of a module's Python code, so its first engine calls the module's guard."""
    call = _calls[name]
    if is_first and call.guard:
        call.guard(has_gradients)
    return call(inputs)


def _fake_run(_inputs: object, name: str, *_guarding: bool) -> list[torch.Tensor]:
    return [form.empty(_calls[name].device) for form in _calls[name].outputs]


# Not torch.library.custom_op, whose wrappers take longer than a launch.
torch.library.define("convtune::engine", "(Tensor[] inputs, str name, bool is_first, bool has_gradients) -> Tensor[]")
torch.library.impl("convtune::engine", "default", _run_compiled)
torch.library.register_fake("convtune::engine", _fake_run)


def run_engine(inputs: list[torch.Tensor], name: str, is_first: bool) -> list[torch.Tensor]:
    if torch.compiler.is_dynamo_compiling():
        outputs: list[torch.Tensor] = torch.ops.convtune.engine(inputs, name, is_first, torch.is_grad_enabled())
        return outputs
    return _calls[name](inputs)


@dataclass
class Plan:
    graph: GraphModule  # takes the inputs and then the `held` constants, and gives a list
    results: Structure
    calls: list[EngineCall]
    constants: Constants
    held: list[tuple[str, torch.Tensor]]  # the constants that PyTorch's operators read
    is_pure: bool  # it has only engines, and views of their results
    f32_products: set[str]  # the kinds for which it depends on PyTorch's tf32 switches

    def __post_init__(self) -> None:
        self._forward, self._held = self.graph.forward, [tensor for _, tensor in self.held]

    def run(self, inputs: Sequence[torch.Tensor]) -> Any:  # noqa: ANN401
        return rebuild(self.results, iter(self._forward(*inputs, *self._held)))

    def tensors_in_engines(self) -> set[int]:
        """The ids of the model's tensors whose values the engines have."""
        names = (name.removeprefix("weight:") for call in self.calls for name in call.weight_orders)
        return set[int]().union(*(self.constants.follows[name] for name in names))

    def refit(self, changed_ids: set[int]) -> None:
        """Takes up new values of these tensors of the model. Every address stays the same, for CUDA graphs."""
        changed = {name for name, ids in self.constants.follows.items() if ids & changed_ids}
        for call in self.calls:
            call.refit(self.constants, changed)
        derived = {name: tensor for name, tensor in self.held if name in changed and name not in self.constants.own}
        values = self.constants.values(derived)
        for name, tensor in derived.items():
            memory_of(tensor).copy_(memory_of(values[name]))


@contextlib.contextmanager
def outside_of_modes(device: torch.device) -> Iterator[None]:
    """Makes ordinary tensors of their own types and without gradients, whatever modes the caller is in."""
    with torch.inference_mode(False), torch.no_grad(), torch.autocast(device.type, enabled=False):
        yield
