"""topi's operators give the same results with the default schedule as they do as written."""

import pytest
from schedules.harness import check, kernel
from tvm import te, topi

nn = topi.nn


def cast(dtype):
    return lambda x: topi.cast(x, dtype)


def gelu(x):
    return x * (topi.erf(x * 0.70710678) + 1.0) * 0.5


def attention(q, k, v):
    return nn.batch_matmul(nn.softmax(nn.batch_matmul(q, k)), v, transpose_b=False)


def quantized(a, b):
    return topi.cast(topi.clip(topi.right_shift(nn.dense(a, b, out_dtype="int32"), 4), -128, 127), "int8")


def pool(kind):
    return lambda x: nn.pool2d(x, (3, 3), (2, 2), (1, 1), (1, 1, 1, 1), kind)


def two_results(x):
    shared = topi.exp(x)
    return [shared + 1.0, topi.sum(shared, 1)]


def masked_twice(x):
    mask = topi.greater(x, 0.0)
    return [topi.where(mask, x, x * 2.0), topi.any(mask, 0)]


def turned(x):
    """Temporaries of one size, each last read by the statement that writes the next, in another order."""
    for _ in range(3):
        x = topi.transpose(x) * 0.5 + x
    return x


STATIC = {
    "add": (topi.add, [(301, 517), (301, 517)]),
    "add scalars": (topi.add, [(), ()]),
    "broadcast": (topi.multiply, [(5, 1, 37), (7, 1)]),
    "bias": (topi.add, [(2, 5, 7, 9), (5, 1, 1)]),
    "gelu": (gelu, [(33, 1001)]),
    "libm": (lambda x: topi.sin(x) * topi.exp(x), [(7, 45)]),
    "leaky relu": (lambda x: nn.leaky_relu(x, 0.1), [(3, 77)]),
    "where": (lambda a, b: topi.where(topi.greater(a, b), a, b), [(9, 35), (35,)]),
    "compare": (topi.less, [(9, 35), (9, 35)]),
    "narrow": (cast("int8"), [(1001,)]),
    "half": (lambda x: topi.tanh(x) + x, [(5, 43)], "float16"),
    "bfloat16": (lambda x: topi.cast(topi.sum(topi.cast(x, "bfloat16"), 1), "float32"), [(9, 70)], "bool"),
    "integer division": (lambda a, b: topi.floor_divide(a - 3, b + 1), [(4, 41), (4, 41)], "int32"),
    "transpose": (topi.transpose, [(403, 397)]),
    "permute": (lambda x: topi.transpose(x, (2, 0, 3, 1)), [(3, 37, 5, 19)]),
    "reshape": (lambda x: topi.reshape(topi.exp(x), (15, 28)), [(4, 5, 21)]),
    "concatenate": (lambda a, b: topi.concatenate([a + 1.0, b], 1), [(5, 19), (5, 23)]),
    "split": (lambda x: list(topi.split(x * 2.0, 3, 1)), [(5, 57)]),
    "slice": (lambda x: topi.strided_slice(x, [1, 70], [5, 2], [2, -3]), [(6, 71)]),
    "flip": (lambda x: topi.flip(x, 1), [(3, 50)]),
    "tile": (lambda x: topi.tile(x, (2, 3)), [(3, 11)]),
    "pad": (lambda x: nn.pad(x, [1, 2], [3, 4], 1.5), [(5, 29)]),
    "take": (lambda x, i: topi.take(x, i, 0), [(7, 37), (11,)], "int32"),
    "gather": (lambda x, i: topi.gather(x, 1, i), [(3, 7), (3, 40)], "int64"),
    "resize": (lambda x: topi.image.resize2d(x, [0.0] * 4, (9, 21)), [(1, 2, 5, 13)]),
    "sum of all": (topi.sum, [(13, 3, 101)]),
    "sum of rows": (lambda x: topi.sum(x, 1, keepdims=True), [(301, 517)]),
    "sum of columns": (lambda x: topi.sum(x, 0), [(301, 517)]),
    "sum of outer axes": (lambda x: topi.sum(x, (0, 2)), [(5, 7, 43)]),
    "sum of one": (lambda x: topi.sum(x, 1), [(40, 1)]),
    "max of triples": (lambda x: topi.max(x, 1), [(101, 3)]),
    "min": (lambda x: topi.min(x, 1), [(5, 333)], "uint8"),
    "product": (lambda x: topi.prod(x, 1), [(5, 37)], "float64"),
    "mask used twice": (masked_twice, [(9, 64)]),
    "square, turned": (turned, [(32, 32)]),
    "any": (lambda x: topi.any(x, 0), [(2, 99)], "bool"),
    "all": (lambda x: topi.all(topi.less(x, 1.97), 1), [(20, 99)]),
    "argmax": (lambda x: topi.argmax(x * x, 1), [(9, 51)]),
    "cumsum": (lambda x: topi.cumsum(x * 2.0, 1) + 1.0, [(4, 33)]),
    "two results": (two_results, [(9, 51)]),
    "softmax": (nn.softmax, [(67, 1003)]),
    "softmax of channels": (lambda x: nn.softmax(x, 1), [(2, 5, 7, 9)]),
    "softmax of a vector": (nn.softmax, [(77,)], "float64"),
    "log softmax": (nn.log_softmax, [(5, 77)]),
    "layer norm": (lambda x, g, b: nn.layer_norm(x, g, b, [2]), [(3, 67, 301), (301,), (301,)]),
    "rms norm": (lambda x, g: nn.rms_norm(x, g, [1]), [(5, 77), (77,)], "float16"),
    "group norm": (lambda x, g, b: nn.group_norm(x, g, b, 2, 1, [2, 3]), [(2, 6, 5, 7), (6,), (6,)]),
    "instance norm": (lambda x, g, b: nn.instance_norm(x, g, b, 1, [2, 3]), [(2, 3, 5, 7), (3,), (3,)]),
    "max pool": (pool("max"), [(2, 3, 17, 35)]),
    "average pool": (pool("avg"), [(1, 3, 17, 35)]),
    "global pool": (lambda x: nn.global_pool(x, "avg"), [(2, 19, 7, 7)]),
    "matmul": (topi.matmul, [(1201, 67), (67, 53)]),
    "matmul, deep": (topi.matmul, [(7, 2100), (2100, 19)]),
    "matmul, transposed": (lambda a, b: topi.matmul(a, b, True, True), [(31, 13), (37, 31)], "float64"),
    "matmul, of depth one": (topi.matmul, [(9, 1), (1, 21)]),
    "matrix by vector": (nn.dense, [(1, 517), (301, 517)]),
    "vector by matrix": (topi.matmul, [(1, 67), (67, 91)]),
    "gram": (lambda a: nn.dense(a, a), [(21, 33)]),
    "dense": (lambda a, b, c: nn.relu(nn.dense(a, b, c)), [(13, 45), (35, 45), (35,)]),
    "quantized dense": (quantized, [(13, 45), (35, 45)], "int8"),
    "tensordot": (lambda a, b: topi.tensordot(a, b, 2), [(3, 5, 4, 7), (4, 7, 3, 19)]),
    "attention": (attention, [(3, 17, 8), (3, 21, 8), (3, 21, 10)]),
    "conv1d": (lambda x, w: nn.conv1d_ncw(x, w, 1, 1, 2), [(2, 3, 41), (5, 3, 3)]),
    "conv2d": (lambda x, w: nn.conv2d_nchw(x, w, 1, 1, 1), [(2, 5, 9, 21), (7, 5, 3, 3)]),
    "conv2d, strided": (lambda x, w: nn.conv2d_nchw(x, w, 2, 0, 1), [(1, 130, 9, 11), (7, 130, 3, 3)]),
    "conv2d, channels last": (lambda x, w: nn.conv2d_nhwc(x, w, 1, 1, 1), [(2, 7, 9, 5), (3, 3, 5, 19)]),
    "conv2d, grouped": (lambda x, w: nn.group_conv2d_nchw(x, w, 1, 1, 1, 2), [(1, 4, 6, 19), (6, 2, 3, 3)]),
    "depthwise": (lambda x, w: nn.depthwise_conv2d_nchw(x, w, 1, 1, 1), [(1, 3, 9, 21), (3, 1, 3, 3)]),
}  # fmt: skip


