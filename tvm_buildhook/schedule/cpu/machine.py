"""What the schedule knows of a processor. A backend says it, from the target alone."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Dot:
    """An instruction that multiplies the narrow numbers in each 32-bit word, and adds up the products."""

    intrinsic: str  # LLVM's, without "llvm."
    left: str  # the factors' dtypes
    right: str

    @property
    def takes_sums(self) -> bool:
        """As its first operand, to add to."""
        return "pmadd" not in self.intrinsic

    @property
    def is_exact(self) -> bool:
        """Those for bfloat16 take subnormals for zero."""
        return self.left != "bfloat16"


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
