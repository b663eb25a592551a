"""C's math library, for float32 and float64 shaders.

GLSL.std.450 will not do. It has no transcendental function for float64, and no erf. For float32 it allows
an error of 2^-11 in sin and 4096 units in atan, and leaves pow(-2, 3), log(0) and tanh(100) to the driver.
These functions ask a device only for arithmetic, square roots and rounding.
"""

from __future__ import annotations

from collections.abc import Callable

from ..spirv import Glsl
from ..values import Value
from . import exponential, floats, special, trigonometric

FUNCTIONS: dict[str, Callable[..., Value]] = {
    "acos": trigonometric.acos,
    "acosh": special.acosh,
    "asin": trigonometric.asin,
    "asinh": special.asinh,
    "atan": trigonometric.atan,
    "atan2": trigonometric.atan2,
    "atanh": special.atanh,
    "ceil": floats.ceil,
    "copysign": floats.copysign,
    "cos": trigonometric.cos,
    "cosh": special.cosh,
    "erf": special.erf,
    "exp": exponential.exp,
    "exp10": exponential.exp10,
    "exp2": exponential.exp2,
    "expm1": exponential.expm1,
    "fabs": abs,
    "floor": floats.floor,
    "fma": lambda x, y, z: x.glsl(Glsl.Fma, y, z),
    "fmod": floats.fmod,
    "hypot": floats.hypot,
    "isfinite": floats.isfinite,
    "isinf": floats.isinf,
    "isnan": floats.isnan,
    "ldexp": floats.ldexp,
    "log": exponential.log,
    "log10": exponential.log10,
    "log1p": exponential.log1p,
    "log2": exponential.log2,
    "nearbyint": floats.nearbyint,
    "nextafter": floats.nextafter,
    "pow": exponential.power,
    "sin": trigonometric.sin,
    "sinh": special.sinh,
    "sqrt": floats.sqrt,
    "tan": trigonometric.tan,
    "tanh": special.tanh,
    "trunc": floats.trunc,
}
