"""Complex tensors, each as its real and its imaginary part, and the Fourier transforms that make them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tvm import tirx

from ...util.errors import BuildError
from .. import extents
from ..extents import Extent
from ..operators.elementwise import exp, sqrt
from ..operators.layout import along, concat, expanded, flipped, full, part_of, row_of, unsqueeze
from ..operators.signals import fourier_transform
from ..tensors import Tensor, apply, broadcast_shape, scalar
from .elementwise import hypot
from .numbers import operand
from .table import OPERATORS, operator
from .windows import convolution

PARTS = {"complex64": "float32", "complex128": "float64"}
# These take each part by itself, since they only move or add elements.
_LINEAR = """alias clone detach lift_fresh_copy _to_copy copy view.default _unsafe_view permute unsqueeze
squeeze expand select slice split_with_sizes flip roll repeat diagonal unfold as_strided cat slice_scatter
select_scatter neg sum mean cumsum tril triu reflection_pad1d prims.broadcast_in_dim
prims.convert_element_type prims.view_of"""


@dataclass(frozen=True)
class Complex:
    real: Any  # a tensor or a number
    imag: Any


def from_pairs(x: Tensor) -> Complex:
    return Complex(row_of(x, x.rank - 1, 0), row_of(x, x.rank - 1, 1))


def as_pairs(x: Complex) -> Tensor:
    return concat(unsqueeze(x.real, [-1]), unsqueeze(x.imag, [-1]), axis=-1)


def _parts(x: Any, kind: str) -> Complex:
    if isinstance(x, Complex):
        return Complex(operand(x.real, kind), operand(x.imag, kind))
    return Complex(real := operand(x, kind), full(real.shape, 0, kind))


def _part(x: Any, name: str) -> Any:
    """Give one part of an argument."""
    if isinstance(x, list):
        return [_part(item, name) for item in x]
    if isinstance(x, Tensor) and name == "imag":
        return full(x.shape, 0, x.dtype)
    return getattr(x, name) if isinstance(x, Complex) else x


def _linear(function: Callable[..., Any], count: int | None = None) -> Callable[..., Any]:
    """The arguments after the first `count` are indices."""

    @functools.wraps(function)
    def on_each_part(*given: Any, **options: Any) -> Any:
        data = list(given[:count])
        real, imag = (
            function(*_part(data, name), *given[len(data) :], **options) for name in ("real", "imag")
        )
        return list(map(Complex, real, imag)) if isinstance(real, list) else Complex(real, imag)

    return on_each_part


def _product(multiply: Callable[..., Tensor], a: Any, b: Any, *, dtype: str) -> Complex:
    if not isinstance(b, Complex):
        return Complex(*(multiply(operand(part, dtype), operand(b, dtype)) for part in (a.real, a.imag)))
    a, b = _parts(a, dtype), _parts(b, dtype)
    return Complex(
        multiply(a.real, b.real) - multiply(a.imag, b.imag),
        multiply(a.real, b.imag) + multiply(a.imag, b.real),
    )


def _sum(sign: int, a: Any, b: Any, *, alpha: Any, dtype: str) -> Complex:
    a, b = _parts(a, dtype), _parts(b, dtype)
    b = b if alpha == 1 else _product(Tensor.__mul__, b, alpha, dtype=dtype)
    return Complex(a.real + b.real * sign, a.imag + b.imag * sign)


def _quotient(a: Any, b: Any, *, dtype: str) -> Complex:
    """The divisor is scaled first, so that its square cannot overflow."""
    a, b = _parts(a, dtype), _parts(b, dtype)
    size = hypot(b.real, b.imag)
    turned = _product(Tensor.__mul__, a, Complex(b.real / size, -b.imag / size), dtype=dtype)
    return Complex(turned.real / size, turned.imag / size)


def _power(x: Complex, exponent: Any, *, dtype: str) -> Complex:
    if exponent not in (1, 2, 3):
        raise BuildError("a complex number can be raised only to the power 1, 2 or 3: multiply it out")
    return functools.reduce(functools.partial(_product, Tensor.__mul__, dtype=dtype), [x] * int(exponent))


def _convolution(x: Complex, w: Complex, bias: Complex | None, *options: Any, dtype: str) -> Complex:
    result = _product(lambda x, w: convolution(x, w, None, *options), x, w, dtype=dtype)
    if bias is None:
        return result
    aligned = Complex(*(along(part, 1, x.real.rank) for part in (bias.real, bias.imag)))
    return _sum(1, result, aligned, alpha=1, dtype=dtype)


def _complex(real: Tensor, imag: Tensor) -> Complex:
    shape = broadcast_shape(real.shape, imag.shape)
    return Complex(expanded(real, shape), expanded(imag, shape))


def _polar(length: Tensor, angle: Tensor) -> Complex:
    return Complex(length * apply(tirx.cos, angle), length * apply(tirx.sin, angle))


def _normalized(x: Tensor, lengths: Sequence[Extent], normalization: int) -> Tensor:
    count = scalar(extents.count(lengths), x.dtype)
    return x / (sqrt(count) if normalization == 1 else count) if normalization else x


def _transformed(pairs: Tensor, dims: Sequence[int], onesided: bool = False) -> Tensor:
    for at, dim in enumerate(reversed(dims)):
        pairs = fourier_transform(pairs, None, dim, onesided=onesided and not at, opset=20)
    return pairs


def _conjugate(x: Complex) -> Complex:
    return Complex(x.real, -x.imag)


def _real_to_complex(x: Tensor, dims: Sequence[int], normalization: int, onesided: bool) -> Complex:
    pairs = _transformed(unsqueeze(x, [-1]), dims, onesided)
    return from_pairs(_normalized(pairs, [x.shape[dim] for dim in dims], normalization))


def _complex_to_complex(x: Complex, dims: Sequence[int], normalization: int, forward: bool) -> Complex:
    if not forward:
        return _conjugate(_complex_to_complex(_conjugate(x), dims, normalization, True))
    return from_pairs(
        _normalized(_transformed(as_pairs(x), dims), [x.real.shape[dim] for dim in dims], normalization)
    )


def _complex_to_real(x: Complex, dims: Sequence[int], normalization: int, length: Extent) -> Tensor:
    """The last axis has half of a spectrum, whose other half mirrors it."""
    *others, axis = dims
    x = _complex_to_complex(x, others, normalization, forward=False) if others else x

    def whole(part: Tensor, sign: int) -> Tensor:
        mirrored = flipped(part_of(part, axis, 1, (length - 1) // 2), axis) * sign
        return concat(part_of(part, axis, 0, length // 2 + 1), mirrored, axis=axis)

    real: Tensor = _complex_to_complex(
        Complex(whole(x.real, 1), whole(x.imag, -1)), [axis], normalization, False
    ).real
    return real


def _filled(function: Callable[..., Tensor]) -> Callable[..., Complex]:
    """Its last argument is the number that it fills in."""

    @functools.wraps(function)
    def on_each_part(*given: Any, **options: Any) -> Complex:
        *others, value = given
        value = value if isinstance(value, Complex) else Complex(value or 0, 0)
        result: Complex = _linear(function)(*others, value, **options)
        return result

    return on_each_part


_ONLY_COMPLEX: dict[str, Callable[..., Any]] = {
    "view_as_complex": from_pairs,
    "view_as_real": as_pairs,
    "complex": _complex,
    "polar": _polar,
    "_conj": _conjugate,
    "_conj_physical": _conjugate,
    "prims.conj_physical": _conjugate,
    "_fft_r2c": _real_to_complex,
    "_fft_c2c": _complex_to_complex,
    "_fft_c2r": _complex_to_real,
}
for _name, _function in _ONLY_COMPLEX.items():
    operator(_name)(_function)

_VARIANTS: dict[str, Callable[..., Any]] = {
    **_ONLY_COMPLEX,
    "add": functools.partial(_sum, 1),
    "sub": functools.partial(_sum, -1),
    "mul": functools.partial(_product, Tensor.__mul__),
    "div": _quotient,
    "reciprocal": lambda x, *, dtype: _quotient(1, x, dtype=dtype),
    "abs": lambda x: hypot(x.real, x.imag),
    "angle": lambda x: apply(tirx.atan2, x.imag, x.real),
    "convolution": _convolution,
    "pow.Tensor_Scalar": _power,
    "exp": lambda x: _polar(exp(x.real), x.imag),
    "sym_size": lambda x, dim: x.real.shape[dim],
    "_assert_tensor_metadata": lambda x, size, stride: OPERATORS["aten._assert_tensor_metadata"](
        x.real, size, stride
    ),
}


def variant_of(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """Give what an operator is for complex numbers. `function` is what it is for real ones."""
    names = {name.removeprefix("aten."), name.removeprefix("aten.").rpartition(".")[0]}
    for known in names & _VARIANTS.keys():
        return _VARIANTS[known]
    if names & set(_LINEAR.split()):
        return _linear(function)
    if names & {"index", "index_select", "gather"}:
        return _linear(function, 1)
    if names & {"matmul", "mm", "bmm", "mv", "dot"}:
        return functools.partial(_product, function)
    if names & {"full", "full_like", "scalar_tensor", "constant_pad_nd", "pad"}:
        return _filled(function)
    raise BuildError("it is not supported for complex numbers: compute with their real and imaginary parts")
