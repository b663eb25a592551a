"""topi's own GPU scan: launches in a host loop, with `local` buffers declared outside them."""

from tvm import te, topi


def kernels(target):
    if target.kind.name == "llvm":
        return {}
    x = te.placeholder((3, 700), "int32", "x")
    with target:
        return {"scan": te.create_prim_func([x, topi.gpu.cumsum(x, axis=1, exclusive=True)])}
