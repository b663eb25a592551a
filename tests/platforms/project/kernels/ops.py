from tvm.script import tirx as T


@T.prim_func(s_tir=True)
def halves(a: T.handle, b: T.handle, c: T.handle, d: T.handle, e: T.handle, f: T.handle):
    n = T.int64()
    half = T.match_buffer(a, (n,), "float16")
    widened = T.match_buffer(b, (n,), "float32")
    single = T.match_buffer(c, (n,), "float32")
    from_single = T.match_buffer(d, (n,), "float16")
    double = T.match_buffer(e, (n,), "float64")
    from_double = T.match_buffer(f, (n,), "float16")
    for i in range(n):
        widened[i] = T.Cast("float32", half[i])
        from_single[i] = T.Cast("float16", single[i])
        from_double[i] = T.Cast("float16", double[i])


@T.prim_func(s_tir=True)
def mathematics(x: T.Buffer((1,), "float32"), y: T.Buffer((16,), "float32")):
    y[0] = T.exp(x[0])
    y[1] = T.log(x[0])
    y[2] = T.sin(x[0])
    y[3] = T.cos(x[0])
    y[4] = T.tanh(x[0])
    y[5] = T.erf(x[0])
    y[6] = T.pow(x[0], x[0])
    y[7] = T.floor(x[0])
    y[8] = T.round(x[0])
    y[9] = T.hypot(x[0], x[0])
    y[10] = T.atan2(x[0], T.float32(1))
    y[11] = T.sinh(x[0])
    y[12] = T.exp10(x[0])
    y[13] = T.log1p(x[0])
    y[14] = T.nextafter(x[0], T.float32(0))
    y[15] = T.call_pure_extern("float32", "ldexpf", x[0], 3)


@T.prim_func(s_tir=True)
def gather(a: T.handle, b: T.handle):
    """In parallel, with a workspace in each task, and an error for a bad index."""
    n = T.int64()
    index = T.match_buffer(a, (n,), "int32")
    out = T.match_buffer(b, (n,), "int32")
    for i in T.parallel(n):
        squares = T.alloc_buffer((4096,), "int32")
        assert index[i] < 4096, "the index is too large"
        for j in range(4096):
            squares[j] = j * j
        out[i] = squares[index[i]]


@T.prim_func(s_tir=True)
def large_frame(index: T.Buffer((8,), "int32"), out: T.Buffer((8,), "int32")):
    """Starts at the far end of half a megabyte of stack, which on Windows needs a probe."""
    for i in T.parallel(8):
        squares = T.decl_buffer((65536,), "int64", data=T.tvm_stack_alloca("shape", 65536), align=8)
        for j in range(65536):
            squares[j] = T.Cast("int64", j) * j
        out[i] = T.Cast("int32", squares[index[i]])


@T.prim_func(s_tir=True)
def own_c(line: T.Buffer((1,), "int32")):
    line[0] = T.call_extern("int32", "first_failure")
