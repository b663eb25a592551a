"""Sets up a library that was built with runtime = "tvm", which only tvm-ffi's loader can do."""

from __future__ import annotations

import ctypes
import os
import sys
from typing import Any


def _load(library: Any, path: str) -> Any:
    if sys.platform == "win32" and not path.isascii():
        # tvm-ffi widens a path byte by byte. Given a bare name, Windows hands it the first DLL of that name
        # that is loaded, which may be another package's.
        path = os.path.basename(path)  # noqa: PTH119
        find_loaded = ctypes.WinDLL("kernel32").GetModuleHandleW
        find_loaded.restype = ctypes.c_void_p
        if not path.isascii() or find_loaded(path) != library.file._handle:
            raise ImportError('with runtime = "tvm", install this package under a path of ASCII letters')
    module = __import__("tvm_ffi").load_module(path)
    library.request("require_runtime")
    return module


def open_for_tvm(library: Any, path: str) -> Any:
    """Give tvm-ffi's module. Python's TVM is imported only if the process has no runtime of TVM's."""
    needs = "TVM's runtime"
    try:
        return _load(library, path)
    except ModuleNotFoundError:
        pass
    except RuntimeError as error:
        if kind := str(error).partition("ffi.Module.load_from_bytes.")[2]:
            needs = f"a TVM runtime that registers ffi.Module.load_from_bytes.{kind}"
        elif needs not in str(error):
            raise
    if "tvm" in sys.modules:
        raise ImportError(f'they were built with runtime = "tvm" and need {needs}, which this one is not')
    try:
        __import__("tvm")
    except ImportError as error:
        raise ImportError(f'they were built with runtime = "tvm" and need {needs} ({error})') from None
    return open_for_tvm(library, path)
