"""Which functions of a source become kernels, and which target gets which."""

import numpy as np
import pytest
from support import Project, raises

HELPERS = """
from tvm import te
from tvm.script import tirx as T

def fill(value, dtype="int32"):
    "An unscheduled kernel that says which one it is."
    return te.create_prim_func([te.compute((4,), lambda i: T.Cast(dtype, value), "out")])

def plain(value):
    @T.prim_func(s_tir=True)
    def main(out: T.Buffer((4,), "int32")):
        for i in range(4):
            out[i] = value
    return main

def threaded(value):
    @T.prim_func(s_tir=True)
    def main(out: T.Buffer((4,), "int32")):
        for i in T.thread_binding(4, "threadIdx.x"):
            out[i] = value
    return main

borrowed = fill(-1)
"""

SOURCES = {
    "variables": """
        import tvm
        from helpers import *
        from helpers import borrowed as renamed
        import helpers

        public = fill(1)
        _private = fill(-1)
        alias = helpers.fill(2)
        Lone = tvm.IRModule({"main": plain(3)})
        Pair = tvm.IRModule({
            "first": plain(4).with_attr("global_symbol", "first"),
            "second": plain(5).with_attr("global_symbol", "second"),
        })
        _Hidden = tvm.IRModule({"hidden": plain(-1).with_attr("global_symbol", "hidden")})
        merged = fill(6)
        beaten = fill(7)
    """,
    "listed": """
        from helpers import borrowed, fill
        _listed, unlisted = fill(8), fill(-1)
        __all__ = ["_listed", "borrowed"]
    """,
    "scheduled": """
        from . import helpers
        merged = helpers.threaded(9)
        beaten = helpers.plain(10)
        gpu_only = helpers.threaded(11)
    """,
    "by_target": """
        ignored = __import__("helpers").fill(-1)

        def kernels(target):
            from helpers import fill
            if target.kind.name == "opencl":
                return {"chosen": fill(12)}
            return {"chosen": fill(13), "newer": fill(14)} if target.attrs["mcpu"] != "x86-64" else {}
    """,
    # Names that C, the generated module or the device's language could trip over.
    "names": """
        from helpers import fill
        double, len, BufferError, 核, main = fill(15), fill(16), fill(17), fill(18), fill(19)
    """,
}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    files = {f"kernels/{name}.py": text for name, text in SOURCES.items()}
    files["kernels/helpers.py"] = HELPERS
    files["more/names.py"] = "from helpers import fill\nsame_names = fill(0)"
    files["more/helpers.py"] = HELPERS.replace("T.Cast(dtype, value)", "T.Cast(dtype, 20)")
    sources = [*(f"kernels/{name}.py" for name in SOURCES), "more/n*.py"]
    keys = {"sources": sources, "targets": ["cpu", "opencl"], "cpu": {"levels": ["x86-64", "x86-64-v2"]}}
    return Project.make(tmp_path_factory.mktemp("discovery"), files, **keys)


def results(expected):
    from demo import ops

    assert sorted(ops.__all__) == sorted([*expected, "runtime"])
    for name, values in expected.items():
        for device, value in zip(ops.runtime.info()["targets"], values, strict=False):
            out = ops.runtime.to_device(np.zeros(4, "int32"), device)
            if value is None:
                with raises(ValueError, f"{name}()", "built only for"):
                    getattr(ops, name)(out)
            else:
                getattr(ops, name)(out)
                assert out.numpy().tolist() == [value] * 4, (name, device, out.numpy())


EXPECTED = {  # on the CPU, and on OpenCL
    "public": (1, 1),
    "alias": (2, 2),
    "Lone": (3, 3),
    "first": (4, 4),
    "second": (5, 5),
    "merged": (6, 9),
    "beaten": (10, 7),
    "_listed": (8, 8),
    "borrowed": (-1, -1),
    "gpu_only": (None, 11),
    "chosen": (13, 12),
    "newer": (14, None),
    "double": (15, 15),
    "len": (16, 16),
    "BufferError": (17, 17),
    "核": (18, 18),
    "main": (19, 19),
    "same_names": (20, 20),
}


def test_discovery_routing_and_merging(project, install):
    install(project.wheel()).run(results, EXPECTED)
    assert not list(project.root.rglob("__pycache__"))


def test_a_subset_of_the_targets(project, install):
    expected = {name: values[:1] for name, values in EXPECTED.items() if values[0] is not None}
    install(project.wheel({"targets": "cpu"})).run(results, expected)


def test_without_default_schedules_a_kernel_stays_on_the_cpu(tmp_path, install):
    files = {"helpers.py": HELPERS, "kernels/k.py": "from helpers import *\nkept, gpu = fill(1), threaded(2)"}
    project = Project.make(tmp_path, files, targets=["cpu", "opencl"], schedule="none")
    install(project.wheel()).run(results, {"kept": (1, None), "gpu": (None, 2)})


FAULTS = {
    "tie": (
        {"a": "k = plain(1)", "b": "k = plain(2)"},
        ["cpu"],
        ['"k"', "twice", "kernels/a.py", "kernels/b.py"],
    ),
    "stranded": ({"a": "k, g = fill(1), threaded(2)"}, ["cpu"], ["kernels/a.py", '"g"', "add a GPU target"]),
    "idle target": (
        {"a": "k = plain(1).with_attr('tirx.is_scheduled', True)"},
        ["cpu", "opencl"],
        ['"opencl" gets no kernel'],
    ),
    "nothing": ({"a": ""}, ["cpu"], ["no public PrimFunc"]),
    "relax": (
        {
            "a": """
from tvm.script import ir as I, relax as R
@I.ir_module
class Model:
    @R.function
    def forward(x: R.Tensor((4,), "float32")):
        return R.shape_of(x)
"""
        },
        ["cpu"],
        ["kernels/a.py", '"forward"', "must return tensors"],
    ),
    "no identifier": (
        {"a": "def kernels(t): return {'a-b': fill(1)}"},
        ["cpu"],
        ['"a-b"', "not an identifier"],
    ),
    "keyword": ({"a": "def kernels(t): return {'lambda': fill(1)}"}, ["cpu"], ['"lambda"', "keyword"]),
    "reserved": ({"a": "runtime = fill(1)"}, ["cpu"], ['"runtime"', "reserved"]),
    "no result": ({"a": "def kernels(t): pass"}, ["cpu"], ["kernels/a.py", "kernels() must return", "None"]),
    "unknown in __all__": ({"a": "__all__ = ['k']"}, ["cpu"], ["__all__", '"k"']),
    "half bound": (
        {
            "a": """
@T.prim_func(s_tir=True)
def k(x: T.Buffer((4,), "int32"), out: T.Buffer((4,), "int32")):
    count: T.let = out[0]
    for i in T.thread_binding(4, "threadIdx.x"):
        x[i] = count
"""
        },
        ["opencl"],
        ['"k"', "opencl", '"out"', "outside the thread bindings"],
    ),
}


@pytest.mark.parametrize(("sources", "targets", "words"), FAULTS.values(), ids=FAULTS)
def test_faults(tmp_path, sources, targets, words):
    header = "from helpers import T, fill, plain, threaded\n"
    files = {f"kernels/{name}.py": header + text for name, text in sources.items()}
    message = Project.make(tmp_path, {**files, "helpers.py": HELPERS}, targets=targets).error()
    assert all(word in message for word in words), message
