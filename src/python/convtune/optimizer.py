"""convtune.optimize."""

import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import nn

from . import calls, gpu, nesting, parking
from .callables import Signature, split
from .dispatch import Dispatcher, key_of
from .engine_pool import EnginePool
from .errors import BadInput
from .native import AnyPath, Store
from .plans import outside_of_modes
from .ranges import ranges_from
from .rehearsal import copies_of, own_random_numbers
from .report import Report
from .saving import LoadHook, migrated, restored_variants, saved_variants, with_model_keys
from .sizes import checked_max_sizes
from .state import copy_of
from .variants import Variant, Variants, device_of

# With these in common, the module has the model's submodules and tensors, under the model's own names.
_SHARED_TABLES = ("_modules", "_parameters", "_buffers", "_non_persistent_buffers_set", "_load_state_dict_post_hooks")


class OptimizedModule(nn.Module):
    """Stands in for `original`, a copy of the model, and runs its calls on engines."""

    def __init__(self, variants: Variants) -> None:
        super().__init__()
        self._adopt(variants)

    def _adopt(self, variants: Variants) -> None:
        tables = {name: vars(variants.model)[name] for name in _SHARED_TABLES}
        vars(self).update(tables, training=False, _variants=variants, _dispatcher=Dispatcher(variants))
        LoadHook.install(variants.model, variants.refresh)

    @property
    def original(self) -> nn.Module:
        self._variants.wake()
        model: nn.Module = self._variants.model
        return model

    @property
    def report(self) -> Report:
        report: Report = self._variants.report
        return report

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:  # noqa: ANN401
        return self._dispatcher.run(args, kwargs)

    def refresh(self) -> None:
        """Takes up changes to the weights. A call does this itself, but not the replay of a compiled or CUDA graph."""
        self._variants.refresh()

    def __getattr__(self, name: str) -> Any:  # noqa: ANN401
        if "_variants" not in vars(self):  # while it is being loaded
            raise AttributeError(name)
        value = getattr(self._variants.model, name)
        if isinstance(value, nn.Module):  # its code may be compiled or captured, which parked tensors do not allow
            parking.wake(parking.tensors_of(value))
        elif getattr(value, "__self__", None) is self._variants.model:
            self._variants.wake()
        return value

    def __setattr__(self, name: str, value: Any) -> None:  # noqa: ANN401
        if name in vars(self) or hasattr(type(self), name) or "_variants" not in vars(self):
            object.__setattr__(self, name, value)
        else:
            setattr(self._variants.model, name, value)

    def __delattr__(self, name: str) -> None:
        object.__delattr__(self, name) if name in vars(self) else delattr(self._variants.model, name)

    def train(self, mode: bool = True) -> "OptimizedModule":
        """Stays in inference mode, since batch norm is folded."""
        return self

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:  # noqa: ANN401
        return self._variants.model.state_dict(*args, **kwargs)

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False) -> Any:  # noqa: ANN401
        if any(key.startswith("original.") for key in state_dict):
            return super().load_state_dict(state_dict, strict, assign)
        return self._variants.model.load_state_dict(state_dict, strict, **({"assign": True} if assign else {}))

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *others: Any) -> None:  # noqa: ANN401
        with_model_keys(state_dict, prefix, self._variants.model)
        self._variants.model._load_from_state_dict(state_dict, prefix, *others)

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> "OptimizedModule":
        """Module.to, half, cuda and the like."""
        self._variants.apply(lambda: self._variants.model._apply(fn, recurse))
        return self

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()  # type: ignore[no-untyped-call]
        own = {name: value for name, value in state.items() if name not in ("_variants", "_dispatcher")}
        return own | {"_saved": saved_variants(self._variants)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = migrated(state)
        super().__setstate__({name: value for name, value in state.items() if name != "_saved"})  # type: ignore[no-untyped-call]
        self._adopt(restored_variants(state["_saved"]))
        self._variants.start_again()


class OptimizedFunction:
    """An optimized method or function. It is no module, so it can be assigned in place of a module's method."""

    def __init__(self, module: OptimizedModule) -> None:
        self.module = module

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:  # noqa: ANN401
        return self.module.forward(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:  # noqa: ANN401
        if name.startswith("__") or "module" not in vars(self):
            raise AttributeError(name)
        return getattr(self.module, name)


def _give_up_if_slower(module: OptimizedModule, example: Sequence[torch.Tensor]) -> None:
    """Each engine has beaten PyTorch, but a call of the module costs something too."""
    variants: Variants = module._variants
    if variants.all[0].plan and any(part.latency_ms for part in variants.report.parts):
        args, kwargs = nesting.rebuild(variants.all[0].key.structure, iter(copies_of(example)))
        target = variants.entry.bound_to(variants.model)
        with torch.no_grad(), own_random_numbers(variants.device):
            times = gpu.time_calls([lambda: module(*args, **kwargs), lambda: target(*args, **kwargs)], variants.device)
        if times[0] > times[1]:
            variants.give_up(*times)


def _warn_of_guards(variant: Variant) -> None:
    if symbols := variant.symbols:
        for option, shapes in (("min_shapes", symbols.ranges.least), ("max_shapes", symbols.ranges.most)):
            if guard := symbols.failing_guard(shapes):
                warnings.warn(
                    f"convtune: the model's trace is right only where {guard}, and so not at {option}. "
                    "Such sizes get engines of their own as they come.",
                    stacklevel=3,
                )


def optimize(
    model: Callable[..., Any],
    example: object = (),
    db: AnyPath | None = calls.DEFAULT_DATABASE,
    tune: bool = True,
    *,
    example_kwargs: Mapping[str, Any] | None = None,
    min_shapes: object = None,
    max_shapes: object = None,
    search_flags: Sequence[str] = (),
    max_sizes: int | None = None,
    verbose: bool = True,
) -> Any:  # noqa: ANN401
    """Computes model.eval()(*example, **example_kwargs) with tuned engines. The model itself is not changed.

    A module gives an OptimizedModule, and a method or a function an OptimizedFunction.
    An `example` that is no tuple or list is the one argument.
    With `tune`, kernels that `db` lacks are tuned. Without it nothing is written, and those kernels are guesses.
    `search_flags` go to `convtune compile`, as in ["--time-limit", "20"]. `verbose` prints the summary of the `report`.
    With `min_shapes` and `max_shapes`, the engines take every size between them. Each is a shape, a list with a shape
    or None for each of the example's tensors, or a dict of shapes by the arguments' names. Without them, other sizes
    get untuned engines as they come. At most `max_sizes` such sizes are kept, by default up to 8.
    """
    max_sizes = checked_max_sizes(max_sizes)
    path = calls.database_path(db, tune)
    if path and not tune:
        Store(path)  # refuses a wrong file, which `compile` would take for an empty database if it is absent
    source, entry = split(model)
    args = tuple(example) if type(example) in (tuple, list) else (example,)  # type: ignore[arg-type]
    arguments = Signature(model).normalised(args, example_kwargs or {})
    tensors: list[torch.Tensor] = []
    if unknown := nesting.unknown_types(nesting.flatten(arguments, tensors)):
        raise BadInput(f"the example holds a {unknown[0]}; give tensors, numbers, texts, None and containers of these")
    if not tensors:
        raise BadInput("the example holds no tensor")
    ranges = ranges_from(min_shapes, max_shapes, tensors, Signature(model).by_name(*arguments))
    device = device_of([(each.shape, each.dtype, each.device) for each in tensors])
    gpu.index_of(device)  # before the slow part

    first = Variant.of(key_of(arguments, [], device), tensors, device, EnginePool(path), ranges)
    with outside_of_modes(device):
        inputs = copies_of(tensors)
        variants = Variants(copy_of(source).eval(), entry, [first], max_sizes)
        module = OptimizedModule(variants)
        variants.start(inputs, search_flags if tune else None)
    _give_up_if_slower(module, inputs)
    _warn_of_guards(first)
    variants.park(parking.tensors_of(variants.model))
    if verbose:
        print(module.report.summary(), file=sys.stderr)
    return module if isinstance(model, nn.Module) else OptimizedFunction(module)
