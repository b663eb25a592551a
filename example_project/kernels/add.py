"""TVMScript in block form. It has no schedule, so each target gives it a default one."""

from tvm.script import tirx as T


@T.prim_func(s_tir=True)
def add(a_handle: T.handle, b_handle: T.handle, out_handle: T.handle):
    n = T.int64()
    a = T.match_buffer(a_handle, (n,), "float32")
    b = T.match_buffer(b_handle, (n,), "float32")
    out = T.match_buffer(out_handle, (n,), "float32")
    for i in range(n):
        with T.sblock("add"):
            vi = T.axis.spatial(n, i)
            out[vi] = a[vi] + b[vi]
