"""Makes a module's library with our own link, reusing what the cache has."""

from __future__ import annotations

import os
import re
import tempfile
from pathlib import Path

from ..cache.local import Cache, make_key
from ..emit.files import driver_list, library_layout, write_library_files
from ..emit.interface import Interface, c_name_of
from ..link import Toolchain
from ..link.ninja import compile_source, link
from ..link.plan import CSource, Kind, LinkPlan
from ..plan.contents import Contents
from ..plan.request import Request
from ..util.c_files import digests
from ..util.files import replacing, write_text

# Strict C11 would hide M_PI and its like from an author's C.
AUTHORS_DEFINES = (("_DEFAULT_SOURCE", "1"), ("_USE_MATH_DEFINES", "1"))
# Its loops are over a few axes or arguments, so these would only make it a sixth larger.
_RUNTIME_FLAGS = ("-fno-unroll-loops", "-fno-tree-vectorize")
# Its functions only pass their arguments on, and to optimize them takes 6 ms for each kernel.
_TABLE_FLAGS = ("-O0",)


def compile_runtime(request: Request, toolchain: Toolchain, cache: Cache) -> bytes:
    """Give the runtime's object. It does not depend on the kernels, so it can be made while TVM loads."""
    drivers, defines = driver_list(request), library_layout(request, Path()).defines
    key = make_key("runtime", toolchain.identity, request.platform, defines, drivers)
    code = cache.get(key, bytes)
    if code is None:
        with tempfile.TemporaryDirectory(prefix="tvm-buildhook-") as scratch:
            layout = library_layout(request, Path(scratch))
            write_text(layout.drivers, drivers)
            source = CSource(layout.runtime, Path(scratch, "runtime"), defines, flags=_RUNTIME_FLAGS)
            compile_source(source, layout.include_dirs, toolchain, Path(scratch))
            code = source.output.read_bytes()
        cache.put(key, code)
    return code


def interface_of(request: Request, kind: Kind) -> Interface:
    """The names are those that add_tvm_module() gives by default, after the last part of the module's."""
    name = request.module.name.rpartition(".")[2]
    if kind != "module":
        return Interface(c_name_of(name), f"{name}_" if kind == "static" else None, request.module.name)
    # A wheel has no header, so where the author's own C has the name of a typed function, that is left out.
    words = (word for path in request.c_files.every for word in re.findall(rb"\w+", path.read_bytes()))
    return Interface(c_name_of(name), taken=frozenset(map(bytes.decode, words)))


def _library_key(contents: Contents, toolchain: Toolchain) -> str | None:
    if contents.constants:
        return None  # hashing them takes as long as linking them, and they would crowd the cache
    if os.environ.get("LDFLAGS"):
        return None  # they may name files, which the key would not cover
    request = contents.request
    own_c = digests(request.c_files.every, request.root)
    return make_key("library", toolchain.identity, request.platform, contents.identity, own_c)


def link_library(
    contents: Contents,
    runtime: bytes,
    toolchain: Toolchain,
    cache: Cache,
    jobs: int,
    output: Path,
    kind: Kind,
) -> None:
    key = _library_key(contents, toolchain) if kind == "module" else None
    if library := key and cache.get(key, bytes):
        with replacing(output) as partial:
            partial.write_bytes(library)
        return
    output.parent.mkdir(parents=True, exist_ok=True)
    # Beside the output, not in the system's temporary folder, which may be memory.
    with tempfile.TemporaryDirectory(dir=output.parent, prefix=".link-") as scratch:
        folder, suffix = Path(scratch), toolchain.platform.object_suffix
        files, layout = (
            write_library_files(contents, folder, interface_of(contents.request, kind)),
            library_layout(contents.request, folder),
        )
        runtime_object = folder / f"runtime{suffix}"
        runtime_object.write_bytes(runtime)
        tables = CSource(layout.tables, folder / f"tables{suffix}", layout.defines, flags=_TABLE_FLAGS)
        objects = (runtime_object, *files.objects)
        c_files = contents.request.c_files
        own = [
            CSource(path, folder / f"own{at}{suffix}", AUTHORS_DEFINES, c_files.include_dirs)
            for at, path in enumerate(c_files.sources)
        ]
        plan = LinkPlan(
            (tables, *own), layout.include_dirs, objects, files.exports, files.data_exports, output, kind
        )
        link(plan, toolchain, folder, jobs)
    if key:
        cache.put(key, output.read_bytes())