@pytest.mark.parametrize("name", STATIC)
def test_static_shapes(name):
    check(kernel(*STATIC[name]))


# A shape is spelt with a letter for each dynamic extent, and a digit for each constant one.
DYNAMIC = {
    "add": (topi.add, "nm nm", "int32"),
    "bias": (lambda x, b: topi.tanh(x + b), "nm m", "int64"),
    "transpose": (topi.transpose, "nm", "int32"),
    "reshape": (lambda x: topi.reshape(x, (x.shape[1], x.shape[0])), "nm", "int64"),
    "concatenate": (lambda a, b: topi.concatenate([a, b], 1), "nm nk", "int64"),
    "sum of all": (topi.sum, "nm", "int32"),
    "sum of columns": (lambda x: topi.sum(x, 1), "2nm", "int64"),
    "softmax": (nn.softmax, "nm", "int32"),
    "layer norm": (lambda x, g, b: nn.layer_norm(x, g, b, [1]), "nm m m", "int64"),
    "matmul": (topi.matmul, "nk km", "int32"),
    "batch matmul": (nn.batch_matmul, "2nk 2mk", "int64"),
    "fixed weights": (nn.dense, "n9 79", "int64"),
}
SMALL = [(1, 1, 1), (3, 7, 2), (6, 16, 8)]
THREADED = [(1, 9001, 33), (9001, 1, 33), (5, 147, 1100), (301, 517, 19)]
SIZES = [dict(zip("nmk", sizes, strict=True)) for sizes in SMALL + THREADED]


@pytest.mark.parametrize("name", DYNAMIC)
def test_dynamic_shapes(name):
    operator, spelling, index = DYNAMIC[name]
    extents = {letter: te.var(letter, index) for letter in "nmk"}
    check(
        kernel(
            operator,
            [[extents.get(c) if c in extents else int(c) for c in word] for word in spelling.split()],
        ),
        SIZES,
    )
