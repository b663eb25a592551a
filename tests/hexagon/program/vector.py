import scheduled
from tvm import te


def kernels(target):
    if target.kind.name == "hexagon":
        return {"add": scheduled.add(parallel=True, staged=True, pipelined=True)}
    a, b = te.placeholder((4096,), "int32", "a"), te.placeholder((4096,), "int32", "b")
    add = te.create_prim_func([a, b, te.compute((4096,), lambda i: a[i] + b[i], "out")])
    return {"add": add, "add_without_hvx": add}
