"""What a generated module needs beside its library. The library's own binding makes the usual calls.

Everything that the first call does not need is imported when it is used, to keep the start quick.
"""

from typing import TYPE_CHECKING

from .entries import REQUIRED, Entry, is_tracing
from .library import Library

if TYPE_CHECKING:
    from .runtime import Runtime, State, TvmRuntime
    from .tensors import Tensor

__all__ = ["REQUIRED", "Entry", "Library", "Runtime", "State", "Tensor", "TvmRuntime", "is_tracing"]
