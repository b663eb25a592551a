"""Build time: compiles a module's kernels, and writes the files that CMake compiles and links."""

from __future__ import annotations

import tempfile
from pathlib import Path

from ...cache.local import make_key
from ...config.settings import read_settings
from ...emit.files import library_layout, write_library_files
from ...emit.header import write_headers
from ...link.binary import read_needs, unresolved_error
from ...package.python_module import render_python_files
from ...package.summary import summarize
from ...pipeline import compile_contents, constant_files, with_files
from ...plan.contents import Contents
from ...util.changes import current_watch, with_steady_files
from ...util.files import write_text
from ...util.platforms import GLIBC
from ...util.progress import Progress
from . import archive, depfile
from .job import Job
from .target import byproducts


def generate(job: Job) -> None:
    with tempfile.TemporaryDirectory(dir=job.folder) as scratch:
        with_steady_files(lambda: _generate(job, Path(scratch)))


def _generate(job: Job, scratch: Path) -> None:
    """The stamp says what the files were made from, and exists only while they are whole."""
    made_from = job.stamp.read_text("ascii") if job.stamp.is_file() else None
    job.stamp.unlink(missing_ok=True)
    # By the file system's own clock, which dates the sources too.
    clock = write_text(job.folder / "clock", "")
    started = clock.stat().st_mtime_ns
    clock.unlink()

    settings, progress = read_settings({}, job.toolchain.platform), Progress()
    request = with_files(job.request, settings)
    root, module = request.root, request.module
    (contents,) = compile_contents([request], settings, scratch, progress)
    compiled = contents.compiled
    weights = (root / array.place[0] for array in compiled.plan.arrays if array.place)
    current_watch().keep_only(*constant_files(request), *weights)

    needs = depfile.find_needs(request, compiled.plan.inputs, constant_files(request))
    dates = [(path, (status := path.stat()).st_mtime_ns, status.st_size) for path in needs.files]
    key = make_key("cmake", job.text(), contents.identity, dates)
    if key != made_from or not all(path.is_file() for path in byproducts(job)):
        _write_files(job, contents)
        for line in summarize(contents, None):
            progress.say(line)

    # A file that was saved meanwhile is older than the stamp will be, and may not have been seen.
    is_racy = any(path.stat().st_mtime_ns > started for path in (*needs.files, *needs.folders))
    named = {root / name for name in (*module.sources, *module.constants, *module.depends)}  # CMake has these
    paths = [path for path in (*needs.files, *needs.folders) if path not in named]
    if needs.always or is_racy or not all(outcome.is_cacheable for outcome in compiled.outcomes.values()):
        paths.append(job.folder / "never-made")
    if job.is_make:  # it has no rule for a byproduct, and so would not replace a lost one
        paths += byproducts(job)
    depfile.write(job.depfile, job.stamp, paths)
    current_watch().check()
    write_text(job.stamp, "" if is_racy else key)


def _write_files(job: Job, contents: Contents) -> None:
    layout = library_layout(contents.request, job.native_dir)
    for path in job.native_dir.glob("*"):  # the objects of kernels that are gone, among the rest
        if path != layout.drivers:
            path.unlink()
    files = write_library_files(contents, job.native_dir, job.interface)
    kernels = [path.name for path in files.objects if path not in layout.data_objects]
    if job.interface.is_system_lib:
        write_text(job.kernel_list, "\n".join(kernels))
    else:
        archive.add_members(job.toolchain, job.kernel_archive, job.native_dir, kernels)
    write_headers(contents, job.interface, job.header)
    if job.call.is_python:
        for name, text in render_python_files(contents).items():
            write_text(job.python_dir / name, text)


def complete_library(job: Job, library: Path) -> None:
    """Finish what CMake has just linked: a static library gets the kernels' objects, a shared one a check."""
    try:
        if job.interface.is_system_lib:
            archive.add_members(
                job.toolchain, library, job.native_dir, job.kernel_list.read_text("ascii").split()
            )
        else:
            _check_symbols(job, library)
    except BaseException:
        library.unlink(missing_ok=True)  # or Make would take it for finished
        raise


def _check_symbols(job: Job, library: Path) -> None:
    platform = job.toolchain.platform
    # Only glibc gives its symbols the versions that tell them from unresolved ones.
    if not (platform.os == "macos" or platform.system == GLIBC):
        return
    if missing := read_needs(library).unresolved:
        if job.call.is_python:
            advice = f"target_link_libraries({job.call.name} PRIVATE ...)"
            raise unresolved_error(library.name, missing, platform, advice)
        Progress().say(f"warning: {library.name} loads only into a program that defines {', '.join(missing)}")
