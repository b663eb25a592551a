"""Prints which of TVM's faults show: in stock TVM, or with the argument "patched" in ours.

Each function asks for one fault. Its name starts with that of the file that mends it.
"""

import contextlib
import inspect
import json
import sys
from pathlib import Path
from unittest import mock

import tvm
import tvm_ffi
from tvm import te, tirx, topi
from tvm.s_tir.dlight.gpu import matmul
from tvm.script import tirx as T


def vector(dtype="float32"):
    return te.placeholder((4,), dtype, "x")


def formula(x, function):
    return te.create_prim_func([x, te.compute(x.shape, function, "y")]).script()


def fails(function):
    try:
        function()
    except Exception:
        return True
    return False


def callbacks_are_inspected_for_each_walk():
    with mock.patch.object(inspect, "signature", wraps=inspect.signature) as signature:
        tvm_ffi.structural_mutate(tirx.const(1), (tirx.IntImm, lambda node, _: node))
    return signature.called


def constructors_drop_a_product_with_zero():
    return isinstance(vector()[0] * 0.0, tirx.FloatImm)


def constructors_refuse_a_division_by_zero():
    return fails(lambda: vector()[0] / 0.0)


def constructors_refuse_isnan_of_bfloat16():
    return fails(lambda: tirx.isnan(vector("bfloat16")[0]))


def constructors_refuse_an_empty_scan():
    return fails(lambda: topi.cumsum(te.placeholder((3, 0)), 0))


def constructors_refuse_the_truth_of_a_buffer():
    return fails(lambda: bool(tirx.decl_buffer((4,))))


def te_graphs_drop_a_reductions_condition():
    x, k = vector(), te.reduce_axis((0, 4), "k")
    return "123" not in formula(x, lambda i: te.sum(x[k], k, where=x[k] > 123.0))


def promotion_rounds_a_number_to_float32():
    x = vector("float64")
    return "float32" in formula(x, lambda i: x[i] * te.sqrt(2.0))


def script_locals_narrow_what_is_stored():
    @T.prim_func(s_tir=True)
    def total(x: T.Buffer((4,), "float64")):
        s = 0.0
        for i in range(4):
            s += x[i]
        x[0] = s

    return "float32" in total.script()


def script_calls_refuse_pythons_functions():
    def parse():
        @T.prim_func(s_tir=True)
        def size(x: T.Buffer((1,), "float32")):
            x[0] = abs(x[0]) ** 2

    return fails(parse)


def script_statements_skip_a_range_that_counts_down():
    @T.prim_func(s_tir=True)
    def fill(x: T.Buffer((4,), "float32")):
        for i in range(3, -1, -1):
            x[i] = 0.0

    return fill.body.extent.value < 0


def defaults_are_dropped():
    @T.prim_func(s_tir=True)
    def fill(x: T.Buffer((1,), "float32"), k: T.float32 = 123.0):
        x[0] = k

    return "123" not in fill.script()


def scoping_drops_the_else_of_a_loop():
    def parse():
        @T.prim_func(s_tir=True)
        def fill(x: T.Buffer((4,), "float32")):
            for i in range(4):
                x[i] = 0.0
            else:
                x[0] = 1.0

    return not fails(parse)


def comparisons_lose_a_branch():
    x = vector()
    return "123" not in formula(x, lambda i: 123.0 if i == 0 else x[i])


def dlight_misreads_an_arch_with_a_suffix():
    return matmul.check_sm_version("sm_90a") != 90


def dlight_takes_more_shared_memory_than_sm_75_has():
    a, b = (te.placeholder((256, 256), "float16", name) for name in "ab")
    k = te.reduce_axis((0, 256), "k")
    func = te.create_prim_func([a, b, te.compute(a.shape, lambda i, j: te.sum(a[i, k] * b[j, k], k))])
    target = tvm.target.Target({"kind": "cuda", "arch": "sm_75"})
    return "software_pipeline_stage" in matmul.MatmulTensorization().apply(func, target, False).mod.script()


@contextlib.contextmanager
def patched():
    from tvm_buildhook import tvm_patches
    from tvm_buildhook.cache.tracking import Tracker
    from tvm_buildhook.tvm_patches import comparisons, dlight
    from tvm_buildhook.util.errors import Failures

    tvm_patches.install()
    dlight.install()
    with comparisons.Comparisons(Tracker(Path(__file__).parent), Failures()).watching():
        yield


if __name__ == "__main__":
    with patched() if sys.argv[1] == "patched" else contextlib.nullcontext():
        print(json.dumps({name: globals()[name]() for name in sys.argv[2:]}))
