"""No array crashes a kernel: it gives the right result, or an error that names the kernel and argument."""

import sys

import numpy as np
import pytest
from support import ADD, Project, raises


def awkward_arrays(tvm_import):
    if tvm_import == "before":
        import tvm
    from demo import ops

    if tvm_import == "after":
        import tvm  # noqa: F401

    data = np.arange(2000, dtype="float32")
    for start in range(17):  # every alignment, of inputs and of outputs
        out = np.zeros(2000, "float32")[start : start + 1024]
        ops.vectorized(data[start + 1 : start + 1025], out)
        assert np.array_equal(out, data[start + 1 : start + 1025] * 2)
        ops.add(data[start : start + 1024], data[1:1025], out)
        assert np.array_equal(out, data[start : start + 1024] + data[1:1025])

    odd = np.frombuffer(b"\0" + data[:1024].tobytes(), "float32", offset=1)  # and read-only
    ops.vectorized(odd, out)
    assert np.array_equal(out, data[:1024] * 2)
    with raises(ValueError, "vectorized()", "'out'", "read-only"):
        ops.vectorized(data[:1024], odd)

    nothing = np.zeros(0, "float32")
    ops.add(nothing, data[5:5], data[::2][:0])
    for m, k, n in [(0, 3, 4), (3, 0, 4), (3, 4, 0), (0, 0, 0)]:
        product = np.ones((m, n), "float32")
        ops.matmul(np.ones((m, k), "float32"), np.ones((k, n), "float32"), product)
        assert not product.any()

    a = data[:8]
    with raises(ValueError, "add()", "'b'", "contiguous"):
        ops.add(a, data[:16:2], a.copy())
    with raises(ValueError, "add()", "'a'", "contiguous"):
        ops.add(np.broadcast_to(np.float32(1), 8), a, a.copy())
    with raises(ValueError, "matmul()", "'a'", "contiguous"):
        ops.matmul(data[:6].reshape(2, 3).T, data[:4].reshape(2, 2), np.zeros((3, 2), "float32"))
    with raises(TypeError, "add()", "'b'", "float32", "float64"):
        ops.add(a, a.astype("float64"), a.copy())
    with raises(ValueError, "add()", "'out'", "(7,)", "'a'", "(8,)"):
        ops.add(a, a, data[:7])
    with raises(ValueError, "add()", "'a'", "(2, 4)"):
        ops.add(a.reshape(2, 4), a, a.copy())
    with raises(ValueError, "vectorized()", "'a'", "float32[1024]", "(8,)"):
        ops.vectorized(a, out)

    on_device = ops.runtime.to_device(a, "opencl")
    with raises(ValueError, "add()", "'b'", "opencl:0", "cpu"):
        ops.add(a, on_device, a.copy())
    with raises(ValueError, "squares()", "'a'", "opencl:0", "built only for cpu"):
        ops.squares(on_device, on_device)
    doubled = ops.runtime.empty(8, "float32", "opencl")
    ops.add(on_device, on_device, doubled)
    assert np.array_equal(doubled.numpy(), a * 2)


@pytest.mark.parametrize("tvm_import", ["never", "before", "after"])
def test_awkward_arrays(calls, tvm_import):
    calls.run(awkward_arrays, tvm_import, python=None if tvm_import == "never" else sys.executable)


def test_the_user_has_no_tvm(calls):
    assert "No module named 'tvm'" in calls.run("import tvm", check=False).stderr


def test_what_is_no_array(calls):
    def check():
        from demo import ops

        a = np.ones(8, "float32")
        for wrong in ([1.0] * 8, None, 1.5, "text", object()):
            with raises(TypeError, "add()", "'b'", "must be an array"):
                ops.add(a, wrong, a)
        for dtype in (">f4", object, "U1", "datetime64[s]"):
            with raises(TypeError, "add()", "'b'"):
                ops.add(a, a.astype("int32").astype(dtype), a)
        with raises(TypeError, "add()", "'b'"):
            ops.add(a, np.zeros(8, "f4,u1")["f0"], a)
        with raises(TypeError, "add()", "'b'"):
            ops.add(a)

    calls.run(check)


