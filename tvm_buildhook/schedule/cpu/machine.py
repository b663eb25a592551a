"""What the schedule knows of a processor. A backend says it, from the target alone."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Dot:
    """An instruction that multiplies the narrow integers in each 32-bit word, and adds up the products."""

    intrinsic: str  # LLVM's
    left: str  # the factors' dtypes
    right: str
    takes_sums: bool = True  # as its first operand, to add to


@dataclass(frozen=True)
class Machine:
    vector_bytes: int
    tile: tuple[int, int]
    """Rows and vectors of a matmul's accumulator: it and its operands must fit in the registers."""
    is_dsp: bool = False
    """Vectors hold only integers of up to 32 bits, and one thread runs the kernel."""
    dots: tuple[Dot, ...] = ()
    """The quickest first."""

    @property
    def index(self) -> str:
        return "int32" if self.is_dsp else "int64"
