"""What one kernel is compiled with, and that it is compiled once."""

import tarfile

from cuda.tools import cuobjdump
from support import ADD, Project, cli

SOURCE = """
from tvm.script import tirx as T

code = '#include "value.cuh"\\n__device__ int value() { return VALUE; }'

def _make(attributes):
    @T.prim_func
    def kernel(out: T.Buffer((32,), "int32")):
        T.func_attr(attributes)
        T.device_entry()
        _block = T.cta_id([1])
        thread = T.thread_id([32])
        out[thread] = T.cuda.func_call("value", source_code=code, return_type="int32")

    return kernel

plain, by_table = _make({"tirx.noalias": True}), _make({"tirx.noalias": True})
by_attribute = _make({"cuda.options": ["-DVALUE=333", "--use_fast_math"]})
"""
LEVEL = "--ptxas-options=--register-usage-level="


def test_options_and_headers_reach_one_kernel(tmp_path):
    cuda = {
        "archs": ["sm_80"],
        "options": ["--use_fast_math", f"{LEVEL}10"],
        "kernel-options.by_table": ["-DVALUE=222", f"{LEVEL}2"],
    }
    project = Project.make(
        tmp_path, {"kernels/ops.py": SOURCE}, targets=["cuda"], cuda=cuda, include_dirs=["include"]
    )
    for default in (111, 444):
        project.write({"include/value.cuh": f"#ifndef VALUE\n#define VALUE {default}\n#endif\n"})
        cli("inspect", project.wheel(), "--extract", tmp_path / f"code{default}")
        for name, value in (("plain", default), ("by_table", 222), ("by_attribute", 333)):
            (fatbin,) = (tmp_path / f"code{default}").glob(f"*{name}_kernel.fatbin")
            assert f", {value};" in cuobjdump("--dump-ptx", fatbin)
    table = tmp_path / "pyproject.toml"
    table.write_text(table.read_text().replace(f"{LEVEL}2", f"{LEVEL}high"))
    message = project.error()
    assert '"by_table"' in message and "ptxas fatal" in message, message


def test_options_for_no_kernel_are_refused(tmp_path):
    cuda = {"archs": ["sm_80"], "kernel-options.addd": ["-G"]}
    message = Project.make(tmp_path, {"kernels/ops.py": ADD}, targets=["cuda"], cuda=cuda).error()
    assert 'cuda.kernel-options: unknown kernel "addd" (did you mean "add"?)' in message


def test_device_code_is_compiled_once_for_all_platforms(tmp_path):
    log = tmp_path / "times.csv"  # which the compiler writes whenever it runs
    cuda = {"archs": ["sm_80"], "options": [f"--time={log}"]}
    project = Project.make(tmp_path / "project", {"kernels/ops.py": ADD}, targets=["cuda"], cuda=cuda)
    wheels = [project.wheel()]
    log.unlink()
    wheels += [project.wheel({"platform": tag}) for tag in ("win_amd64", "manylinux_2_28_aarch64")]
    for at, wheel in enumerate(wheels):
        cli("inspect", wheel, "--extract", tmp_path / f"code{at}")
    first, *others = (next(tmp_path.glob(f"code{at}/*.fatbin")).read_bytes() for at in range(3))
    assert others == [first, first] and not log.exists()


def test_headers_that_only_an_option_reaches_are_inputs(tmp_path):
    source = SOURCE.replace('"-DVALUE=333"', '"-include", "./forced.h"')
    files = {"kernels/ops.py": source, "forced.h": '#include "deeper.h"', "deeper.h": "#define VALUE 555"}
    files["elsewhere/value.cuh"] = "#ifndef VALUE\n#define VALUE 111\n#endif\n"
    cuda = {"archs": ["sm_80"], "options": ["-Ielsewhere"]}
    project = Project.make(tmp_path, files, targets=["cuda"], cuda=cuda)
    project.wheel()
    for file, old, name in (("elsewhere/value.cuh", "111", "by_table"), ("deeper.h", "555", "by_attribute")):
        project.write({file: files[file].replace(old, "777")})
        cli("inspect", project.wheel(), "--extract", tmp_path / name)
        assert ", 777;" in cuobjdump("--dump-ptx", *(tmp_path / name).glob(f"*{name}_kernel.fatbin"))
    with tarfile.open(project.sdist()) as archive:
        assert {f"demo-1.0/{name}" for name in files} <= set(archive.getnames())
