"""Every way to a wheel gives one with its kernels."""

import base64
import csv
import hashlib
import re
import sys
import tarfile
import zipfile

import numpy as np
import pytest
from support import ADD, PYPROJECT, Project, Site, cli, module_table, run

from tvm_buildhook.package.python_module import python_paths

SETUP = """
from setuptools import Extension, setup
from tvm_buildhook import TVMModule

module = TVMModule("demo.ops", sources=["kernels/add.py"], cpu={{"levels": ["x86-64"]}})
setup(name="demo", version="1.0", tvm_modules=[module], {more})
"""
TABLE = module_table("demo.ops", sources=["kernels/add.py"], cpu={"levels": ["x86-64"]})
OURS = PYPROJECT.format(package="demo") + TABLE
THEIRS = OURS.replace("tvm_buildhook.build", "setuptools.build_meta")
OWN_COMMAND = """
from setuptools.command.bdist_wheel import bdist_wheel

class Loud(bdist_wheel):
    def run(self):
        print("the project's own command")
        super().run()
"""


def adds():
    from demo import ops

    a = np.arange(4, dtype="float32")
    ops.add(a, a, a)
    assert a.tolist() == [0, 2, 4, 6]


def names_in(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return sorted(name for name in archive.namelist() if ".dist-info/" not in name)


def build(root, *options):
    result = run(sys.executable, "-m", "build", "--no-isolation", "--skip-dependency-check", *options, root)
    return next(root.glob("dist/*.whl")), result.stdout


GENERATED = sorted([*map(str, python_paths("demo.ops")), "demo/ops.kernels.so"])
LAYOUTS = {
    "setup.py": {"setup.py": SETUP.format(more=""), "src/demo/__init__.py": ""},
    "setup.py with our backend": {
        "setup.py": SETUP.format(more=""),
        "pyproject.toml": OURS.partition("[project]")[0],
        "demo/__init__.py": "",
    },
    "setuptools' backend": {"pyproject.toml": THEIRS, "src/demo/__init__.py": ""},
    "flat": {"pyproject.toml": OURS, "demo/__init__.py": "", "tests/test_it.py": "", "data/x.txt": ""},
    "own command": {
        "pyproject.toml": OURS + '[tool.setuptools.cmdclass]\nbdist_wheel = "demo.Loud"',
        "src/demo/__init__.py": "try:\n" + OWN_COMMAND.replace("\n", "\n    ") + "\nexcept ImportError: pass",
    },
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(tmp_path, install, layout):
    Project(tmp_path).write({"kernels/add.py": ADD, **LAYOUTS[layout]})
    wheel, output = build(tmp_path, "--wheel")
    assert re.fullmatch(r"demo-1\.0-py3-none-manylinux_2_\d+_x86_64\.whl", wheel.name)
    assert names_in(wheel) == ["demo/__init__.py", *GENERATED]
    assert ("the project's own command" in output) == (layout == "own command")
    install(wheel).run(adds)


@pytest.mark.parametrize(
    ("command", "folder"),
    [
        ("build", "build/lib"),
        ("build_ext --inplace", "src"),
        ("install_lib --install-dir site", "site"),
        ("install --root . --install-lib /site --record record", "site"),
        ("build install --skip-build --root . --install-lib /site --record record", "site"),
    ],
)
def test_the_commands_that_make_no_wheel(tmp_path, user_python, command, folder):
    no_package = {"setup.py": SETUP.format(more="packages=[]")}
    Project(tmp_path).write(
        {"kernels/add.py": ADD, **(no_package if "--root" in command else LAYOUTS["setup.py"])}
    )
    assert run(sys.executable, "setup.py", *command.split(), cwd=tmp_path).stderr.count("built 1 module") == 1
    Site(user_python, tmp_path / folder).run(adds)
    if "record" in command:
        assert {f"/site/{name}" for name in GENERATED} <= set((tmp_path / "record").read_text().split())


def test_an_egg_has_the_kernels_and_an_install_needs_them(tmp_path):
    Project(tmp_path).write({"kernels/add.py": ADD, **LAYOUTS["setup.py"]})
    skipping = ("build_py", "install", "--skip-build", "--root", ".")
    assert "are not built" in run(sys.executable, "setup.py", *skipping, cwd=tmp_path, check=False).stderr
    run(sys.executable, "setup.py", "bdist_egg", cwd=tmp_path)
    assert {*GENERATED, "EGG-INFO/not-zip-safe"} <= set(names_in(next(tmp_path.glob("dist/*.egg"))))


def test_the_wheel_is_well_formed(tmp_path):
    wheel = Project.make(tmp_path, {"kernels/add.py": ADD}).wheel()
    with zipfile.ZipFile(wheel) as archive:
        rows = list(csv.reader(archive.read("demo-1.0.dist-info/RECORD").decode().splitlines()))
        assert [row[0] for row in rows] == archive.namelist()
        for name, digest, size in rows[:-1]:
            data = archive.read(name)
            expected = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
            assert (digest, int(size)) == (f"sha256={expected}", len(data))
        lines = archive.read("demo-1.0.dist-info/WHEEL").decode().splitlines()
    assert "Root-Is-Purelib: false" in lines
    assert [line for line in lines if line.startswith("Tag")] == [f"Tag: {wheel.stem.split('-', 2)[2]}"]


def test_beside_an_extension_module(tmp_path, install):
    extension = """
        #include <Python.h>
        static PyModuleDef module = {PyModuleDef_HEAD_INIT, "native"};
        PyMODINIT_FUNC PyInit_native(void) { return PyModule_Create(&module); }
    """
    setup = SETUP.format(more='ext_modules=[Extension("demo.native", ["native.c"])]')
    project = Project(tmp_path)
    project.write({"kernels/add.py": ADD, "setup.py": setup, "native.c": extension, "demo/__init__.py": ""})
    wheel = project.wheel()
    assert re.search(r"-cp3\d+-cp3\d+-linux_x86_64\.whl$", wheel.name)
    site = install(wheel)
    site.run(adds)
    site.run("import demo.native")
    assert "extension modules" in project.error({"platform": "manylinux_2_28_aarch64"})


def test_a_wheel_builds_from_its_sdist(tmp_path, install):
    source = """
        import pathlib
        import common.names
        def kernels(target):
            import late
            assert (pathlib.Path(__file__).parent / "sizes.txt").read_text() == "4"
            return {common.names.NAME: late.add}
    """
    files = {
        "kernels/ops.py": source,
        "kernels/late.py": ADD,
        "kernels/sizes.txt": "4",
        "kernels/unused.py": "",
        "common/__init__.py": "",
        "common/names.py": "NAME = 'add'",
        "notes/a.md": "",
        "table.bin": b"1234",
    }
    Project.make(tmp_path, files, sources=["kernels/ops.py"], depends=["notes/**"], constants=["table.bin"])
    wheel, _ = build(tmp_path)  # an sdist, and then a wheel from that
    install(wheel).run(adds)
    with tarfile.open(tmp_path / "dist" / "demo-1.0.tar.gz") as archive:
        held = {name.partition("/")[2] for name in archive.getnames()}
    assert files.keys() - held == {"kernels/unused.py"}
    assert not any(name.startswith("src/demo/ops") for name in held)


def test_an_sdist_refuses_a_helper_outside_the_project(tmp_path):
    (tmp_path / "outside.py").write_text(ADD)
    source = "import sys\nsys.path.append('..')\nimport outside\nadd = outside.add"
    result = Project.make(tmp_path / "project", {"kernels/k.py": source}).hook(
        "build_sdist", tmp_path, check=False
    )
    assert "outside.py is outside the project" in result.stderr
    assert not list(tmp_path.glob("*.tar.gz"))


def test_the_build_command_and_a_module_with_no_package(tmp_path, user_python):
    pyproject = OURS + TABLE.replace("demo.ops", "alone")
    Project(tmp_path).write({"pyproject.toml": pyproject, "kernels/add.py": ADD})
    cli("build", tmp_path, "-o", tmp_path / "out", "-C", "jobs=1")
    site = Site(user_python, tmp_path / "out")
    site.run(adds)
    assert site.run("import alone; print(alone.__all__)").stdout.strip() == "['add', 'runtime']"


def test_nothing_is_left_over(tmp_path):
    files = {"kernels/add.py": ADD, "src/demo/old.py": ""}
    project = Project.make(tmp_path, files, targets=["cpu", "opencl"])
    project.wheel()
    assert sorted(path.name for path in tmp_path.glob("*")) == ["dist", "kernels", "pyproject.toml", "src"]
    assert [path.name for path in tmp_path.glob("src/*")] == ["demo"]
    cli("build", tmp_path, "-o", tmp_path / "src")
    with tarfile.open(project.sdist()) as archive:
        assert not [name for name in archive.getnames() if "ops" in name]
    (tmp_path / "src" / "demo" / "old.py").unlink()
    project.write({"pyproject.toml": OURS.replace("demo.ops", "demo.new")})
    wheel = project.wheel()
    assert names_in(wheel) == sorted(
        ["demo/__init__.py", *(name.replace("ops", "new") for name in GENERATED)]
    )
    with zipfile.ZipFile(wheel) as archive:
        assert b"clBuildProgram" not in archive.read("demo/new.kernels.so")


def test_a_full_disk_leaves_no_wheel(tmp_path):
    import resource

    project = Project.make(tmp_path, {"kernels/add.py": ADD})
    project.wheel().unlink()
    project.write(
        {f"src/demo/part{i}.py": f"# {np.random.default_rng(i).bytes(100_000).hex()}" for i in range(3)}
    )
    with zipfile.ZipFile(project.wheel()) as archive:
        room = (
            sum(entry.compress_size for entry in archive.infolist()) - 5000
        )  # enough for all but the last step

    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))

    assert "File too large" in project.error(preexec_fn=limit_files)


def test_other_projects_are_left_alone(tmp_path):
    pyproject = '[project]\nname = "plain"\nversion = "1"\ndependencies = ["tvm-buildhook"]'
    Project(tmp_path).write({"pyproject.toml": pyproject, "plain.py": ""})
    assert build(tmp_path, "--wheel")[0].name == "plain-1-py3-none-any.whl"


def test_tools_are_asked_for_only_when_needed(tmp_path):
    def asked(settings=None):
        return project.hook("get_requires_for_build_wheel", settings=settings).stdout.splitlines()[-1]

    project = Project.make(tmp_path, {"kernels/add.py": ADD}, targets=["cpu", "cuda"])
    assert "nvrtc" in asked()
    assert asked({"targets": "cpu"}) == "[]"
    assert "ziglang" in asked({"targets": "cpu", "platform": "win_amd64"})
