"""A model's plans, one for each way in which it is called, and how they are kept up to date."""

import contextlib
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import torch
from torch import nn

from . import gpu, parking
from .callables import Call, Entry
from .engine_pool import EnginePool
from .errors import Error
from .nesting import Structure
from .planning import Settings, make_plan
from .plans import Plan, outside_of_modes
from .problems import tf32_switches
from .rehearsal import KeepsState, span
from .report import Report
from .state import Watch
from .tracing import trace, tracing_lock

Spec = tuple[tuple[int, ...], torch.dtype, torch.device]
Strides = tuple[tuple[int, ...], ...]


class Key(NamedTuple):
    structure: Structure  # of the arguments
    specs: tuple[Spec, ...]  # of their tensors
    autocast: torch.dtype | None


@dataclass
class Variant:
    key: Key
    strides: Strides
    tf32: dict[str, bool]
    is_slower: bool = False  # than the model, as a whole
    # The rest is not saved.
    plan: Plan | None = None  # without one, the model itself runs
    failure: str | None = None  # why it could not be traced
    needs_strides: bool = True
    needs_offsets: bool = False
    digests: set[str] = field(default_factory=set)
    derived: set[str] = field(default_factory=set)  # the paths of attributes that the model computes for itself

    def saved(self) -> tuple[Any, ...]:
        return tuple(self.key), self.strides, self.tf32, self.is_slower


def _zeros(variant: Variant) -> list[torch.Tensor]:
    """Inputs for tracing again. The example is not kept, since it would be saved with the module."""
    return [
        torch.zeros(span(shape, stride), dtype=dtype, device=device).as_strided(shape, stride)
        for (shape, dtype, device), stride in zip(variant.key.specs, variant.strides, strict=True)
    ]


def _layout_of(tensor: torch.Tensor) -> object:
    stride = parking.values_of(tensor).stride() if tensor.layout == torch.strided else None
    return tensor.shape, stride, tensor.dtype, tensor.device


def device_of(specs: Sequence[Spec]) -> torch.device:
    return next((device for _, _, device in specs if gpu.has(device)), specs[0][2])


