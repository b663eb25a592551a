"""Notices a formula that lets Python decide whether an index or an element equals something.

TVM answers by identity, so that lists and dicts can find a variable. `a if i == 0 else b` is therefore `b`
for every element. It is no error, since both branches may give the same value.
"""

from __future__ import annotations

import linecache
import numbers
import re
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from types import FrameType
from typing import Any

from tvm import ir, te, tirx
from tvm.tirx.expr import EqualOp, NotEqualOp

from ..tir.ir import nodes, operator, uses
from ..util.files import relative_name
from .tracking import Tracker

_WRITTEN_OUT = re.compile(r"[=!]=|\bin [(\[]\d")  # a call such as `axes.index(i)` compares too


def _varies(operands: list[Any], caller: FrameType) -> bool:
    """Say whether they differ between the elements of a formula that is being written."""
    if not all(isinstance(operand, numbers.Real | ir.Expr | tirx.IterVar) for operand in operands):
        return False
    frames = (frame for frame, _ in traceback.walk_stack(caller) if frame.f_code is te.compute.__code__)
    indices = [axis.var for frame in frames for axis in frame.f_locals.get("dim_var", ())]
    return any(
        isinstance(operand, tirx.IterVar)
        or uses(operand, *indices)
        or "tensor_load" in map(operator, nodes(operand, ir.Call))
        for operand in operands
    )


class Comparisons:
    """Watches from its making on."""

    def __init__(self, tracker: Tracker) -> None:
        self._tracker = tracker
        self._has_matched: dict[tuple[str, int], bool] = {}  # a line that did was looking for a variable
        for kind in (EqualOp, NotEqualOp):
            kind.__bool__ = self._spy(kind.__bool__)

    def _spy(self, decide: Callable[[Any], bool]) -> Callable[[Any], bool]:
        def spy(comparison: Any) -> bool:
            caller = sys._getframe(1)
            place = caller.f_code.co_filename, caller.f_lineno
            if not self._tracker.is_installed(place[0]) and _varies([comparison.a, comparison.b], caller):
                self._has_matched[place] = self._has_matched.get(place) or comparison.a.same_as(comparison.b)
            return decide(comparison)

        return spy

    def warnings(self) -> tuple[str, ...]:
        return tuple(
            f"warning: {relative_name(Path(file), self._tracker.root)}:{line}: Python takes these for "
            "unequal in every element, so a branch is lost: write te.if_then_else(condition, a, b)"
            for (file, line), has_matched in self._has_matched.items()
            if not has_matched and _WRITTEN_OUT.search(linecache.getline(file, line))
        )
