"""Runs the engine files of `convtune compile`."""

import os
import warnings
import weakref
from collections.abc import Mapping, Sequence
from ctypes import POINTER, byref, c_int64, c_void_p
from ctypes import Array as CArray
from dataclasses import dataclass, replace
from typing import Any

from .dlpack import View
from .engine_library import RawTensor, check, library
from .errors import BadInput
from .frameworks import Array, Framework, framework_of, pytorch

_ALIGNMENT = 16


@dataclass(frozen=True)
class TensorSpec:
    """An input or an output of an engine. If its sizes vary, `shape` is that of --shapes, and it has both ends."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    min_shape: tuple[int, ...] | None = None
    max_shape: tuple[int, ...] | None = None


def _spec_from(raw: RawTensor) -> TensorSpec:
    shape, least, most = (tuple(sizes[: raw.rank]) for sizes in (raw.shape, raw.min_shape, raw.max_shape))
    spec = TensorSpec(raw.name.decode(errors="replace"), raw.dtype.decode(), shape)
    return spec if least == most else replace(spec, min_shape=least, max_shape=most)


def _described(tensor: TensorSpec | View) -> str:
    return f"{tensor.dtype} {'x'.join(map(str, tensor.shape)) or 'scalar'}"


def _addresses(views: Sequence[View]) -> CArray[c_void_p]:
    return (c_void_p * len(views))(*[view.address for view in views])


def shape_list(shapes: Sequence[Sequence[int]]) -> CArray[Any]:
    """It keeps the arrays that it points to."""
    arrays: list[Any] = [(c_int64 * len(shape))(*shape) for shape in shapes]
    return (POINTER(c_int64) * len(shapes))(*arrays)


class Engine:
    """A compiled model on a GPU, from a file's path or its bytes. The default GPU is the current one.

    Call it with the inputs, in order or by name. It returns one new tensor, or a tuple of them, of the inputs' library.
    """

    def __init__(self, path: str | os.PathLike[str] | bytes, device: int = -1) -> None:
        native = library()
        self._handle = handle = c_void_p()
        check(self._load(path, device, handle))
        self._release = weakref.finalize(self, native.convtune_engine_release, handle)
        self._release.atexit = False  # another thread may still be running it
        self._run = native.convtune_engine_replay
        inputs, outputs = native.convtune_engine_input_count(handle), native.convtune_engine_output_count(handle)
        self.inputs = tuple(_spec_from(native.convtune_engine_input(handle, i).contents) for i in range(inputs))
        self.outputs = tuple(_spec_from(native.convtune_engine_output(handle, i).contents) for i in range(outputs))
        self.workspace_size: int = native.convtune_engine_workspace_size(handle)
        self.device: int = native.convtune_engine_device(handle)
        self._varies = any(spec.min_shape is not None for spec in self.inputs)
        self._workspace = TensorSpec("workspace", "u8", (self.workspace_size,))
        if warning := native.convtune_engine_warning(handle):
            warnings.warn(warning.decode(errors="replace"), RuntimeWarning, stacklevel=2)

    def __call__(self, /, *in_order: Array, **by_name: Array) -> Array:
        if not self._handle:
            raise BadInput("this engine was released; load it again")
        arrays = self._ordered(in_order, by_name)
        framework, like = (framework_of(self.inputs[0].name, arrays[0]), arrays[0]) if arrays else (pytorch(), None)
        with framework.on_gpu(self.device):
            inputs = [self._input(framework, spec, array) for spec, array in zip(self.inputs, arrays, strict=True)]
            shapes = shape_list([view.shape for view in inputs]) if self._varies else None
            specs = self.outputs if shapes is None else self._outputs_for(shapes)
            # The framework's allocator keeps each call's workspace apart from those of other streams and graphs.
            made = [self._allocate(framework, spec, like) for spec in (*specs, self._workspace)]
            *outputs, workspace = [view for _, view in made]
            stream = framework.stream(self.device)
            if framework.is_capturing():
                self._release.detach()  # the graph will use its weights, and may outlive this object
            check(self._run(self._handle, _addresses(inputs), shapes, _addresses(outputs), workspace.address, stream))
            if stream is None:  # the framework cannot know when the results are ready
                check(library().convtune_engine_wait(self._handle, None))
        results = tuple(array for array, _ in made[:-1])
        return results[0] if len(results) == 1 else results

    def release(self) -> None:
        """Frees its GPU memory now. Only this frees an engine that a CUDA graph has captured."""
        self._release.detach()
        handle, self._handle = self._handle, c_void_p()
        library().convtune_engine_release(handle)

    def _load(self, source: str | os.PathLike[str] | bytes, device: int, handle: c_void_p) -> int:
        if isinstance(source, bytes):
            return int(library().convtune_engine_load_bytes(source, len(source), device, byref(handle)))
        return int(library().convtune_engine_load(os.fsencode(source), device, byref(handle)))

    def _outputs_for(self, input_shapes: CArray[Any]) -> tuple[TensorSpec, ...]:
        shapes = shape_list([spec.shape for spec in self.outputs])
        check(library().convtune_engine_output_shapes(self._handle, input_shapes, shapes))
        pairs = zip(self.outputs, shapes, strict=True)
        return tuple(TensorSpec(spec.name, spec.dtype, tuple(shape[: len(spec.shape)])) for spec, shape in pairs)

    def _ordered(self, in_order: Sequence[Array], by_name: Mapping[str, Array]) -> Sequence[Array]:
        if len(in_order) == len(self.inputs) and not by_name:
            return in_order
        names = [spec.name for spec in self.inputs]
        rest = names[len(in_order) :]
        if len(in_order) > len(names):
            fault = f"{len(in_order)} inputs were given"
        elif extra := [name for name in by_name if name not in rest]:
            fault = f"input {extra[0]!r} was given twice" if extra[0] in names else f"there is no input {extra[0]!r}"
        elif missing := [name for name in rest if name not in by_name]:
            fault = f"input {missing[0]!r} is missing"
        else:
            return [*in_order, *(by_name[name] for name in rest)]
        raise BadInput(f"{fault}; this engine takes {', '.join(map(repr, names)) or 'none'}")

    def _input(self, framework: Framework, spec: TensorSpec, array: Array) -> View:
        if framework_of(spec.name, array) is not framework:
            raise BadInput(f"inputs {self.inputs[0].name!r} and {spec.name!r} are of different libraries; use one")
        if (gpu := framework.gpu_of(array)) != self.device:
            place = "not on a GPU" if gpu is None else f"on GPU {gpu}"
            raise BadInput(f"input {spec.name!r} is {place}, and the engine is on GPU {self.device}; move it there")
        view = framework.view(array)
        fits = len(view.shape) == len(spec.shape) if self._varies else view.shape == spec.shape
        if view.dtype != spec.dtype or not fits:
            raise BadInput(f"input {spec.name!r} is {_described(view)}, and this engine takes {_described(spec)}")
        if view.dense and view.address % _ALIGNMENT == 0:
            return view
        return framework.view(framework.dense_copy(array))._replace(shape=view.shape)  # the copy may be flat

    def _allocate(self, framework: Framework, spec: TensorSpec, like: Array) -> tuple[Array, View]:
        array = framework.empty(spec.shape, spec.dtype, self.device, like)
        view = framework.view(array)
        if view.dtype != spec.dtype:  # the kernels would write past its end
            raise BadInput(
                f"output {spec.name!r} is {spec.dtype}, and the inputs' library makes {view.dtype} instead. "
                "In JAX, set jax_enable_x64."
            )
        return array, view
