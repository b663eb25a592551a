"""The binding for Python: one wheel for every CPython, with tvm-ffi or without."""

import re
import sys
import zipfile

import numpy as np
import pytest
from front_ends.pythons import python_of
from support import ADD, REPOSITORY, Project, make_venv, module_table, raises, run


def usual_calls():
    import concurrent.futures
    import ctypes
    import sys

    from demo import ops

    had_gil, x = getattr(sys, "_is_gil_enabled", bool)(), np.arange(4, dtype="f4")

    def work(scale):
        for _ in range(200):
            y = x * scale
            assert np.array_equal(ops.add(y, y[::-1]), [3 * scale] * 4)
            assert np.array_equal(ops.both(ops.runtime.to_device(y, "cpu")).more.numpy(), y + 1)
            with raises(TypeError, "add()", "'b'", "float64"):
                ops.add(y, y.astype("f8"))

    with concurrent.futures.ThreadPoolExecutor(4) as threads:  # they also race to fill the binding's tables
        list(threads.map(work, range(4)))
    assert np.array_equal(ops.many(*[x] * 20), 20 * x)
    assert np.array_equal(np.from_dlpack(ops.runtime.to_device(x, "cpu")), x)
    text = ctypes.create_string_buffer(b"seven..")
    assert ops.length(ctypes.cast(text, ctypes.c_void_p)).numpy() == 7
    with raises(TypeError, "length()", "'text'", "c_void_p", "dict"):
        ops.length({})
    assert getattr(sys, "_is_gil_enabled", bool)() == had_gil
    assert not {"tvm_ffi", "torch", "ml_dtypes"} & set(sys.modules)


@pytest.mark.parametrize(
    ("version", "numpy"),
    [("3.10", "numpy==1.23.5"), pytest.param("3.13", "numpy", marks=pytest.mark.long), ("3.14t", "numpy")],
)
def test_each_python(wheel, install, tmp_path, version, numpy):
    python = make_venv(tmp_path, numpy, python=python_of(version))
    if version.endswith("t"):
        assert run(python, "-c", "import sys; print(sys._is_gil_enabled())").stdout == "False\n"
    install(wheel).run(usual_calls, python=python)


def test_nothing_is_imported_that_is_only_installed(wheel, install, frameworks_python):
    install(wheel).run(usual_calls, python=frameworks_python)


def test_with_no_numpy_either(wheel, install, tmp_path):
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path)
    code = "from demo import ops; t = ops.runtime.constants['table']; print(ops.add(t, t))"
    assert install(wheel).run(code, python=tmp_path / "bin/python").stdout == "<Tensor float32[4] on cpu>\n"


def test_a_small_wheel_is_small_and_needs_nothing(tmp_path):
    wheel = Project.make(tmp_path, {"kernels/k.py": ADD}, cpu={}).wheel()
    assert wheel.stat().st_size < 100_000
    assert b"Requires-Dist" not in zipfile.ZipFile(wheel).read("demo-1.0.dist-info/METADATA")


def test_a_failing_kernel_runs_once(wheel, install):
    def check():
        from demo import ops

        for _ in range(3):  # the first call takes another path than the rest
            with raises(IndexError, "gather()"):
                ops.gather(np.ones(4, "f4"), np.array([4]))

    assert install(wheel).run(check).stdout == "..."


def test_a_small_call_that_may_take_long_releases_the_gil(wheel, install):
    def check():
        import threading

        from demo import ops

        flags = np.zeros(2, "i4")
        (thread := threading.Thread(target=ops.wait_for, args=[flags])).start()
        while not flags[0]:
            pass
        flags[1] = 1
        thread.join()

    install(wheel).run(check, timeout=60)


def test_which_kernels_are_brief():
    from tvm import te, tirx, topi

    from tvm_buildhook.tir.brevity import is_brief

    n, m = te.var("n", "int64"), te.var("m", "int64")
    x, row = te.placeholder((n, m)), te.placeholder((m,))
    k, long = te.reduce_axis((0, m)), te.reduce_axis((0, 10**9))
    for result, expected in [
        (topi.nn.softmax(x * row), True),
        (te.compute((n, n), lambda i, j: te.sum(x[i, k] * x[j, k], k)), False),
        (te.compute((m,), lambda i: te.sum(row[i], long)), False),
        (te.compute((m,), lambda i: tirx.call_pure_extern("float32", "slow", row[i])), False),
    ]:
        assert is_brief(te.create_prim_func([x, row, result])) == expected


