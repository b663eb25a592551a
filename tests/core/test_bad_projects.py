"""A fault gives a short error that names its cause, and no output."""

import pytest
from support import ADD, PYPROJECT, Project, cli, module_table

from tvm_buildhook import TVMModule
from tvm_buildhook.config.modules import load_modules
from tvm_buildhook.config.settings import read_settings
from tvm_buildhook.util import versions
from tvm_buildhook.util.errors import BuildError

GOOD = {"sources": ["k.py"]}
TABLES = {
    'modules[0].target: unknown key "target" (did you mean "targets"?)': {**GOOD, "target": ["cpu"]},
    'modules[0].targets: unknown target "opnecl" (did you mean "opencl"?)': {**GOOD, "targets": ["opnecl"]},
    'cpu.levels: unknown CPU level "x86_64-v3" (did you mean "x86-64-v3"?)': {
        **GOOD,
        "cpu": {"levels": ["x86_64-v3"]},
    },
    'cpu.level: unknown key "level" (did you mean "levels"?)': {**GOOD, "cpu": {"level": ["x86-64"]}},
    "cpu: must be a table": {**GOOD, "cpu": "x86-64"},
    'sources: must be a list of strings (write ["k.py"])': {"sources": "k.py"},
    "sources: 3 is not a string": {"sources": [3]},
    "sources: is missing": {},
    "targets: is empty": {**GOOD, "targets": []},
    'unknown schedule "off"': {**GOOD, "schedule": "off"},
    "runtime: must be a string": {**GOOD, "runtime": ["tvm"]},
    'constants: need runtime = "embedded"': {**GOOD, "runtime": "tvm", "constants": ["w.npy"]},
}
TEXTS = {
    '"my-kernels.ops" cannot be imported': module_table("my-kernels.ops", **GOOD),
    "clash": module_table("a.ops", **GOOD) + module_table("a.ops.more", **GOOD),
    "double brackets": '[tool.tvm-buildhook.modules]\nname = "a"',
    'did you mean "modules"': '[[tool.tvm-buildhook.module]]\nname = "a"',
    'did you mean "tvm-buildhook"': '[[tool.tvm_buildhook.modules]]\nname = "a"',
    "line 1": "[project]\rname = 1",
    "line 2": "[project]\nname = \n",
    **{words: module_table("a.ops", **keys) for words, keys in TABLES.items()},
}


@pytest.mark.parametrize("words", TEXTS)
def test_configuration(tmp_path, words):
    (tmp_path / "pyproject.toml").write_text(TEXTS[words])
    with pytest.raises(BuildError) as error:
        load_modules(tmp_path)
    assert words in str(error.value)


def test_setup_py_has_the_same_checks(tmp_path):
    with pytest.raises(BuildError, match=r'setup.py: tvm_modules\[0\].targets: .*did you mean "cpu"'):
        load_modules(tmp_path, [TVMModule("a.ops", ["k.py"], targets=["cpus"])])
    with pytest.raises(BuildError, match="list of TVMModule"):
        load_modules(tmp_path, TVMModule("a.ops", ["k.py"]))


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"job": "2"}, 'did you mean "jobs"'),
        ({"jobs": "0"}, '-C jobs: "0"'),
        ({"targets": "cpu,opncl"}, 'did you mean "opencl"'),
        ({"cache-size": "big"}, "not a size"),
    ],
)
def test_settings(given, words):
    with pytest.raises(BuildError, match=words):
        read_settings(given)


def test_settings_come_from_the_environment_unless_given(monkeypatch):
    monkeypatch.setenv("TVM_BUILDHOOK_TARGETS", "opencl, cpu")
    monkeypatch.setenv("TVM_BUILDHOOK_CACHE_SIZE", "1G")
    settings = read_settings({"cache-size": "1.5 MiB"})
    assert (settings.targets, settings.cache_size) == (("opencl", "cpu"), 3 << 19)


@pytest.mark.parametrize(
    ("tvm", "ffi"), [(versions.TVM, "0.1.16"), ("0.25.0", versions.TVM_FFI), (None, None)]
)
def test_a_tvm_that_cannot_work_is_refused(monkeypatch, tvm, ffi):
    monkeypatch.setattr(versions, "tool_versions", lambda: {"apache-tvm": tvm, "apache-tvm-ffi": ffi})
    with pytest.raises(BuildError, match=r"pip install apache-tvm==0\.27\.0\.post1 apache-tvm-ffi==0\.1\.14"):
        versions.check_tvm()


def test_through_the_backend(tmp_path):
    project = Project.make(tmp_path, {"kernels/add.py": ADD}, sources=["kernels/gone.py"])
    assert 'no file matches "kernels/gone.py"' in project.error()
    assert "declares cpu" in project.error({"targets": "opencl"})
    pyproject = PYPROJECT.format(package="demo")
    project.write({"pyproject.toml": pyproject})
    assert "no module is declared" in project.error()


def test_a_generated_module_never_replaces_the_authors(tmp_path):
    project = Project.make(tmp_path, {"kernels/add.py": ADD, "src/demo/ops.py": "mine = 1"})
    assert "demo/ops.py clashes" in project.error()
    assert "was not generated" in cli("build", tmp_path, "-o", tmp_path / "src", check=False).stderr
    assert sorted(path.name for path in (tmp_path / "src" / "demo").iterdir()) == ["__init__.py", "ops.py"]


CRASH_IN_CODEGEN = f"""{ADD}
import os, signal, tvm

@tvm.register_global_func("target.build.llvm", override=True)
def crash(*arguments):
    os.kill(os.getpid(), signal.SIGSEGV)
"""
BAD_SCRIPT = """
from tvm.script import tirx as T

@T.prim_func(s_tir=True)
def k(a: T.Buffer((4,), "float32")):
    a[0] = undefined_name
"""
SOURCES = {
    "exception": (
        "import helper\n\nhelper.fail()",
        ["kernels/helper.py:2: ValueError: no", "kernels/k.py:3"],
    ),
    "syntax": ("x = 1\ndef (", ["kernels/k.py:2: SyntaxError"]),
    "script": (BAD_SCRIPT, ["kernels/k.py:6", "undefined_name"]),
    "exit": ("import sys\nsys.exit(0)", ["kernels/k.py:2: SystemExit"]),
    "UTF-16": ("x = 1".encode("utf-16"), ["kernels/k.py", "UTF-8"]),
    "crash in a source": ("import os\nos.abort()", ["crashed (SIGABRT)", "kernels/k.py"]),
    "quiet exit": ("import os\nos._exit(0)", ["exit code 0", "kernels/k.py"]),
    "crash in TVM": (CRASH_IN_CODEGEN, ["crashed (SIGSEGV)", 'kernel "add" for cpu (x86-64)']),
}


@pytest.mark.parametrize(("source", "words"), SOURCES.values(), ids=SOURCES)
def test_sources(tmp_path, source, words):
    files = {"kernels/k.py": source, "kernels/helper.py": "def fail():\n    raise ValueError('no')"}
    message = Project.make(tmp_path, files, sources=["kernels/k.py"]).error()
    assert all(word in message for word in words), message
    assert len(message.splitlines()) <= 15
