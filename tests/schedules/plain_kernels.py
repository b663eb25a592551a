"""Plain loops. Those named `formula_` become stages, `threads_` get threads, and `serial_` get neither."""

from tvm.script import tirx as T


@T.prim_func(s_tir=True)
def formula_product(a_: T.handle, b_: T.handle, out_: T.handle):
    n, m, depth = T.int64(), T.int64(), T.int64()
    a, b, out = T.match_buffer(a_, (n, depth)), T.match_buffer(b_, (depth, m)), T.match_buffer(out_, (n, m))
    for i in range(n):
        for j in range(m):
            total = 0.0
            for k in range(depth):
                total += a[i, k] * b[k, j]
            out[i, j] = T.max(total, 0.0)


@T.prim_func
def formula_softmax(x_: T.handle, out_: T.handle):
    n, m = T.int64(), T.int64()
    x, out = T.match_buffer(x_, (n, m)), T.match_buffer(out_, (n, m))
    for i in range(n):
        top = -1e30
        for j in range(m):
            top = T.max(top, x[i, j])
        total = 0.0
        for j in range(m):
            total += T.exp(x[i, j] - top)
        for j in range(m):
            out[i, j] = T.exp(x[i, j] - top) / total


@T.prim_func(s_tir=True)
def formula_window(x_: T.handle, out_: T.handle):
    n = T.int64()
    x, out = T.match_buffer(x_, (n,)), T.match_buffer(out_, (n,))
    for i in range(1, n - 1):
        total = 0.0
        for k in range(-2, 3):
            at = i + k
            if at >= 0 and at < n:
                total += x[at]
        if total > 0:
            out[i] = total
        else:
            out[i] = x[i - 1]


@T.prim_func(s_tir=True)
def threads_running_sums(x_: T.handle, out_: T.handle):
    n, m = T.int64(), T.int64()
    x, out = T.match_buffer(x_, (n, m), "int32"), T.match_buffer(out_, (n, m), "int32")
    for i in range(n):
        total = 0
        for j in range(m):
            total += x[i, j]
            out[i, j] = total


@T.prim_func
def threads_halvings(x_: T.handle, out_: T.handle):
    n = T.int64()
    x, out = T.match_buffer(x_, (n,), "uint32"), T.match_buffer(out_, (n,), "int32")
    for i in range(n):
        rest, count = x[i], 0
        while rest > 0:
            rest = rest // 2
            count += 1
        out[i] = count


@T.prim_func(s_tir=True)
def threads_swap(a_: T.handle, b_: T.handle):
    n = T.int64()
    a, b = T.match_buffer(a_, (n,)), T.match_buffer(b_, (n,))
    for i in range(n):
        old = a[i]
        a[i] = b[i]
        b[i] = old


@T.prim_func(s_tir=True)
def threads_steps(x_: T.handle):
    n, m = T.int64(), T.int64()
    x = T.match_buffer(x_, (n, m), "int32")
    for step in range(1, n):
        for j in range(m):
            x[step, j] += x[step - 1, m - 1 - j]


@T.prim_func(s_tir=True)
def serial_shift(x_: T.handle):
    n = T.int64()
    x = T.match_buffer(x_, (n,), "int32")
    for i in range(1, n):
        x[i] += x[i - 1]


@T.prim_func(s_tir=True)
def serial_counts(x_: T.handle, counts: T.Buffer((256,), "int32")):
    n = T.int64()
    x = T.match_buffer(x_, (n,), "uint8")
    for i in range(n):
        counts[x[i]] += 1


@T.prim_func(s_tir=True)
def serial_carried(x_: T.handle, out_: T.handle):
    n = T.int64()
    x, out = T.match_buffer(x_, (n,)), T.match_buffer(out_, (n,))
    last = 0.0
    for i in range(n):
        out[i] = last
        last = x[i]
