"""Kernels that every GPU runs."""

import tvm
from tvm import te, topi
from tvm.script import tirx as T


@T.prim_func(s_tir=True)
def add(a: T.handle, b: T.handle, c: T.handle):
    n = T.int32()
    A = T.match_buffer(a, (n,), "float32")
    B = T.match_buffer(b, (n,), "float32")
    C = T.match_buffer(c, (n,), "float32")
    for bx in T.thread_binding((n + 255) // 256, "blockIdx.x"):
        for tx in T.thread_binding(256, "threadIdx.x"):
            if bx * 256 + tx < n:
                C[bx * 256 + tx] = A[bx * 256 + tx] + B[bx * 256 + tx]


@T.prim_func(s_tir=True)
def widen(a: T.handle, b: T.handle):
    """Its tensors differ in the alignment that they need."""
    n = T.int32()
    A = T.match_buffer(a, (n,), "int8")
    B = T.match_buffer(b, (n,), "float64")
    for bx in T.thread_binding(n, "blockIdx.x"):
        for _tx in T.thread_binding(1, "threadIdx.x"):
            B[bx] = T.Cast("float64", A[bx])


@T.prim_func(s_tir=True)
def double_by_fours(A: T.Buffer((1024,), "float32"), B: T.Buffer((1024,), "float32")):
    for _bx in T.thread_binding(1, "blockIdx.x"):
        for tx in T.thread_binding(256, "threadIdx.x"):
            for v in T.vectorized(4):
                B[tx * 4 + v] = A[tx * 4 + v] * T.float32(2)


@T.prim_func(s_tir=True)
def bytes_as_floats(A: T.Buffer((1024,), "uint8"), B: T.Buffer((256,), "float32")):
    V = T.decl_buffer((256,), "float32", data=A.data)
    for _bx in T.thread_binding(1, "blockIdx.x"):
        for tx in T.thread_binding(256, "threadIdx.x"):
            B[tx] = V[tx]


@T.prim_func(s_tir=True)
def scalars(out: T.Buffer((4,), "float64"), a: T.int32, b: T.int64, c: T.float32, d: T.float64):
    for _bx in T.thread_binding(1, "blockIdx.x"):
        for _tx in T.thread_binding(1, "threadIdx.x"):
            out[0] = T.Cast("float64", a)
            out[1] = T.Cast("float64", b)
            out[2] = T.Cast("float64", c)
            out[3] = d


@T.prim_func(s_tir=True)
def positions(out: T.Buffer((2, 3, 4, 5, 6, 7), "int32")):
    for a in T.thread_binding(2, "blockIdx.z"):
        for b in T.thread_binding(3, "blockIdx.x"):
            for c in T.thread_binding(4, "blockIdx.y"):
                for d in T.thread_binding(5, "threadIdx.y"):
                    for e in T.thread_binding(6, "threadIdx.z"):
                        for f in T.thread_binding(7, "threadIdx.x"):
                            out[a, b, c, d, e, f] = ((((a * 3 + b) * 4 + c) * 5 + d) * 6 + e) * 7 + f


@T.prim_func(s_tir=True)
def reverse(a: T.handle, b: T.handle):
    """Holds all of its input in dynamic shared memory."""
    n = T.int32()
    A = T.match_buffer(a, (n, 256), "float32")
    B = T.match_buffer(b, (n, 256), "float32")
    for _bx in T.thread_binding(1, "blockIdx.x"):
        for tx in T.thread_binding(256, "threadIdx.x"):
            S = T.alloc_buffer((n * 256,), "float32", scope="shared.dyn")
            for i in range(n):
                S[i * 256 + tx] = A[i, tx]
            T.tvm_storage_sync("shared.dyn")
            for i in range(n):
                B[i, tx] = S[n * 256 - 1 - i * 256 - tx]


@T.prim_func(s_tir=True)
def mirror_sum(a: T.handle, b: T.handle):
    """Two launches, with a workspace between them."""
    n = T.int64()
    A = T.match_buffer(a, (n, 256), "float32")
    B = T.match_buffer(b, (n, 256), "float32")
    W = T.alloc_buffer((n, 256), "float32")
    for bx in T.thread_binding(n, "blockIdx.x"):
        for tx in T.thread_binding(256, "threadIdx.x"):
            W[n - 1 - bx, tx] = A[bx, tx]
    for bx in T.thread_binding(n, "blockIdx.x"):
        for tx in T.thread_binding(256, "threadIdx.x"):
            B[bx, tx] = W[bx, tx] + A[bx, tx]


def _softmax():
    x = te.placeholder((te.var("n", "int64"), 1024), "float32", "x")
    return te.create_prim_func([x, topi.nn.softmax(x)])


def _matmul(dtype, result_dtype):
    side = tvm.tirx.IntImm("int64", 256)
    a = te.placeholder((te.var("m", "int64"), side), dtype, "a")
    b = te.placeholder((side, side), dtype, "b")
    k = te.reduce_axis((0, side), "k")

    def product(i, j):
        return te.sum(a[i, k].astype(result_dtype) * b[j, k].astype(result_dtype), axis=k)

    return te.create_prim_func([a, b, te.compute(a.shape, product, "c")])


softmax = _softmax()
matmul_f16 = _matmul("float16", "float32")
matmul_i8 = _matmul("int8", "int32")
