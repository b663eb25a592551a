"""Files as people save them, and wheels that are the same wherever they are built."""

import os
import shutil
import zipfile

import numpy as np
import pytest
from support import ADD, REPOSITORY, Project, cli

SCRIPT = '''\
"""Caf\xe9."""
from tvm.script import tirx as T

@T.prim_func(s_tir=True)
def {name}(x: T.handle):
    {size} = T.int64()
    {array} = T.match_buffer(x, ({size},), "int32")
    for i in range({size}):
        with T.sblock("b"):
            {index} = T.axis.spatial({size}, i)
            {array}[{index}] = {value}
'''
FUTURE = """\
from __future__ import annotations
from tvm.script import tirx as T

@T.prim_func(s_tir=True)
def future(x: T.Buffer((3,), "int32")):
    for i in range(3):
        with T.sblock("b"):
            v = T.axis.spatial(3, i)
            x[v] = 7
"""


def script(name, value, size="n", array="a", index="v"):
    return SCRIPT.format(name=name, value=value, size=size, array=array, index=index)


def test_awkward_files_in_an_awkward_place(tmp_path, install):
    files = {
        "kernels/bom.py": script("bom", 1).encode("utf-8-sig"),
        "kernels/crlf.py": script("crlf", 2).replace("\n", "\r\n").encode(),
        "kernels/latin.py": f"# coding: latin-1\n{script('latin', 3)}".encode("latin-1"),
        "kernels/核 [1].py": script("größe", 4, size="長さ", array="配列", index="é"),
        "kernels/keywords.py": script("switch", 5, size="kernel", array="global_", index="half"),
        "kernels/json.py": script("shadow", 6),
        "kernels/future.py": FUTURE,
        "elsewhere/linked.py": "import beside\nlinked = beside.main",
        "elsewhere/beside.py": script("main", 8),
    }
    project = Project.make(tmp_path / "a b" / "é核$#", files, targets=["cpu", "opencl", "vulkan"])
    (project.root / "kernels" / "link.py").symlink_to("../elsewhere/linked.py")
    pyproject = project.root / "pyproject.toml"
    pyproject.write_bytes(pyproject.read_bytes().replace(b"\n", b"\r\n"))
    ascii_locale = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}

    def check():
        from demo import ops

        names = ["bom", "crlf", "latin", "größe", "switch", "shadow", "future", "linked"]
        for value, name in enumerate(names, 1):
            for device in ("cpu", "opencl", "vulkan"):
                x = ops.runtime.empty(3, "int32", device)
                getattr(ops, name)(x)
                assert x.numpy().tolist() == [value] * 3

    install(project.wheel(env=ascii_locale)).run(check, env=ascii_locale)


def test_a_pyproject_with_a_byte_order_mark(tmp_path):
    project = Project.make(tmp_path, {"kernels/add.py": ADD})
    project.write({"pyproject.toml": b"\xef\xbb\xbf" + (tmp_path / "pyproject.toml").read_bytes()})
    assert "byte order mark" in project.error()
    assert "ops.kernels.so" in cli("build", tmp_path).stdout


@pytest.mark.parametrize(
    ("keys", "settings"),
    [
        (
            {
                "targets": ["cpu", "opencl", "vulkan", "cuda", "hexagon"],
                "cuda": {"archs": ["sm_80"]},
                "constants": ["w.npy"],
            },
            {},
        ),
        ({"targets": ["cpu", "metal", "webgpu", "rocm"], "runtime": "tvm"}, {}),
        ({}, {"platform": "win_amd64"}),
        pytest.param({}, {"platform": "macosx_11_0_arm64"}, marks=pytest.mark.long),
    ],
    ids=["embedded", "tvm", "windows", "macos"],
)
def test_wheels_are_reproducible(tmp_path, keys, settings):
    first = Project.make(tmp_path / "first", {"kernels/add.py": ADD, "kernels/k.py": script("k", 1)}, **keys)
    np.save(first.root / "w.npy", np.arange(5))
    second = Project(shutil.copytree(first.root, tmp_path / "second folder"))
    second.write({"kernels/k.py": "\n\n" + script("k", 1)})
    (second.root / "src" / "demo" / "__init__.py").chmod(0o600)

    def build(project, seed, jobs, mask):
        cache = {"cache-dir": str(tmp_path / f"cache {seed}"), "jobs": jobs}
        env = {"SOURCE_DATE_EPOCH": 1700000000, "PYTHONHASHSEED": seed, "TZ": f"UTC+{seed}"}
        return project.wheel({**settings, **cache}, env=env, umask=mask)

    wheel = build(first, 1, "2", 0o022)
    assert build(second, 2, "1", 0o077).read_bytes() == wheel.read_bytes()
    assert build(second, 1, "2", 0o002).read_bytes() == wheel.read_bytes()  # all from the cache
    with zipfile.ZipFile(wheel) as archive:
        everything = b"".join(map(archive.read, archive.namelist()))
    for path in (tmp_path, REPOSITORY, np.__path__[0].rpartition("/")[0]):
        assert os.fsencode(path) not in everything
