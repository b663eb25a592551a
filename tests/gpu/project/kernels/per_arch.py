"""A kernel that is launched differently on each arch, and so has host code for each."""

from tvm.script import tirx as T


def kernels(target):
    capability = int(target.attrs["arch"].removeprefix("sm_").rstrip("af"))

    @T.prim_func(s_tir=True)
    def count_to_arch(out: T.Buffer((128,), "int32")):
        for _bx in T.thread_binding(1, "blockIdx.x"):
            for tx in T.thread_binding(capability, "threadIdx.x"):
                out[tx] = 1

    return {"count_to_arch": count_to_arch}
