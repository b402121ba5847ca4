"""A model's plans, one for each way in which it is called, and how they are kept up to date."""

import contextlib
import functools
import hashlib
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import torch
from torch import nn

from . import gpu, parking
from .callables import Call, Entry
from .engine_pool import EnginePool
from .errors import Interrupted
from .host_tensors import is_dense, order_of, strides_in_order
from .nesting import Structure
from .planning import Settings, make_plan
from .plans import Plan, outside_of_modes
from .problems import Form, tf32_switches
from .ranges import Ranges, Shapes
from .rehearsal import KeepsState, span
from .report import Report, SizeReport
from .sizes import Sizes, cause_of
from .state import Watch
from .symbolic import Symbols
from .tracing import trace, tracing_lock

Spec = tuple[tuple[int, ...], torch.dtype, torch.device]
Strides = tuple[tuple[int, ...], ...]


class Key(NamedTuple):
    structure: Structure  # of the arguments
    specs: tuple[Spec, ...]  # of their tensors
    autocast: torch.dtype | None


@dataclass
class Variant:
    pool: EnginePool  # one for each size, since a cache in the model may have the same name but other values at another
    key: Key
    strides: Strides
    tf32: dict[str, bool]
    is_slower: bool = False  # than the model, as a whole
    ranges: Ranges | None = None  # of the sizes that it takes besides those of its key
    # The rest is not saved.
    symbols: Symbols | None = None  # of its trace, if it has ranges
    plan: Plan | None = None  # without one, the model itself runs
    failure: str | None = None  # why it could not be traced
    needs_strides: bool = True
    needs_offsets: bool = False
    digests: set[str] = field(default_factory=set)
    # These are for sizes other than the example's.
    label: str | None = None  # among the Sizes
    is_stale: bool = False  # its next call must trace it again
    report: SizeReport | None = None

    @staticmethod
    def of(
        key: Key, tensors: Sequence[torch.Tensor], device: torch.device, pool: EnginePool, ranges: Ranges | None = None
    ) -> "Variant":
        return Variant(pool, key, tuple(tensor.stride() for tensor in tensors), tf32_switches(device), ranges=ranges)

    def saved(self) -> tuple[Any, ...]:
        return tuple(self.key), self.strides, self.tf32, self.is_slower, self.ranges and tuple(self.ranges)

    @staticmethod
    def restored(pool: EnginePool, key: tuple[Any, ...], *others: Any) -> "Variant":  # noqa: ANN401
        """From what `saved` gave."""
        variant = Variant(pool, Key(*key), *others)
        variant.ranges = variant.ranges and Ranges(*variant.ranges)
        return variant

    def is_kind_of(self, key: Key, tensors: Sequence[torch.Tensor]) -> bool:
        """Whether the call differs from its own in nothing but sizes."""
        if (self.key.autocast, self.key.structure) != (key.autocast, key.structure):
            return False
        if [(len(spec[0]), *spec[1:]) for spec in self.key.specs] != [(len(spec[0]), *spec[1:]) for spec in key.specs]:
            return False
        return not self.needs_strides or all(map(_has_layout, tensors, self.key.specs, self.strides))

    def takes_sizes_of(self, key: Key, tensors: Sequence[torch.Tensor]) -> bool:
        """For sizes other than its own. They must be within the ranges."""
        if self.symbols is None or not self.is_kind_of(key, tensors) or 0 in _sizes_of(key):
            return False
        return self.symbols.failing_guard(shapes_of(key)) is None


def _has_layout(tensor: torch.Tensor, spec: Spec, strides: tuple[int, ...]) -> bool:
    """Whether it is like the tensor of that spec and those strides. At another shape, both must be dense."""
    if tensor.shape == spec[0] and tensor.stride() == strides:
        return True
    wanted = strides_in_order(tensor.shape, order_of(spec[0], strides))
    return is_dense(spec[0], strides) and Form(tuple(tensor.shape), wanted, spec[1]).holds(tensor)


def shapes_of(key: Key) -> Shapes:
    return tuple([shape for shape, _, _ in key.specs])


def _sizes_of(key: Key) -> list[int]:
    return [size for shape, _, _ in key.specs for size in shape]


