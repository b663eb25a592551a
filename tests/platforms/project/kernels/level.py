from tvm.script import tirx as T


def kernels(target):
    if target.kind.name != "llvm":
        return {}
    features = set(target.attrs.get("mattr", ()))
    index = {"x86-64-v2": 1, "x86-64-v3": 2, "x86-64-v4": 3}.get(str(target.attrs["mcpu"]), 0)
    index += ("+dotprod" in features) + ("+i8mm" in features)

    @T.prim_func(s_tir=True)
    def level(out: T.Buffer((1,), "int32")):
        out[0] = index

    return {"level": level}
