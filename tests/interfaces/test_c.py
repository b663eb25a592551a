"""Libraries for C, from the command line, in programs that have nothing of Python's or TVM's."""

import re
import shutil
from pathlib import Path

import pytest
from manual import blocks_of, files_of
from support import ADD, Project, cli, module_table, run, write_files

HERE = Path(__file__).parent
STRICT = ("-std=c11", "-Wall", "-Wextra", "-Wpedantic", "-Werror")
C_LIBRARY = {"libc", "libm", "libdl", "libpthread", "ld"}


def needs_of(file):
    return set(re.findall(r"NEEDED.*\[([a-z_+]+)", run("readelf", "-d", file).stdout))


@pytest.mark.parametrize("kind", ["static", "shared"])
def test_the_manuals_programs(tmp_path, kind):
    write_files(tmp_path, files_of("docs/kernels.md"))
    cli("build", "--library", kind, "-o", "out", "-C", "targets=cpu", "softmax", cwd=tmp_path)
    for language, _, text in blocks_of("docs/c.md"):
        if name := re.match(r"// (main\.\w+)\n", text):
            (tmp_path / name[1]).write_text(text)
        elif language == "sh" and "main." in text:
            run("sh", "-c", text, cwd=tmp_path)
    for program, count in (("from_c", 2), ("from_cpp", 1), ("from_rust", 1)):
        printed = run("env", "-i", "LD_LIBRARY_PATH=out/lib", f"./{program}", cwd=tmp_path).stdout
        assert [line[:5] for line in printed.split()] == ["0.665"] * count
    assert needs_of(tmp_path / "from_c") <= {*C_LIBRARY, "libops"}
    if kind == "shared":
        library = tmp_path / "out/lib/libops.so"
        assert needs_of(library) <= C_LIBRARY and "TVM" not in run("nm", "-Du", library).stdout


@pytest.mark.parametrize("sanitizer", ["address,undefined", "thread"])
def test_every_function(project, tmp_path, sanitizer):
    flags = f"-fsanitize={sanitizer} -fno-sanitize-recover=all -g -O1"
    cli("build", project.root, "--library", "static", "-o", tmp_path, env={"CFLAGS": flags})
    libraries = (tmp_path / "lib/libops.a", "-lm", "-ldl", "-pthread")
    run(
        "cc",
        *STRICT,
        *flags.split(),
        f"-I{tmp_path}/include",
        HERE / "api.c",
        *libraries,
        "-o",
        tmp_path / "api",
    )
    run(tmp_path / "api", env={"TSAN_OPTIONS": "halt_on_error=1 atexit_sleep_ms=0"})


def test_a_program_shares_its_devices_with_a_library_that_it_opens(project, tmp_path):
    other = shutil.copytree(project.root, tmp_path / "other")
    (other / "pyproject.toml").write_text((other / "pyproject.toml").read_text().replace(".ops", ".other"))
    cli("build", other, "--library", "shared", "-o", tmp_path)
    cli("build", project.root, "--library", "static", "-o", tmp_path)
    libraries = (tmp_path / "lib/libops.a", "-lm", "-ldl", "-pthread", "-Wl,--gc-sections")
    run("cc", *STRICT, f"-I{tmp_path}/include", HERE / "api.c", *libraries, "-o", tmp_path / "api")
    run(tmp_path / "api", tmp_path / "lib/libother.so")


@pytest.mark.parametrize("kind", ["static", "shared"])
def test_musl(project, tmp_path, kind):
    cli("build", project.root, "--library", kind, "-o", tmp_path, "-C", "platform=musllinux_1_2_x86_64")
    source = (HERE / "api.c").read_text()
    if kind == "shared":  # only a system-lib has that function
        source = re.sub(r".*ops_runtime_register.*\n", "", source)
    (tmp_path / "api.c").write_text(source)
    link = ["-static"] if kind == "static" else ["-Wl,-rpath,lib"]
    run("musl-gcc", *STRICT, "-Iinclude", "api.c", "-Llib", "-lops", *link, "-o", "api", cwd=tmp_path)
    run("./api", cwd=tmp_path)


