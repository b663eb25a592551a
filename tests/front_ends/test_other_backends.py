"""With `backend`, the real hatchling, Poetry, uv_build and flit build a project's own files."""

import re
import sys
import tarfile
import zipfile

import pytest
from support import ADD, PYPROJECT, Project, Site, cli, module_table, run

from tvm_buildhook.config.modules import why_no_kernels

from .test_setuptools import GENERATED, adds, build, names_in

BACKENDS = ["hatchling.build", "poetry.core.masonry.api", "uv_build", "flit_core.buildapi"]
FILES = {
    "kernels/ops.py": "from helper import add\n__all__ = ['add']",
    "helper.py": ADD,
    ".gitignore": "*.bin",
}


def make(root, backend, more="", files=None, head=PYPROJECT):
    table = module_table(
        "demo.ops", sources=["kernels/*.py"], constants=["t.bin"], cpu={"levels": ["x86-64"]}
    )
    text = f'{head.format(package="demo")}description = "x"\n[tool.tvm-buildhook]\nbackend = "{backend}"\n'
    project = Project(root)
    project.write({"pyproject.toml": text + table + more, "src/demo/__init__.py": "", "t.bin": b"1234"})
    project.write({**FILES, **(files or {})})
    return project


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_wheel_from_the_sdist(tmp_path, install, backend):
    project = make(
        tmp_path / "project", backend, files={"../elsewhere.txt": "", "kernels/reads.py": "open('link')"}
    )
    (project.root / "link").symlink_to("../elsewhere.txt")
    cli("build", project.root, "-o", project.root / "src")  # whose files must not reach either archive
    wheel, _ = build(project.root)
    assert re.fullmatch(r"demo-1\.0-py3-none-manylinux_2_\d+_x86_64\.whl", wheel.name)
    assert names_in(wheel) == ["demo/__init__.py", *GENERATED]
    with zipfile.ZipFile(wheel) as archive:
        said = archive.read("demo-1.0.dist-info/WHEEL").decode()
    assert re.findall("Tag: (.*)", said) == [wheel.stem.split("-", 2)[2]]
    assert "Root-Is-Purelib: false" in said and f"Generator: {re.split('[._]', backend)[0]}" in said
    install(wheel).run(adds)
    with tarfile.open(project.root / "dist" / "demo-1.0.tar.gz") as archive:
        names = archive.getnames()
    assert len(names) == len(set(names)) and not [name for name in names if "demo/ops" in name]


@pytest.mark.parametrize("backend", BACKENDS)
def test_an_editable_install(tmp_path, backend):
    project, site = make(tmp_path / "project", backend), Site(sys.executable, tmp_path / "site")
    options = ("--no-build-isolation", "--no-index", "--no-deps", "--target", site.folder)
    run(sys.executable, "-m", "pip", "install", *options, "-e", project.root)
    project.write({"src/demo/__init__.py": "edited = True", "helper.py": ADD.replace("+", "*")})
    code = """
        import site; site.addsitedir(".")
        import demo.ops, numpy as np
        print(demo.edited, demo.ops.add(*np.full((2, 1), 3, "float32")))
    """
    assert site.run(code).stdout == "True [9.]\n"


def test_each_setting_goes_to_its_owner(tmp_path):
    project = make(tmp_path, "poetry.core.masonry.api")
    settings = {"platform": "win_amd64", "local-version": "mine"}
    assert project.wheel(settings).name == "demo-1.0+mine-py3-none-win_amd64.whl"
    assert "ziglang" in project.hook("get_requires_for_build_wheel", None, settings).stdout
    assert 'did you mean "platform"' in project.error({"plattform": "win_amd64"})


def test_the_same_bytes_each_time(tmp_path):
    first, second = (make(tmp_path / name, "hatchling.build") for name in "ab")
    assert first.sdist().read_bytes() == second.sdist().read_bytes()
    assert "editables" in first.hook("get_requires_for_build_editable").stdout


def test_a_wheel_with_native_code_keeps_its_tag(tmp_path):
    hook = """
        from hatchling.builders.hooks.plugin.interface import BuildHookInterface

        class Hook(BuildHookInterface):
            def initialize(self, version, data):
                data.update(pure_python=False, tag="cp310-abi3-manylinux_2_17_x86_64")
    """
    project = make(tmp_path, "hatchling.build", "[tool.hatch.build.hooks.custom]", {"hatch_build.py": hook})
    assert "made a wheel for manylinux_2_17_x86_64, so pass that as `-C platform=`" in project.error()
    wheel = project.wheel({"platform": "manylinux_2_17_x86_64"})
    assert wheel.name == "demo-1.0-cp310-abi3-manylinux_2_17_x86_64.whl"


@pytest.mark.parametrize(
    ("backend", "head", "words"),
    [
        ("hatchlign.build", PYPROJECT, 'cannot load "hatchlign.build"'),
        ("hatchling", PYPROJECT, '"hatchling" has no build_wheel()'),
        ("tvm_buildhook.build", PYPROJECT, "must name another backend"),
    ],
    ids=["absent", "no backend", "ourselves"],
)
def test_faults(tmp_path, backend, head, words):
    assert words in make(tmp_path, backend, head=head).error()


def test_setuptools_may_be_named_too(tmp_path):
    assert names_in(make(tmp_path, "setuptools.build_meta").wheel()) == ["demo/__init__.py", *GENERATED]


@pytest.mark.parametrize(
    ("table", "fix"),
    [
        ('build-backend = "mesonpy"\nrequires = ["tvm-buildhook"]', 'backend = "mesonpy"'),
        ('build-backend = "setuptools.build_meta"\nrequires = ["setuptools"]', "add tvm-buildhook"),
        ('requires = ["setuptools"]', "add tvm-buildhook"),
        ('requires = ["tvm_buildhook @ file:///clone"]', None),
        ('build-backend = "own"\nbackend-path = ["."]', None),
    ],
)
def test_which_backends_never_call_us(tmp_path, table, fix):
    (tmp_path / "pyproject.toml").write_text(f"[build-system]\n{table}")
    assert fix in why_no_kernels(tmp_path) if fix else why_no_kernels(tmp_path) is None


def test_check_fails_for_a_backend_that_would_leave_the_kernels_out(tmp_path):
    make(tmp_path, "hatchling.build", head=PYPROJECT.replace("tvm_buildhook.build", "hatchling.build"))
    assert 'a wheel from "hatchling.build" will have no kernels' in cli("build", tmp_path).stderr
    result = cli("check", tmp_path, check=False)
    assert result.returncode == 1 and "pyproject.toml: FAILED: a wheel from" in result.stdout
