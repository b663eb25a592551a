"""The types that a shader computes with."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal


class Unsupported(Exception):
    """A construct that a shader cannot hold. The message is a noun phrase that names it."""


@dataclass(frozen=True)
class Scalar:
    kind: Literal["bool", "int", "uint", "float"]
    bits: int

    def __str__(self) -> str:
        return "bool" if self.kind == "bool" else f"{self.kind}{self.bits}"

    @property
    def is_float(self) -> bool:
        return self.kind == "float"

    @property
    def unsigned(self) -> Scalar:
        """The unsigned integer of the same width."""
        return Scalar("uint", self.bits)

    @property
    def fraction_bits(self) -> int:
        return {16: 10, 32: 23, 64: 52}[self.bits]

    @property
    def bias(self) -> int:
        """Of a float's exponent. It is also the largest exponent."""
        return (1 << (self.bits - self.fraction_bits - 2)) - 1


BOOL = Scalar("bool", 8)  # a byte in memory
I32 = Scalar("int", 32)
U8 = Scalar("uint", 8)
U32 = Scalar("uint", 32)
F16 = Scalar("float", 16)
F32 = Scalar("float", 32)
F64 = Scalar("float", 64)

_INTEGERS = (Scalar(kind, bits) for kind in (I32.kind, U32.kind) for bits in (8, 16, 32, 64))
_BY_NAME = {str(scalar): scalar for scalar in (BOOL, F16, F32, F64, *_INTEGERS)}


def parse_dtype(dtype: object) -> tuple[Scalar, int]:
    """Split one of TVM's types, such as `float32x4`, into its element and its lanes."""
    element, _, lanes = str(dtype).partition("x")
    if element not in _BY_NAME or not (lanes or "1").isdigit():
        raise Unsupported(f"the type {dtype}")
    return _BY_NAME[element], int(lanes or 1)
