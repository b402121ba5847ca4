"""What a saved module holds, and how weights and the modules of earlier versions are loaded."""

import json
import weakref
from collections.abc import Callable
from typing import Any

import torch

from .callables import Entry
from .engine_pool import EnginePool
from .nesting import flatten
from .problems import dense, tf32_switches
from .variants import Variant, Variants


class LoadHook:
    """Calls a method after load_state_dict. It keeps no object alive, and a copy of it does nothing."""

    def __init__(self, method: Callable[[], None] | None = None) -> None:
        self._method = method and weakref.WeakMethod(method)

    @staticmethod
    def install(model: torch.nn.Module, method: Callable[[], None]) -> None:
        hooks = model._load_state_dict_post_hooks
        for key in [key for key, hook in hooks.items() if isinstance(hook, LoadHook) and not hook._method]:
            del hooks[key]
        # Not register_load_state_dict_post_hook, whose keys may repeat those of hooks that another process saved.
        hooks[min([0, *hooks]) - 1] = LoadHook(method)

    def __call__(self, _model: torch.nn.Module, _incompatible_keys: object) -> None:
        if self._method and (method := self._method()):
            method()

    def __reduce__(self) -> tuple[type["LoadHook"], tuple[()]]:
        return LoadHook, ()


def with_model_keys(state_dict: dict[str, Any], prefix: str, model: torch.nn.Module) -> None:
    """Renames the keys of earlier versions, such as original.conv.weight, to the model's, such as conv.weight."""
    if not any(key.startswith(f"{prefix}original.") for key in state_dict):
        return
    own = model.state_dict(keep_vars=True)
    for key in [key for key in state_dict if key.startswith(prefix) and key.removeprefix(prefix) not in own]:
        name = key.removeprefix(prefix)
        if name.startswith("original."):
            state_dict[prefix + name.removeprefix("original.")] = state_dict.pop(key)
        elif name.startswith("fused."):
            del state_dict[key]  # version 0.1.0 also stored what it computed from the weights


def saved_variants(variants: Variants) -> dict[str, Any]:
    """The model and its engines. The graph is traced again on loading, and then finds its engines among these.

    Engines are saved without their weights, which are packed again from the model's.
    """
    return {
        "model": variants.model,
        "entry": vars(variants.entry),
        "db": variants.pool.db,
        "engines": variants.pool.saved(),
        "variants": [variant.saved() for variant in variants.all],
        "max_sizes": variants.sizes.max_sizes,
        "sizes": [(each.saved(), each.pool.saved()) for each in variants.sizes.kept.values() if not each.failure],
    }


def restored_variants(saved: dict[str, Any]) -> Variants:
    pool = EnginePool(saved["db"], saved["engines"])
    kinds = [Variant.restored(pool, *each) for each in saved["variants"]]
    variants = Variants(saved["model"], Entry(**saved["entry"]), kinds, saved.get("max_sizes"))
    for each, engines in saved.get("sizes", ()):
        variants.restore_size(Variant.restored(EnginePool(saved["db"], engines), *each))
    return variants


# The graph that version 0.1.0 saved calls this operator, and cannot be read unless it exists.
torch.library.define("convtune::run", "(Tensor a, Tensor? b, Tensor? bias, Tensor? residual, str call) -> Tensor")


def migrated(state: dict[str, Any]) -> dict[str, Any]:
    """Earlier modules had the model as their submodule `original`, took only tensors, and saved no engines."""
    if "_saved" in state:
        return state
    specs = tuple((tuple(shape), dtype, device) for shape, dtype, device in state["_expected"])
    strides = state.get("_strides") or tuple(dense(shape, dtype).stride for shape, dtype, _ in specs)
    db = state.get("_db")
    if "fused" in state["_modules"]:  # in version 0.1.0, only the graph named the database
        launches = state["_modules"]["fused"].graph.find_nodes(
            op="call_function", target=torch.ops.convtune.run.default
        )
        db = next(filter(None, (json.loads(node.args[4])[2] for node in launches)), None)
    structure = flatten((tuple(torch.empty(0) for _ in specs), {}), [])
    model = state["_modules"]["original"]
    tf32 = tf32_switches(next(model.parameters(), torch.empty(0)).device)
    saved = {
        "model": model,
        "entry": {},
        "db": db,
        "engines": {},
        "variants": [((structure, specs, None), strides, tf32)],
    }
    return {name: value for name, value in state.items() if name in vars(torch.nn.Module())} | {"_saved": saved}
