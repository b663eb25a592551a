"""Lets TVMScript take `**`, `%` and `//` of floats, and Python's, math's and NumPy's functions of numbers."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from tvm import tirx
from tvm.script.parser.core import doc, evaluator
from tvm.tirx.script import builder

from .patching import wrap
from .weak import FLOATS, Value, plain, type_of

Function = Callable[..., Any]

_MOST_FACTORS = 64  # of a power of an integer. One of a float has at most four, since each rounds.
_SHARED = (
    "exp exp2 log log2 log10 log1p sqrt sin cos tan sinh cosh tanh hypot copysign fmod isnan isinf isfinite"
)
_INVERSES = "sin cos tan tan2 sinh cosh tanh"


def install() -> None:
    wrap(evaluator.ExprEvaluator, "_eval_expr", _call)
    wrap(evaluator, "_eval_op", _operation)


def _is_symbol(value: Any) -> bool:
    return bool(type_of(plain(value)))


def _is_float(value: Value) -> bool:
    return isinstance(value, float) or type_of(value) in FLOATS


def _power(base: Value, exponent: Value) -> Value:
    if isinstance(exponent, int) and 0 < exponent <= (4 if _is_float(base) else _MOST_FACTORS):
        return math.prod([base] * (exponent - 1), start=base)
    if _is_float(base) or _is_float(exponent):
        return tirx.power(_float(base), _float(exponent))
    raise TypeError("a power of an integer needs a fixed exponent from 1 to 64: write 1 << k, or 2.0 ** k")


def _float(value: Value) -> Value:
    return value if _is_float(value) else value * 1.0


def _integer(rounding: Function) -> Function:
    return lambda x: builder.int64(rounding(x)) if _is_float(x) or type_of(x) == "bool" else x


def _wraps(rest: Value, divisor: Value) -> Value:
    """C's remainder has the sign of the dividend, and Python's that of the divisor."""
    return tirx.any(tirx.all(rest < 0, divisor > 0), tirx.all(rest > 0, divisor < 0))


def _remainder(a: Value, b: Value) -> Value:
    rest = tirx.fmod(a, b)
    return tirx.copysign(tirx.Select(_wraps(rest, b), rest + b, rest), b)


def _quotient(a: Value, b: Value) -> Value:
    rest = tirx.fmod(a, b)
    whole = tirx.nearbyint((a - rest) / b)
    return tirx.Select(tirx.all(b >= 0, b <= 0), a / b, tirx.Select(_wraps(rest, b), whole - 1, whole))


def _extremum(pair: Function) -> Function:
    return lambda *values: functools.reduce(pair, values if len(values) > 1 else values[0])


@functools.cache
def _functions() -> dict[Any, Function]:
    table: dict[Any, Function] = {
        **{
            getattr(owner, name, None): getattr(tirx, name)
            for owner in (math, np)
            for name in _SHARED.split()
        },
        **{getattr(math, f"a{name}"): getattr(tirx, f"a{name}") for name in _INVERSES.split()},
        **{getattr(np, f"arc{name}"): getattr(tirx, f"a{name}") for name in _INVERSES.split()},
        **{getattr(np, name): getattr(tirx, name) for name in ("floor", "ceil", "trunc")},
        **{getattr(math, name): _integer(getattr(tirx, name)) for name in ("floor", "ceil", "trunc")},
        **{
            np.dtype(name).type: getattr(builder, name)
            for name in ("float32", "float64", "int32", "int64", "uint8")
        },
        **dict.fromkeys([abs, math.fabs, np.abs], tirx.abs),
        **dict.fromkeys([pow, math.pow, np.power], _power),
        **dict.fromkeys([min, np.minimum], _extremum(builder.min)),
        **dict.fromkeys([max, np.maximum], _extremum(builder.max)),
        math.log: lambda x, base=None: tirx.log(x) if base is None else tirx.log(x) / tirx.log(_float(base)),
        math.erf: tirx.erf,
        np.rint: tirx.nearbyint,
        round: _integer(tirx.nearbyint),
        int: _integer(lambda x: x),
        float: _float,
    }
    return table


def _call(evaluate: Function, self: Any, node: Any) -> Any:
    """The parser has evaluated a call's parts by now, so that this only looks their values up."""
    if not isinstance(node, doc.Call) or node.keywords or not isinstance(node.func, doc.Name):
        return evaluate(self, node)
    function = self.value_table.get(node.func.id, evaluator._get_builtin_or_none(node.func.id))
    is_ours = any(function is known for known in (len, *_functions()))
    if not is_ours and getattr(function, "__module__", None) != "math":
        return evaluate(self, node)
    values = list(map(plain, evaluate(self, doc.List(node.args, doc.Load(), 0, 0, None, None))))
    if function is len and tirx.is_buffer_var(values[0]):
        return values[0].shape[0]
    items = values[0] if function in (min, max) and isinstance(values[0], list | tuple) else values
    if function is len or not any(map(_is_symbol, items)):
        return function(*values)
    if not is_ours:
        raise TypeError(f"a kernel has no math.{function.__name__}: write it with exp, log and their like")
    return _functions()[function](*values)


def _operation(evaluate: Function, op: Any, values: list[Any]) -> Any:
    if isinstance(op, doc.Pow | doc.Mod | doc.FloorDiv) and any(map(_is_symbol, values)):
        a, b = map(plain, values)
        if isinstance(op, doc.Pow):
            return _power(a, b)
        if _is_float(a) or _is_float(b):
            return (_remainder if isinstance(op, doc.Mod) else _quotient)(_float(a), _float(b))
    return evaluate(op, values)