class Variants:
    """The first variant is the example's, and the report is about that."""

    def __init__(self, model: nn.Module, entry: Entry, pool: EnginePool, variants: list[Variant]) -> None:
        self.model, self.entry, self.pool, self.all = model, entry, pool, variants
        self.device = device_of(variants[0].key.specs)
        self.report = Report([], {})
        self.guard: Any = None  # for each EngineCall
        self.may_have_parked_tensors = False
        self._lock = threading.RLock()
        with outside_of_modes(self.device):
            self._watch_afresh()

    def start(self, example: Sequence[torch.Tensor], search_flags: Sequence[str] | None) -> None:
        """Unlike any later plan, that for the example raises an error if the model cannot be traced."""
        with self._changing():
            self._plan(self.all[0], example, search_flags)
            self._watch_afresh()

    def start_again(self) -> None:
        """For a module that was loaded or copied."""
        with self._changing(parks_all=True):
            self._plan_all()

    def add(self, key: Key, tensors: Sequence[torch.Tensor]) -> Variant:
        variant = Variant(key, tuple(tensor.stride() for tensor in tensors), tf32_switches(self.device))
        with self._changing():
            self._try_to_plan(variant, tensors)
            self.all.append(variant)
            self._watch_afresh()
        return variant

    def give_up(self, latency_ms: float, model_latency_ms: float) -> None:
        """The example's plan lost to the model."""
        self.all[0].is_slower, self.all[0].plan = True, None
        reason = f"as the model takes {1000 * model_latency_ms:.1f} us in all, and with engines {1000 * latency_ms:.1f}"
        self._report_refusal(reason)

    def refresh(self) -> None:
        """Takes up changes to the model. If only its parameters' and buffers' values changed, nothing is traced."""
        with self._lock, outside_of_modes(self.device):
            if not self.watch.changed():
                return
            if not self._refit():
                with self._changing():
                    self._plan_all()

    def apply(self, change: Any) -> None:  # noqa: ANN401
        """Calls `change`, which may move or convert the model's tensors."""
        tensors = parking.tensors_of(self.model)
        in_use = {(id(each), each.data_ptr()) for each in tensors if not parking.is_parked(each)}
        with self._changing():  # and no graph can have captured a tensor that has moved
            change()
            self.refresh()
            self.park([each for each in parking.tensors_of(self.model) if (id(each), each.data_ptr()) not in in_use])

    def park(self, tensors: Sequence[torch.Tensor]) -> None:
        """Those of them that only engines read."""
        plans = [variant.plan for variant in self.all if variant.plan]
        packed = set[int]().union(*(plan.tensors_in_engines() for plan in plans))
        held = {id(tensor) for plan in plans for _, tensor in plan.held}
        if wanted := (packed - held) & {id(tensor) for tensor in tensors if not parking.is_parked(tensor)}:
            parking.park(self.model, wanted)
            self.may_have_parked_tensors = True
            gpu.make_room(self.device)

    @contextlib.contextmanager
    def _changing(self, parks_all: bool = False) -> Iterator[None]:
        """Meanwhile no tensor is parked."""
        with self._lock, tracing_lock, outside_of_modes(self.device):
            parked = [each for each in parking.tensors_of(self.model) if parks_all or parking.is_parked(each)]
            parking.wake(parked)
            yield
            self.park(parked)

    def _watch_afresh(self) -> None:
        self.watch = Watch(self.model, set[str]().union(*(variant.derived for variant in self.all)))
        self._layouts = {id(tensor): _layout_of(tensor) for tensor in parking.tensors_of(self.model)}

    def _refit(self) -> bool:
        rewritten = self.watch.rewritten()
        # What the model derives for itself may follow any of its tensors.
        if rewritten is None or any(variant.derived for variant in self.all):
            return False
        if any(self._layouts.get(id(tensor)) != _layout_of(tensor) for tensor in rewritten):
            return False
        for variant in self.all:
            if variant.plan:
                variant.plan.refit({id(tensor) for tensor in rewritten})
        self.watch.accept_values()
        return True

    def _plan_all(self) -> None:
        self._follow_device()
        for variant in self.all:
            self._try_to_plan(variant, _zeros(variant))
        if any(variant.plan for variant in self.all):  # a model that visits the CPU keeps its engines
            self.pool.keep_only(set[str]().union(*(variant.digests for variant in self.all)))
        self._watch_afresh()

    def _try_to_plan(self, variant: Variant, inputs: Sequence[torch.Tensor]) -> None:
        """Where `optimize` would refuse the model, PyTorch runs it."""
        try:
            self._plan(variant, inputs, None)
        except Error as error:
            variant.plan, variant.failure = None, str(error).partition("\n")[0]
            # State would otherwise make every call try again.
            variant.derived |= set(error.paths if isinstance(error, KeepsState) else ())

    def _plan(self, variant: Variant, inputs: Sequence[torch.Tensor], search_flags: Sequence[str] | None) -> None:
        gpu.index_of(self.device)
        traced = trace(self.model, Call(self.entry, variant.key.structure, self.device, variant.key.autocast), inputs)
        settings = Settings(self.device, variant.tf32, search_flags, other_strides=self.all[0].strides)
        plan, report, variant.digests = make_plan(traced, inputs, self.pool, settings)
        variant.plan, variant.failure, variant.derived = None if variant.is_slower else plan, None, traced.derived
        variant.needs_strides, variant.needs_offsets = traced.needs_strides, traced.needs_offsets
        for call in plan.calls if plan else ():
            call.guard = self.guard
        if variant is self.all[0]:
            vars(self.report).update(vars(replace(report, other_inputs=self.report.other_inputs)))
        if variant.is_slower:
            self._report_refusal("as the model was faster as a whole")

    def _report_refusal(self, reason: str) -> None:
        report = self.report
        report.layers = [replace(layer, in_convtune=False, guess=False, reason=reason) for layer in report.layers]
        report.parts = [replace(part, refusal=part.refusal or reason) for part in report.parts]

    def _follow_device(self) -> None:
        """If the parameters have moved away from the inputs' devices, the inputs will follow them."""
        devices = {tensor.device for tensor in self.model.parameters()}
        if len(devices) != 1 or self.device in devices:
            return
        old, self.device = self.device, devices.pop()
        for variant in self.all:
            specs = tuple((shape, dtype, self.device if at == old else at) for shape, dtype, at in variant.key.specs)
            variant.key = variant.key._replace(specs=specs)
