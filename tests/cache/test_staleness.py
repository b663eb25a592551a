"""Whatever a source depends on, a change to it gives the new result."""

import os
import re
import shutil

import numpy as np
import pytest
from support import ADD, Project, cli, write_files

from tvm_buildhook.util.resources import package_folder

FILL = """
from tvm import te
from tvm.script import tirx as T

def fill(value):
    return te.create_prim_func([te.compute((1,), lambda i: T.Cast("float64", value), "out")])
"""
# Each kernel takes its value from one kind of input.
WATCHED = """
import glob, os, pathlib
import numpy as np
from fill import T, fill
import helper

here = pathlib.Path(__file__).parent
source = fill(T.float64(1.0))
imported = fill(helper.VALUE)
read = fill(int((here / "value.txt").read_text()))
array = fill(int(np.load("value.npy")))
outside = fill(int(open("../outside.txt").read()))
listed = fill(len(glob.glob("items/*")))
probed = fill(1 + (here / "flag").exists())
variable = fill(int(os.environ.get("DEMO_VALUE", 1)))
"""


def values_in(site):
    code = """
        import numpy as np
        from demo import ops
        for name in ops.__all__[:-1]:
            getattr(ops, name)(out := np.zeros(1))
            print(name, out[0])
    """
    return {name: float(value) for name, value in map(str.split, site.run(code).stdout.splitlines())}


def compiled(project):
    return int(re.search(r"(\d+) compiled", project.last.stderr)[1])


@pytest.fixture
def no_tvm(tmp_path):
    """An environment in which importing TVM fails."""
    Project(tmp_path / "blocker").write({"tvm.py": "raise ImportError('TVM was imported')"})
    return {"PYTHONPATH": tmp_path / "blocker"}


def make(root, source, **keys):
    files = {"kernels/k.py": source, "kernels/fill.py": FILL}
    return Project.make(root, files, sources=["kernels/k.py"], schedule="none", **keys)


def test_each_kind_of_input(tmp_path, install, no_tvm):
    project = make(tmp_path / "project", WATCHED)
    project.write({"helper.py": "VALUE = 1", "kernels/value.txt": "1", "items/a": "", "../outside.txt": "1"})
    np.save(project.root / "value.npy", 1)
    env = {}
    expected = values_in(install(project.wheel()))
    assert list(expected.values()) == [1] * 8

    def edit_unseen(name, text):  # with the same size and time, as an edit within one tick has
        before = (project.root / name).stat()
        project.write({name: text})
        os.utime(project.root / name, ns=(before.st_atime_ns, before.st_mtime_ns))

    changes = [
        (
            "source",
            1 + 2**-52,
            lambda: project.write({"kernels/k.py": WATCHED.replace("1.0", repr(1 + 2**-52))}),
        ),
        ("imported", 2, lambda: edit_unseen("helper.py", "VALUE = 2")),
        ("imported", 3, lambda: project.write({"kernels/helper.py": "VALUE = 3"})),  # a nearer one
        ("read", 2, lambda: edit_unseen("kernels/value.txt", "2")),
        ("array", 2, lambda: np.save(project.root / "value.npy", 2)),
        ("outside", 2, lambda: project.write({"../outside.txt": "2"})),
        ("listed", 2, lambda: project.write({"items/b": ""})),
        ("probed", 2, lambda: project.write({"kernels/flag": ""})),
        ("variable", 2, lambda: env.update(DEMO_VALUE=2)),
    ]
    for name, value, change in changes:
        project.wheel(env={**env, **no_tvm})  # so the coming build starts from a cache that would do
        change()
        expected[name] = value
        assert values_in(install(project.wheel(env=env))) == expected
        assert compiled(project) <= 1  # none, where another name had this kernel already

    copy = Project(shutil.copytree(project.root, tmp_path / "other" / "project"))
    copy.write({"../outside.txt": "5"})
    assert values_in(install(copy.wheel(env=env)))["outside"] == 5


def test_a_fresh_copy_needs_no_tvm(tmp_path, install, no_tvm):
    project = make(
        tmp_path / "project", "import pathlib, fill\nk = fill.fill(len(pathlib.Path('x').read_text()))"
    )
    project.write({"x": "123"})
    project.wheel()
    copy = Project(shutil.move(project.root, tmp_path / "copy"))
    assert values_in(install(copy.wheel(env=no_tvm))) == {"k": 3}
    assert compiled(copy) == 0


