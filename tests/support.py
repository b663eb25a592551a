"""Builds tiny projects into real wheels, and runs them where TVM is absent."""

import atexit
import ctypes
import functools
import inspect
import json
import os
import shutil
import subprocess
import sys
import tempfile
import textwrap
import zipfile
from dataclasses import dataclass
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parent.parent
WARM_PYTHON = Path(__file__).with_name("warm_python.py")
FRAMEWORKS = "pytest jax jax-tvm-ffi onnx onnxscript onnxruntime transformers expecttest"
SOURCE_COMPILERS = {b"__kernel void": "devices/opencl_source.py", b"@compute": "webgpu/wgsl.py"}

ADD = """
from tvm import te

n = te.var("n", "int64")
a, b = te.placeholder((n,), "float32", "a"), te.placeholder((n,), "float32", "b")
add = te.create_prim_func([a, b, te.compute((n,), lambda i: a[i] + b[i], "out")])
"""

PYPROJECT = """\
[build-system]
requires = ["tvm-buildhook"]
build-backend = "tvm_buildhook.build"

[project]
name = "{package}"
version = "1.0"
"""


def run(*command, check=True, env=None, timeout=600, **options):
    """Run a command with `env` added to ours. If it must succeed and does not, show its output."""
    result = subprocess.run(
        [str(word) for word in command],
        env={**os.environ, **{key: str(value) for key, value in (env or {}).items()}},
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        timeout=timeout,
        **options,
    )
    assert not check or result.returncode == 0, (
        f"{command[0]} ended with {result.returncode}:\n{result.stdout[-4000:]}\n{result.stderr[-6000:]}"
    )
    return result


def _start_variables():
    return {
        key: value for key, value in os.environ.items() if key.startswith(("PYTHON", "LD_", "LC_", "LANG"))
    }


@functools.cache
def _warm_server():
    """Give its address, and the variables that it started with. It ends with this process."""
    folder = tempfile.TemporaryDirectory()
    # TVM reads the file of each frame on the stack, which would make an input of this one.
    start = f"__file__ = {str(WARM_PYTHON)!r}; exec(open(__file__).read())"
    command = [sys.executable, "-c", start, address := f"{folder.name}/socket"]
    env = {**os.environ, "PYTHONHASHSEED": "0", "PYTHONUTF8": "1", "PYTHONUNBUFFERED": "1"}  # as a worker's
    server = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=env)
    atexit.register(lambda: (server.communicate(), folder.cleanup()))
    assert server.stdout.readline() == b"ready\n"
    return address, _start_variables()


def _warm(code, options):
    """Give the start of a command that runs the tool's code warm, unless the test sets up its own process."""
    if options.keys() - {"check", "cwd", "timeout"} or "PYTEST_CURRENT_TEST" not in os.environ:
        return None
    address, variables = _warm_server()
    return [sys.executable, "-IS", WARM_PYTHON, address, code] if variables == _start_variables() else None


def cli(*arguments, **options):
    code = "import runpy; runpy.run_module('tvm_buildhook', run_name='__main__')"
    start = arguments[0] != "emulate" and _warm(code, options) if arguments else None
    return run(*start or [sys.executable, "-m", "tvm_buildhook"], *arguments, **options)


def has_long_tests(request):
    """A fixture may then build for targets that only those use."""
    return any(item.get_closest_marker("long") for item in request.session.items)


def has_nvidia_gpu():
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    return driver.cuInit(0) == 0


def make_venv(folder, *requirements, python=sys.executable):
    """Give the Python of a new environment."""
    uv = (sys.executable, "-m", "uv", "--quiet")
    run(*uv, "venv", "--python", python, folder)
    run(*uv, "pip", "install", "--python", folder / "bin" / "python", *requirements)
    return folder / "bin" / "python"


def make_frameworks_venv(folder):
    """Give a Python with PyTorch and FRAMEWORKS. FRAMEWORKS_TEST_PYTHON can name one."""
    if given := os.environ.get("FRAMEWORKS_TEST_PYTHON"):
        return given
    if not (folder / "is_complete").exists():
        shutil.rmtree(folder, ignore_errors=True)
        python = make_venv(folder, "pip", *FRAMEWORKS.split())
        # pip's settings can name a place that has PyTorch's small build for CPUs. uv does not read them.
        run(python, "-m", "pip", "install", "--no-compile", "torch==2.13.0")
        (folder / "is_complete").touch()
    return folder / "bin" / "python"


def write_files(folder, files):
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else textwrap.dedent(content).encode())


def module_table(name, **keys):
    """Write a module's table. `cpu={"levels": [...]}` gives `cpu.levels = [...]`."""
    lines = ["", "[[tool.tvm-buildhook.modules]]"]
    for key, value in {"name": name, **keys}.items():
        key = key.replace("_", "-")
        pairs = {f"{key}.{k}": v for k, v in value.items()} if isinstance(value, dict) else {key: value}
        lines += [f"{k} = {json.dumps(v, ensure_ascii=False)}" for k, v in pairs.items()]
    return "\n".join([*lines, ""])


