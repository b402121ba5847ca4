"""convtune.h, declared for ctypes."""

import ctypes
import functools
from ctypes import POINTER, c_char_p, c_double, c_int, c_longlong, c_size_t, c_void_p
from typing import Any

from . import locations
from .errors import Error, error_for


class RawChoice(ctypes.Structure):
    _fields_ = (
        ("params", c_char_p),
        ("origin", c_char_p),
        ("guess", c_int),
        ("plain", c_int),
        ("latency_ms", c_double),
        ("trial", c_longlong),
    )


RawChooser = ctypes.CFUNCTYPE(c_int, c_void_p, c_char_p, POINTER(POINTER(RawChoice)), c_int)

# The result, then the arguments.
_FUNCTIONS: dict[str, tuple[Any, ...]] = {
    "last_error": (c_char_p,),
    "open": (c_int, c_char_p, POINTER(c_void_p)),
    "close": (None, c_void_p),
    "select_with": (c_int, c_void_p, c_char_p, c_int, RawChooser, c_void_p, POINTER(c_void_p)),
    "select_auxiliary": (c_int, c_char_p, c_char_p, c_int, POINTER(c_void_p)),
    "release": (None, c_void_p),
    "kernel_choice": (POINTER(RawChoice), c_void_p),
    "kernel_problem": (c_char_p, c_void_p),
    "workspace_size": (c_size_t, c_void_p),
    "launch": (c_int, *[c_void_p] * 8),
    "record_comparison": (c_int, c_char_p, c_longlong, c_char_p, c_double, c_double),
    "find_comparison": (c_int, c_void_p, c_longlong, c_char_p, POINTER(c_double), POINTER(c_double)),
    "recipe_open": (c_int, c_char_p, c_size_t, POINTER(c_void_p)),
    "recipe_close": (None, c_void_p),
    "recipe_weights": (c_char_p, c_void_p),
    "recipe_pack": (c_int, c_void_p, c_int, c_void_p, c_void_p),
    "recipe_bare_engine": (c_void_p, c_void_p, POINTER(c_size_t)),
}


@functools.cache
def library() -> ctypes.CDLL:
    try:
        loaded = ctypes.CDLL(locations.library())
    except OSError as error:
        raise Error(f"cannot load libconvtune: {error}. Build it, or set CONVTUNE_LIBRARY.") from error
    for name, (result, *arguments) in _FUNCTIONS.items():
        function = getattr(loaded, f"convtune_{name}")
        function.restype, function.argtypes = result, arguments
    return loaded


def check(status: int) -> None:
    if status != 0:
        raise error_for(status, library().convtune_last_error().decode(errors="replace"))
