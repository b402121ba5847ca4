"""Runs a copy of the model before it is traced, to find what a graph of tensor operations would leave out."""

import contextlib
import pickle
import random
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from types import CodeType
from typing import Any

import torch
from torch import nn
from torch.nn.utils.prune import BasePruningMethod
from torch.nn.utils.spectral_norm import SpectralNorm
from torch.nn.utils.weight_norm import WeightNorm
from torch.overrides import TorchFunctionMode

from .callables import Call
from .errors import BadInput
from .nesting import flatten, unknown_types
from .state import Snapshot, copy_of, counting_changes

CURE = "Optimize the submodules that hold its convolutions instead."
_LAYOUT_QUERIES = {"stride", "storage_offset", "is_contiguous", "dim_order"}
_UNLIKELY_SEED = 0x5EED_C0DE


class KeepsState(BadInput):
    """The model changes what is at these paths."""

    def __init__(self, *paths: str) -> None:
        super().__init__(*paths)
        self.paths = paths

    def __str__(self) -> str:
        return f"the model changes {self.paths[0]} as it runs, and a graph would not.\nPass such state as an input."


@dataclass
class Rehearsal:
    model: nn.Module  # the copy, after it ran
    caches: set[str]  # the paths of the attributes that its first call set, and its second left alone
    computed_weights: set[str]  # the paths of those that a hook sets at each call
    layout_queries: set[str]  # the methods by which its Python code asked how a tensor lies in memory


class _LayoutQueries(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.asked: set[str] = set()

    def __torch_function__(
        self,
        function: Callable[..., object],
        _types: object,
        args: Sequence[object] = (),
        kwargs: Any = None,  # noqa: ANN401
    ) -> object:
        if not torch.compiler.is_compiling() and getattr(function, "__name__", "") in _LAYOUT_QUERIES:
            self.asked.add(function.__name__)
        return function(*args, **(kwargs or {}))


def has_global_hooks() -> bool:
    return bool(nn.modules.module._global_forward_hooks or nn.modules.module._global_forward_pre_hooks)


def without_hooks(model: nn.Module) -> tuple[nn.Module, set[str]]:
    """A copy in which the weights of weight_norm, spectral_norm and pruning are already computed, and their paths."""
    if has_global_hooks():
        raise BadInput("a forward hook is registered for all modules, and a graph would not call it. Remove it first.")
    model, computed = copy_of(model, share_parameters=True), set()
    for path, module in model.named_modules():
        for key, hook in list(module._forward_pre_hooks.items()):
            is_fixed = isinstance(hook, SpectralNorm) and not module.training  # in training, it updates its buffers
            if is_fixed or isinstance(hook, WeightNorm | BasePruningMethod):
                hook(module, ())
                del module._forward_pre_hooks[key]
                name = hook._tensor_name if isinstance(hook, BasePruningMethod) else vars(hook)["name"]
                computed.add(f"{path}.{name}".lstrip("."))
        if module._forward_pre_hooks or module._forward_hooks:
            owner = f"the submodule {path}" if path else "the model"
            raise BadInput(f"{owner} has a forward hook, which a graph would not call. Move its work into forward.")
    return model, computed


def span(shape: Sequence[int], stride: Sequence[int]) -> int:
    """How many elements of memory a tensor reaches over."""
    return 0 if 0 in shape else 1 + sum((size - 1) * step for size, step in zip(shape, stride, strict=True))


def memory_of(tensor: torch.Tensor) -> torch.Tensor:
    """All that it reaches over, as one line."""
    return tensor.as_strided([span(tensor.shape, tensor.stride())], [1])


def copies_of(inputs: Sequence[torch.Tensor]) -> tuple[torch.Tensor, ...]:
    """With the same strides, which clone() keeps only for dense tensors."""
    return tuple(memory_of(each.detach()).clone().as_strided(each.shape, each.stride()).detach() for each in inputs)


@contextlib.contextmanager
def own_random_numbers(device: torch.device) -> Iterator[None]:
    """Leaves PyTorch's generators as they were."""
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        yield


def _other_generators() -> bytes:
    numpy_random = sys.modules.get("numpy.random")
    return pickle.dumps((random.getstate(), numpy_random and numpy_random.get_state()))


@contextlib.contextmanager
def _noting_code(ran: set[CodeType] | None) -> Iterator[None]:
    if ran is not None:
        sys.setprofile(lambda frame, _event, _argument: ran.add(frame.f_code))
    try:
        yield
    finally:
        if ran is not None:
            sys.setprofile(None)


def _run(model: nn.Module, call: Call, inputs: Sequence[torch.Tensor], ran: set[CodeType] | None) -> set[str]:
    """Returns the layout queries that the model made, and adds the functions that it called to `ran`."""
    queries = _LayoutQueries()
    given = copies_of(inputs)
    with own_random_numbers(call.device):
        torch.default_generator.manual_seed(_UNLIKELY_SEED)
        try:
            with counting_changes(model), queries, _noting_code(ran):
                results = call(model, given)
        except Exception as error:
            reason = str(error).strip().partition("\n")[0]
            raise BadInput(f"the model fails on inputs like the example: {reason}") from error
        if torch.initial_seed() != _UNLIKELY_SEED:
            raise BadInput(f"the model seeds PyTorch's generator as it runs, which a graph would not do.\n{CURE}")
    if unknown := unknown_types(flatten(results, [])):
        raise BadInput(f"the model returns a {unknown[0]}, which a graph cannot make. Return tensors and containers.")
    return queries.asked


def rehearse(model: nn.Module, call: Call, inputs: Sequence[torch.Tensor]) -> Rehearsal:
    """Refuses a model with hooks, or with state that changes from call to call."""
    model, computed_weights = without_hooks(model)
    code = call.entry.function
    ran = None if sys.getprofile() else set[CodeType]()  # a profiler keeps its hook
    before, generators = Snapshot(model, code), _other_generators()
    queries = _run(model, call, inputs, ran)
    after = Snapshot(model, code)
    changes = after.changes_since(before, ran)
    if any(slot.shared for slot in changes):
        raise KeepsState(*(slot.path for slot in changes))
    # Only a second call tells state from a cache, or from a library that draws random numbers as it is imported.
    if changes or _other_generators() != generators:
        generators = _other_generators()
        _run(model, call, inputs, ran)
        if lasting := Snapshot(model, code).changes_since(after, ran):
            raise KeepsState(*(slot.path for slot in lasting + changes))
        if _other_generators() != generators:
            raise BadInput(f"the model draws random numbers from Python or NumPy, which a graph would repeat.\n{CURE}")
    return Rehearsal(model, {slot.path for slot in changes}, computed_weights, queries)
