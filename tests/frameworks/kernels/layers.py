"""Kernels with each kind of result, scalar and gradient that an operator can have."""

from tvm import te, tirx, topi
from tvm.script import tirx as T

n, rows = te.var("n", "int64"), te.var("rows", "int64")


def tensor(name, *shape, dtype="float32"):
    sizes = [tirx.const(size, "int64") if isinstance(size, int) else size for size in shape]
    return te.placeholder(sizes, dtype, name)


def of(x, shape, formula):
    return te.create_prim_func([x, te.compute(shape, formula, "out")])


def total(size, term, *shape, name="total"):
    k = te.reduce_axis((0, size), "k")
    return te.compute(shape, lambda i: te.sum(term(i, k), k), name)


def norm_inputs(dtype):
    x, w, eps = tensor("x", rows, n, dtype=dtype), tensor("w", n, dtype=dtype), te.var("eps", dtype)
    squares = total(n, lambda i, k: x[i, k] * x[i, k], rows)
    return x, w, eps, te.compute((rows,), lambda i: te.rsqrt(squares[i] / n.astype(dtype) + eps), "r")


def make_rms_norm(dtype):
    x, w, eps, r = norm_inputs(dtype)
    return te.create_prim_func([x, w, eps, te.compute(x.shape, lambda i, j: x[i, j] * r[i] * w[j], "out")])


def make_square(*shape):
    x = tensor("x", *shape)
    return of(x, x.shape, lambda *i: x(*i) * x(*i))


x, y, grid = tensor("x", n), tensor("y", n), tensor("x", rows, n)
rms_norm = [make_rms_norm(dtype) for dtype in ("float32", "float64")]
square = [make_square(n), make_square(4), make_square(rows, n)]
diff = of(x, (n - 1,), lambda i: x[i + 1] - x[i])
head = of(x, (tirx.min(n, tirx.const(3, "int64")),), lambda i: x[i])
convert = [te.create_prim_func([x, topi.cast(x, dtype)]) for dtype in ("int32", "int8")]

# Its backward kernel reads a result, and knows neither y's gradient nor that of `both`.
scaled = te.compute((n,), lambda i: te.exp(x[i]) * y[i], "scaled")
pair = te.create_prim_func([x, y, scaled, te.compute((n,), lambda i: x[i] + y[i], "both")])
g, saved = tensor("grad_scaled", n), tensor("scaled", n)
pair_backward = te.create_prim_func([saved, g, te.compute((n,), lambda i: g[i] * saved[i], "grad_x")])

# Its backward kernel cannot tell the shape of what it writes.
row_sums = te.create_prim_func([grid, total(n, lambda i, k: grid[i, k], rows, name="out")])
g = tensor("grad_out", rows)
row_sums_backward = te.create_prim_func([g, te.compute((rows, n), lambda i, j: g[i], "grad_x")])


@T.prim_func(s_tir=True)
def append(cache_: T.handle, at: T.int64, x: T.Buffer((2,), "float32")):
    room = T.int64()
    cache = T.match_buffer(cache_, (room,), "float32")
    for i in range(2):
        cache[at + i] = x[i]


@T.prim_func(s_tir=True)
def add_residual(
    x: T.Buffer((4,), "float32"), residual: T.Buffer((4,), "float32"), out: T.Buffer((4,), "float32")
):
    for i in range(4):
        residual[i] = residual[i] + x[i]
        out[i] = residual[i] * T.float32(2)


@T.prim_func(s_tir=True)
def repeat(x: T.Buffer((1,), "float32"), count: T.int64, out_: T.handle):
    out = T.match_buffer(out_, (count,), "float32")
    for i in range(count):
        out[i] = x[0]


@T.prim_func(s_tir=True)
def arange(count: T.int64, out_: T.handle):
    out = T.match_buffer(out_, (count,), "int32")
    for i in range(count):
        out[i] = T.Cast("int32", i)


__all__ = ["convert", "diff", "head", "pair", "pair_backward", "rms_norm", "square"]
__all__ += ["add_residual", "append", "arange", "repeat", "row_sums", "row_sums_backward"]
