"""Training under torch.compile: Inductor compiles everything, and its convolutions and linear layers run on kernels.

Inductor generates the very code that it would without convtune, and that code's calls of cuDNN and cuBLAS are
intercepted. Custom operators in their place would hide them from its choice of layouts, its padding and its
recomputation, which would cost copies and fusions.
"""

import functools
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
import torch._functorch.config
from torch._inductor.compile_fx import compile_fx, compile_fx_inner
from torch.fx import GraphModule
from torch.utils._python_dispatch import TorchDispatchMode

from . import calls, gpu, tuning
from .errors import BadInput, Error, Interrupted
from .native import Choice, Store
from .plans import outside_of_modes
from .products import INTERCEPTED, Product, run_by_products

_PEER = "PyTorch"
_MOST_ROUNDS = 4  # in which one graph may meet new sizes; PyTorch keeps those that come later


class Options(NamedTuple):
    db: str | None
    search_flags: tuple[str, ...] | None  # None takes stored winners and guesses


class _Kernels:
    """PyTorch runs each product the first time. At the end of that step all are tuned together, and timed beside it."""

    def __init__(self, options: Options) -> None:
        self.options = options
        self.chosen: dict[object, Product | None] = {}  # None leaves it to PyTorch
        self.pending: dict[object, Product] = {}
        self._lock = threading.Lock()

    def choose(self) -> None:
        with self._lock:
            pending, self.pending = self.pending, {}
            for device in {product.device for product in pending.values()}:
                here = {key: product for key, product in pending.items() if product.device == device}
                with outside_of_modes(device):
                    self._choose_on(device, here)

    def _choose_on(self, device: torch.device, products: Mapping[object, Product]) -> None:
        (db, flags), index = self.options, gpu.index_of(device)
        stated = [product.call for product in products.values()]
        try:
            if db and flags is not None:
                gpu.make_room(device)
                tuning.search(
                    [(f"{each.problem['op']}.{i}", each.problem) for i, each in enumerate(stated)], db, index, flags
                )
            store = Store(db) if db else None
            kernels = calls.select_all(stated, store, index)
        except (BadInput, Interrupted):
            raise
        except Error as error:
            warnings.warn(f"convtune: PyTorch keeps the convolutions and linear layers, since {error}", stacklevel=1)
            return
        for (key, product), kernel in zip(products.items(), kernels, strict=True):
            product.launcher = calls.Launcher(product.call, device)
            self.chosen[key] = product if self._is_faster(product, kernel.choice, store) else None

    def _is_faster(self, product: Product, choice: Choice, store: Store | None) -> bool:
        """A kernel that was never timed is taken. The database keeps the times."""
        if store is None or choice.trial is None:
            return True
        if self.options.search_flags is not None and not store.comparison(choice.trial, _PEER):
            store.record_comparison(choice.trial, _PEER, *product.times())
        times = store.comparison(choice.trial, _PEER)
        return times is None or times[0] < times[1]


_kernels_for = functools.cache(_Kernels)


class _Interception(TorchDispatchMode):
    def __init__(self, kernels: _Kernels, records: bool) -> None:
        super().__init__()
        self.kernels, self.records, self.has_recorded = kernels, records, False

    def __torch_dispatch__(self, func: Any, _types: object, args: Any = (), kwargs: Any = None) -> Any:  # noqa: ANN401
        if func not in INTERCEPTED:
            return func(*args, **(kwargs or {}))
        return run_by_products(func, args, kwargs or {}, self._run)

    def _run(
        self,
        key: object,
        tensors: Sequence[torch.Tensor | None],
        theirs: Callable[..., torch.Tensor],
        describe: Callable[[torch.Tensor, str | None], Product | None],
        out: torch.Tensor | None,
    ) -> torch.Tensor:
        kernels = self.kernels
        if product := kernels.chosen.get(key):
            return product.run(tensors, out)
        result = theirs(*tensors) if out is None else theirs(*tensors, out=out)
        if self.records and key not in kernels.chosen and not gpu.is_capturing(result.device):
            kernels.chosen[key] = None
            if gpu.has(result.device) and (product := describe(result, kernels.options.db)):
                kernels.pending[key], self.has_recorded = product, True
        return result


class _Intercepted:
    """One of Inductor's compiled graphs."""

    def __init__(self, compiled: Callable[[list[Any]], Any], kernels: _Kernels, is_backward: bool) -> None:
        self._compiled, self._kernels, self._is_backward = compiled, kernels, is_backward
        self._rounds, self._has_just_recorded = 0, False

    def __call__(self, inputs: list[Any]) -> Any:  # noqa: ANN401
        kernels = self._kernels
        if self._has_just_recorded and not self._is_backward:
            self._choose()  # no backward pass has followed
        with _Interception(kernels, self._rounds < _MOST_ROUNDS) as interception:
            outputs = self._compiled(inputs)
        self._has_just_recorded = interception.has_recorded
        self._rounds += interception.has_recorded
        if self._is_backward and kernels.pending and torch._C._current_graph_task_id() >= 0:
            torch.autograd.Variable._execution_engine.queue_callback(self._choose)  # after all the backward graphs
        return outputs

    def _choose(self) -> None:
        if not any(gpu.is_capturing(product.device) for product in list(self._kernels.pending.values())):
            self._kernels.choose()


def compile_with_inductor(
    graph: GraphModule, inputs: Sequence[Any], options: Options, settings: dict[str, Any]
) -> Callable[..., Any]:
    def compile_one(module: GraphModule, examples: Sequence[Any], **others: Any) -> Any:  # noqa: ANN401
        packets = {operator.overloadpacket for operator in INTERCEPTED}
        has_products = any(getattr(node.target, "overloadpacket", None) in packets for node in module.graph.nodes)
        compiled: Any = compile_fx_inner(module, examples, **others)
        if has_products:
            is_backward = bool(others.get("is_backward"))
            compiled.current_callable = _Intercepted(compiled.current_callable, _kernels_for(options), is_backward)
        return compiled

    # That cache would give back Inductor's graphs without calling compile_one. Inductor's own cache still serves.
    with torch._functorch.config.patch(enable_autograd_cache=False, enable_remote_autograd_cache=False):
        compiled: Any = compile_fx(graph, inputs, compile_one, settings)
    return compiled  # type: ignore[no-any-return]
