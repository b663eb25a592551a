"""The thread pool, as a wheel's users meet it."""

import pytest
from support import Project, raises

KERNELS = '''
from tvm.script import tirx as T


@T.prim_func(s_tir=True)
def whose(threads: T.Buffer((12,), "uint64"), seen: T.Buffer((12,), "uint64")):
    """Each row notes its thread. After a barrier, it reads the note of a row of another thread."""
    with T.attr(0, "pragma_parallel_launch_point", 1):
        with T.attr(0, "pragma_parallel_barrier_when_finish", 1):
            for i in T.parallel(12):
                assert seen[i] == T.uint64(0), "seen must start as zeros"
                threads[i] = T.call_extern("uint64", "pthread_self")
        for i in T.parallel(12):
            seen[i] = threads[11 - i]


@T.prim_func(s_tir=True)
def uneven(threads: T.Buffer((8,), "uint64")):
    for i in T.parallel(8):
        T.call_extern("int32", "usleep", T.if_then_else(i == 0, 500_000, 0))
        threads[i] = T.call_extern("uint64", "pthread_self")
'''

HELP = """
import numpy as np
from demo import ops

def threads_used():
    threads, seen = np.zeros((2, 12), "uint64")
    ops.whose(threads, seen)
    assert threads.all() and (seen == threads[::-1]).all()
    return len(set(threads))
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory, install):
    site = install(Project.make(tmp_path_factory.mktemp("pool"), {"kernels/ops.py": KERNELS}).wheel())
    (site.folder / "pool.py").write_text(HELP)
    return site


@pytest.mark.parametrize("threads", [1, 4])
def test_uses_the_threads_asked_for(site, threads):
    def check(threads):
        from pool import ops, threads_used

        assert threads_used() == ops.runtime.info()["threads"] == threads

    site.run(check, threads, env={"TVM_NUM_THREADS": threads})


def test_the_rows_behind_a_slow_one_go_to_another_thread(site):
    def check():
        from pool import ops

        first, *others = ops.uneven().numpy()
        assert first not in others[:3]

    site.run(check, env={"TVM_NUM_THREADS": 2})


def test_set_num_threads(site):
    def check():
        import os

        from pool import ops, threads_used

        for threads in (3, 1, 6, 2):
            ops.runtime.set_num_threads(threads)
            assert threads_used() == ops.runtime.info()["threads"] == threads
        with raises(ValueError, "from 1 to 1024"):
            ops.runtime.set_num_threads(0)
        if (child := os.fork()) == 0:
            os._exit(threads_used())
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 2

    site.run(check, env={"TVM_NUM_THREADS": 4})


def test_error_in_a_worker_reaches_python(site):
    def check():
        import numpy as np
        from pool import ops, threads_used

        for row in (0, 5, 11):
            threads, seen = np.zeros((2, 12), "uint64")
            seen[row] = 1
            with raises(RuntimeError, "seen must start as zeros"):
                ops.whose(threads, seen)
            assert threads_used() == 4

    site.run(check, env={"TVM_NUM_THREADS": 4})


def test_threads_and_forks_together(site):
    def check():
        import os
        import signal
        import threading
        from concurrent.futures import ThreadPoolExecutor

        from pool import threads_used

        done = threading.Event()

        def keep_calling():
            counts = {threads_used()}
            while not done.is_set():
                counts.add(threads_used())
            return counts

        with ThreadPoolExecutor() as callers:
            assert threads_used() == 4
            calls = [callers.submit(keep_calling) for _ in range(3)]
            statuses = []
            for _ in range(5):
                if (child := os.fork()) == 0:
                    signal.alarm(60)
                    os._exit(threads_used())
                statuses.append(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
            done.set()
        assert statuses == [4] * 5
        assert all(call.result() <= {1, 4} for call in calls)

    site.run(check, env={"TVM_NUM_THREADS": 4})


def test_unloading_leaves_the_workers_their_code(site):
    def check(library):
        import gc
        from pathlib import Path

        import numpy as np
        import tvm_ffi

        for _ in range(3):
            module = tvm_ffi.load_module(library, keep_module_alive=False)
            module.whose(*np.zeros((2, 12), "uint64"))
            del module
            gc.collect()
            assert library in Path("/proc/self/maps").read_text()
        assert len(list(Path("/proc/self/task").iterdir())) == 4

    site.run(check, str(site.library()), env={"TVM_NUM_THREADS": 4, "OPENBLAS_NUM_THREADS": 1})
