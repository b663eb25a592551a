"""Builds with `cluster`."""

import re
import shutil
import signal
import subprocess
import sys
from importlib import metadata

import onnx.parser
import psutil
import pytest
from support import ADD, REPOSITORY, make_venv, write_files

from .rig import SOURCE, Machine
from .servers import DaskCluster, free_port, running, wait_for

# The workers' TVM runs this first, so the sources need no hook, which would keep their kernels at home.
TRAPS = """
import os, pathlib, signal, sys, time

if "serve_calls" in sys.orig_argv:
    import llvmlite.binding as llvm

    def parse_assembly(ir, parse=llvm.parse_assembly):
        trap = pathlib.Path(__file__).with_name("trap")
        if trap.exists() and "splat (float 4.0" in ir:
            if trap.read_text() == "crash":
                os.kill(os.getpid(), signal.SIGSEGV)
            trap.write_text(str(os.getpid()))
            trap.rename(trap.with_name("caught"))
            time.sleep(600)
        return parse(ir)

    llvm.parse_assembly = parse_assembly
"""


@pytest.fixture(scope="module")
def only_dask(tmp_path_factory):
    """A Python without this tool."""
    return make_venv(
        tmp_path_factory.mktemp("dask") / "venv", f"distributed=={metadata.version('distributed')}"
    )


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, only_dask):
    with DaskCluster(tmp_path_factory.mktemp("cluster"), only_dask) as cluster:
        write_files(cluster.folder, {"traps/sitecustomize.py": TRAPS})
        cluster.env = {"PYTHONPATH": str(cluster.folder / "traps")}
        cluster.workers = {name: cluster.add_worker(name, env=cluster.env) for name in ("one", "two")}
        yield cluster


@pytest.fixture(scope="module")
def right(tmp_path_factory):
    return Machine(tmp_path_factory.mktemp("right"), count=12).build()


def start_until_caught(machine, cluster):
    """Give a build in which one unit hangs once, and what waits for the process that hangs."""
    (caught := cluster.folder / "traps" / "caught").unlink(missing_ok=True)
    caught.with_name("trap").write_text("hang")
    settings = ("-C", f"cluster={cluster.address}", "-C", f"cache-dir={machine.cache}")
    command = (sys.executable, "-m", "tvm_buildhook", "build", machine.project.root, *settings)
    # A shell starts a background job with this signal ignored.
    restore = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.default_int_handler)}
    build = running(*command, stderr=subprocess.PIPE, text=True, **restore)
    return build, lambda: psutil.Process(int(wait_for(lambda: caught.exists() and caught.read_text())))


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_new_worker_takes_a_kernel_with_checks(tmp_path, cluster):
    """It comes first, so that no other unit has made our own operators known there."""
    source = ADD.replace('(n,), "float32", "b"', '(te.var("m", "int64"),), "float32", "b"')
    machine = Machine(tmp_path, files={"kernels/k.py": source})
    machine.build(cluster=cluster.address)
    assert "the cluster compiled 1 unit" in machine.said and "locally" not in machine.said


def test_a_shared_cache_gets_what_the_cluster_compiled(tmp_path, cluster, right):
    options = {"cluster": cluster.address, "cache_url": (tmp_path / "store").as_uri()}
    machine = Machine(tmp_path, count=12)
    assert (machine.build(**options), machine.warnings) == (right, [])
    assert machine.counts.startswith("12 compiled") and "the cluster compiled 12 units" in machine.said
    # With nothing to compile, it needs no cluster.
    assert Machine(tmp_path, count=12).build(**options | {"cluster": f"127.0.0.1:{free_port()}"}) == right


VARIED = """
from tvm import s_tir, te, topi
from tvm.script import ir as I, tirx as T

x = te.placeholder((te.var("n", "int64"), 64), "float16", "x")
softmax = te.create_prim_func([x, topi.nn.softmax(x)])

@T.prim_func(s_tir=True)
def odd_numbers(out: T.Buffer((4,), "float64")):
    out[0] = T.float64("nan")
    out[1] = T.float64(-0.0)
    out[2] = T.float64("-inf")
    out[3] = T.float64(0.1) + T.float64(5e-324)

@I.ir_module
class Calls:
    @T.prim_func(private=True, s_tir=True)
    def twice(data: T.handle("int32")):
        view = T.decl_buffer((1,), "int32", data=data)
        view[0] = view[0] * 2

    @T.prim_func(s_tir=True)
    def call(out: T.Buffer((1,), "int32")):
        Calls.twice(out.data)
"""


