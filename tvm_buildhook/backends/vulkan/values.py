"""Scalar values of a shader, with operators that emit instructions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from ...libm.numbers import BOOL, F16, F32, U32, Number, Scalar, subroutine
from .builder import Builder
from .spirv import Glsl, Op, StorageClass

Operand: TypeAlias = "Value | float"


@dataclass(frozen=True, eq=False)
class Value(Number):
    builder: Builder
    id: int
    type: Scalar

    divides_exactly = False

    def like(self, other: Operand) -> Value:
        return other if isinstance(other, Value) else constant(self.builder, self.type, other)

    def _emit(self, op: Op, result: Scalar, *operands: int) -> Value:
        return Value(self.builder, self.builder.pure(op, self.builder.scalar_type(result), *operands), result)

    def apply(self, op: Op, *others: Operand, result: Scalar | None = None) -> Value:
        self.builder.need_arithmetic(self.type)
        return self._emit(op, result or self.type, self.id, *(self.like(other).id for other in others))

    def glsl(self, op: Glsl | int, *others: Operand) -> Value:
        self.builder.need_arithmetic(self.type)
        operands = (self.like(other).id for other in others)
        return self._emit(Op.ExtInst, self.type, self.builder.glsl, op, self.id, *operands)

    def _arithmetic(self, other: Operand, floating: Op, signed: Op, unsigned: Op | None = None) -> Value:
        if self.type == BOOL:
            wide = self.to(U32)._arithmetic(self.like(other).to(U32), floating, signed, unsigned)
            return (wide & 1).to(BOOL)
        return self.apply(self._pick(floating, signed, unsigned or signed), other)

    def _compare(self, other: Operand, floating: Op, signed: Op, unsigned: Op) -> Value:
        if self.type == BOOL:
            return self.to(U32).apply(unsigned, self.like(other).to(U32), result=BOOL)
        return self.apply(self._pick(floating, signed, unsigned), other, result=BOOL)

    def _pick(self, floating: Op, signed: Op, unsigned: Op) -> Op:
        return {"float": floating, "int": signed, "uint": unsigned}[self.type.kind]

    def __add__(self, other: Operand) -> Value:
        return self._arithmetic(other, Op.FAdd, Op.IAdd)

    def __sub__(self, other: Operand) -> Value:
        return self._arithmetic(other, Op.FSub, Op.ISub)

    def __mul__(self, other: Operand) -> Value:
        return self._arithmetic(other, Op.FMul, Op.IMul)

    def __truediv__(self, other: Operand) -> Value:
        return self._arithmetic(other, Op.FDiv, Op.SDiv, Op.UDiv)

    def __mod__(self, other: Operand) -> Value:
        # Vulkan leaves OpSRem and OpSMod undefined for negative operands.
        return self.apply(Op.UMod, other) if self.type.kind == "uint" else self - self / other * other

    def __neg__(self) -> Value:
        return self.apply(Op.FNegate if self.type.is_float else Op.SNegate)

    def __abs__(self) -> Value:
        return self.glsl(Glsl.FAbs) if self.type.is_float else (self < 0).select(-self, self)

    def __and__(self, other: Operand) -> Value:
        return self.apply(Op.LogicalAnd if self.type == BOOL else Op.BitwiseAnd, other)

    def __or__(self, other: Operand) -> Value:
        return self.apply(Op.LogicalOr if self.type == BOOL else Op.BitwiseOr, other)

    def __xor__(self, other: Operand) -> Value:
        return self.apply(Op.LogicalNotEqual if self.type == BOOL else Op.BitwiseXor, other)

    def __invert__(self) -> Value:
        return self.apply(Op.LogicalNot if self.type == BOOL else Op.Not)

    def _count(self, count: Operand) -> Value:
        return count.to(U32) if isinstance(count, Value) else constant(self.builder, U32, count)

    def __lshift__(self, count: Operand) -> Value:
        return self.apply(Op.ShiftLeftLogical, self._count(count))

    def __rshift__(self, count: Operand) -> Value:
        op = Op.ShiftRightArithmetic if self.type.kind == "int" else Op.ShiftRightLogical
        return self.apply(op, self._count(count))

    def __lt__(self, other: Operand) -> Value:
        return self._compare(other, Op.FOrdLessThan, Op.SLessThan, Op.ULessThan)

    def __le__(self, other: Operand) -> Value:
        return self._compare(other, Op.FOrdLessThanEqual, Op.SLessThanEqual, Op.ULessThanEqual)

    def eq(self, other: Operand) -> Value:
        return self._compare(other, Op.FOrdEqual, Op.IEqual, Op.IEqual)

    def ne(self, other: Operand) -> Value:
        return self._compare(other, Op.FUnordNotEqual, Op.INotEqual, Op.INotEqual)

    def select(self, then: Operand, otherwise: Operand) -> Value:
        typed = then if isinstance(then, Value) else otherwise
        assert isinstance(typed, Value)
        self.builder.need_arithmetic(typed.type)
        return self._emit(Op.Select, typed.type, self.id, typed.like(then).id, typed.like(otherwise).id)

    def fma(self, factor: Operand, addend: Operand) -> Value:
        return self.glsl(Glsl.Fma, factor, addend)

    def root(self) -> Value:
        return self.glsl(Glsl.Sqrt)

    def call(self, body: Callable[..., Value], others: Sequence[Value]) -> Value:
        """The function is emitted once for each set of types, and its roundings happen just as written."""
        builder, scalars = self.builder, tuple(argument.type for argument in (self, *others))
        types = [builder.scalar_type(scalar) for scalar in scalars]

        def define() -> int:
            with builder.function(types[0], types) as (function, parameters):
                result = body(*(Value(builder, *pair) for pair in zip(parameters, scalars, strict=True)))
                builder.statement(Op.ReturnValue, result.id)
            builder.name(function, f"{body.__name__.lstrip('_')}_{self.type}")
            return function

        function = builder.once((body, scalars), define)
        return self._emit(Op.FunctionCall, self.type, function, self.id, *(other.id for other in others))

    def bitcast(self, scalar: Scalar) -> Value:
        if scalar.is_float == self.type.is_float:
            return Value(self.builder, self.id, scalar)
        self.builder.need_arithmetic(scalar)
        return self.apply(Op.Bitcast, result=scalar)

    def to(self, scalar: Scalar) -> Value:
        """Convert. Narrow types pass through 32 bits, which a device can do with no narrow arithmetic."""
        source = self.type
        if scalar == source:
            return self
        if source == BOOL:
            wide = Scalar(scalar.kind, max(scalar.bits, 32))
            return self.select(constant(self.builder, wide, 1), 0)._resize(scalar)
        wide_self = self._resize(Scalar(source.kind, max(source.bits, 32)))
        if scalar == BOOL:
            return wide_self.ne(0)
        if scalar == F16:
            exact = _round_to_half(wide_self if source.is_float else wide_self.to(F32))
            return exact._resize(F32)._resize(F16)
        if scalar.is_float == source.is_float:
            return (self if scalar.bits == source.bits else wide_self)._resize(scalar)
        if scalar.is_float:
            return wide_self._emit(
                Op.ConvertSToF if source.kind == "int" else Op.ConvertUToF, scalar, wide_self.id
            )
        op = Op.ConvertFToU if scalar.kind == "uint" and scalar.bits >= 32 else Op.ConvertFToS
        return wide_self._emit(op, Scalar(scalar.kind, max(scalar.bits, 32)), wide_self.id)._resize(scalar)

    def _resize(self, scalar: Scalar) -> Value:
        if scalar.bits == self.type.bits:
            return Value(self.builder, self.id, scalar)
        if self.type.kind == "int" and scalar.bits == 64:
            # Lavapipe 22.3 compares a constant with the result of OpSConvert as if that had no sign.
            low, high = (word.to(U32)._resize(scalar) for word in (self, self >> 31))
            return low | (high << 32)
        return self._emit(self._pick(Op.FConvert, Op.SConvert, Op.UConvert), scalar, self.id)


def constant(builder: Builder, scalar: Scalar, number: float) -> Value:
    return Value(builder, builder.constant(scalar, number), scalar)


class Variable:
    """A value that branches and loops can change. Drivers turn it back into registers."""

    def __init__(self, builder: Builder, scalar: Scalar) -> None:
        builder.need_arithmetic(scalar)
        self._builder, self._scalar = builder, scalar
        self._pointer = builder.variable(StorageClass.Function, builder.scalar_type(scalar))

    @classmethod
    def holding(cls, value: Value) -> Variable:
        variable = cls(value.builder, value.type)
        variable.set(value)
        return variable

    def get(self) -> Value:
        loaded = self._builder.effect(Op.Load, self._builder.scalar_type(self._scalar), self._pointer)
        return Value(self._builder, loaded, self._scalar)

    def set(self, value: Value) -> None:
        self._builder.statement(Op.Store, self._pointer, value.id)


@subroutine
def _round_to_half(x: Value) -> Value:
    """Round to the nearest float16, since Vulkan lets a conversion round toward zero instead."""
    size, sign = abs(x), x.bits & 1 << (x.type.bits - 1)
    binade = (size.clamp(2.0**-14, 2.0**16).bits & -(1 << x.type.fraction_bits)).bitcast(x.type)
    # The last place of this number is the last place of the float16.
    shift = binade * 2.0 ** (x.type.fraction_bits - F16.fraction_bits)
    rounded = size + shift - shift
    return ((rounded >= 2.0**16).select(float("inf"), rounded).bits | sign).bitcast(x.type)
