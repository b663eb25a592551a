"""Kernels of simulation and imaging, as plain loops and as formulas, and three layers to derive."""

from library import attention, over, rms_norm, sizes, tensor
from tvm import te
from tvm.script import tirx as T


@T.prim_func(s_tir=True)
def product(a_: T.handle, b_: T.handle, out_: T.handle):
    n, m, depth = T.int64(), T.int64(), T.int64()
    a, b, out = T.match_buffer(a_, (n, depth)), T.match_buffer(b_, (depth, m)), T.match_buffer(out_, (n, m))
    for i in range(n):
        for j in range(m):
            total = 0.0
            for k in range(depth):
                total += a[i, k] * b[k, j]
            out[i, j] = total


@T.prim_func(s_tir=True)
def diffuse(u_: T.handle, out_: T.handle):
    n, m = T.int64(), T.int64()
    u, out = T.match_buffer(u_, (n, m)), T.match_buffer(out_, (n, m))
    for i in range(1, n - 1):
        for j in range(1, m - 1):
            out[i, j] = 0.25 * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1])


@T.prim_func(s_tir=True)
def forces(at_: T.handle, out_: T.handle):
    n = T.int64()
    at, out = T.match_buffer(at_, (2, n)), T.match_buffer(out_, (n,))
    for i in range(n):
        total = 0.0
        for j in range(n):
            squared = (at[0, i] - at[0, j]) ** 2 + (at[1, i] - at[1, j]) ** 2
            total += T.exp(-squared)
        out[i] = total


@T.prim_func(s_tir=True)
def decay(x_: T.handle, out_: T.handle):
    n, m = T.int64(), T.int64()
    x, out = T.match_buffer(x_, (n, m)), T.match_buffer(out_, (n, m))
    for i in range(n):
        level = 0.0
        for j in range(m):
            level = 0.9 * level + x[i, j]
            out[i, j] = level


@T.prim_func(s_tir=True)
def escape(c_: T.handle, out_: T.handle):
    n = T.int64()
    c, out = T.match_buffer(c_, (2, n)), T.match_buffer(out_, (n,))
    for i in range(n):
        re, im, turns = 0.0, 0.0, 0
        while turns < 50 and re * re + im * im < 4:
            re, im = re * re - im * im + c[0, i], 2 * re * im + c[1, i]
            turns += 1
        out[i] = turns


def _periodic():
    n, m = sizes("n m")
    u = tensor("u", "float32", n, m)

    def element(i, j):
        return u[(i - 1) % n, j] + u[(i + 1) % n, j] + u[i, (j - 1) % m] + u[i, (j + 1) % m] - 4 * u[i, j]

    return [u, te.compute(u.shape, element, "out")]


def _smear():
    n, m = sizes("n m")
    image = tensor("image", "float32", n, m, 3)
    return [
        image,
        over(
            te.sum, image.shape, 9, lambda i, j, c, k: image[i, te.min(te.max(j + k - 4, 0), m - 1), c], "out"
        ),
    ]


def _cross_entropy():
    n, m = sizes("n m")
    x, labels = tensor("x", "float32", n, m), tensor("labels", "int64", n)
    best = over(te.max, [n], m, x, "best")
    total = over(te.sum, [n], m, lambda i, k: te.exp(x[i, k] - best[i]), "total")
    return [x, labels, te.compute([n], lambda i: best[i] + te.log(total[i]) - x[i, labels[i]], "loss")]


def kernels(target):
    formulas = {"periodic": _periodic(), "smear": _smear(), "cross_entropy": _cross_entropy()}
    formulas |= {"rms_norm": rms_norm("float32"), "attention": attention("float32")}
    loops = {"product": product, "diffuse": diffuse, "forces": forces, "decay": decay, "escape": escape}
    return loops | {name: te.create_prim_func(tensors) for name, tensors in formulas.items()}
