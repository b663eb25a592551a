"""Says how to write what a formula tried in plain Python. Its indices and elements are only symbols."""

from __future__ import annotations

import re
import traceback
from pathlib import Path

_HINTS = {
    r"Cannot use and / or / not": (
        "in a formula, write te.if_then_else(condition, a, b) for `if`, te.max and te.min for max and min, "
        "and te.all and te.any for `and` and `or`"
    ),
    r"\*\* or pow\(\)": "write x * x, or te.power(x, y) for floats",
    r"multiple types of integer divisions": 'write a // b, or a.astype("float32") / b for a fraction',
    r"te\.ScanOp": "write the recurrence as plain loops in TVMScript, or use topi.cumsum",
    r"only allowed at the top level": "give the reduction a te.compute of its own, and go on in another",
    r"must be real number|loop of ufunc|for abs\(\)|__round__|array element with a sequence": (
        "math, NumPy and Python's own functions need numbers: use te's, such as te.exp and te.abs"
    ),
    r"(?:int|float)\(\) argument": 'convert with .astype("float32") or .astype("int32")',
    r"cannot be interpreted as an integer": "a loop over a symbolic size is a te.sum over a te.reduce_axis",
    r"valid indices|indices must be integers": (
        "a formula can index only te's tensors: make one of a small table with topi.utils.const_vector, "
        "and pass a large one as an argument"
    ),
    r"got `Array\[index \d+: (?:te\.Tensor|ffi\.OpaquePyObject)": (
        "a formula gives one element, so index each tensor in full and with no slice, as in x[i, j]"
    ),
}


def hint_for(error: BaseException) -> str | None:
    files = (Path(frame.f_code.co_filename) for frame, _ in traceback.walk_tb(error.__traceback__))
    if not any(file.match("tvm/te/operation.py") for file in files):
        return None
    return next((hint for pattern, hint in _HINTS.items() if re.search(pattern, str(error))), None)
