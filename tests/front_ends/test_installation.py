"""The tool as users get it: installed elsewhere, on each Python."""

import re
import shutil
import sys
import zipfile

import pytest
from front_ends.pythons import python_of
from support import REPOSITORY, Site, cli, make_venv, run

from tvm_buildhook.util import versions, zig


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    """The README's first command, in a copy of the checkout."""
    checkout = tmp_path_factory.mktemp("readme") / "checkout"
    shutil.copytree(REPOSITORY, checkout, ignore=shutil.ignore_patterns(".*", "build", "dist", "tests"))
    command = re.search(
        r"^python (scripts/example\.py)", (REPOSITORY / "README.md").read_text(), re.MULTILINE
    )
    output = run(sys.executable, command[1], cwd=checkout, timeout=1200).stdout
    return output, checkout / "build" / "example"


def passed(output):
    return {tuple(line.split()[:3]) for line in output.splitlines() if line.endswith(" ok")}


EVERYTHING = {
    (kernel, device, dtype)
    for kernel in ("add", "matmul", "softmax", "rms_norm")
    for dtype in (("float32", "float16", "bfloat16") if kernel == "softmax" else ("float32",))
    for device in ("cpu", "opencl:0", "vulkan:0")
}


def test_the_example(example):
    output, folder = example
    assert passed(output) >= EVERYTHING
    (wheel,) = folder.glob("dist/*")
    assert re.fullmatch(r"example_kernels-0\.1\.0-py3-none-manylinux_2_\d+_x86_64\.whl", wheel.name)
    assert not list(folder.glob("venv/lib/*/site-packages/tvm"))


def test_the_example_on_the_oldest_numpy_and_python(example, tmp_path):
    python = make_venv(tmp_path, "numpy<2", *example[1].glob("dist/*"), python=python_of("3.10"))
    assert passed(run(python, "-m", "example_kernels").stdout) >= EVERYTHING
    read_only = """
        import numpy as np
        from example_kernels import ops
        a, out = np.frombuffer(bytes(32), "float32"), np.ones(8, "float32")
        ops.add(a, a, out)
        print(out.sum())
        ops.add(out, out, a)
    """
    result = Site(python, tmp_path / "site").run(read_only, check=False)
    assert result.stdout == "0.0\n"
    assert "'out' is written by the kernel, but is read-only" in result.stderr


def test_our_wheel_has_everything_that_travels(own_dist):
    with zipfile.ZipFile(next(own_dist.glob("*.whl"))) as archive:
        held = set(archive.namelist())
    tracked = run(
        "git", "ls-files", "cmake", "templates", "tvm_buildhook", cwd=REPOSITORY
    ).stdout.splitlines()
    assert {f"tvm_buildhook/{name.removeprefix('tvm_buildhook/')}" for name in tracked} <= held


@pytest.mark.parametrize(
    ("version", "origin", "form"),
    [("3.10", "sdist", []), ("3.13", "git", []), ("3.13", "wheel", ["--cmake"])],
)
def test_a_new_project_passes_its_own_test(tmp_path, own_dist, version, origin, form):
    tool = {
        "sdist": next(own_dist.glob("*.tar.gz")),
        "wheel": next(own_dist.glob("*.whl")),
        "git": f"git+{REPOSITORY.as_uri()}",
    }[origin]
    python = make_venv(tmp_path / "venv", tool, "pip", "pytest", python=python_of(version))
    project = tmp_path / "My Kernels"
    run(python.with_name("tvm-buildhook"), "init", project, *form)
    url = tool if origin == "git" else tool.as_uri()
    assert f'"tvm-buildhook @ {url}' in (project / "pyproject.toml").read_text()
    commands = re.search(r"```sh\n(.*?)```", (project / "README.md").read_text(), re.DOTALL)[1]
    result = run("sh", "-ec", f'. "{python.with_name("activate")}"\n{commands}', cwd=project)
    assert "1 passed" in result.stdout
    assert (project / ".github" / "workflows" / "wheels.yml").is_file()


def test_init_overwrites_nothing(tmp_path):
    (tmp_path / "README.md").write_text("mine")
    assert "README.md exists already" in cli("init", tmp_path, "--name", "demo", check=False).stderr
    assert [path.name for path in tmp_path.iterdir()] == ["README.md"]
    assert "--name" in cli("init", tmp_path / "2d", check=False).stderr


def test_the_pinned_versions_are_the_checked_ones():
    pyproject = (REPOSITORY / "pyproject.toml").read_text()
    assert f'"apache-tvm=={versions.TVM}"' in pyproject
    assert f'"apache-tvm-ffi=={versions.TVM_FFI}"' in pyproject
    assert f'"{zig.REQUIREMENT}"' in pyproject
