"""One kernel for each of dlight's GPU rules."""

from tvm import te, tirx, topi
from tvm.s_tir.dlight import gpu


def _shape(*extents):
    """The rules fail on a mix of int32 and int64."""
    return [tirx.IntImm("int64", x) if isinstance(x, int) else x for x in extents]


def _product(rows, dtype):
    x, w = te.placeholder(_shape(1, rows, 256), dtype, "x"), te.placeholder(_shape(128, 256), dtype, "w")
    k = te.reduce_axis(_shape(0, 256), "k")
    y = te.compute(_shape(1, rows, 128), lambda b, i, j: te.sum(x[b, i, k] * w[j, k], axis=k), "y")
    return te.create_prim_func([x, w, y])


def _of_matrix(compute):
    x = te.placeholder((48, 512), name="x")
    return te.create_prim_func([x, compute(x)])


def _rms_norm():
    x, w = (
        te.placeholder(_shape(1, te.var("n", "int64"), 512), "float16", "x"),
        te.placeholder(_shape(512), "float16", "w"),
    )
    return te.create_prim_func([x, w, topi.nn.rms_norm(x, w, [2])])


def kernels(target):
    n = te.var("n", "int64")
    rules = {
        "matmul": (gpu.Matmul(), _product(n, "float32")),
        "matmul_float16": (gpu.Matmul(), _product(n, "float16")),
        "gemv": (gpu.GEMV(), _product(1, "float32")),
        "low_batch_gemv": (gpu.LowBatchGEMV(4), _product(n, "float32")),
        "reduction": (gpu.Reduction(), _of_matrix(lambda x: topi.sum(x, axis=1))),
        "general_reduction": (gpu.GeneralReduction(), _of_matrix(topi.nn.softmax)),
        "rms_norm": (gpu.RMSNorm(), _rms_norm()),
        "transpose": (gpu.Transpose(), _of_matrix(topi.transpose)),
        "fallback": (gpu.Fallback(), _of_matrix(topi.negative)),
    }
    with target:
        return {name: rule.apply(func, target, False).mod["main"] for name, (rule, func) in rules.items()}