@pytest.mark.long
def test_the_bytes_of_every_target_and_kind_of_kernel(tmp_path, cluster):
    from tvm import IRModule, s_tir, te
    from tvm.s_tir.meta_schedule import database as tuning
    from tvm.target import Target

    def scale(factor):
        a = te.placeholder((64,), "float32", "a")
        return te.create_prim_func([a, te.compute((64,), lambda i: a[i] * factor, "out")])

    database = tuning.JSONDatabase(work_dir=str(tmp_path))
    for module in (IRModule({"main": scale(factor)}) for factor in (3, 2)):
        schedule = s_tir.Schedule(module)
        schedule.split(schedule.get_loops(schedule.get_sblock("out"))[0], [None, 4])
        record = tuning.TuningRecord(schedule.trace, database.commit_workload(module), [1.0], Target("llvm"))
        database.commit_tuning_record(record)
    files = {f"tuned/{path.name}": path.read_bytes() for path in tmp_path.glob("*.json")}
    files |= {
        "kernels/varied.py": VARIED,
        "kernels/k.py": SOURCE.format(count=1).replace('te.var("n", "int64")', "64"),
    }
    keys = {
        "targets": ["cpu", "cuda", "vulkan", "opencl"],
        "cuda": {"archs": ["sm_80"]},
        "tuning_database": "tuned",
    }
    local, remote = (Machine(tmp_path, files=files, **keys) for _ in range(2))
    assert remote.build(cluster=cluster.address) == local.build()
    assert "covers times0" in remote.said and "the cluster compiled 13 units" in remote.said
    assert "locally" not in remote.said


def test_a_model(tmp_path, cluster):
    text = """
        <ir_version: 9, opset_import: ["": 18]>
        net (float[n, 2] x) => (float[n, 2] y) <float[2, 2] w = {1, 2, 3, 4}> {
            product = MatMul(x, w)
            y = Softmax(product)
        }"""
    files = {"net.onnx": onnx.parser.parse_model(text).SerializeToString()}
    local, remote, later = (Machine(tmp_path, 1, files, models={"net": "net.onnx"}) for _ in range(3))
    right, url = local.build(), (tmp_path / "store").as_uri()
    assert remote.build(cluster=cluster.address, cache_url=url) == right and "locally" not in remote.said
    write_files(tmp_path, {"no_tvm/tvm.py": "raise SystemExit('TVM was imported')"})
    assert later.build({"PYTHONPATH": tmp_path / "no_tvm"}, cache_url=url) == right


HOOK = """
import tvm
tvm.tirx.register_intrin_lowering("tirx.exp", "llvm", f=lambda call: tvm.tirx.const(3.0), level=99)
"""
PATCH = """
from tvm import s_tir
setattr(s_tir.Schedule, "parallel", lambda *_: None)
"""
NEEDS_A_FILE = """
from tvm.script import tirx as T

@T.prim_func(s_tir=True)
def answer(out: T.Buffer((1,), "int32")):
    with T.attr(0, "pragma_import_llvm", "value.ll"):
        out[0] = T.call_extern("int32", "value")
"""


@pytest.mark.parametrize(
    ("files", "keys", "remark"),
    [
        ({"kernels/hook.py": HOOK}, {}, "a source hooks into TVM: 1 unit"),
        (
            {"kernels/uses.py": "import hook", "site-packages/hook.py": HOOK},
            {},
            "a source hooks into TVM: 1 unit",
        ),
        ({"kernels/patch.py": PATCH}, {}, "a source hooks into TVM: 1 unit"),
        (
            {"kernels/file.py": NEEDS_A_FILE, "value.ll": "define i32 @value() { ret i32 1 }"},
            {},
            "it imports LLVM code from a file: 1 unit",
        ),
        (
            {"mine.h": ""},
            {"targets": ["cuda"], "cuda": {"archs": ["sm_80"], "options": ["--pre-include=./mine.h"]}},
            "it may include the project's headers: 1 unit",
        ),
        (
            {"include/mine.h": ""},
            {"targets": ["cuda"], "cuda": {"archs": ["sm_80"]}, "include_dirs": ["include"]},
            "it may include the project's headers: 1 unit",
        ),
    ],
    ids=["hook", "installed hook", "patch", "LLVM file", "header", "include-dirs"],
)
def test_what_cannot_travel_compiles_locally(tmp_path, cluster, files, keys, remark):
    machine = Machine(tmp_path, count=1, files=files, **keys)
    machine.build({"PYTHONPATH": machine.project.root / "site-packages"}, cluster=cluster.address)
    assert f"compiled locally and not on the cluster, because {remark}" in machine.said


