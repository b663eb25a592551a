"""The kernels of a small language model and of a vision model, unscheduled, in three dtypes."""

from tvm import te, tirx, topi
from tvm.script import tirx as T

HEAD = 64


def sizes(names):
    return [te.var(name, "int64") for name in names.split()]


def tensor(name, dtype, *shape):
    return te.placeholder([tirx.const(n, "int64") if isinstance(n, int) else n for n in shape], dtype, name)


def wide(x):
    return x.astype("float32")


def over(reducer, shape, length, term, name):
    k = te.reduce_axis((0, length), "k")
    return te.compute(shape, lambda *i: reducer(term(*i, k), k), name)


def result(shape, dtype, element, name="out"):
    return te.compute(shape, lambda *i: element(*i).astype(dtype), name)


def _norm(dtype):
    rows, width = sizes("rows width")
    x, w, eps = tensor("x", dtype, rows, width), tensor("w", dtype, width), te.var("eps", "float32")
    squares = over(te.sum, [rows], width, lambda i, k: wide(x[i, k]) * wide(x[i, k]), "squares")
    return x, w, eps, te.compute([rows], lambda i: te.rsqrt(squares[i] / wide(width) + eps), "scale")


def rms_norm(dtype):
    x, w, eps, scale = _norm(dtype)
    return [x, w, eps, result(x.shape, dtype, lambda i, j: wide(x[i, j]) * scale[i] * wide(w[j]))]


def rms_norm_bwd(dtype):
    x, w, eps, scale = _norm(dtype)
    (rows, width), g = x.shape, tensor("g", dtype, *x.shape)
    dots = over(te.sum, [rows], width, lambda i, k: wide(g[i, k]) * wide(w[k]) * wide(x[i, k]), "dots")
    slope = te.compute([rows], lambda i: dots[i] * scale[i] * scale[i] / wide(width), "slope")
    dx = result(
        x.shape, dtype, lambda i, j: (wide(g[i, j]) * wide(w[j]) - wide(x[i, j]) * slope[i]) * scale[i], "dx"
    )
    sums = over(te.sum, [width], rows, lambda j, k: wide(g[k, j]) * wide(x[k, j]) * scale[k], "sums")
    return [g, x, w, eps, dx, result([width], dtype, sums, "dw")]


def swiglu(dtype):
    shape = sizes("rows width")
    gate, up = tensor("gate", dtype, *shape), tensor("up", dtype, *shape)
    return [
        gate,
        up,
        result(shape, dtype, lambda *i: wide(gate[i]) * te.sigmoid(wide(gate[i])) * wide(up[i])),
    ]


def rope(dtype):
    heads, length = sizes("heads length")
    x, half = tensor("x", dtype, heads, length, HEAD), HEAD // 2
    cos, sin = (tensor(name, dtype, length, HEAD) for name in ("cos", "sin"))

    def rotated(h, i, j):
        other = tirx.if_then_else(j >= half, wide(x[h, i, j - half]), -wide(x[h, i, j + half]))
        return wide(x[h, i, j]) * wide(cos[i, j]) + other * wide(sin[i, j])

    return [x, cos, sin, result(x.shape, dtype, rotated)]


def attention(dtype):
    heads, new, seen = sizes("heads new seen")
    q, k, v = (tensor(name, dtype, heads, n, HEAD) for name, n in zip("qkv", (new, seen, seen), strict=True))
    dots = over(
        te.sum, [heads, new, seen], HEAD, lambda h, i, j, c: wide(q[h, i, c]) * wide(k[h, j, c]), "dots"
    )
    scores = te.compute(
        dots.shape,
        lambda h, i, j: tirx.Select(j - seen > i - new, tirx.min_value("float32"), dots[h, i, j] / 8),
        "scores",
    )
    best = over(te.max, [heads, new], seen, scores, "best")
    weights = te.compute(dots.shape, lambda h, i, j: te.exp(scores[h, i, j] - best[h, i]), "weights")
    total = over(te.sum, [heads, new], seen, weights, "total")
    mixed = over(te.sum, q.shape, seen, lambda h, i, c, j: weights[h, i, j] * wide(v[h, j, c]), "mixed")
    return [q, k, v, result(q.shape, dtype, lambda h, i, c: mixed[h, i, c] / total[h, i])]


