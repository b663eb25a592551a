"""Wrong kernels, most of them beside a right one of the same name, and some that nothing can judge."""

from tvm import te, topi
from tvm.script import tirx as T

_n, _m = (te.var(name, "int64") for name in "nm")
_x, _rows = te.placeholder((_n,), "float32", "x"), te.placeholder((_n, _m), "float32", "x")
_halves = te.placeholder((_n, _m), "float16", "x")
_sums = te.create_prim_func([_rows, topi.sum(_rows, 1)])

transposed = te.create_prim_func([_rows, te.compute((_n, _m), lambda i, j: _rows[j, i], "out")])


@T.prim_func(s_tir=True)
def _no_guard(x_: T.handle, out_: T.handle):
    n = T.int64()
    x, out = T.match_buffer(x_, (n,), "float32"), T.match_buffer(out_, (n,), "float32")
    for block in T.thread_binding((n + 7) // 8, "blockIdx.x"):
        for t in T.thread_binding(T.int64(8), "threadIdx.x"):
            out[block * 8 + t] = -x[block * 8 + t]


@T.prim_func(s_tir=True)
def _no_init(x_: T.handle, out_: T.handle):
    n, m = T.int64(), T.int64()
    x, out = T.match_buffer(x_, (n, m), "float32"), T.match_buffer(out_, (n,), "float32")
    for i in T.parallel(n):
        for j in range(m):
            out[i] = out[i] + x[i, j]


@T.prim_func(s_tir=True)
def _short_rows(x_: T.handle, out_: T.handle):
    n, m = T.int64(), T.int64()
    x, out = T.match_buffer(x_, (n, m), "float16"), T.match_buffer(out_, (n, m), "float16")
    for i in T.parallel(n):
        total = T.alloc_buffer((1,), "float32")
        total[0] = 0
        for j in range(T.min(m, 1024)):
            total[0] = total[0] + T.exp(T.Cast("float32", x[i, j]))
        for j in range(m):
            out[i, j] = T.Cast("float16", T.exp(T.Cast("float32", x[i, j])) / total[0])


@T.prim_func(s_tir=True)
def _truncating(x: T.Buffer((64,), "int32"), out: T.Buffer((64,), "int32")):
    for i in T.thread_binding(64, "threadIdx.x"):
        out[i] = T.truncdiv(x[i], 3)


@T.prim_func(s_tir=True)
def running(x: T.Buffer((64,), "float32")):
    for i in T.vectorized(63):
        x[i + 1] = x[i + 1] + x[i]


@T.prim_func(s_tir=True)
def cpu_only(x: T.Buffer((64,), "float32"), by: T.float32, out: T.Buffer((64,), "float32")):
    for i in T.vectorized(64):
        out[i] = x[i] * by


@T.prim_func(s_tir=True)
def gpu_only(x: T.Buffer((64,), "float32"), total: T.Buffer((64,), "float32")):
    for i in T.thread_binding(64, "threadIdx.x"):
        total[i] = total[i] + x[i]


_whole = te.placeholder((64,), "int32", "x")
negate = [te.create_prim_func([_x, topi.negative(_x)]), _no_guard]
sums = [_sums, _no_init]
softmax = [te.create_prim_func([_halves, topi.nn.softmax(_halves)]), _short_rows]
thirds = [te.create_prim_func([_whole, te.compute((64,), lambda i: _whole[i] // 3, "out")]), _truncating]
__all__ = ["cpu_only", "gpu_only", "negate", "running", "softmax", "sums", "thirds", "transposed"]
