"""After an edit, an import gives the new result or an error. It never gives the old one in silence."""

import sys

import pytest
from support import Project, Site, make_venv, run

SOURCE = """
from tvm import te
from tvm.script import tirx as T
from value import VALUE

fill = te.create_prim_func([te.compute((1,), lambda i: T.int32(VALUE), "out")])
"""
CALL = """
import numpy as np
from demo import ops

def value():
    out = np.zeros(1, "int32")
    ops.fill(out)
    return out[0]

print(value())
"""


def files_in(root):
    return {path for path in root.rglob("*") if path.is_file() and "__pycache__" not in path.parts}


@pytest.fixture
def project(tmp_path):
    return Project.make(tmp_path / "project", {"kernels/k.py": SOURCE, "value.py": "VALUE = 1"})


def test_with_the_tools_an_import_rebuilds(project, tmp_path, own_dist):
    python = make_venv(tmp_path / "venv", next(own_dist.glob("*.whl")), "pip")
    before = files_in(project.root)
    run(python, "-m", "pip", "install", "--no-build-isolation", "--no-index", "-e", project.root)
    site = Site(python, tmp_path / "site")
    assert site.run(CALL).stdout == "1\n"

    project.write({"value.py": "VALUE = 2"})
    reload = f"open({str(project.root / 'value.py')!r}, 'w').write('VALUE = 3')\nimport importlib\n"
    assert site.run(f"{CALL}\n{reload}importlib.reload(ops)\nprint(value())").stdout == "2\n3\n"
    assert files_in(project.root) == before

    project.write({"kernels/new.py": "\nraise ValueError('unfinished')"})
    assert "kernels/new.py:2: ValueError: unfinished" in site.run(CALL, check=False).stderr

    run(python, "-m", "pip", "uninstall", "--yes", "demo")
    assert not [path for path in files_in(tmp_path / "venv") if "editable_demo" in str(path)]


def test_without_the_tools_an_import_names_the_command(project, tmp_path, own_dist):
    python = make_venv(tmp_path / "venv", "numpy")
    options = ("--python", python, "--find-links", own_dist, "--refresh-package", "tvm-buildhook")
    run(sys.executable, "-m", "uv", "pip", "install", *options, "-e", project.root)
    site = Site(python, tmp_path / "site")
    with (project.root / "pyproject.toml").open("a") as file:
        file.write("\n[tool.other]\nsetting = 1\n")
    assert site.run(CALL).stdout == "1\n"

    project.write({"value.py": "VALUE = 2"})
    error = site.run(CALL, check=False).stderr
    assert "demo.ops is out of date (value.py has changed)" in error
    assert f'pip install -e "{project.root}"' in error


def test_a_source_that_cannot_be_watched_is_not_stale_either(project, tmp_path, user_python):
    project.write(
        {"value.py": "import os\nVALUE = int(os.popen('cat data/value').read())", "data/value": "1"}
    )
    built = project.hook("build_editable", tmp_path / "dist").stdout.splitlines()[-1]
    site = Site(user_python, tmp_path / "site").install(tmp_path / "dist" / built)
    call = f"import site; site.addsitedir({str(site.folder)!r})\n{CALL}"
    project.write({"src/demo/__init__.py": "# an edit"})
    assert site.run(call).stdout == "1\n"
    project.write({"data/value": "2"})
    assert "demo.ops is out of date (data/value has changed)" in site.run(call, check=False).stderr


@pytest.mark.long
def test_an_install_by_an_earlier_release_is_brought_up_to_date(project, tmp_path, own_dist):
    python = make_venv(tmp_path / "venv", next(own_dist.glob("*.whl")), "pip")
    run(python, "-m", "pip", "install", "--no-build-isolation", "--no-index", "-e", project.root)
    (folder,) = tmp_path.glob("venv/lib/*/site-packages/_tvm_buildhook_editable_demo")
    current = {name: (folder / name).read_text() for name in ("__init__.py", "inputs.py")}
    (folder / "__init__.py").write_text(current["__init__.py"] + "# of an earlier release\n")
    (folder / "inputs.py").write_text(current["inputs.py"].replace('"link"', '"unknown"'))

    project.write({"value.py": "import os\nVALUE = 2 + os.path.islink('flag')"})
    site = Site(python, tmp_path / "site")
    assert site.run(CALL).stdout == "2\n"
    assert {name: (folder / name).read_text() for name in current} == current
    built = (folder / "state.json").stat().st_mtime_ns
    assert site.run(CALL).stdout == "2\n"
    assert (folder / "state.json").stat().st_mtime_ns == built
