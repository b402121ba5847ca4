"""Keeps in host memory the weights that only engines read, since those have their own packed copy on the GPU.

A parked tensor keeps its identity, shape, type and device, and any use of its values first brings them back for good.
Sharing the model's memory copy-on-write would not do: the first of the two to be written would move to another
address, and that may be the user's, under a CUDA graph that has captured it.
"""

import contextlib
from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import nn
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves

from . import gpu
from .errors import Error
from .host_tensors import is_dense
from .state import WatchedParameter, WatchedTensor, set_data, slots_of

# These need neither the values nor the strides.
_METADATA = {"shape", "size", "ndim", "dim", "numel", "nelement", "__len__", "layout", "is_sparse", "is_quantized"}
_METADATA |= {"dtype", "is_floating_point", "is_complex", "element_size", "itemsize", "nbytes", "__hash__"}
_METADATA |= {"device", "get_device", "is_cuda", "is_cpu", "is_meta", "is_inference", "_version"}
_METADATA |= {"requires_grad", "requires_grad_", "grad", "grad_fn", "is_leaf"}


class _Parked(torch.Tensor):
    host: torch.Tensor

    @classmethod
    def __torch_function__(
        cls,
        func: Callable[..., Any],
        _types: object,
        args: Sequence[Any] = (),
        kwargs: Any = None,  # noqa: ANN401
    ) -> object:
        name = func.__name__ if func.__name__ not in ("__get__", "__set__") else func.__self__.__name__  # type: ignore[attr-defined]
        with torch._C.DisableTorchFunctionSubclass():
            if name in _METADATA:
                return func(*args, **(kwargs or {}))
            if name == "copy_" and isinstance(args[0], _Parked) and not torch.is_grad_enabled() and len(args) > 1:
                args[0].host.copy_(values_of(args[1]))  # as in load_state_dict
                torch.autograd.graph.increment_version(args[0])
                return args[0]
        wake(tree_leaves((args, kwargs)))
        return func(*args, **(kwargs or {}))

    def _as_ordinary(self) -> torch.Tensor:
        values = self.host.to(self.device, copy=True)
        return nn.Parameter(values, self.requires_grad) if isinstance(self, nn.Parameter) else values

    def __deepcopy__(self, memo: dict[int, object]) -> torch.Tensor:
        return self._as_ordinary()

    def __reduce_ex__(self, protocol: Any) -> Any:  # noqa: ANN401
        return self._as_ordinary().__reduce_ex__(protocol)


class ParkedParameter(_Parked, WatchedParameter):
    pass


class ParkedTensor(_Parked, WatchedTensor):  # type: ignore[misc]
    pass


_PARKED: dict[type, type[torch.Tensor]] = {WatchedParameter: ParkedParameter, WatchedTensor: ParkedTensor}


def is_parked(tensor: object) -> bool:
    return type(tensor) is ParkedParameter or type(tensor) is ParkedTensor


def values_of(tensor: torch.Tensor) -> torch.Tensor:
    """The tensor, or if it is parked, its copy in host memory, which has the same strides."""
    host: torch.Tensor = vars(tensor)["host"] if is_parked(tensor) else tensor
    return host


def tensors_of(model: nn.Module) -> list[torch.Tensor]:
    return [*model.parameters(), *model.buffers()]


@contextlib.contextmanager
def _moving() -> Iterator[None]:
    """A tracer may be at work when a tensor is first used."""
    with torch._C.DisableTorchFunction(), _disable_current_modes(), torch.inference_mode(False), torch.no_grad():
        yield


def park(model: nn.Module, wanted: Container[int]) -> None:
    """The model's tensors with these ids, other than those that share their memory."""
    with _moving():
        found = {id(slot.value): slot.value for slot in slots_of(model) if isinstance(slot.value, torch.Tensor)}
        tensors = [each for each in found.values() if each.layout == torch.strided and torch._C._has_storage(each)]
        owners = Counter(tensor.untyped_storage()._cdata for tensor in tensors)
        for tensor in tensors:
            kind = _PARKED.get(type(tensor))
            is_alone = owners[tensor.untyped_storage()._cdata] == 1 and is_dense(tensor.shape, tensor.stride())
            if kind and id(tensor) in wanted and is_alone and tensor.is_floating_point() and gpu.has(tensor.device):
                vars(tensor)["host"] = tensor.detach().to("cpu", copy=True)
                # Code that reads it behind PyTorch's back then gets NaN, and no plausible number.
                set_data(tensor, tensor.new_full((), torch.nan).expand(tensor.shape))
                tensor.__class__ = kind


def wake(values: Iterable[Any]) -> None:
    """Brings back those that are parked."""
    for tensor in filter(is_parked, values):
        with _moving():
            if gpu.is_capturing(tensor.device):
                raise Error(
                    "the model's weights must first be copied to the GPU. Make this call once before capturing."
                )
            set_data(tensor, tensor.host.to(tensor.device))
            tensor.__class__ = WatchedParameter if type(tensor) is ParkedParameter else WatchedTensor
            del tensor.host