def test_no_reference_is_lost_or_kept(wheel, install):
    def check():
        import gc
        import sys

        from demo import ops

        x = np.arange(4, dtype="f4")
        own, swapped = ops.runtime.to_device(x, "cpu"), x.astype(">f4")

        def calls():
            ops.add(x, x), ops.both(x), ops.both(own), ops.add(swapped, own), ops.add(own, x, x.copy())
            own.__dlpack__(), np.from_dlpack(own), own.shape, ops.runtime.constants["table"]
            for wrong in (x[:2], [1], 2**70, "text"):
                with raises(Exception, "add()"):
                    ops.add(x, wrong)

        def counts():
            gc.collect()
            return [
                sys.getallocatedblocks(),
                *map(sys.getrefcount, (x, own, x.dtype, swapped, None, np.ndarray)),
            ]

        for _ in range(100):
            calls()
        before = counts()
        for _ in range(1000):
            calls()
        assert np.abs(np.subtract(counts(), before)).max() < 500, (before, counts())  # caches fill up too

    install(wheel).run(check)


@pytest.mark.parametrize("when", ["first", "later"])
@pytest.mark.parametrize("release", ["newest", "0.1.5"])
def test_beside_tvm_ffi(wheel, install, tmp_path_factory, when, release):
    def check(when, path):
        if when == "first":
            import tvm_ffi
        from demo import ops

        x = np.arange(4, dtype="f4")
        there = ops.runtime.to_device(x, "opencl")
        with raises(ValueError, "add()"):  # which looks for tvm-ffi
            ops.add(there, x)
        import tvm_ffi

        library, theirs = tvm_ffi.load_module(path), tvm_ffi.from_dlpack(x)
        twice, more = library.both(there)
        for _ in range(2):
            assert np.array_equal(ops.add(twice, more).numpy(), 3 * x + 1)
            assert np.array_equal(ops.add(theirs, x).numpy(), 2 * x)
        assert np.array_equal(np.from_dlpack(library.add(x, theirs)), 2 * x)
        assert np.array_equal(np.from_dlpack(library.runtime("constant", "table")), x)
        assert '"demo.ops"' in library.runtime("manifest")
        with raises(ValueError, "add()", "'b'", "(2,)"):
            library.add(x, x[:2])
        with raises(KeyError, "nothing"):
            library.runtime("copying", "nothing")

    site, python = install(wheel), None
    if release != "newest":
        python = make_venv(tmp_path_factory.mktemp("old"), f"apache-tvm-ffi=={release}", "numpy")
    site.run(check, when, str(site.library()), python=python)


def test_pyinstaller_finds_each_library(tmp_path):
    project = Project.make(tmp_path / "project", {"kernels/k.py": ADD, "src/second/__init__.py": ""})
    pyproject = (project.root / "pyproject.toml").read_text()
    scripts = '[project.scripts]\ndemo = "demo:main"\n'
    table = module_table("second.more", sources=["kernels/k.py"], cpu={"levels": ["x86-64"]})
    project.write({"pyproject.toml": pyproject + table + scripts})
    python = make_venv(tmp_path / "venv", "pyinstaller", project.wheel())
    assert python.with_name("demo").exists()
    (tmp_path / "app.py").write_text(
        "from demo import ops\nfrom second import more\n"
        "x = ops.runtime.empty(3)\nprint(more.add(x, ops.add(x, x)), ops.runtime.info()['kernels'])"
    )
    run(python, "-m", "PyInstaller", "app.py", cwd=tmp_path, env={"PYINSTALLER_CONFIG_DIR": tmp_path})
    (tmp_path / "venv").rename(tmp_path / "gone")
    assert run(tmp_path / "dist/app/app").stdout == "<Tensor float32[3] on cpu> ['add']\n"


def test_the_two_halves_agree_on_the_forms():
    in_c = re.findall(
        r"^  FORM_(\w+),", (REPOSITORY / "templates/runtime/interfaces/python/values.c").read_text(), re.M
    )
    assert (
        f"{', '.join(in_c)} = range({len(in_c)})"
        in (REPOSITORY / "templates/python/support/library.py").read_text()
    )
