"""The engine of one part of a PyTorch model: all of compiling, loading, running and refitting that needs a GPU."""

import ctypes
import json
import os
import tempfile
import weakref
from collections.abc import Callable, Collection, Container, Sequence
from concurrent.futures import ThreadPoolExecutor
from ctypes import byref, c_size_t, c_void_p
from pathlib import Path
from typing import Any

import torch

from . import engine_library, gpu, library, tuning
from .engine import Engine, shape_list
from .host_tensors import on_host, write_npy
from .onnx_models import OnnxModel

# Gives the tensors with these names, dense and in host memory.
Fetch = Callable[[Collection[str]], dict[str, torch.Tensor]]


class Recipe:
    """How an engine's weights follow from the tensors of its model."""

    def __init__(self, engine_file: bytes) -> None:
        native = library.library()
        self._handle = c_void_p()
        library.check(native.convtune_recipe_open(engine_file, len(engine_file), byref(self._handle)))
        weakref.finalize(self, native.convtune_recipe_close, self._handle)
        self._weights = json.loads(native.convtune_recipe_weights(self._handle))
        self.weight_bytes: int = sum(weight["bytes"] for weight in self._weights)

    def bare_engine(self) -> bytes:
        address = library.library().convtune_recipe_bare_engine(self._handle, byref(size := c_size_t()))
        return ctypes.string_at(address, size.value)

    def pack(self, changed: Container[str] | None, fetch: Fetch) -> dict[int, torch.Tensor]:
        """The bytes of the weights that are made of these tensors, or of all weights, by their numbers."""
        wanted = {
            number: weight
            for number, weight in enumerate(self._weights)
            if changed is None or any(source["name"] in changed for source in weight["sources"])
        }
        tensors = fetch({source["name"] for weight in wanted.values() for source in weight["sources"]})

        def packed(number: int) -> torch.Tensor:
            sources = wanted[number]["sources"]
            assert all(list(tensors[source["name"]].shape) == source["shape"] for source in sources)
            addresses = (c_void_p * len(sources))(*(tensors[source["name"]].data_ptr() for source in sources))
            result = torch.empty(wanted[number]["bytes"], dtype=torch.uint8, device="cpu")
            library.check(library.library().convtune_recipe_pack(self._handle, number, addresses, result.data_ptr()))
            return result

        with ThreadPoolExecutor(min(16, len(os.sched_getaffinity(0)))) as pool:
            return dict(zip(wanted, pool.map(packed, wanted), strict=True))


class PartEngine(Engine):
    """From an engine file, or from a bare one, which must then be refitted."""

    def __init__(self, engine_file: bytes, device: torch.device) -> None:
        self.recipe, self._torch_device = Recipe(engine_file), device
        super().__init__(engine_file, gpu.index_of(device))
        self._input_list, self._output_list = c_void_p * len(self.inputs), c_void_p * len(self.outputs)

    @staticmethod
    def compiled(
        model: OnnxModel, sample: Sequence[torch.Tensor], flags: Sequence[str], device: torch.device
    ) -> tuple["PartEngine", list[dict[str, Any]]]:
        """With the kernels, as `inspect --json` lists them. Without --db, `flags` get a database that is empty."""
        with tempfile.TemporaryDirectory(prefix="convtune-") as name:
            folder = Path(name)
            command = [
                "compile",
                str(model.write(folder)),
                f"--output={folder / 'part.engine'}",
                "--json",
                *model.range_flags,
            ]
            for place, (port, order) in enumerate(model.input_orders.items()):
                write_npy(folder / f"{place}.npy", on_host(sample[place], order))
                command.append(f"--input={port}={folder / f'{place}.npy'}")
            if not any(flag.startswith("--db=") for flag in flags):
                command.append(f"--db={folder / 'absent.sqlite'}")
            gpu.make_room(device)
            printed = tuning.run(command, gpu.index_of(device), flags)
            return PartEngine((folder / "part.engine").read_bytes(), device), json.loads(printed)["kernels"]

    def _load(self, source: Any, device: int, handle: c_void_p) -> int:  # noqa: ANN401
        return int(engine_library.library().convtune_engine_load_bare(source, len(source), device, byref(handle)))

    def at_shapes(self, shapes: Sequence[Sequence[int]]) -> tuple[object, list[tuple[int, ...]]]:
        """The inputs' shapes as `launch` takes them, and the outputs' shapes."""
        listed = shape_list(shapes)
        return listed, [spec.shape for spec in self._outputs_for(listed)]

    def launch(self, inputs: Sequence[int], outputs: Sequence[int], shapes: object = None) -> None:
        """On the current stream. It takes the tensors' addresses."""
        # PyTorch's allocator keeps each call's workspace apart from those of other streams and graphs.
        workspace = torch.empty(self.workspace_size, dtype=torch.uint8, device=self._torch_device)
        if gpu.is_capturing(self._torch_device):
            self._release.detach()  # the graph will use its weights, and may outlive this object
        lists = self._input_list(*inputs), shapes, self._output_list(*outputs)
        engine_library.check(self._run(self._handle, *lists, workspace.data_ptr(), gpu.stream(self.device)))

    def refit(self, changed: Container[str] | None, fetch: Fetch) -> None:
        """In place, and in the order of the current stream. If a weight cannot be packed, none changes."""
        set_weight = engine_library.library().convtune_engine_set_weight
        for number, packed in self.recipe.pack(changed, fetch).items():
            engine_library.check(
                set_weight(self._handle, number, packed.data_ptr(), packed.nbytes, gpu.stream(self.device))
            )
