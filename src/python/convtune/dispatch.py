"""Decides at each call of an optimized module what runs it: a plan that exists, a new one, or the model itself."""

import contextlib
import itertools
import warnings
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from . import gpu, gradients, nesting
from .callables import Signature, autocast_type
from .errors import Error
from .problems import describe, tf32_switches
from .rehearsal import has_global_hooks
from .sizes import NO_ROOM
from .variants import Key, Spec, Variant, Variants, label_of, names_sizes_of, shapes_of

_MOST_REPORTED_INPUTS, _MOST_REPORTED_FOR_ONE_REASON = 16, 3
_MOST_VARIANTS = 8  # each may have engines of its own, and so another copy of the weights
_ORDINARY_TENSORS = (torch.Tensor, torch.nn.Parameter)
_OTHER_OFFSETS = "storage offsets unlike the example's"
_numbers = itertools.count()
_dispatchers: "weakref.WeakValueDictionary[int, Dispatcher]" = weakref.WeakValueDictionary()


def key_of(arguments: object, tensors: list[torch.Tensor], device: torch.device) -> Key:
    """Appends the call's tensors."""
    structure = nesting.flatten(arguments, tensors)
    return Key(
        structure, tuple([(tuple(each.shape), each.dtype, each.device) for each in tensors]), autocast_type(device)
    )


def _has_offsets(tensors: Sequence[torch.Tensor]) -> bool:
    return any(tensor.storage_offset() for tensor in tensors)


def _is_intercepted() -> bool:
    """By torch.export, torch.jit.trace, a dispatch mode such as a FLOP counter, or a transform such as vmap."""
    # Not torch.compiler.is_compiling, which is also true while another thread traces. torch.export is a dispatch mode.
    return bool(
        torch._C._is_tracing() or torch._C._len_torch_dispatch_stack() or torch._C._are_functorch_transforms_active()
    )


# torch.compile calls these as it traces, and does not look into them.


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _wake(number: int) -> None:
    _dispatchers[number].variants.wake()


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _has_trainable_weights(number: int) -> bool:
    return _dispatchers[number].variants.watch.has_trainable_tensors()


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _suits_switches(number: int, place: int, label: str | None) -> bool:
    dispatcher = _dispatchers[number]
    variants = dispatcher.variants
    return dispatcher.suits_switches(variants.all[place] if label is None else variants.sizes.kept[label])


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _kept_labels(number: int) -> str:
    """A function that read the sizes itself would be compiled again whenever one comes or goes."""
    return " ".join(each.label for each in _dispatchers[number].variants.sizes.kept.values() if each.label)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _pin(number: int, label: str) -> bool:
    return _dispatchers[number].variants.sizes.pin(label)


