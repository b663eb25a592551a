"""Kernels written by hand, each for some constructs of TIR."""

from tvm import te
from tvm.script import tirx as T


@T.prim_func(s_tir=True)
def collatz(Start: T.Buffer((64,), "int32"), Steps: T.Buffer((64,), "int32")):
    for i in T.thread_binding(64, "threadIdx.x"):
        Now = T.alloc_buffer((1,), "int32", scope="local")
        Now[0] = Start[i]
        Steps[i] = 0
        while Now[0] != 1:
            if Now[0] % 2 == 0:
                Now[0] = Now[0] // 2
            else:
                Now[0] = 3 * Now[0] + 1
            Steps[i] += 1


@T.prim_func(s_tir=True)
def collatz_shared(Start: T.Buffer((64,), "int32"), Steps: T.Buffer((64,), "int32")):
    for i in T.thread_binding(64, "threadIdx.x"):
        Count = T.alloc_buffer((64,), "int32", scope="shared")
        Now = T.alloc_buffer((1,), "int32", scope="local")
        Now[0] = Start[i]
        Count[i] = 0
        while Now[0] != 1:
            Now[0] = T.if_then_else(Now[0] % 2 == 0, Now[0] // 2, 3 * Now[0] + 1)
            Count[i] += 1
        Steps[i] = Count[i]


@T.prim_func(s_tir=True)
def collatz_local(Start: T.Buffer((64,), "int32"), Steps: T.Buffer((64,), "int32")):
    for i in T.thread_binding(64, "threadIdx.x"):
        Cells = T.alloc_buffer((2,), "int32", scope="local")
        Cells[i % 2] = Start[i]
        Cells[1 - i % 2] = 0
        while Cells[i % 2] != 1:
            if Cells[i % 2] % 2 == 0:
                Cells[i % 2] = Cells[i % 2] // 2
            else:
                Cells[i % 2] = 3 * Cells[i % 2] + 1
            Cells[1 - i % 2] += 1
        Steps[i] = Cells[1 - i % 2]


@T.prim_func
def jumps(X: T.Buffer((16, 40), "int32"), Sums: T.Buffer((16,), "int32")):
    i = T.launch_thread("threadIdx.x", 16)
    Sums[i] = 0
    if i == 5:
        T.evaluate(T.call_intrin("void", "tirx.thread_return"))
    for j in T.serial(1, 40, step=2):
        if X[i, j] < 0:
            continue
        if X[i, j] > 90:
            break
        Sums[i] += X[i, j]


@T.prim_func(s_tir=True)
def guarded(X: T.Buffer((64,), "int32"), Out: T.Buffer((64,), "int32"), Counts: T.Buffer((2,), "int32")):
    for i in T.thread_binding(64, "threadIdx.x"):
        Out[i] = T.if_then_else(
            X[i] > 0,
            T.call_intrin("int32", "tirx.atomic_add", T.address_of(Counts[0]), 1),
            -1 - T.call_intrin("int32", "tirx.atomic_add", T.address_of(Counts[1]), 1),
        )


def _histogram(dtype):
    @T.prim_func(s_tir=True)
    def histogram(
        Bins: T.Buffer((512,), "int32"), Weights: T.Buffer((512,), dtype), Out: T.Buffer((8,), dtype)
    ):
        block = T.launch_thread("blockIdx.x", 8)
        Local = T.alloc_buffer((8,), dtype, scope="shared")
        thread = T.launch_thread("threadIdx.x", 64)
        if thread < 8:
            Local[thread] = T.Cast(dtype, 0)
        T.tvm_storage_sync("shared")
        at = block * 64 + thread
        T.evaluate(T.call_intrin(dtype, "tirx.atomic_add", T.address_of(Local[Bins[at]]), Weights[at]))
        T.tvm_storage_sync("shared")
        if thread < 8:
            T.evaluate(T.call_intrin(dtype, "tirx.atomic_add", T.address_of(Out[thread]), Local[thread]))

    return histogram


histogram_int32, histogram_int64 = _histogram("int32"), _histogram("int64")
histogram_float32, histogram_float64 = _histogram("float32"), _histogram("float64")


@T.prim_func(s_tir=True)
def vectors(
    X: T.Buffer((400,), "float32"), Index: T.Buffer((128,), "int32"), Out: T.Buffer((4, 128), "float32")
):
    for i in T.thread_binding(16, "threadIdx.x"):
        for j in T.vectorized(8):
            Out[0, i * 8 + j] = T.exp(X[i * 8 + j]) + X[i * 8 + j + 1]
        for j in T.vectorized(8):
            Out[1, i * 8 + j] = T.Select(X[(i * 8 + j) * 3] > 0, X[Index[i * 8 + j]], X[i])
        for j in T.vectorized(3):
            Out[2, i * 3 + j] = X[i * 3 + j] * 2
        Out[3, T.Ramp(i * 4, 1, 4)] = T.Shuffle([X[T.Ramp(i * 2, 1, 2)], X[T.Ramp(100, 1, 2)]], [3, 0, 2, 1])


@T.prim_func(s_tir=True)
def reinterpret(
    X: T.Buffer((32,), "float32"),
    Bits: T.Buffer((32,), "uint32"),
    Bytes: T.Buffer((128,), "uint8"),
    Wide: T.Buffer((16,), "int64"),
    Halves: T.Buffer((64,), "uint16"),
):
    for i in T.thread_binding(16, "threadIdx.x"):
        Viewed = T.decl_buffer((64,), "uint16", data=X.data)
        Wide[i] = T.reinterpret("int64", X[T.Ramp(i * 2, 1, 2)])
        for j in range(2):
            Bits[i * 2 + j] = T.reinterpret("uint32", X[i * 2 + j])
            Bytes[T.Ramp(i * 8 + j * 4, 1, 4)] = T.reinterpret("uint8x4", X[i * 2 + j])
        for j in range(4):
            Halves[i * 4 + j] = Viewed[i * 4 + j]


@T.prim_func(s_tir=True)
def mixed_shared(
    X: T.Buffer((32,), "float32"), Small: T.Buffer((32,), "int8"), Out: T.Buffer((32,), "float32")
):
    """TVM merges these into one array of bytes."""
    i = T.launch_thread("threadIdx.x", 32)
    Floats = T.alloc_buffer((32,), "float32", scope="shared.dyn")
    Bytes = T.alloc_buffer((32,), "int8", scope="shared.dyn")
    Flags = T.alloc_buffer((32,), "bool", scope="shared.dyn")
    Floats[i] = X[i]
    Bytes[i] = Small[i]
    Flags[i] = X[i] > 0
    T.tvm_storage_sync("shared.dyn")
    Out[i] = T.Select(Flags[(i + 2) % 32], Floats[31 - i], T.Cast("float32", Bytes[(i + 1) % 32]))


@T.prim_func(s_tir=True)
def scalars(
    Out: T.Buffer((8,), "float64"),
    flag: T.bool,
    byte: T.int8,
    short: T.uint16,
    word: T.int32,
    long: T.int64,
    half: T.float16,
    single: T.float32,
    double: T.float64,
):
    for _ in T.thread_binding(1, "threadIdx.x"):
        Out[0] = T.Cast("float64", flag)
        Out[1] = T.Cast("float64", byte)
        Out[2] = T.Cast("float64", short)
        Out[3] = T.Cast("float64", word)
        Out[4] = T.Cast("float64", long)
        Out[5] = T.Cast("float64", half)
        Out[6] = T.Cast("float64", single)
        Out[7] = double


def _polynomial(count):
    x, coefficients = te.placeholder((8,), "int64", "x"), [te.var(f"c{i}", "int64") for i in range(count)]

    def element(i):
        total = coefficients[0]
        for coefficient in coefficients[1:]:
            total = total * x[i] + coefficient
        return total

    return te.create_prim_func([x, te.compute((8,), element, "out"), *coefficients])


# The most scalars that fit the push constants, and one more.
polynomial16, polynomial17 = _polynomial(16), _polynomial(17)


def _axpy(dtype):
    x, y = te.placeholder((300,), dtype, "x"), te.placeholder((300,), dtype, "y")
    return te.create_prim_func([x, y, te.compute((300,), lambda i: x[i] * x[i] + y[i], "out")])


axpy_float16, axpy_float32, axpy_float64 = _axpy("float16"), _axpy("float32"), _axpy("float64")
axpy_int8, axpy_int16, axpy_int64 = _axpy("int8"), _axpy("int16"), _axpy("int64")
