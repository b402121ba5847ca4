"""Decides which input sizes get engines of their own, and for how long, in `optimize` and the torch.compile backend.

A new size is compiled at its first call, until the most sizes are kept. After that it must first earn the place of the
least recently used one, by running in PyTorch for several times as long as compiling takes. So sizes that never come
again cost no compiling, and any others can add only a fraction to PyTorch's time.
"""

import contextlib
import functools
import itertools
import threading
import time
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Generic, Protocol, TypeVar

import torch

from . import gpu, parking
from .errors import BadInput
from .plans import Plan

_MOST_BY_DEFAULT = 8
_SHARE_OF_MEMORY = 0.25  # of the GPU's, for the copies of the weights that the sizes' engines have
_PRICE = 5  # how many times the longest compile a size must spend in PyTorch
_SHORTEST_COMPILE_SECONDS = 1.0  # a module that was loaded has timed none
_MOST_WAITING = 1024

NO_ROOM = "a new size, for which max_sizes leaves no room"


class Specialised(Protocol):
    plan: Plan | None  # without one, PyTorch runs this size
    failure: str | None  # why it could not be traced or compiled


Item = TypeVar("Item", bound=Specialised)


def checked_max_sizes(max_sizes: object) -> int | None:
    if max_sizes is None or (type(max_sizes) is int and max_sizes >= 0):
        return max_sizes
    raise BadInput(f"max_sizes is {max_sizes!r}; give a whole number from 0 up, or None for the default")


def cause_of(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


class Sizes(Generic[Item]):
    """The sizes other than the first, each under a label. Only one thread at a time may add one."""

    def __init__(self, model: torch.nn.Module, max_sizes: int | None, device: torch.device) -> None:
        self._model, self.max_sizes, self.device = model, max_sizes, device
        self.kept: dict[Hashable, Item] = {}  # replaced and never changed, so that a call can read it without the lock
        self._last_uses: dict[Hashable, int] = {}
        self._pinned: set[Hashable] = set()
        self._waiting: dict[Hashable, float] = {}  # the seconds spent in PyTorch, with the latest size last
        self._longest_compile = _SHORTEST_COMPILE_SECONDS
        self._clock, self._lock = itertools.count(), threading.Lock()

    @functools.cached_property
    def _most(self) -> int:
        """Not computed earlier, since a saved module may name a GPU that this machine lacks."""
        if self.max_sizes is not None:
            return self.max_sizes
        weight_bytes = sum(each.numel() * each.element_size() for each in parking.tensors_of(self._model))
        fitting = _SHARE_OF_MEMORY * gpu.memory_bytes(self.device) / max(weight_bytes, 1)
        return max(int(min(fitting, _MOST_BY_DEFAULT)), 1)  # running the model itself would take one copy too

    def use(self, label: Hashable) -> None:
        """Before a call runs the size's plan."""
        self._last_uses[label] = next(self._clock)
        if gpu.is_capturing(self.device):
            self.pin(label)

    def pin(self, label: Hashable) -> bool:
        """Keeps the size for good, since nothing tells when a CUDA graph or a compiled function stops using it.

        Returns whether it has a plan to keep.
        """
        with self._lock:
            if has_plan := label in self.kept and self.kept[label].plan is not None:
                self._pinned.add(label)
            return has_plan

    def is_pinned(self, label: Hashable) -> bool:
        return label in self._pinned

    def obstacle(self, label: Hashable, resized: Iterable[torch.Tensor]) -> str | None:
        """Why a new size gets no engines now. `resized` are the call's tensors whose shapes may be new."""
        if any(0 in tensor.shape for tensor in resized):
            return "an input is empty"
        if gpu.is_capturing(self.device):
            return "a new size, which cannot be compiled while a CUDA graph is captured"
        has_earned = self._waiting.get(label, 0) >= _PRICE * self._longest_compile
        has_room = len(self.kept) < self._most or (has_earned and len(self._pinned) < self._most)
        return None if has_room and label not in self.kept else NO_ROOM

    def add(self, label: Hashable, specialise: Callable[[], Item]) -> None:
        start = time.perf_counter()
        while len(self.kept) >= self._most:
            if not self._drop_least_recently_used():
                return
        item = specialise()
        self._longest_compile = max(self._longest_compile, time.perf_counter() - start)
        self.keep(label, item)

    def keep(self, label: Hashable, item: Item) -> None:
        with self._lock:
            self._waiting.pop(label, None)
            self._last_uses = {each: self._last_uses[each] for each in self.kept} | {label: next(self._clock)}
            self.kept = self.kept | {label: item}

    @contextlib.contextmanager
    def running_in_pytorch(self, label: Hashable) -> Iterator[None]:
        """Around a call at a size that is waiting for a place, or that is kept without a plan."""
        start = time.perf_counter()
        try:
            yield
        except Exception:
            # The model itself rejects this input. That is why tracing failed, and other values may well suit it.
            with self._lock:
                if label in self.kept and self.kept[label].failure and label not in self._pinned:
                    self._remove(label)
            raise
        # The GPU may take longer than the host, so this errs on the side of compiling later.
        with self._lock:
            if label in self.kept:
                self._last_uses[label] = next(self._clock)
                return
            self._waiting[label] = self._waiting.pop(label, 0) + time.perf_counter() - start
            if len(self._waiting) > _MOST_WAITING:
                del self._waiting[next(iter(self._waiting))]

    def _remove(self, label: Hashable) -> Item:
        item = self.kept[label]
        self.kept = {each: other for each, other in self.kept.items() if each != label}
        return item

    def _drop_least_recently_used(self) -> bool:
        with self._lock:
            if not (labels := self.kept.keys() - self._pinned):
                return False
            dropped = self._remove(min(labels, key=self._last_uses.__getitem__))
        gpu.wait(self.device)  # its kernels may still be running
        del dropped
        gpu.make_room(self.device)
        return True
