"""Kernels for the tests of each interface."""

import numpy as np
from tvm import te
from tvm.script import tirx as T

n = te.var("n", "int64")
a, b = te.placeholder((n,), "float32", "a"), te.placeholder((n,), "float32", "b")
add = te.create_prim_func([a, b, te.compute((n,), lambda i: a[i] + b[i], "out")])
both = te.create_prim_func(
    [a, te.compute((n,), lambda i: a[i] * 2, "twice"), te.compute((n,), lambda i: a[i] + 1, "more")]
)
_many = [te.placeholder((n,), "float32", f"x{at}") for at in range(20)]
many = te.create_prim_func([*_many, te.compute((n,), lambda i: sum(x[i] for x in _many), "out")])
release = te.create_prim_func([a, te.compute((n,), lambda i: -a[i], "out")])  # a name of the C API's
table = np.arange(4, dtype="float32")


@T.prim_func(s_tir=True)
def gather(x: T.Buffer((4,), "float32"), at: T.Buffer((1,), "int64"), out: T.Buffer((1,), "float32")):
    T.evaluate(T.call_extern("int32", "putchar", 46))
    out[0] = x[at[0]]


@T.prim_func(s_tir=True)
def length(text: T.handle, out: T.Buffer((1,), "int64")):
    out[0] = T.call_extern("int64", "strlen", text)


@T.prim_func(s_tir=True)
def wait_for(flags: T.Buffer((2,), "int32")):
    flags[0] = 1
    while flags[1] == 0:
        T.evaluate(T.call_extern("int32", "sched_yield"))


__all__ = ["add", "both", "gather", "length", "many", "release", "table", "wait_for"]
