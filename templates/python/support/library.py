"""Opens a module's library, and keeps the tables of its binding."""

from __future__ import annotations

import _thread
import atexit
import builtins
import ctypes
import functools
import os
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .runtime import Runtime, State, TvmRuntime
from .tensors import Tensor

# How the binding reads the objects of a type. interfaces/python/values.c has the same order.
NONE, BOOL, INT, FLOAT, NUMPY, OWN, TVM_FFI, TORCH, CAPSULE, TEXT, RAW = range(11)
_SECONDS_TO_WAIT_AT_EXIT = 5


def _open(path: str) -> ctypes.PyDLL:
    """The library is never unloaded."""
    try:
        return ctypes.PyDLL(path)
    except (OSError, UnicodeError) as error:  # the second, if the message quotes a path that is not UTF-8
        if "tvm_ffi" in sys.modules:
            raise
        try:
            __import__("tvm_ffi")  # an author's own C may call it
        except ImportError:
            raise error from None
    return ctypes.PyDLL(path)


class Library:
    # The binding's functions. interfaces/python/binding.c says what each does.
    bind_entry: Callable[[str, Any], tuple[Callable[..., Any], Callable[..., Any]]]
    request: Callable[..., Any]

    def __init__(
        self,
        module: str,
        module_file: str,
        name: str,
        is_embedded: bool,
        targets: Sequence[str],
        constants: Sequence[str],
        device_kinds: Mapping[str, tuple[int, bool, bool]],
    ) -> None:
        path = os.path.join(os.path.dirname(os.path.abspath(module_file)), name)  # noqa: PTH100, PTH118, PTH120
        self.module, self.is_embedded = module, is_embedded
        self.tensor = functools.partial(Tensor, self)  # by which the binding wraps a handle
        self.entries: dict[str, Any] = {}
        self.pytorch: Any = None  # its framework, once a tensor of PyTorch's has come
        self.operators: Any = None  # PyTorch's, once they are registered
        self._known: dict[Any, bool] = {}  # whether the binding reads a type, or a dtype of NumPy's
        self.registering = _thread.RLock()  # held while any of those three changes
        self.device_types = {name: number for name, (number, _, _) in device_kinds.items()}  # built or not
        self.with_streams = [number for number, has_streams, _ in device_kinds.values() if has_streams]
        self.carried = [name for name, (_, _, is_carried) in device_kinds.items() if is_carried]
        try:
            self.file = _open(path)
            self._bind()
            if not is_embedded:
                from .tvm_runtime import open_for_tvm

                self._tvm_module = open_for_tvm(self, path)
        except (OSError, UnicodeError, RuntimeError, ImportError) as error:
            raise ImportError(f"cannot load the kernels in {path}: {error}", path=path) from None
        self.runtime = Runtime(self, targets, constants) if is_embedded else TvmRuntime(self)
        atexit.register(self._finish_calls, module_file)

    def _bind(self) -> None:
        bind = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_size_t)
        try:
            functions = bind(("tvm_buildhook_bind", self.file))(
                ctypes.pythonapi._handle, self, object.__basicsize__
            )
        except (AttributeError, ValueError):
            raise ImportError("they need CPython 3.10 or later, and the files of one build") from None
        self.bind_entry, self._add_type, self._add_dtype, self.request = functions[:4]
        self.describe, self.export, self._keep_gil = functions[4:]
        plain = {type(None): NONE, float: FLOAT, int: INT, bool: BOOL, Tensor: OWN, str: TEXT, tuple: RAW}
        for kind, form in (*plain.items(), (State, OWN)):
            self.reads_type(kind, form)

    def _learn(self, key: Any, add: Callable[..., bool], *row: Any) -> bool:
        if key not in self._known:
            with self.registering:
                self._known[key] = self._known.get(key) or add(*row)
        return self._known[key]

    def reads_type(self, kind: type, form: int, framework: Any = None, functions: Any = None) -> bool:
        """Teach the binding a type, and say whether it can read it. `functions` is the type's C table."""
        return self._learn(kind, self._add_type, kind, form, framework, functions)

    def reads_dtype(self, dtype: Any) -> bool:
        """The same, for a dtype of NumPy's."""
        return self._learn((dtype.type,), self._add_dtype, dtype, dtype.name)

    def error_type(self, kind: str) -> type[BaseException]:
        found = getattr(builtins, kind, None)
        return found if isinstance(found, type) and issubclass(found, BaseException) else RuntimeError

    @functools.cached_property
    def manifest(self) -> Any:
        import json

        return json.loads(self.request("manifest"))

    @functools.cached_property
    def kernels(self) -> dict[str, Any]:
        """Give what the manifest says of each entry."""
        return {kernel["name"]: kernel for kernel in self.manifest["kernels"]}

    def _finish_calls(self, module_file: str) -> None:
        """A driver that is shut down at exit can crash a daemon thread that is still in it.

        So later calls keep the GIL, and those under way are waited for.
        """
        self._keep_gil()
        deadline, own = time.monotonic() + _SECONDS_TO_WAIT_AT_EXIT, sys._getframe()
        files = (module_file, os.path.dirname(__file__))  # noqa: PTH120
        calls = [
            (f, f.f_lasti)
            for f in sys._current_frames().values()
            if f.f_code.co_filename.startswith(files) and f is not own
        ]
        while any(frame.f_lasti == place for frame, place in calls) and time.monotonic() < deadline:
            time.sleep(0.001)