def test_an_array_that_means_more_than_its_buffer(calls):
    def check():
        import ml_dtypes
        import pyarrow
        from demo import ops

        plain = np.ones(4, "float32")
        masked, nulls = np.ma.array(plain, mask=[0, 1, 0, 0]), pyarrow.array([1, None, 1, 1], "float32")
        for arguments in [
            (masked, plain),
            (nulls, plain, plain),
            (plain, plain, masked),
            (plain, plain, nulls),
        ]:
            with raises(TypeError, "add()", "has a mask or nulls"):
                ops.add(*arguments)
        for array in (masked, nulls):
            with raises(TypeError, "has a mask or nulls"):
                ops.runtime.to_device(array, "cpu")
        with raises(TypeError, "has a mask"):
            ops.scale(plain, np.ma.masked, 0)
        assert np.array_equal(ops.add(plain, nulls.fill_null(1)), [2] * 4)
        swapped = plain.astype(">f4")
        assert np.array_equal(ops.add(swapped, swapped), [2] * 4)
        halves = np.ones(4, ml_dtypes.bfloat16)
        for odd in (swapped, halves.astype(halves.dtype.newbyteorder())):
            with raises(TypeError, "'out'", "byte order"):
                ops.add(plain, plain, odd)

    calls.run(check, python=sys.executable)


def test_scalars(calls):
    def check():
        from demo import ops

        a, out = np.arange(8, dtype="float32"), np.zeros(8, "float32")
        ops.scale(a, np.float32(0.5), shift=np.int64(-3), out=out)
        assert np.array_equal(out, a * 0.5 - 3)
        result = ops.runtime.empty(8, "float32", "opencl")
        ops.scale(ops.runtime.to_device(a, "opencl"), 2, -3, result)
        assert np.array_equal(result.numpy(), a * 2 - 3)
        for device in ("cpu", "opencl"):
            for flag in (True, False):
                ops.choose(flag, chosen := ops.runtime.empty(8, "int32", device))
                assert chosen.numpy()[3] == (3 if flag else -1)
        with raises(TypeError, "scale()", "'shift'", "integer"):
            ops.scale(a, 1.0, 1.5, out)
        with raises(ValueError, "scale()", "'shift'", "int32"):
            ops.scale(a, 1.0, 1 << 31, out)

    calls.run(check)


