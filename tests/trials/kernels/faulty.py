"""Kernels that leave their buffers, always or for some arguments, and some that only seem to."""

from tvm import te, tirx, topi
from tvm.script import ir as I
from tvm.script import tirx as T

_n, _m, _k = (te.var(name, "int64") for name in "nmk")
_ids, _x = te.placeholder((_n,), "int64", "ids"), te.placeholder((_n,), "float32", "x")
_table = te.placeholder((_m, _k), "bfloat16", "table")
gather = te.create_prim_func([_ids, _table, te.compute((_n, _k), lambda i, j: _table[_ids[i], j], "out")])

_rows, _r = te.placeholder((_n, _m), "float32", "rows"), te.reduce_axis((0, _m), "r")
_sums = te.compute((_n,), lambda i: te.sum(_rows[_ids[i], _r], _r), "out")
picked_sums = te.create_prim_func([_ids, _rows, _sums])

_doubled = te.compute((_n,), lambda i: _x[i] * 2, "doubled")
next_doubled = te.create_prim_func([_x, te.compute((_n,), lambda i: _doubled[i + 1], "out")])

_lookup = te.compute((_n,), lambda i: tirx.if_then_else(_ids[i] >= 0, _x[_ids[i]], 0.0), "out")
masked = te.create_prim_func([_ids, _x, _lookup])

_h, _w = te.var("h", "int64"), te.var("w", "int64")
_image, _t, _u = te.placeholder((_h, _w, 3), "float32", "image"), *(te.reduce_axis((0, _k), c) for c in "tu")
_taps = te.placeholder((_k,), "float32", "taps")
_across = te.compute(
    _image.shape,
    lambda y, x, c: te.sum(_image[y, te.min(te.max(x + _t - _k // 2, 0), _w - 1), c] * _taps[_t], _t),
)
_down = te.compute(
    _image.shape,
    lambda y, x, c: te.sum(_across[te.min(te.max(y + _u - _k // 2, 0), _h - 1), x, c] * _taps[_u], _u),
)
blur = te.create_prim_func([_image, _taps, _down])

softmax = te.create_prim_func([_rows, topi.nn.softmax(_rows)])


@T.prim_func(s_tir=True)
def shifted(x: T.Buffer((64,), "float32"), by: T.int32, out: T.Buffer((64,), "float32")):
    for i in T.parallel(16):
        for j in T.vectorized(4):
            out[i * 4 + j + by] = x[i * 4 + j]  # shifted


@T.prim_func(s_tir=True)
def last(x: T.Buffer((8,), "float32"), out: T.Buffer((1,), "float32")):
    out[0] = x[8]  # last


@T.prim_func(s_tir=True)
def find(x: T.Buffer((8,), "int32"), wanted: T.int32, out: T.Buffer((1,), "int32")):
    for _ in T.thread_binding(1, "threadIdx.x"):
        out[0] = 0
        while x[out[0]] != wanted:
            out[0] = out[0] + 1


@T.prim_func(s_tir=True)
def reverse(x_: T.handle, out_: T.handle):
    n = T.int32()
    x, out = T.match_buffer(x_, (n,), "float32"), T.match_buffer(out_, (n,), "float32")
    for block in T.thread_binding((n + 7) // 8, "blockIdx.x"):
        for t in T.thread_binding(8, "threadIdx.x"):
            tile = T.alloc_buffer((8,), "float32", scope="shared")
            tile[t] = x[block * 8 + t]  # reverse
            T.tvm_storage_sync("shared")
            if block * 8 + t < n:
                out[block * 8 + t] = tile[7 - t]


@I.ir_module
class Calling:
    @T.prim_func(private=True, s_tir=True)
    def put(data: T.handle("float32"), at: T.int32):
        cells = T.decl_buffer((4,), "float32", data=data)
        cells[at] = 1

    @T.prim_func(s_tir=True)
    def mark(at: T.int32, out: T.Buffer((4,), "float32")):
        Calling.put(out.data, at)