def compile_sources(wheel):
    """A wheel holds OpenCL and WGSL as source, and only a kernel's call would compile it."""
    with zipfile.ZipFile(wheel) as archive, tempfile.TemporaryDirectory() as folder:
        scripts = set()
        for at, name in enumerate(name for name in archive.namelist() if ".kernels." in name):
            library = archive.read(name)
            if needed := {script for mark, script in SOURCE_COMPILERS.items() if mark in library}:
                cli("inspect", archive.extract(name, folder), "--extract", Path(folder, str(at)))
                scripts |= needed
        for script in sorted(scripts):
            run(sys.executable, REPOSITORY / "tests" / script, folder)


@dataclass
class Project:
    root: Path

    @classmethod
    def make(cls, root, files, package="demo", **keys):
        """Write a project with the module `<package>.ops`, whose table has `keys`.

        Its sources default to kernels/*.py, and to save time it has one CPU level unless `cpu` is given.
        """
        keys = {"sources": ["kernels/*.py"], "cpu": {"levels": ["x86-64"]}, **keys}
        pyproject = PYPROJECT.format(package=package) + module_table(f"{package}.ops", **keys)
        write_files(root, {"pyproject.toml": pyproject, f"src/{package}/__init__.py": "", **files})
        return cls(root)

    def write(self, files):
        write_files(self.root, files)

    def hook(self, name, output=None, settings=None, **options):
        """Call the backend in a process of its own, as a front end does. The result is the last line."""
        arguments = [os.path.relpath(output or ".", self.root)] * (output is not None) + [settings or {}]
        code = f"import tvm_buildhook.build as backend; print(); print(backend.{name}(*{arguments!a}))"
        return run(*_warm(code, options) or [sys.executable, "-c", code], cwd=self.root, **options)

    def _make(self, hook, settings, options):
        self.last = self.hook(hook, self.root / "dist", settings, **options)
        return self.root / "dist" / self.last.stdout.splitlines()[-1]

    def wheel(self, settings=None, is_slower=False, **options):
        """Build a wheel. `self.last` then has the build's output."""
        wheel = self._make("build_wheel", settings, options)
        # A build survives a fault of its scheduler, which would hide that from most tests.
        assert is_slower or "a slower schedule" not in self.last.stderr, self.last.stderr
        compile_sources(wheel)
        return wheel

    def sdist(self, settings=None, **options):
        return self._make("build_sdist", settings, options)

    def error(self, settings=None, **options):
        """Give the message of a build that must fail cleanly: with no traceback, and no output."""
        result = self.hook("build_wheel", self.root / "failed", settings, check=False, **options)
        assert result.returncode == 1, result.stdout + result.stderr
        assert "Traceback" not in result.stderr, result.stderr
        assert not list(self.root.glob("failed/*"))
        return result.stderr.partition("tvm-buildhook: error: ")[2].strip()


@dataclass
class Site:
    """Wheels, unpacked for a Python that has only NumPy. Code that imports tvm-ffi gets `ffi_python`."""

    python: Path
    folder: Path
    ffi_python: Path | None = None

    def install(self, *wheels):
        for wheel in wheels:
            with zipfile.ZipFile(wheel) as archive:
                archive.extractall(self.folder)
        return self

    def library(self, package="demo"):
        return next((self.folder / package).glob("ops.kernels.*"))

    def run(self, code, *arguments, python=None, launcher=(), env=None, **options):
        """Run text, or a function (which imports what it needs) with arguments that have a repr.

        A function finds `np` and this module's `raises` ready. `launcher` goes before the Python.
        """
        if callable(code):
            source = textwrap.dedent(inspect.getsource(code))
            code = f"{_PRELUDE}\n{source[source.index('def ') :]}\n{code.__name__}(*{arguments!r})"
        self.folder.mkdir(parents=True, exist_ok=True)
        script = self.folder / "_script.py"
        script.write_text(textwrap.dedent(code), encoding="utf-8")
        options.setdefault("cwd", self.folder)
        python = python or ("import tvm_ffi" in code and self.ffi_python)
        return run(*launcher, python or self.python, "-X", "faulthandler", script, env=env, **options)


def raises(kind, *words):
    """Expect an error whose message has each of the words. It stands in for pytest's, in a `Site`."""
    import contextlib

    @contextlib.contextmanager
    def expecting():
        try:
            yield
        except kind as error:
            assert all(word in str(error) for word in words), f"{words} are not all in: {error}"
        else:
            raise AssertionError(f"no {kind.__name__} with {words}")

    return expecting()


_PRELUDE = f"import numpy as np\n{inspect.getsource(raises)}"