class Dispatcher:
    def __init__(self, variants: Variants) -> None:
        self.variants = variants
        self._target = variants.entry.bound_to(variants.model)
        self._signature = Signature(self._target)
        self._ranges = variants.all[0].ranges
        self._runs_before_checking = True
        self._number = next(_numbers)
        _dispatchers[self._number] = self
        reference = weakref.proxy(self)
        variants.guard = lambda specs, has_gradients: reference._refuse_stale_plan(specs, has_gradients)

    def run(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:  # noqa: ANN401
        tensors: list[torch.Tensor] = []
        arguments = self._signature.normalised(args, kwargs) if kwargs else (args, {})
        if torch.compiler.is_dynamo_compiling():
            return self._run_in_compiled_function(
                args, kwargs, key_of(arguments, tensors, self.variants.device), tensors
            )
        key = key_of(arguments, tensors, self.variants.device)
        if self._ranges and self._ranges.has_ranks_of(shapes := shapes_of(key)) and not _is_intercepted():
            self._ranges.check(shapes)
        found = self._obstacle(tensors) or self._known(key, tensors)
        if isinstance(found, Variant) and found.plan and found.plan.is_pure and self._runs_before_checking:
            # Looking for changes takes about as long as a small network does, so it is done while the GPU works.
            result = found.plan.run(tensors)
            if not self._needs_gradients() and not self.variants.watch.changed():
                return result
        if not isinstance(found, str):
            found = self._current(key, tensors)
        if isinstance(found, Variant) and found.plan:
            return self._run_plan(found, tensors)
        reason, label = (found, None) if isinstance(found, str) else (found.failure, found.label)
        if reason == NO_ROOM:
            label = self._new_size(key, tensors).label
        self.variants.wake()
        with self.variants.sizes.running_in_pytorch(label) if label else contextlib.nullcontext():
            result = self._target(*args, **kwargs)
        if reason:  # only now, since an input that the model rejects needs no warning
            self._report_once(args, kwargs, reason)
        return result

    def suits_switches(self, variant: Variant) -> bool:
        kinds = variant.plan.f32_products if variant.plan else ()
        switches = tf32_switches(self.variants.device) if kinds else {}
        return all(switches[kind] == variant.tf32[kind] for kind in kinds)

    def _run_plan(self, variant: Variant, tensors: Sequence[torch.Tensor]) -> Any:  # noqa: ANN401
        assert variant.plan is not None
        if variant.key.autocast is None:
            return variant.plan.run(tensors)
        with torch.autocast(self.variants.device.type, enabled=False):  # the plan has the casts
            return variant.plan.run(tensors)

    def _run_in_compiled_function(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], key: Key, tensors: Sequence[torch.Tensor]
    ) -> Any:  # noqa: ANN401
        """There nothing can be traced, and no offset is known."""
        is_trained = torch.is_grad_enabled() and _has_trainable_weights(self._number)
        if not is_trained and not gradients.are_needed(tensors) and not has_global_hooks():
            for place, variant in enumerate(self.variants.all):
                if self._fits_compiled(variant, key, tensors) and _suits_switches(self._number, place, None):
                    return self._run_plan(variant, tensors)
            for label in _kept_labels(self._number).split():
                if names_sizes_of(label, key) and _pin(self._number, label):
                    variant = self.variants.sizes.kept[label]
                    if self._fits_compiled(variant, key, tensors) and _suits_switches(self._number, 0, label):
                        return self._run_plan(variant, tensors)
        _wake(self._number)
        return self._target(*args, **kwargs)

    def _fits_compiled(self, variant: Variant, key: Key, tensors: Sequence[torch.Tensor]) -> bool:
        return variant.plan is not None and not variant.needs_offsets and self._fits(variant, key, tensors)

    def _obstacle(self, tensors: Sequence[torch.Tensor]) -> str | None:
        if _is_intercepted():
            return "a tracer or a transform must see its operators"
        for tensor in tensors:
            if type(tensor) not in _ORDINARY_TENSORS or tensor.layout != torch.strided:
                return "unlike the example"
        if gradients.in_forward_mode() or gradients.are_needed(tensors):
            return "a gradient is needed"
        return "a forward hook is registered for all modules" if has_global_hooks() else None

    def _needs_gradients(self) -> bool:
        return torch.is_grad_enabled() and self.variants.watch.has_trainable_tensors()

    @staticmethod
    def _fits(variant: Variant, key: Key, tensors: Sequence[torch.Tensor]) -> bool:
        known = variant.key
        if known.autocast != key.autocast or known.structure != key.structure or known.specs != key.specs:
            return False
        return not variant.needs_strides or variant.strides == tuple([tensor.stride() for tensor in tensors])

    def _known(self, key: Key, tensors: Sequence[torch.Tensor]) -> Variant | str | None:
        for variant in self.variants.all:
            if (self._fits(variant, key, tensors) or variant.takes_sizes_of(key, tensors)) and self.suits_switches(
                variant
            ):
                return _OTHER_OFFSETS if variant.needs_offsets and _has_offsets(tensors) else variant
        for label, variant in self.variants.sizes.kept.items():
            if self._fits(variant, key, tensors) and self.suits_switches(variant):
                self.variants.sizes.use(label)
                return _OTHER_OFFSETS if variant.needs_offsets and _has_offsets(tensors) else variant
        return None

    def _current(self, key: Key, tensors: Sequence[torch.Tensor]) -> Variant | str:
        """After taking up any change to the model. A text says why the model itself must run."""
        self._runs_before_checking = not self._needs_gradients()
        if not self._runs_before_checking:
            return "a gradient is needed"
        variants = self.variants
        if variants.watch.changed():
            if gpu.is_capturing(variants.device):
                return "it has changed, and cannot be traced while a CUDA graph is captured"
            variants.refresh()
        found = self._known(key, tensors)
        if isinstance(found, Variant) and found.is_stale:
            if gpu.is_capturing(variants.device):
                return "it cannot be traced again while a CUDA graph is captured"
            with variants.lock:
                if found.is_stale:  # unless another thread came first
                    variants.plan_stale_size(found, tensors)
            found = self._known(key, tensors)
        return found or self._new(key, tensors)

    def _new(self, key: Key, tensors: Sequence[torch.Tensor]) -> Variant | str:
        """For a call that no variant fits."""
        variants, example = self.variants, self.variants.all[0]
        types, example_types = ([spec[1:] for spec in each.specs] for each in (key, example.key))
        if types != example_types or nesting.unknown_types(key.structure):
            return "unlike the example"
        if nesting.numbers(key.structure) != nesting.numbers(example.key.structure):
            return "numbers unlike the example's; pass one that varies as a tensor"
        if key.specs == example.key.specs or self._is_new_kind_in_ranges(key, tensors):
            return self._new_kind(key, tensors)
        if example.plan is None:  # untuned engines would do no better than the example's did
            return example
        variant = self._new_size(key, tensors)
        resized = [each for each, spec in zip(tensors, example.key.specs, strict=True) if each.shape != spec[0]]
        if obstacle := variants.sizes.obstacle(variant.label, resized):  # without waiting for a thread that compiles
            return self._known(key, tensors) or obstacle
        with variants.lock:
            if not variants.sizes.obstacle(variant.label, resized) and not self._known(key, tensors):
                variants.add_size(variant, tensors)
            return self._known(key, tensors) or NO_ROOM

    def _is_new_kind_in_ranges(self, key: Key, tensors: Sequence[torch.Tensor]) -> bool:
        if (
            not self._ranges
            or not self._ranges.has_ranks_of(shapes_of(key))
            or any(0 in each.shape for each in tensors)
        ):
            return False
        return not any(each.is_kind_of(key, tensors) and self.suits_switches(each) for each in self.variants.all)

    def _new_kind(self, key: Key, tensors: Sequence[torch.Tensor]) -> Variant | str:
        variants = self.variants
        with variants.lock:
            has_room = len(variants.all) < _MOST_VARIANTS and not gpu.is_capturing(variants.device)
            if has_room and not self._known(key, tensors):
                variants.add(key, tensors)
        return self._known(key, tensors) or "strides, options or modes unlike the example's"

    def _new_size(self, key: Key, tensors: Sequence[torch.Tensor]) -> Variant:
        """Not yet traced or kept."""
        variant = Variant.of(key, tensors, self.variants.device, self.variants.pool)
        variant.label = label_of(variant)
        return variant

    def _refuse_stale_plan(self, specs: tuple[Spec, ...], has_gradients: bool) -> None:
        variants = self.variants
        if variants.watch.changed():
            raise Error("the module has changed, and a compiled function cannot trace it again. Call its refresh().")
        is_trained = has_gradients and variants.watch.has_trainable_tensors()
        alike = (each for each in variants.with_sizes() if each.plan and each.key.specs == specs)
        if is_trained or not any(map(self.suits_switches, alike)):
            raise Error(
                "tf32 or gradients were switched since this function was compiled. Call torch.compiler.reset()."
            )

    def _report_once(self, args: Sequence[Any], kwargs: Mapping[str, Any], reason: str) -> None:
        seen, ending = self.variants.report.other_inputs, f" ({reason})"
        if sum(each.endswith(ending) for each in seen) >= _MOST_REPORTED_FOR_ONE_REASON:
            return  # a stream of sizes would leave no room for any other reason
        given = [describe(each) if torch.is_tensor(each) else type(each).__name__ for each in (*args, *kwargs.values())]
        if (inputs := ", ".join(given) + ending) not in seen and len(seen) < _MOST_REPORTED_INPUTS:
            seen.append(inputs)
            warnings.warn(f"convtune: PyTorch runs the whole model for {inputs}", stacklevel=1)
