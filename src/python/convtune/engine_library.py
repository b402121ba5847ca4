"""convtune_engine.h, declared for ctypes."""

import ctypes
import functools
from ctypes import POINTER, c_char_p, c_int, c_int64, c_size_t, c_void_p
from typing import Any

from . import locations
from .errors import Error, error_for


class RawTensor(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("dtype", c_char_p),
        ("rank", c_int),
        ("shape", POINTER(c_int64)),
        ("bytes", c_size_t),
        ("min_shape", POINTER(c_int64)),
        ("max_shape", POINTER(c_int64)),
    )


# The result, then the arguments.
_FUNCTIONS: dict[str, tuple[Any, ...]] = {
    "last_error": (c_char_p,),
    "load": (c_int, c_char_p, c_int, POINTER(c_void_p)),
    "load_bytes": (c_int, c_char_p, c_size_t, c_int, POINTER(c_void_p)),
    "load_bare": (c_int, c_char_p, c_size_t, c_int, POINTER(c_void_p)),
    "release": (None, c_void_p),
    "device": (c_int, c_void_p),
    "warning": (c_char_p, c_void_p),
    "input_count": (c_int, c_void_p),
    "output_count": (c_int, c_void_p),
    "input": (POINTER(RawTensor), c_void_p, c_int),
    "output": (POINTER(RawTensor), c_void_p, c_int),
    "output_shapes": (c_int, c_void_p, c_void_p, c_void_p),
    "workspace_size": (c_size_t, c_void_p),
    "run": (c_int, *[c_void_p] * 6),
    "replay": (c_int, *[c_void_p] * 6),
    "set_weight": (c_int, c_void_p, c_int, c_void_p, c_size_t, c_void_p),
    "wait": (c_int, c_void_p, c_void_p),
}


@functools.cache
def library() -> ctypes.CDLL:
    try:
        loaded = ctypes.CDLL(locations.engine_library())
    except OSError as error:
        raise Error(f"cannot load libconvtune_engine: {error}. Build it, or set CONVTUNE_ENGINE_LIBRARY.") from error
    for name, (result, *arguments) in _FUNCTIONS.items():
        function = getattr(loaded, f"convtune_engine_{name}")
        function.restype, function.argtypes = result, arguments
    return loaded


def check(status: int) -> None:
    if status != 0:
        raise error_for(status, library().convtune_engine_last_error().decode(errors="replace"))