def label_of(variant: Variant) -> str:
    """Such as "9f3a-1-3-224-224": a text, since not every structure can be hashed, and torch.compile reads texts."""
    key = variant.key
    rest = repr((variant.strides, key.structure, key.autocast, variant.tf32))
    return "-".join([hashlib.sha256(rest.encode()).hexdigest()[:16], *map(str, _sizes_of(key))])


def names_sizes_of(label: str, key: Key) -> bool:
    return [int(size) for size in label.split("-")[1:]] == _sizes_of(key)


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
    """`all` have the example's sizes or ranges, and are never dropped. The report is about the first, the example's."""

    def __init__(self, model: nn.Module, entry: Entry, variants: list[Variant], max_sizes: int | None) -> None:
        self.model, self.entry, self.pool, self.all = model, entry, variants[0].pool, variants
        self.device = device_of(variants[0].key.specs)
        self.sizes = Sizes[Variant](model, max_sizes, self.device)
        self.report = Report([], {})
        self.guard: Any = None  # for each EngineCall
        self._derived: set[str] = set()  # the paths of attributes that the model computes for itself
        self.may_have_parked_tensors = False
        self.lock = threading.RLock()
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

    def with_sizes(self) -> list[Variant]:
        return [*self.all, *self.sizes.kept.values()]

    def add(self, key: Key, tensors: Sequence[torch.Tensor]) -> None:
        """Another kind of call with the example's sizes, or within its ranges."""
        variant = Variant.of(key, tensors, self.device, self.pool, self.all[0].ranges)
        with self._adding():
            self._try_to_plan(variant, tensors)
            self.all.append(variant)

    def add_size(self, variant: Variant, tensors: Sequence[torch.Tensor]) -> None:
        def specialise() -> Variant:
            variant.pool = self._pool_for(variant.key) or EnginePool(self.pool.db)
            self._try_to_plan(variant, tensors)
            return variant

        with self._adding():
            self.sizes.add(variant.label, specialise)

    def restore_size(self, variant: Variant) -> None:
        """One that was saved. Tracing waits for its first call, so loading takes no longer for it."""
        variant.label, variant.is_stale, variant.digests = label_of(variant), True, set(variant.pool.outcomes)
        variant.pool = self._pool_for(variant.key) or variant.pool
        self.sizes.keep(variant.label, variant)

    def plan_stale_size(self, variant: Variant, tensors: Sequence[torch.Tensor]) -> None:
        with self._adding():
            self._try_to_plan(variant, tensors)
            variant.is_stale = False

    def wake(self) -> None:
        """Before the model itself runs."""
        if self.may_have_parked_tensors:
            with self.lock:  # or a thread that is tracing would park them again under the model
                parking.wake(parking.tensors_of(self.model))
                self.may_have_parked_tensors = False

    def give_up(self, latency_ms: float, model_latency_ms: float) -> None:
        """The example's plan lost to the model."""
        self.all[0].is_slower, self.all[0].plan = True, None
        reason = f"as the model takes {1000 * model_latency_ms:.1f} us in all, and with engines {1000 * latency_ms:.1f}"
        self._report_refusal(reason)

    def refresh(self) -> None:
        """Takes up changes to the model. If only its parameters' and buffers' values changed, nothing is traced."""
        with self.lock, outside_of_modes(self.device):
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
        plans = [variant.plan for variant in self.with_sizes() if variant.plan]
        packed = set[int]().union(*(plan.tensors_in_engines() for plan in plans))
        held = {id(tensor) for plan in plans for _, tensor in plan.held}
        if wanted := (packed - held) & {id(tensor) for tensor in tensors if not parking.is_parked(tensor)}:
            parking.park(self.model, wanted)
            self.may_have_parked_tensors = True
            gpu.make_room(self.device)

    @contextlib.contextmanager
    def _changing(self, parks_all: bool = False) -> Iterator[None]:
        """Meanwhile no tensor is parked."""
        with self.lock, tracing_lock, outside_of_modes(self.device):
            parked = [each for each in parking.tensors_of(self.model) if parks_all or parking.is_parked(each)]
            parking.wake(parked)
            try:
                yield
            finally:
                self.park(parked)

    @contextlib.contextmanager
    def _adding(self) -> Iterator[None]:
        """Around the making of one more plan, while the others stay."""
        with self._changing():
            yield
            self.refresh()  # another thread may have written weights meanwhile, which a new watch would not see
            self._tidy_sizes()
            self._watch_afresh()

    def _pool_for(self, key: Key) -> EnginePool | None:
        return next((each.pool for each in self.sizes.kept.values() if each.key.specs == key.specs), None)

    def _tidy_sizes(self) -> None:
        """Forgets the engines and the reports of sizes that were dropped or traced again."""
        kept = self.sizes.kept.values()
        for pool in {each.pool for each in kept}:
            pool.keep_only(set[str]().union(*(each.digests for each in kept if each.pool is pool)))
        self.report.other_sizes = [each.report for each in kept if each.report]

    def _watch_afresh(self) -> None:
        self.watch = Watch(self.model, self._derived)
        self._layouts = {id(tensor): _layout_of(tensor) for tensor in parking.tensors_of(self.model)}

    def _refit(self) -> bool:
        rewritten = self.watch.rewritten()
        # What the model derives for itself may follow any of its tensors.
        if rewritten is None or self._derived:
            return False
        if any(self._layouts.get(id(tensor)) != _layout_of(tensor) for tensor in rewritten):
            return False
        for variant in self.with_sizes():
            if variant.plan:
                variant.plan.refit({id(tensor) for tensor in rewritten})
        self.watch.accept_values()
        return True

    def _plan_all(self) -> None:
        self._follow_device()
        earlier, self._derived = self._derived, set()
        for variant in self.with_sizes():
            if variant.label is None or self.sizes.is_pinned(variant.label):
                self._try_to_plan(variant, _zeros(variant))
            else:  # it may never come again, and if it does, its input is a better sample than zeros
                variant.is_stale, variant.plan, variant.failure, variant.report = True, None, None, None
                variant.needs_strides, variant.needs_offsets = True, False
        if any(variant.failure for variant in self.all):  # the model runs, and will go on setting them
            self._derived |= earlier
        if any(variant.plan for variant in self.all):  # a model that visits the CPU keeps its engines
            self.pool.keep_only(set[str]().union(*(variant.digests for variant in self.all)))
        self._tidy_sizes()
        self._watch_afresh()

    def _try_to_plan(self, variant: Variant, inputs: Sequence[torch.Tensor]) -> None:
        """Where `optimize` would refuse the model, PyTorch runs it."""
        try:
            self._plan(variant, inputs, None)
        except Interrupted:
            raise
        except Exception as error:  # such as too little memory for one more engine
            variant.plan, variant.failure, variant.report = None, cause_of(error), None
            # State would otherwise make every call try again.
            self._derived |= set(error.paths if isinstance(error, KeepsState) else ())

    def _plan(self, variant: Variant, inputs: Sequence[torch.Tensor], search_flags: Sequence[str] | None) -> None:
        gpu.index_of(self.device)
        start = time.perf_counter()
        traced = trace(
            self.model,
            Call(self.entry, variant.key.structure, self.device, variant.key.autocast),
            inputs,
            variant.ranges,
        )
        self._derived |= traced.derived
        plan, report, variant.digests = make_plan(traced, inputs, variant.pool, self._settings(variant, search_flags))
        variant.needs_strides, variant.needs_offsets = traced.needs_strides, traced.needs_offsets
        variant.symbols = traced.symbols
        for call in plan.calls if plan else ():
            call.guard = functools.partial(self.guard, variant.key.specs)
        variant.plan, variant.failure = None if variant.is_slower else plan, None
        if variant is self.all[0]:
            report.other_inputs, report.other_sizes = self.report.other_inputs, self.report.other_sizes
            vars(self.report).update(vars(report))
        elif variant.label:
            shapes = ", ".join(str(list(shape)) for shape, _, _ in variant.key.specs)
            variant.report = SizeReport(shapes, report.layers, report.parts, time.perf_counter() - start)
        if variant.is_slower:
            self._report_refusal("as the model was faster as a whole")

    def _settings(self, variant: Variant, search_flags: Sequence[str] | None) -> Settings:
        first = next((each for each in self.with_sizes() if each.pool is variant.pool), variant)
        return Settings(
            self.device,
            variant.tf32,
            search_flags,
            other_strides=() if first is variant else first.strides,
            times_guesses=variant.label is not None and any(part.latency_ms for part in self.report.parts),
            times_operators=variant is self.all[0],
        )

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
        self.sizes.device = self.device
        for variant in self.with_sizes():
            specs = tuple((shape, dtype, self.device if at == old else at) for shape, dtype, at in variant.key.specs)
            variant.key = variant.key._replace(specs=specs)
