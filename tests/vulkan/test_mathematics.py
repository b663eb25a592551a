"""The math library against NumPy in extended precision, in units of the last place."""

import math

import numpy as np
import pytest

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

FLOATS = ["float16", "float32", "float64"]
TYPES = "bool int8 uint8 int16 uint16 int32 uint32 int64 uint64 float16 float32 float64".split()  # noqa: SIM905
UNARY = {
    "acos": np.arccos,
    "acosh": np.arccosh,
    "asin": np.arcsin,
    "asinh": np.arcsinh,
    "atan": np.arctan,
    "atanh": np.arctanh,
    "ceil": np.ceil,
    "cos": np.cos,
    "cosh": np.cosh,
    "erf": lambda x: np.array([math.erf(value) for value in x]),
    "exp": np.exp,
    "exp10": lambda x: 10**x,
    "exp2": np.exp2,
    "floor": np.floor,
    "log": np.log,
    "log10": np.log10,
    "log1p": np.log1p,
    "log2": np.log2,
    "nearbyint": np.rint,
    "round": np.rint,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sin": np.sin,
    "sinh": np.sinh,
    "sqrt": np.sqrt,
    "tan": np.tan,
    "tanh": np.tanh,
    "trunc": np.trunc,
}
BINARY = {
    "atan2": np.arctan2,
    "copysign": np.copysign,
    "fmod": np.fmod,
    "hypot": np.hypot,
    "nextafter": lambda x, y: np.where(x == y, y, np.nextafter(x, y)),
    "pow": np.power,
}
EXACT = {"ceil", "copysign", "floor", "fmod", "nearbyint", "nextafter", "round", "trunc"}


def allowed_error(name, dtype):
    if name in EXACT:
        return 0
    if dtype == "float16":
        return 2 if name == "rsqrt" else 1  # TVM makes rsqrt two steps, each rounded
    return 16 if (name, dtype) == ("pow", "float64") else 5


def edges(dtype):
    info = np.finfo(dtype)
    sizes = [0, info.tiny, 0.5, 1 - info.epsneg, 1, 1 + info.eps, 1.5, 2, 2.5, 3, 100, 1000, info.max, np.inf]
    return np.array([*sizes, *(-float(size) for size in sizes), np.nan], dtype)


def samples(dtype, seed):
    random, info = np.random.default_rng(seed), np.finfo(dtype)
    parts = [random.uniform(-size, size, 500) for size in (1, 3, 10, 100, 750)]
    parts.append(random.choice([-1, 1], 1500) * 2 ** random.uniform(info.minexp, info.maxexp, 1500))
    parts.append(1 + random.choice([-1, 1], 300) * 2 ** random.uniform(-info.nmant, 0, 300))
    parts.append(random.integers(1, 20000, 500) * (np.pi / 2))
    parts.append(random.integers(-20, 20, 200))
    return random.permutation(np.concatenate(parts).astype(dtype))


def worst_error(got, exact):
    """Give it and its position. Vulkan lets a device flush subnormal numbers, so they may be zero."""
    info, wanted = np.finfo(got.dtype), exact.astype(got.dtype)
    unit = np.spacing(np.minimum(abs(wanted), np.nextafter(info.max, 0, dtype=got.dtype)))
    error = abs(got.astype(np.longdouble) - exact) / unit
    error[(got == wanted) | np.isnan(got) & np.isnan(wanted) | (got == 0) & (abs(wanted) < info.tiny)] = 0
    error[np.isnan(error) | (wanted == 0) & (np.signbit(got) != np.signbit(wanted))] = np.inf
    return float(error.max()), int(error.argmax())


def check(run, kernel, functions, inputs):
    dtype = inputs[0].dtype.name
    (rows,) = run(f"{kernel}_{dtype}", inputs, [np.zeros((len(functions), len(inputs[0])), dtype)])
    faults = []
    for (name, function), got in zip(functions.items(), rows, strict=True):
        exact = function(*(x if name == "nextafter" else x.astype(np.longdouble) for x in inputs))
        error, at = worst_error(got, exact)
        if error > allowed_error(name, dtype):
            faults.append(f"{name}{[x[at].item() for x in inputs]} = {got[at]}, not {exact[at]}: {error:.1f}")
    assert not faults, "\n".join(faults)


@pytest.mark.parametrize("dtype", FLOATS)
def test_unary_functions(run, dtype):
    check(run, "unary", UNARY, [np.concatenate([edges(dtype), samples(dtype, 0)])])


@pytest.mark.parametrize("dtype", FLOATS)
def test_binary_functions(run, dtype):
    pairs = np.meshgrid(edges(dtype), edges(dtype))
    inputs = [np.concatenate([grid.ravel(), samples(dtype, seed)]) for seed, grid in enumerate(pairs)]
    check(run, "binary", BINARY, inputs)


def test_results_that_must_be_exact(run):
    def rows(kernel, functions, *inputs):
        inputs = [np.array(x, "float32") for x in inputs]
        (table,) = run(kernel, inputs, [np.zeros((len(functions), len(inputs[0])), "float32")])
        return dict(zip(functions, table.tolist(), strict=True))

    unary = rows("unary_float32", UNARY, [100, 1000, 1e6, 1024])
    assert unary["tanh"] == unary["erf"] == [1, 1, 1, 1]
    assert unary["log10"][:3] == [2, 3, 6]
    assert unary["log2"][3] == 10
    assert rows("binary_float32", BINARY, [-2, -3, 2, 10, 9], [3, 2, -4, 3, 0.5])["pow"] == [
        -8,
        9,
        1 / 16,
        1000,
        3,
    ]


@pytest.mark.parametrize("source", TYPES)
def test_conversions(run, source):
    random = np.random.default_rng(0)
    if source in FLOATS:
        ties = 1 + (np.arange(8) + 0.5) * 2.0**-10
        x = np.concatenate([edges(source), samples(source, 0), ties, ties + 2.0**-40, [65519, 65520]]).astype(
            source
        )
    elif source == "bool":
        x = random.random(99) < 0.5
    else:
        x = random.integers(np.iinfo(source).min, np.iinfo(source).max, 999, source, endpoint=True)
        x >>= random.integers(0, 8 * x.itemsize, len(x), source)
    for got in run(f"from_{source}", [x], [np.zeros(x.shape, dtype) for dtype in TYPES]):
        wanted = x.astype(got.dtype)
        defined = np.ones(x.shape, bool)
        if source in FLOATS and got.dtype.kind in "iu":
            whole = np.trunc(x.astype(np.longdouble))
            defined = (whole >= np.iinfo(got.dtype).min) & (whole <= np.iinfo(got.dtype).max)
        elif got.dtype.kind == "f":
            defined = ~((got == 0) & (abs(wanted) < np.finfo(got.dtype).tiny))
        np.testing.assert_array_equal(got[defined], wanted[defined], err_msg=f"to {got.dtype}")


@pytest.mark.parametrize("dtype", ["int32", "uint32", "int64", "uint64"])
def test_bit_counts(run, dtype):
    bits = np.iinfo(dtype).bits
    numbers = [0, *(0xA5C396F0_1E87D24B >> (64 - width) for width in range(1, bits + 1))]
    (counts,) = run(
        f"count_{dtype}", [np.array(numbers, "uint64").astype(dtype)], [np.zeros((2, bits + 1), "int32")]
    )
    assert counts.tolist() == [[n.bit_count() for n in numbers], [bits - n.bit_length() for n in numbers]]
