"""Kernels to derive, in float64. Each is its inputs' shapes and a function of those placeholders."""

from tvm import te, tirx, topi

n, m = te.var("n", "int64"), te.var("m", "int64")
SIZES = [{"n": 5, "m": 7}, {"n": 1, "m": 3}]


def over(reducer, shape, lengths, term, name="total"):
    steps = [te.reduce_axis((0, length), "k") for length in lengths]
    return te.compute(shape, lambda *i: reducer(term(*i, *steps), steps), name)


def functions(x, y):
    within = "sin cos tan sinh cosh tanh asin acos atan asinh atanh exp exp2 exp10 erf sigmoid abs floor"
    positive = "log log2 log10 log1p sqrt rsqrt acosh"

    def element(at, i):
        a, b = x[at, i] * 0.4, y[at, i] * y[at, i] + 1.1
        values = [getattr(tirx, name)(a) * b for name in within.split()] + [
            getattr(tirx, name)(b) for name in positive.split()
        ]
        values += [tirx.power(b, a), tirx.power(a, 3.0), tirx.atan2(a, b), tirx.hypot(a, b), a / b - b]
        values += [tirx.fmod(b * 3, a + 2), tirx.copysign(b, a), tirx.max(a, b - 2), tirx.min(a, 0.1)]
        return sum(value * (1 + number / 8) for number, value in enumerate(values))

    return te.compute(x.shape, element)


def norm(x, w):
    mean = over(te.sum, [n], [m], lambda i, k: x[i, k] / m.astype("float64"), "mean")
    spread = over(te.sum, [n], [m], lambda i, k: (x[i, k] - mean[i]) * (x[i, k] - mean[i]), "spread")
    return te.compute(x.shape, lambda i, j: (x[i, j] - mean[i]) * te.rsqrt(spread[i] + 0.1) * w[j]), mean


def grouped_attention(q, k, v):
    dots = over(te.sum, [4, n, m], [3], lambda h, i, j, c: q[h, i, c] * k[h // 2, j, c], "dots")
    masked = te.compute(
        dots.shape, lambda h, i, j: tirx.Select(j <= i, dots[h, i, j], tirx.min_value("float64"))
    )
    weights = topi.nn.softmax(masked)
    return over(te.sum, q.shape, [m], lambda h, i, c, j: weights[h, i, j] * v[h // 2, j, c], "mixed")


def _label(i, count):
    return (i * i + 1) % count


def cross_entropy(x):
    labels = te.compute([n], lambda i: _label(i, m), "labels")
    logs = topi.nn.log_softmax(x)
    return te.compute([n], lambda i: -logs[i, labels[i]])


def lookup(table, weights):
    best = topi.argmax(weights, axis=1)
    return te.compute(
        [n, 3],
        lambda i, j: te.if_then_else(best[i] > 0, table[best[i] - 1, j] * weights[i, 0], table[i % 2, j]),
    )


def stencil(u):
    def element(i, j):
        inner = te.if_then_else(te.all(i > 0, j < m - 1), u[i - 1, j] * u[i, j + 1], u[i, j])
        return inner + u[(i + 1) % n, j] * u[i, te.max(j - 1, 0)] + u[n - 1 - i, 0]

    return te.compute(u.shape, element)


def reductions(x):
    product = te.comm_reducer(lambda a, b: a * b, lambda kind: tirx.const(1, kind))
    rows = [over(how, [n], [m], lambda i, k: x[i, k] * x[i, 0], "rows") for how in (te.max, te.min, product)]
    return te.compute([n], lambda i: rows[0][i] - 2 * rows[1][i] + rows[2][i]), topi.sum(x)


def layouts(x):
    flat = te.compute([n * m], lambda i: x[i // m, i % m] * i.astype("float64"), "flat")
    turned = te.compute([m, n], lambda i, j: flat[i * n + j], "turned")
    diagonal = te.compute([te.min(n, m)], lambda i: turned[i, i], "diagonal")
    odd = te.compute([n, m // 2], lambda i, j: te.log(x[i, 2 * j + 1] * x[i, 2 * j + 1]), "odd")
    return topi.concatenate([turned, topi.transpose(x)], 1), diagonal, odd


def centred(x):
    k = te.reduce_axis((-1, 2), "k")
    return te.compute([n, m - 2], lambda i, j: te.sum(x[i, j + 1 + k] * x[i, j + 1], k))


def pools(x):
    window = {"kernel": (3, 2), "stride": (2, 2), "dilation": (1, 1), "padding": (1, 0, 1, 0)}
    return [topi.nn.pool2d(x, pool_type=kind, **window) for kind in ("max", "avg")]


FORMULAS = {
    "functions": ([(n, m), (n, m)], functions),
    "norm": ([(n, m), (m,)], norm),
    "attention": ([(4, n, 3), (2, m, 3), (2, m, 3)], grouped_attention),
    "cross_entropy": ([(n, m)], cross_entropy),
    "lookup": ([(m + 1, 3), (n, m)], lookup),
    "stencil": ([(n, m)], stencil),
    "reductions": ([(n, m)], reductions),
    "layouts": ([(n, m)], layouts),
    "centred": ([(n, m)], centred),
    "pools": ([(1, 2, 7, 6)], pools),
    "filter": ([(m,), (n,)], lambda x, w: over(te.sum, [m - n + 1], [n], lambda i, k: x[i + k] * w[k])),
    "convolution": ([(2, 3, 6, 5), (4, 3, 3, 3)], lambda x, w: topi.nn.conv2d_nchw(x, w, 1, 1, 1)),
    "strided": ([(1, 2, 9, 8), (3, 2, 3, 2)], lambda x, w: topi.nn.conv2d_nchw(x, w, (2, 3), 1, (1, 2))),
    "reshape": ([(4, 6)], lambda x: topi.sin(topi.reshape(x, (3, 8)))),
}


def kernel(name):
    shapes, formula = FORMULAS[name]
    inputs = [te.placeholder(shape, "float64", f"x{at}") for at, shape in enumerate(shapes)]
    results = formula(*inputs)
    return te.create_prim_func([*inputs, *(results if isinstance(results, list | tuple) else [results])])


def kernels(target):
    return {name: kernel(name) for name in FORMULAS}