def kv_append(dtype):
    @T.prim_func(s_tir=True)
    def append(given: T.handle, start: T.int64, kept: T.handle):
        heads, length, room = T.int64(), T.int64(), T.int64()
        new = T.match_buffer(given, (heads, length, HEAD), dtype)
        cache = T.match_buffer(kept, (heads, room, HEAD), dtype)
        for point in T.grid(heads, length, HEAD):
            with T.sblock("cache"):
                h, i, j = T.axis.remap("SSS", point)
                cache[h, i + start, j] = new[h, i, j]

    return append


def matmul_q8(dtype):
    rows, depth, width = sizes("rows depth width")
    x, w, scale = (
        tensor("x", dtype, rows, depth),
        tensor("w", "int8", width, depth),
        tensor("scale", dtype, width),
    )
    sums = over(te.sum, [rows, width], depth, lambda i, j, k: wide(x[i, k]) * wide(w[j, k]), "sums")
    return [x, w, scale, result(sums.shape, dtype, lambda i, j: sums[i, j] * wide(scale[j]))]


def matmul_q4(dtype, depth=576, rows=None):
    """Eight weights share a word, and 32 a scale."""
    rows, width = rows or te.var("rows", "int64"), te.var("width", "int64")
    x, w = tensor("x", dtype, rows, depth), tensor("w", "uint32", width, depth // 8)
    scale = tensor("scale", dtype, width, depth // 32)

    def weight(j, k):
        nibble = (w[j, k // 8] >> (4 * (k % 8)).astype("uint32")) & tirx.const(15, "uint32")
        return (wide(nibble) - 8) * wide(scale[j, k // 32])

    weights = te.compute([width, x.shape[1]], weight, "weights")
    sums = over(te.sum, [x.shape[0], width], depth, lambda i, j, k: wide(x[i, k]) * weights[j, k], "sums")
    return [x, w, scale, result(sums.shape, dtype, sums)]


def gemv_q4(dtype):
    return matmul_q4(dtype, rows=1)


def embedding(dtype):
    count, words, width = sizes("count words width")
    ids, table = tensor("ids", "int64", count), tensor("table", dtype, words, width)
    return [ids, table, result([count, width], dtype, lambda i, j: table[ids[i], j])]


def argmax(dtype):
    x = tensor("x", dtype, *sizes("rows words"))
    return [x, topi.argmax(x, axis=1)]


def topk(dtype):
    x = tensor("x", dtype, *sizes("rows words"))
    return [x, *topi.topk(x, k=40, dtype="int64")]


def conv2d(dtype, convolve=topi.nn.conv2d_nchw, depth=64):
    x, bias = tensor("x", dtype, *sizes("batch"), 64, 56, 56), tensor("bias", dtype, 64)
    w = tensor("w", dtype, 64, depth, 3, 3)
    y = convolve(x, w, 1, 1, 1, out_dtype="float32")
    return [x, w, bias, result(y.shape, dtype, lambda *i: te.max(y[i] + wide(bias[i[1]]), 0.0))]


def depthwise(dtype):
    return conv2d(dtype, topi.nn.depthwise_conv2d_nchw, 1)


def kernels(target):
    makers = [
        rms_norm,
        rms_norm_bwd,
        swiglu,
        rope,
        attention,
        matmul_q8,
        matmul_q4,
        gemv_q4,
        embedding,
        argmax,
    ]
    makers += [conv2d, depthwise, *[topk] * (target.kind.name == "llvm")]
    dtypes = ("float32", "float16", "bfloat16")
    return {
        **{make.__name__: [te.create_prim_func(make(dtype)) for dtype in dtypes] for make in makers},
        "kv_append": [kv_append(dtype) for dtype in dtypes],
        "large_gemv_q4": te.create_prim_func(matmul_q4("float32", 4096, 1)),
    }
