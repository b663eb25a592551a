"""What it takes to change TVM for the authors of kernels, and not for TVM's own libraries or for us."""

from __future__ import annotations

import functools
import sys
from pathlib import Path
from types import FrameType
from typing import Any

import tvm
import tvm_ffi

_TVM, _FFI = (Path(str(package.__file__)).parent for package in (tvm, tvm_ffi))
_HERE = Path(__file__).parent
_OURS = _HERE.parent
_PARSER = str(_TVM / "script/parser/core/parser.py")
# These only pass their callers' operands on.
_OPERATORS = (
    *(_TVM / name for name in ("ir", "runtime", "script", "tirx/script", "tirx/op.py", "tirx/expr.py")),
    *(_TVM / name for name in ("te/tensor.py", "te/operation.py")),
    *(_TVM / name for name in ("topi/broadcast.py", "topi/_te_tensor_overload.py")),
    *(_HERE / f"{name}.py" for name in ("patching", "promotion", "weak", "script_locals")),
    *(_HERE / f"{name}.py" for name in ("comparisons", "branches", "script_calls", "script_statements")),
)


@functools.cache
def is_library(file: str) -> bool:
    """Whether the file is TVM's or ours. Those were written for TVM's own rules."""
    return any(Path(file).is_relative_to(folder) for folder in (_TVM, _FFI, _OURS))


@functools.cache
def _is_operator(file: str) -> bool:
    return file == "<ast>" or any(Path(file).is_relative_to(path) for path in _OPERATORS)


def author_of(frame: FrameType | None) -> tuple[str, int] | None:
    """Give the file and line for which `frame` builds an expression, unless those are a library's."""
    while frame:
        file = frame.f_code.co_filename
        if file == _PARSER and hasattr(parser := frame.f_locals.get("self"), "diag"):
            source, node = parser.diag.source, frame.f_locals.get("node")  # type: ignore[union-attr]
            line = source.start_line - 1 + getattr(node, "lineno", 1)
            return None if is_library(source.source_name) else (source.source_name, line)
        if not _is_operator(file):
            return None if is_library(file) else (file, frame.f_lineno)
        frame = frame.f_back
    return None


def is_called_by_author() -> bool:
    """Whether the expression that is being built stands in an author's code: in Python, or in TVMScript."""
    return author_of(sys._getframe(1)) is not None


def wrap(owner: Any, names: str, wrapper: Any, **options: Any) -> None:
    """Put `wrapper` round functions of a module or a class. It gets the function as its first argument."""
    for name in names.split():
        setattr(owner, name, _wrapped(getattr(owner, name), wrapper, options))


def wrap_everywhere(function: Any, wrapper: Any) -> None:
    """Like `wrap`, for a function that several of TVM's modules have imported."""
    wrapped = _wrapped(function, wrapper, {})
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] == "tvm":
            vars(module).update({key: wrapped for key, value in vars(module).items() if value is function})


def _wrapped(function: Any, wrapper: Any, options: dict[str, Any]) -> Any:
    @functools.wraps(function)
    def wrapped(*arguments: Any, **keywords: Any) -> Any:
        return wrapper(function, *arguments, **keywords, **options)

    return wrapped
