"""Makes float16 work on devices without cl_khr_fp16, as PoCL's and NVIDIA's are.

Each operation is done in float32 and rounded, so the type itself is only ever loaded, stored and passed on.
Where a device lacks it, `half` can then name a ushort, which core OpenCL has conversions for.
"""

from __future__ import annotations

import re

import tvm
from tvm import ir, tirx

from ...tir.ir import COMPARISONS, Expr, nodes, operator
from ...util import resources
from ..c_like import math_call, next_after, rewrite_functions

_ARITHMETIC = (tirx.Add, tirx.Sub, tirx.Mul, tirx.Div, tirx.Mod, tirx.Min, tirx.Max)
_OURS = re.compile(r"\w+_to_half|half_to_float|v(load|store)\d+|\(\w+\)(TBH_SELECT)?|as_\w+")
_TVM_DEMAND = re.compile(r'#error "Half precision floating point not supported[^\n]*\n')


def _is_half(value: Expr) -> bool:
    return isinstance(value.ty, ir.PrimType) and str(value.ty) == "float16"


def _wide(value: Expr) -> Expr:
    return tirx.call_pure_extern("float32", "half_to_float", value) if _is_half(value) else value


def _rounded(value: Expr) -> Expr:
    if str(value.ty) == "float64":
        return tirx.call_pure_extern("float16", "double_to_half", value)
    return tirx.call_pure_extern("float16", "float_to_half", tirx.Cast("float32", value))


def _binary(node: Expr) -> Expr:
    if not _is_half(node.a):
        return node
    result = type(node)(_wide(node.a), _wide(node.b))
    return _rounded(result) if _is_half(node) else result


def _cast(node: Expr) -> Expr:
    if _is_half(node):
        return _rounded(_wide(node.value))
    return tirx.Cast(node.ty, _wide(node.value)) if _is_half(node.value) else node


def _call(call: Expr) -> Expr:
    if operator(call) == "isnan" and _is_half(call.args[0]):
        return tirx.isnan(_wide(call.args[0]))
    if not _is_half(call) or (found := math_call(call)) is None:
        return call
    name, arguments = found
    if name == "nextafter":
        return next_after(arguments[0], arguments[1], _wide)
    return _rounded(tirx.call_pure_extern("float32", name, *map(_wide, arguments)))


def _number(number: Expr) -> Expr:
    return _rounded(tirx.FloatImm("float32", number.value)) if _is_half(number) else number


def compute_in_float32(functions: tvm.IRModule) -> tvm.IRModule:
    rules = [
        ((*_ARITHMETIC, *COMPARISONS), _binary),
        (tirx.Cast, _cast),
        (ir.Call, _call),
        (tirx.FloatImm, _number),
    ]
    return rewrite_functions(functions, rules)


def _is_foreign(call: Expr) -> bool:
    if operator(call) in ("call_extern", "call_pure_extern"):
        return not _OURS.fullmatch(call.args[0].value)
    return "texture" in operator(call)


def _needs_device_support(functions: tvm.IRModule) -> bool:
    """Say whether a float16 goes to or comes from a function of the author's choosing, or an image."""
    calls = nodes([func.body for func in functions.functions.values()], ir.Call)
    return any("float16" in str(x.ty) for call in filter(_is_foreign, calls) for x in (call, *call.args))


def support(source: str, functions: tvm.IRModule) -> tuple[str, str]:
    """Give the definitions that must precede each function of `source`, and the source to go with them."""
    if not _TVM_DEMAND.search(source) and "_to_half(" not in source:
        return "", source
    definitions = (resources.folder("templates") / "runtime/drivers/opencl/halves.cl").read_text()
    return definitions, source if _needs_device_support(functions) else _TVM_DEMAND.sub("", source)
