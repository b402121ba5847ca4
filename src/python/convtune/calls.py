"""One kernel call on PyTorch tensors, and the kernels that this process has selected."""

import functools
import json
import math
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import torch

from . import gpu, native, problems
from .errors import BadInput
from .native import AnyPath, Kernel, Problem, Store
from .problems import Form

DEFAULT_DATABASE = "nni.sqlite"
_INPUT_NAMES = ("input", "weight", "bias", "residual")


def database_path(db: AnyPath | None, tune: bool) -> str | None:
    """Only the default database may be absent."""
    if db is None and tune:
        raise BadInput("tune=True stores its results, so db cannot be None. Give it a path.")
    if db is None or (db == DEFAULT_DATABASE and not tune and not Path(db).exists()):
        return None
    return str(Path(db).absolute())


@dataclass(frozen=True)
class Call:
    """All that a custom op needs besides its tensors. As text, it survives saving and compiling."""

    problem: Problem
    inputs: Sequence[Form | None]  # a, b, bias, residual
    output: Form
    db: str | None = None
    auxiliary: str | None = None

    def text(self) -> str:
        forms = [form and (*form[:2], str(form.dtype).removeprefix("torch.")) for form in (*self.inputs, self.output)]
        return json.dumps([self.problem, forms, self.db, self.auxiliary], separators=(",", ":"))

    @staticmethod
    def from_text(text: str) -> "Call":
        problem, listed, db, auxiliary = json.loads(text)
        forms = [form and Form(tuple(form[0]), tuple(form[1]), getattr(torch, form[2])) for form in listed]
        return Call(problem, forms[:-1], forms[-1], db, auxiliary)

    def kernel_key(self, index: int) -> str:
        return json.dumps([self.problem, self.db, self.auxiliary, index])


_kernels: dict[str, Kernel] = {}


def _select(call: Call, store: Store | None, index: int) -> Kernel:
    if call.auxiliary:
        return native.select_auxiliary(call.auxiliary, call.problem, index)
    return native.select(call.problem, store, device=index)


def select_all(calls: Sequence[Call], store: Store | None, index: int) -> list[Kernel]:
    """Selects afresh and compiles in parallel. From now on these calls run these kernels."""
    distinct = {call.kernel_key(index): call for call in calls}
    with ThreadPoolExecutor(min(32, len(os.sched_getaffinity(0)))) as pool:
        _kernels.update(
            zip(distinct, pool.map(lambda call: _select(call, store, index), distinct.values()), strict=True)
        )
    launcher_for.cache_clear()
    return [_kernels[call.kernel_key(index)] for call in calls]


class Launcher:
    def __init__(self, call: Call, device: torch.device) -> None:
        self.call, self.device, self.index = call, device, gpu.index_of(device)
        key = call.kernel_key(self.index)
        if key not in _kernels:
            _kernels[key] = _select(call, Store(call.db) if call.db else None, self.index)
        self.kernel = _kernels[key]

    def __call__(self, *inputs: torch.Tensor | None) -> torch.Tensor:
        tensors = [self._operand(place, tensor) for place, tensor in enumerate(inputs)]
        output = self.call.output.empty(self.device)
        size = self.kernel.workspace_size
        tensors += [output, torch.empty(size, dtype=torch.uint8, device=self.device) if size else None]
        gpu.launch(self.kernel, [0 if tensor is None else tensor.data_ptr() for tensor in tensors], self.index)
        return output

    def _operand(self, place: int, tensor: torch.Tensor | None) -> torch.Tensor | None:
        form = self.call.inputs[place]
        if form is None:
            return None
        if tensor is None or tensor.shape != form.shape or tensor.dtype != form.dtype or tensor.device != self.device:
            given = None if tensor is None else describe(tensor)
            wanted = f"{list(form.shape)} {form.dtype} on {self.device}"
            raise BadInput(f"the {_INPUT_NAMES[place]} is {given}, and this layer needs {wanted}")
        if place == 0 and not form.holds(tensor) and tensor.is_contiguous() and self._to_nhwc:
            return self._to_nhwc(tensor, None, None, None)
        return form.arranged(tensor)

    @functools.cached_property
    def _to_nhwc(self) -> "Launcher | None":
        """PyTorch's own copy is several times slower."""
        form = self.call.inputs[0]
        if form is None or self.call.problem.get("layout") != "nhwc":
            return None
        problem = problems.pointwise([*form.shape[:2], 1, math.prod(form.shape[2:])], form.dtype)
        source = problems.dense(form.shape, form.dtype)
        return Launcher(Call(problem, [source, None, None, None], form, auxiliary="to_nhwc"), self.device)


def describe(tensor: torch.Tensor) -> str:
    return f"{list(tensor.shape)} {tensor.dtype} on {tensor.device}"


@functools.cache
def launcher_for(text: str, device: torch.device) -> Launcher:
    return Launcher(Call.from_text(text), device)


def _run(
    a: torch.Tensor, b: torch.Tensor | None, bias: torch.Tensor | None, residual: torch.Tensor | None, call: str
) -> torch.Tensor:
    return launcher_for(call, a.device)(a, b, bias, residual)


def _fake_run(a: torch.Tensor, _b: object, _bias: object, _residual: object, call: str) -> torch.Tensor:
    return Call.from_text(call).output.empty(a.device)


# Not torch.library.custom_op, whose wrappers take longer than a launch.
torch.library.define("convtune::run", "(Tensor a, Tensor? b, Tensor? bias, Tensor? residual, str call) -> Tensor")
torch.library.impl("convtune::run", "default", _run)
torch.library.register_fake("convtune::run", _fake_run)
run = torch.ops.convtune.run.default
