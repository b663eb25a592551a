"""Finds the alignment that compiled code needs of its tensors: a misaligned access breaks the context."""

from __future__ import annotations

import re
from collections.abc import Mapping

_INSTRUCTION = re.compile(r"(?<![\w.$%])(ld|ldu|st|atom|red|multimem|cp|wmma)(\.[\w.:]+)\s([^;]*);")
_NOT_TENSORS = {"shared", "local", "param", "const"}
_BULK_COPY = 16
_MATRIX = 32


def required_alignment(source: str, ptx: str, pointers: Mapping[str, int]) -> int:
    """Give the bytes that every tensor must be aligned to, or 1 if its elements' own size is enough.

    `pointers` has the size of a scalar for each pointer parameter in `source`.
    """
    widest = widest_access(ptx)
    is_natural = widest <= max(pointers.values(), default=1)
    return 1 if is_natural and all(_is_only_indexed(name, source) for name in pointers) else widest


def widest_access(ptx: str) -> int:
    """The PTX shows all accesses, whether they come from TVM, a header or inline assembly."""
    code = re.sub(r"//.*", "", ptx)
    return max((_width(*match.groups()) for match in _INSTRUCTION.finditer(code)), default=1)


def _width(opcode: str, suffixes: str, operands: str) -> int:
    parts = [part.partition("::")[0] for part in suffixes.split(".")]
    if opcode == "cp":
        if "global" not in parts:
            return 1
        size = re.search(r"\],\s*(\d+)", operands)
        return _BULK_COPY if "bulk" in parts or size is None else int(size[1])
    if _NOT_TENSORS.intersection(parts):  # an access that names no space may be to a tensor
        return 1
    if opcode == "wmma":
        return 1 if "mma" in parts else _MATRIX
    size_of = re.search(r"\.(?:bf|[bsuf])(\d+)(?:x(\d))?(?!\w)", suffixes)
    lanes = re.search(r"\.v(\d+)(?!\w)", suffixes)
    scalar = int(size_of[1]) * int(size_of[2] or 1) // 8 if size_of else _BULK_COPY
    return scalar * (int(lanes[1]) if lanes else 1)


def _is_only_indexed(name: str, source: str) -> bool:
    """Say whether the pointer is only ever used as `name[i]`, and so is never cast to a wider type."""
    bodies = re.sub(r'(?m)^extern "C" __global__ .*', "", source)
    uses = re.findall(rf"(&\(*)?\b{re.escape(name)}\b(\[)?", bodies)
    return bool(uses) and all(bracket and not address for address, bracket in uses)