UNWATCHED = {
    "imports time": "import time\nvalue = time.time_ns() % 2**30",
    "uses random": "import numpy\nvalue = int(numpy.random.default_rng().integers(2**30))",
    "uses os.popen": "import os\nvalue = int(os.popen('echo $$').read())",
}


@pytest.mark.parametrize("reason", UNWATCHED)
def test_what_cannot_be_watched_runs_every_time(tmp_path, install, reason):
    project = make(tmp_path, f"{UNWATCHED[reason]}\nfrom fill import fill\nk, steady = fill(value), fill(1)")
    first, second = (values_in(install(project.wheel()))["k"] for _ in range(2))
    assert first != second
    assert compiled(project) == 1
    assert reason in project.last.stderr


def test_a_hook_into_tvm(tmp_path, install):
    source = """
        import tvm
        from tvm.script import tirx as T

        tvm.tirx.register_intrin_lowering("tirx.exp", "llvm", f=lambda call: T.float64(VALUE), level=99)

        @T.prim_func(s_tir=True)
        def k(out: T.Buffer((1,), "float64")):
            out[0] = T.exp(out[0])
    """
    for value in (3, 4):
        project = make(tmp_path, source.replace("VALUE", str(value)))
        assert values_in(install(project.wheel())) == {"k": value}


@pytest.mark.parametrize(
    ("source", "is_hook"),
    [
        ("from tvm import s_tir as s\ns.Schedule.unroll = s.Schedule.parallel", True),
        ("import tvm.topi\nfor name in ['exp']: setattr(tvm.topi, name, lambda x: x)", True),
        (
            "from tvm.s_tir import dlight\nrule = dlight.gpu.Matmul\nrule.apply = staticmethod(lambda: 0)",
            True,
        ),
        ("from tvm import te\nclass Mine: pass\nMine.compute = te.compute", False),
    ],
)
def test_a_function_of_tvms_that_is_replaced_is_a_hook(tmp_path, source, is_hook):
    project = make(tmp_path, f"from fill import fill\nk = fill(1)\n{source}")
    project.wheel()
    project.write({"kernels/k.py": (tmp_path / "kernels" / "k.py").read_text() + "\n# an edit"})
    project.wheel()
    assert compiled(project) == is_hook


def test_options_and_dependencies(tmp_path, install, no_tvm):
    source = "from fill import fill\ndef kernels(target): return {'k': fill(len(target.attrs['mcpu']))}"
    for level in ("x86-64", "x86-64-v2"):
        project = make(tmp_path, source, cpu={"levels": [level]}, depends=["notes"], constants=["data"])
        project.write({"notes": "1", "data": "1"})
        assert values_in(install(project.wheel())) == {"k": len(level)}
    project.write({"data": "7"})
    read = "from demo import ops; print(ops.runtime.constants['data'].numpy().tobytes())"
    assert install(project.wheel(env=no_tvm)).run(read).stdout == "b'7'\n"
    project.write({"notes": "2"})
    assert "TVM was imported" in cli("build", tmp_path, env=no_tvm, check=False).stderr


def test_another_version_of_a_tool_has_other_keys(monkeypatch):
    from tvm_buildhook.cache import local

    before = local.make_key("unit")
    monkeypatch.setattr(local, "compiler_versions", lambda: {"llvmlite": "another"})
    assert local.make_key("unit") != before


def test_another_ziglang_links_the_dsps_library_again(tmp_path):
    """The stand-in is the installed zig under another version, behind a script that logs its calls."""
    project = Project.make(tmp_path / "project", {"kernels/k.py": ADD}, targets=["hexagon"])
    zig, log = package_folder("ziglang") / "zig", tmp_path / "log"
    files = {
        "ziglang/__init__.py": "",
        "ziglang/zig": f'#!/bin/sh\necho "$1" >> "{log}"\nexec "{zig}" "$@"\n',
    }
    write_files(tmp_path / "tools", files)
    (tmp_path / "tools" / "ziglang" / "zig").chmod(0o755)
    (tmp_path / "tools" / "ziglang" / "lib").symlink_to(zig.with_name("lib"))

    def work_of_a_build(version):
        metadata = f"Name: ziglang\nVersion: {version}"
        write_files(tmp_path / "tools", {"ziglang-0.17.dist-info/METADATA": metadata, log: ""})
        project.wheel(env={"PYTHONPATH": tmp_path / "tools"})
        return compiled(project), bool(log.read_text())

    assert [work_of_a_build(version) for version in ("0.17.98", "0.17.98", "0.17.99")] == [
        (1, True),
        (0, False),
        (1, True),
    ]
