"""A matmul with a schedule of our own for each CPU level: `kernels` is called once for each target."""

from shapes import matrix, size
from tvm import s_tir, te

WIDTH = 256


def make_matmul():
    a = matrix("a", size("m"), size("k"))
    b = matrix("b", a.shape[1], WIDTH)
    k = te.reduce_axis((0, a.shape[1]), "r")
    out = te.compute((a.shape[0], b.shape[1]), lambda i, j: te.sum(a[i, k] * b[k, j], axis=k), "out")
    return te.create_prim_func([a, b, out])


def schedule_for_cpu(func, lanes):
    """Give each row to a thread, and keep eight vectors of it in registers while summing."""
    schedule = s_tir.Schedule(func)
    block = schedule.get_sblock("out")
    row, column, k = schedule.get_loops(block)
    strip, vector, lane = schedule.split(column, [None, 8, lanes])
    schedule.reorder(row, strip, k, vector, lane)
    sums = schedule.cache_write(block, 0, "local")
    schedule.reverse_compute_at(sums, strip)
    schedule.parallel(row)
    schedule.unroll(vector)
    schedule.vectorize(lane)
    schedule.decompose_reduction(block, k)
    return schedule.mod["main"]


def kernels(target):
    if target.kind.name != "llvm":
        return {"matmul": make_matmul()}  # dlight tiles it for the GPU
    return {"matmul": schedule_for_cpu(make_matmul(), lanes=int(target.attrs["vector-width"]) // 32)}
