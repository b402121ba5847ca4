"""The C API as Python objects, for any framework that has device pointers."""

import json
import operator
import os
import weakref
from collections.abc import Callable, Mapping, Sequence
from ctypes import byref, c_double, c_void_p
from dataclasses import dataclass
from typing import Any

from .library import RawChoice, RawChooser, check, library

Problem = Mapping[str, Any]
AnyPath = str | os.PathLike[str]


@dataclass(frozen=True)
class Choice:
    """A kernel that could run a problem. A guess has no latency."""

    params: str
    origin: str
    guess: bool
    plain: bool
    latency_ms: float | None
    trial: int | None


Chooser = Callable[[Problem, Sequence[Choice]], int]


def _choice_from(raw: RawChoice) -> Choice:
    params, origin = (text.decode(errors="replace") for text in (raw.params, raw.origin))
    return Choice(params, origin, bool(raw.guess), bool(raw.plain), raw.latency_ms or None, raw.trial or None)


def _encoded(problem: Problem | str) -> bytes:
    return (problem if isinstance(problem, str) else json.dumps(dict(problem))).encode()


class Store:
    """An open database or registry."""

    def __init__(self, path: AnyPath) -> None:
        self.path = os.fspath(path)
        self._handle = c_void_p()
        check(library().convtune_open(os.fsencode(path), byref(self._handle)))
        weakref.finalize(self, library().convtune_close, self._handle)

    def comparison(self, trial: int, peer: str) -> tuple[float, float] | None:
        """The latest stored times of the trial and of another library, in milliseconds."""
        ours, theirs = c_double(), c_double()
        check(library().convtune_find_comparison(self._handle, trial, peer.encode(), byref(ours), byref(theirs)))
        return (ours.value, theirs.value) if theirs.value else None

    def record_comparison(self, trial: int, peer: str, latency_ms: float, peer_latency_ms: float) -> None:
        path = os.fsencode(self.path)
        check(library().convtune_record_comparison(path, trial, peer.encode(), latency_ms, peer_latency_ms))


class Kernel:
    """A compiled kernel, from `select`. It stays loaded until `release`, since a CUDA graph may hold it."""

    def __init__(self, handle: c_void_p) -> None:
        self._handle = handle
        self._launch = library().convtune_launch
        self.choice = _choice_from(library().convtune_kernel_choice(handle).contents)
        self.problem: Problem = json.loads(library().convtune_kernel_problem(handle))
        self.workspace_size: int = library().convtune_workspace_size(handle)

    def launch(self, a: int, b: int, bias: int, residual: int, out: int, workspace: int = 0, stream: int = 0) -> None:
        """Enqueues the kernel. The arguments are device addresses, or 0 where unused, and a CUDA stream."""
        check(self._launch(self._handle, a, b, bias, residual, out, workspace, stream))

    def release(self) -> None:
        library().convtune_release(self._handle)
        self._handle = c_void_p()


def select(
    problem: Problem | str, store: Store | None = None, *, device: int = -1, chooser: Chooser | None = None
) -> Kernel:
    """The stored winner for a problem, given as flags or as JSON, or else a guess. The default GPU is the current one.

    A `chooser` gets the problem and the choices, best first, and returns the index of one.
    """
    raised: list[BaseException] = []

    def ask(_context: int, stated: bytes, choices: Sequence[Any], count: int) -> int:
        assert chooser is not None
        try:
            index = chooser(json.loads(stated), [_choice_from(choices[i].contents) for i in range(count)])
            return min(max(operator.index(index), -1), count)
        except BaseException as error:  # it must not unwind through C
            raised.append(error)
            return -1

    handle = c_void_p()
    callback = RawChooser(ask) if chooser else RawChooser()
    results = store._handle if store else None
    status = library().convtune_select_with(results, _encoded(problem), device, callback, None, byref(handle))
    if raised:
        raise raised[0]
    check(status)
    return Kernel(handle)


def select_auxiliary(name: str, problem: Problem | str, device: int) -> Kernel:
    handle = c_void_p()
    check(library().convtune_select_auxiliary(name.encode(), _encoded(problem), device, byref(handle)))
    return Kernel(handle)
