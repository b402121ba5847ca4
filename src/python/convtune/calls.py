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
from .problems import Form, describe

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
    """All of a kernel call but its tensors."""

    problem: Problem
    inputs: Sequence[Form | None]  # a, b, bias, residual
    output: Form
    db: str | None = None
    auxiliary: str | None = None

    def kernel_key(self, index: int) -> str:
        return json.dumps([self.problem, self.db, self.auxiliary, index])


_kernels: dict[str, Kernel] = {}


def _select(call: Call, store: Store | None, index: int) -> Kernel:
    if call.auxiliary:
        return native.select_auxiliary(call.auxiliary, call.problem, index)
    return native.select(call.problem, store, device=index)


def select_all(calls: Sequence[Call], store: Store | None, index: int) -> list[Kernel]:
    """Selects and compiles in parallel. From now on these calls run these kernels."""
    wanted = {call.kernel_key(index): call for call in calls}
    with ThreadPoolExecutor(min(32, len(os.sched_getaffinity(0)))) as pool:
        _kernels.update(zip(wanted, pool.map(lambda call: _select(call, store, index), wanted.values()), strict=True))
    return [_kernels[call.kernel_key(index)] for call in calls]


class Launcher:
    def __init__(self, call: Call, device: torch.device) -> None:
        self.call, self.device, self.index = call, device, gpu.index_of(device)
        key = call.kernel_key(self.index)
        if key not in _kernels:
            _kernels[key] = _select(call, Store(call.db) if call.db else None, self.index)
        self.kernel = _kernels[key]
        self._operands = [(place, form) for place, form in enumerate(call.inputs) if form]

    def __call__(self, *inputs: torch.Tensor | None, out: torch.Tensor | None = None) -> torch.Tensor:
        """`out` must have the output's form, and be aligned."""
        pointers, copies = [0] * 6, []  # the copies must outlive the allocation of the output
        for place, form in self._operands:
            tensor = inputs[place]
            # The usual case, in few steps: they are most of a small network's time on the host.
            if (
                tensor is not None
                and (tensor.shape, tensor.stride(), tensor.dtype) == form
                and tensor.device == self.device
                and (address := tensor.data_ptr()) % 16 == 0
            ):
                pointers[place] = address
            else:
                copies.append(self._arranged(place, form, tensor))
                pointers[place] = copies[-1].data_ptr()
        output = self.call.output.empty(self.device) if out is None else out
        pointers[4] = output.data_ptr()
        if size := self.kernel.workspace_size:
            workspace = torch.empty(size, dtype=torch.uint8, device=self.device)
            pointers[5] = workspace.data_ptr()
        gpu.launch(self.kernel, pointers, self.index)
        return output

    def _arranged(self, place: int, form: Form, tensor: torch.Tensor | None) -> torch.Tensor:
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