def test_a_kernel_that_does_not_compile_gives_the_usual_error(tmp_path, cluster):
    machine = Machine(tmp_path, files={"kernels/bad.py": NEEDS_A_FILE.replace("value.ll", "no IR")})
    error = machine.error(cluster=cluster.address)
    assert error == machine.error() and error.startswith('kernels/bad.py:5: cannot compile kernel "answer"')


def test_a_crash_names_its_kernel_and_spares_the_worker(tmp_path, cluster, right):
    (trap := cluster.folder / "traps" / "trap").write_text("crash")
    machine = Machine(tmp_path, count=12)
    error = machine.error(cluster=cluster.address)
    trap.unlink()
    assert re.match(
        r'TVM crashed \(SIGSEGV\) while compiling kernel "times2" .* on the worker "(one|two)"', error
    )
    assert [worker.poll() for worker in cluster.workers.values()] == [None, None]
    assert machine.build(cluster=cluster.address) == right


def test_ctrl_c_cancels_the_tasks(tmp_path, cluster):
    starting, caught = start_until_caught(Machine(tmp_path, count=40), cluster)
    with starting as build:
        compiler = caught()
        build.send_signal(signal.SIGINT)
        assert (build.wait(60), "Traceback" in build.stderr.read()) == (130, False)
    wait_for(lambda: has_ended(compiler))
    wait_for(lambda: not any(cluster.client.processing().values()))
    assert cluster.names() == ["one", "two"]


def test_a_worker_that_dies_has_its_units_redone(tmp_path, cluster, right):
    machine = Machine(tmp_path, count=12)
    starting, caught = start_until_caught(machine, cluster)
    with starting as build:
        compiler = caught()
        (name,) = [name for name, worker in cluster.workers.items() if worker.pid == compiler.ppid()]
        cluster.workers[name].kill()
        assert build.wait(120) == 0 and "the cluster compiled 12 units" in build.stderr.read()
    wait_for(lambda: has_ended(compiler))
    assert (machine.build(), machine.counts) == (right, "0 compiled, 12 cached")
    cluster.workers[name] = cluster.add_worker(name, env=cluster.env)


@pytest.mark.long
def test_workers_that_are_refused_and_workers_that_come_late(tmp_path, only_dask, right):
    write_files(tmp_path, {"old/llvmlite-0.1.dist-info/METADATA": "Name: llvmlite\nVersion: 0.1\n"})
    write_files(tmp_path, {"traps/sitecustomize.py": TRAPS})
    for folder in ("tvm_buildhook", "templates"):
        shutil.copytree(REPOSITORY / folder, tmp_path / "edited" / folder)
    (tmp_path / "edited" / "tvm_buildhook" / "more.py").touch()
    reasons = {
        "bare": "it lacks this version of tvm-buildhook",
        "old": f"it has llvmlite 0.1, not {metadata.version('llvmlite')}",
        "edited": "it has tvm-buildhook ",
    }
    machine = Machine(tmp_path, count=12)
    with DaskCluster(tmp_path) as cluster:
        for name in reasons:
            cluster.add_worker(
                name, only_dask if name == "bare" else sys.executable, {"PYTHONPATH": str(tmp_path / name)}
            )
        error = machine.error(cluster=cluster.address)

        first = cluster.add_worker("first", env={"PYTHONPATH": str(tmp_path / "traps")})
        starting, caught = start_until_caught(machine, cluster)
        with starting as build:
            caught()
            first.kill()
            cluster.add_worker("late")
            assert build.wait(120) == 0
            said = build.stderr.read()
    assert "has no usable worker" in error and "the cluster compiled 12 units" in said
    for name, reason in reasons.items():
        for text in (error, said):
            assert len(re.findall(f'the worker "{name}" at \\S+ is refused: {reason}', text)) == 1
    assert machine.build() == right


@pytest.mark.long
def test_a_scheduler_that_goes_away(tmp_path):
    write_files(tmp_path, {"traps/sitecustomize.py": TRAPS})
    machine = Machine(tmp_path)
    with DaskCluster(tmp_path) as cluster:
        cluster.add_worker("one", env={"PYTHONPATH": str(tmp_path / "traps")})
        starting, caught = start_until_caught(machine, cluster)
        with starting as build:
            caught()
            cluster.client.close()
            cluster.scheduler.kill()
            assert build.wait(120) == 1
            said = build.stderr.read()
    assert f"error: lost the cluster at {cluster.address}" in said and "Traceback" not in said
    assert machine.error(cluster=cluster.address).startswith(f"cannot reach the cluster at {cluster.address}")
