from tvm.script import tirx as T


@T.prim_func(s_tir=True)
def add(a: T.Buffer((4096,), "int32"), amount: T.int32):
    for i in T.parallel(4096):
        a[i] = a[i] + amount