STREAMS = r"""
#include <assert.h>
#include <dlfcn.h>
#include "ops.h"

static void* driver;
#define CU(name, ...) assert(((int (*)())dlsym(driver, #name))(__VA_ARGS__) == 0)

static void* lend(void* memory, DLDevice device, size_t bytes, size_t alignment) { return memory; }

int main(void) {
  DLDevice gpu = {kDLCUDA, 0};
  float values[] = {1, 2, 3}, back[3];
  int64_t size = 3;
  DLTensor x = {values, {kDLCPU, 0}, 1, {kDLFloat, 32, 1}, &size, NULL, 0}, out = x;
  out.data = back;
  void *there, *room, *sum, *context, *stream, *graph, *runnable;
  assert(!ops_runtime_empty(gpu, x.dtype, 1, &size, &there) && !ops_runtime_copy(tbh_tensor(there), &x));
  assert(!ops_runtime_empty(gpu, x.dtype, 1, &size, &room) && !ops_runtime_copy(tbh_tensor(room), &x));
  driver = dlopen("libcuda.so.1", RTLD_NOW);
  CU(cuDevicePrimaryCtxRetain, &context, 0);
  CU(cuCtxPushCurrent_v2, context);
  CU(cuStreamCreate, &stream, 1);

  /* What goes to a stream that is being captured does not run until its graph does. */
  ops_runtime_set_allocator(&(TbhAllocator){lend, NULL, tbh_tensor(room)->data});
  CU(cuStreamBeginCapture_v2, stream, 0);
  assert(!ops_runtime_set_stream(gpu, stream) && !ops_add_new(tbh_tensor(there), tbh_tensor(there), &sum));
  CU(cuStreamEndCapture, stream, &graph);
  assert(!ops_runtime_set_stream(gpu, NULL) && tbh_tensor(sum)->data == tbh_tensor(room)->data);
  assert(!ops_runtime_copy(&out, tbh_tensor(sum)) && back[2] == 3);
  CU(cuGraphInstantiateWithFlags, &runnable, graph, 0ull);
  CU(cuGraphLaunch, runnable, stream);
  assert(!ops_runtime_copy(&out, tbh_tensor(sum)) && back[2] == 6);
  ops_release(sum), ops_release(room), ops_release(there);
}
"""


@pytest.mark.cuda
def test_a_stream_and_memory_of_the_callers(tmp_path):
    files = {"kernels/k.py": ADD, "main.c": STREAMS}
    Project.make(tmp_path, files, targets=["cuda"], cuda={"archs": ["sm_80"]})
    cli("build", "--library", "static", "-o", ".", cwd=tmp_path)
    run("cc", "-std=gnu11", "-Iinclude", "main.c", "-Llib", "-lops", "-lm", "-ldl", "-pthread", cwd=tmp_path)
    run("./a.out", cwd=tmp_path)


def test_what_is_refused(tmp_path):
    def error(*options):
        result = cli("build", "--library", *options, "-o", "out", cwd=tmp_path, check=False)
        assert result.returncode == 1 and not (tmp_path / "out/lib").exists()
        return result.stderr

    project = Project.make(tmp_path, {"kernels/k.py": ADD, "out/include/ops.h": "/* mine */"})
    assert "ops.h was not generated" in error("shared")
    assert "add_tvm_module()" in error("static", "-C", "platform=win_amd64")
    table = module_table("demo.more.ops", sources=["kernels/k.py"])
    project.write({"pyproject.toml": (tmp_path / "pyproject.toml").read_text() + table})
    assert 'demo.ops and demo.more.ops would both be "ops"' in error("static")


def test_an_authors_c_keeps_its_names_in_a_wheel(tmp_path, install):
    source = ADD.replace("a[i] + b[i]", 'tirx.call_pure_extern("float32", "ops_add", a[i], b[i])')
    files = {
        "kernels/k.py": f"from tvm import tirx\n{source}",
        "own.c": "float ops_add(float a, float b) { return a + 2 * b; }",
    }
    site = install(Project.make(tmp_path, files, c_sources=["own.c"]).wheel())
    site.run("import numpy; from demo import ops; x = numpy.ones(1, 'f4'); assert ops.add(x, x) == 3")
