"""Wheels that earlier releases built still open, and still work beside new ones.

There is one here for each manifest format, and it is never rebuilt. Each has support.ADD as `stored.ops.add`,
for the CPU and OpenCL, and the constant `table`, which is float32 [0, 1, 2, 3].
"""

import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
from support import ADD, Project, cli, raises, run

from tvm_buildhook.emit import manifest

FORMATS = range(1, manifest.FORMAT + 1)


def wheel_of(number):
    (wheel,) = Path(__file__).parent.glob(f"stored-{number}.0-*.whl")
    return wheel


@pytest.mark.parametrize("number", FORMATS)
def test_inspect(number):
    (library,) = json.loads(cli("inspect", wheel_of(number), "--json").stdout)["libraries"]
    assert [kernel["name"] for kernel in library["kernels"]] == ["add"]
    assert [(item["name"], item["shape"]) for item in library["constants"]] == [("table", [4])]
    assert [module["kind"] for module in library["modules"]] == ["_lib", "opencl", "constants"]


@pytest.fixture(scope="module")
def new_wheel(tmp_path_factory):
    return Project.make(
        tmp_path_factory.mktemp("new"), {"kernels/k.py": ADD}, targets=["cpu", "opencl"]
    ).wheel()


@pytest.mark.parametrize("number", FORMATS)
@pytest.mark.parametrize("imports", ["demo stored", "stored demo"])
@pytest.mark.parametrize("first_used", ["demo", "stored"])
def test_it_works_beside_a_new_wheel(number, imports, first_used, new_wheel, install):
    def check(imports, first_used):
        import importlib

        modules = {name: importlib.import_module(f"{name}.ops") for name in imports.split()}
        modules[first_used].runtime.empty(1, "float32", "opencl")
        old, new = modules["stored"], modules["demo"]
        for maker, other in ((old, new), (new, old)):
            x = maker.runtime.to_device(old.runtime.constants["table"], "opencl")
            maker.add(x, x, x)
            with raises(ValueError, "from elsewhere"):
                other.add(x, x, x)
            for y in (
                maker.runtime.to_device(x.numpy(), "cpu"),
                other.runtime.to_device(x.numpy(), "opencl"),
            ):
                other.add(y, y, y)
                assert np.array_equal(y.numpy(), [0, 4, 8, 12])

    site = install(wheel_of(number), new_wheel)
    site.run(check, imports, first_used, python=site.ffi_python)  # which the old wheels depend on


def test_a_tuning_database_and_saved_cases(tmp_path, install):
    """The archive is a project in which 0.1.0 ran `tune` and `check --save`."""
    zipfile.ZipFile(Path(__file__).with_name("tuned-0.1.0.zip")).extractall(tmp_path)
    project = Project(tmp_path)
    site = install(project.wheel())
    assert "the tuning database covers lookup, matmul" in project.last.stderr
    printed = run(site.python, tmp_path / "cases", env={"PYTHONPATH": site.folder}).stdout
    assert printed.count(": ok") == 3 and "FAILED" not in printed