def test_integer_division_never_traps(calls):
    def check():
        from demo import ops

        a = np.array([7, -7, 7, -7, 5, -(2**31), -(2**31), 3], "int32")
        b = np.array([2, 2, -2, -2, 0, -1, 0, -1], "int32")
        out = np.zeros_like(a)
        with np.errstate(all="ignore"):
            for kernel, expected in ((ops.divide, a // b), (ops.modulo, a % b)):
                kernel(a, b, out)
                assert np.array_equal(out, expected), out

    calls.run(check)


def test_math_that_tvm_lacks(calls):
    def check():
        from demo import ops

        a, b = np.random.default_rng(0).uniform(-9, 9, (2, 37))
        for kernel, oracle, dtype in ((ops.remainder, np.fmod, "f4"), (ops.angle_half, np.arctan2, "f2")):
            x, y, out = a.astype(dtype), b.astype(dtype), np.zeros(37, dtype)
            kernel(x, y, out)
            np.testing.assert_allclose(out, oracle(x, y), rtol=np.finfo(dtype).eps)

    calls.run(check)


def test_too_many_elements_for_narrow_indices(calls):
    def check():
        from demo import ops

        huge, out = np.zeros(2**31, "uint8"), np.zeros(1, "uint8")  # its pages are never touched
        with raises(ValueError, "narrow()", "'a'", "32-bit"):
            ops.narrow(huge, out)
        huge[-2] = 9
        ops.narrow(huge[:-1], out)
        assert out[0] == 9

    calls.run(check)


def test_forms_of_kernel(calls):
    def check():
        from demo import ops

        data, out = np.arange(16, dtype="float32"), np.zeros(8, "float32")
        ops.strided(data[::-2], out)
        assert np.array_equal(out, data[::-2])
        ops.squares(data[:8], out)
        assert np.array_equal(out, data[:8] ** 2)
        ops.without_s_tir(data[:8], out)
        assert np.array_equal(out, -data[:8])

        square, frozen = np.zeros((4, 4), "float32"), data.reshape(4, 4)
        frozen.flags.writeable = False
        ops.through_a_view(frozen, square)
        assert np.array_equal(square.ravel(), data[::-1])
        with raises(ValueError, "through_a_view()", "'out'", "read-only"):
            ops.through_a_view(square, frozen)

    calls.run(check)


def test_bfloat16_arrays_of_numpy(calls):
    def check():
        import ml_dtypes
        from demo import ops

        a = np.arange(40).astype(ml_dtypes.bfloat16)
        out = np.zeros_like(a)
        ops.add_brain(a, a, out)
        assert np.array_equal(out, a + a)
        assert np.array_equal(ops.runtime.to_device(a, "cpu").numpy(), a)

    calls.run(check, python=sys.executable)


def test_an_error_in_a_task_frees_the_workspaces(calls):
    def check():
        import resource

        from demo import ops

        a, out = np.ones(1 << 18, "float32"), np.zeros(1 << 18, "float32")
        a[3] = -1
        for count in range(202):  # a leak would be 200 MiB
            if count == 2:
                before = resource.getrusage(resource.RUSAGE_SELF)
            with raises(Exception, "checked()", "a negative number"):
                ops.checked(a, out)
        after = resource.getrusage(resource.RUSAGE_SELF)
        assert after.ru_maxrss - before.ru_maxrss < 20 << 10
        assert after.ru_minflt - before.ru_minflt < 5000  # without the pool, 256 pages a call
        a[3] = 4
        ops.checked(a, out)
        assert np.array_equal(out, np.sqrt(a[::-1]))

    calls.run(check, env={"MALLOC_MMAP_THRESHOLD_": 4096})


def test_bare_load_module(calls):
    def check(path):
        import tvm_ffi

        library = tvm_ffi.load_module(path)
        data, out = np.arange(1025, dtype="float32"), np.zeros(1024, "float32")
        library.vectorized(data[1:], out)
        assert np.array_equal(out, data[1:] * 2)
        with raises(TypeError, "add()", "3 arguments", "got 1"):
            library.add(data)
        with raises(TypeError, "unknown request"):
            library.runtime("nothing")

    calls.run(check, str(calls.library()))


def test_a_byte_offset_is_honoured(calls):
    def check():
        import ctypes

        import tvm_ffi
        from demo import ops

        data, out = np.arange(9, dtype="float32"), np.zeros(8, "float32")
        capsule = data[:8].__dlpack__()
        get_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        tensor = get_pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
        ctypes.c_uint64.from_address(tensor + 40).value = 4
        ops.add(tvm_ffi.from_dlpack(capsule), data[:8], out)
        assert np.array_equal(out, data[1:] + data[:8])

    calls.run(check)


@pytest.mark.parametrize("flags", ["RTLD_LOCAL", "RTLD_GLOBAL"])
def test_two_packages_in_one_process(calls_wheel, install, tmp_path, flags):
    files = {"kernels/add.py": ADD.replace("a[i] + b[i]", "a[i] - b[i]")}
    other_wheel = Project.make(tmp_path, files, package="other", targets=["cpu", "opencl"]).wheel()

    def check(flags):
        import ctypes

        import tvm_ffi  # noqa: F401

        ctypes.CDLL("./demo/ops.kernels.so", getattr(ctypes, flags))
        from demo import ops
        from other import ops as other

        a, b = np.arange(8, dtype="float32"), np.ones(8, "float32")
        for device in ("cpu", "opencl"):
            x, y = ops.runtime.to_device(a, device), other.runtime.to_device(b, device)
            total, difference = (module.runtime.empty(8, "float32", device) for module in (other, ops))
            ops.add(x, y, total)
            other.add(x, y, difference)
            assert np.array_equal(total.numpy(), a + b)
            assert np.array_equal(difference.numpy(), a - b)

    install(calls_wheel, other_wheel).run(check, flags)
