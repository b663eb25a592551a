"""Every math function, and every conversion. Row i of an output is the i-th function's, in sorted order."""

from tvm import te, tirx

_UNARY = """acos acosh asin asinh atan atanh ceil cos cosh erf exp exp10 exp2 floor log log10 log1p log2
nearbyint round rsqrt sin sinh sqrt tan tanh trunc""".split()  # noqa: SIM905
_BINARY = ["atan2", "copysign", "fmod", "hypot", "nextafter", "pow"]
_TYPES = "bool int8 uint8 int16 uint16 int32 uint32 int64 uint64 float16 float32 float64".split()  # noqa: SIM905


def _table(rows, x, element):
    def pick(row, i):
        result = element(0, i)
        for other in range(1, rows):
            result = tirx.if_then_else(row == other, element(other, i), result)
        return result

    return te.compute((rows, x.shape[0]), pick, "out")


def _functions(names, dtype, arity):
    n = te.var("n")
    inputs = [te.placeholder((n,), dtype, name) for name in "xy"[:arity]]
    out = _table(len(names), inputs[0], lambda row, i: getattr(tirx, names[row])(*(x[i] for x in inputs)))
    return te.create_prim_func([*inputs, out])


def _conversions(source):
    x = te.placeholder((te.var("n"),), source, "x")
    return te.create_prim_func(
        [x, *te.compute(x.shape, lambda i: tuple(x[i].astype(to) for to in _TYPES), "out")]
    )


def _bit_counts(dtype):
    x = te.placeholder((te.var("n"),), dtype, "x")
    counts = tirx.popcount, tirx.clz
    return te.create_prim_func([x, _table(2, x, lambda row, i: counts[row](x[i]).astype("int32"))])


def kernels(target):
    floats = [dtype for dtype in _TYPES if "float" in dtype]
    return {
        **{f"unary_{dtype}": _functions(_UNARY, dtype, 1) for dtype in floats},
        **{f"binary_{dtype}": _functions(_BINARY, dtype, 2) for dtype in floats},
        **{f"from_{dtype}": _conversions(dtype) for dtype in _TYPES},
        **{f"count_{dtype}": _bit_counts(dtype) for dtype in ("int32", "uint32", "int64", "uint64")},
    }
