"""Checks a call of add_tvm_module() at configure time, and says what target to declare for it."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from ...config.modules import do_names_clash
from ...config.settings import read_settings
from ...emit.files import library_layout
from ...emit.header import DLPACK_HEADER
from ...link.base import C_FLAGS, SUPPORT_SOURCES, linker_options
from ...link.symbols import ffi_functions
from ...package.library import AUTHORS_DEFINES
from ...package.python_module import library_path, python_paths, support_module
from ...util import model_files, resources
from ...util.errors import BuildError
from ...util.files import update_text
from ...util.platforms import Platform
from .arguments import Call, read_call, refuse_misspelt_keyword
from .exchange import Query, Value, Variables
from .job import Job
from .toolchain import CMakeToolchain


def python_files(job: Job) -> list[Path]:
    return (
        [job.python_dir / path for path in python_paths(job.call.module.name)] if job.call.is_python else []
    )


def headers(job: Job) -> list[Path]:
    return [job.header, job.header.with_name(DLPACK_HEADER)]


def byproducts(job: Job) -> list[Path]:
    layout = library_layout(job.request, job.native_dir)
    kernels = [job.kernel_list] if job.interface.is_system_lib else [job.kernel_archive]
    return [layout.tables, layout.drivers, *layout.data_objects, *kernels, *headers(job), *python_files(job)]


def _named_files(call: Call, root: Path, build_tree: Path) -> list[Path]:
    """One in the build tree may be another command's output. Any other must exist."""
    files, module = [], call.module
    named = {
        "SOURCES": module.sources,
        "CONSTANTS": module.constants,
        "DEPENDS": module.depends,
        "OPTIONS c-sources": module.c_sources,
        "MODELS": [model.path for model in module.models.values()],
    }
    for keyword, names in named.items():
        for name in names:
            files.append(path := root / name)
            if path.is_dir():
                raise BuildError(f'{keyword}: "{name}" is a folder (name its files)')
            if not path.is_file() and not (Path(name).is_absolute() and path.is_relative_to(build_tree)):
                refuse_misspelt_keyword(name)
                hint = " (for a glob, use file(GLOB ... CONFIGURE_DEPENDS))" if "*" in name else ""
                raise BuildError(f'{keyword}: there is no file "{name}" in {root}{hint}')
    return files


def _refuse_clash(call: Call, other: Call) -> None:
    if call.name == other.name:
        raise BuildError("there is a module of that name already")
    if call.c_name == other.c_name:
        raise BuildError(f'in C it has the same name as the module "{other.name}": rename one')
    if call.prefix is not None and call.prefix == other.prefix:
        raise BuildError(f'the prefix "{call.prefix}" is that of "{other.name}" already: give another PREFIX')
    if call.is_python and other.is_python and do_names_clash(call.module.name, other.module.name):
        raise BuildError(
            f'PYTHON_MODULE: "{call.module.name}" clashes with "{other.module.name}": rename one'
        )


def _chosen_targets(call: Call, platform: Platform) -> list[str]:
    if backends := read_settings({}, platform).chosen_backends(call.module):
        return [backend.name for backend in backends]
    raise BuildError(f"TVM_BUILDHOOK_TARGETS leaves it none of its own ({', '.join(call.module.targets)})")


def _compile_options(job: Job, folders: Sequence[Path]) -> list[str]:
    if job.toolchain.is_msvc:
        return ["/utf-8", "/Brepro", "/D_CRT_SECURE_NO_WARNINGS"]
    flags = [flag for flag in C_FLAGS if flag != "-fPIC" and not flag.startswith("-std=")]  # CMake's job
    return [*flags, *(f"-ffile-prefix-map={folder.as_posix()}=." for folder in folders)]


def _link_options(job: Job, links_ffi: bool) -> list[str]:
    if job.toolchain.is_msvc:
        return ["/Brepro"]
    platform = job.toolchain.platform
    options = linker_options(platform)
    if platform.os == "macos" and not links_ffi:
        options += [f"-U,_{name}" for name in ffi_functions()]
    # Without -static-libgcc, thread-local data needs a DLL of MinGW's.
    return [f"LINKER:{','.join(options)}", *(["-static-libgcc"] if platform.os == "windows" else [])]


def _anchor_option(job: Job) -> str:
    """A linker drops an archive's member that only has a constructor, unless it is asked for it.

    This goes among the libraries, where it passes through a PRIVATE link under any policy.
    """
    anchor, toolchain = job.interface.anchor, job.toolchain
    if toolchain.is_msvc:
        return f"-INCLUDE:{anchor}"
    return f"-Wl,-u,{'_' * (toolchain.platform.os == 'macos')}{anchor}"


def _linking(job: Job) -> Variables:
    toolchain = job.toolchain
    libraries = toolchain.platform.system.libraries
    if job.interface.is_system_lib:
        return {
            "type": "STATIC",
            "link_options": [],
            "private_libraries": libraries,
            "ffi_scope": "PUBLIC",
            "interface_libraries": [_anchor_option(job)],
        }
    # An author's C may call tvm-ffi. A wheel takes that from the process, and names no file of this machine.
    links_ffi = bool(toolchain.ffi_library) and (toolchain.platform.os == "windows" or not job.call.is_python)
    private: list[Value] = [job.kernel_archive, *libraries]
    return {
        "type": "SHARED",
        "link_options": _link_options(job, links_ffi),
        "private_libraries": private,
        "ffi_scope": "PUBLIC" if links_ffi else "INTERFACE",
        "interface_libraries": [],
    }


def _work_round_makefile_escapes(job: Job, build_tree: Path) -> None:
    """CMake's Makefiles (3.20 to 3.25, at least) escape a space twice in one prerequisite of a command that
    has a depfile. Make then stops for want of a file with a backslash in its name, so here it is."""
    folder = Path(job.binary_dir)
    if (
        job.is_make
        and folder.is_relative_to(build_tree)
        and " " in (name := str(folder.relative_to(build_tree)))
    ):
        files = build_tree / name.replace(" ", "\\ ") / "CMakeFiles" / f"{job.call.name}.dir"
        update_text(files / "compiler_depend.ts", "")


def _declare(query: Query, toolchain: CMakeToolchain) -> Variables:
    call, root = read_call(query.all("argument")), Path(query["source_dir"])
    depends = _named_files(call, root, Path(query["top_binary_dir"]))
    for other in query.all("other"):
        _refuse_clash(call, Job.load(Path(other)).call)
    job = Job(
        arguments=query.all("argument"),
        project=query["project"],
        source_dir=query["source_dir"],
        binary_dir=query["binary_dir"],
        is_make="Make" in query["generator"],
        targets=_chosen_targets(call, toolchain.platform),
        toolchain=toolchain,
    )
    for backend in job.request.backends:
        backend.tool_versions(toolchain.platform)  # which names a missing tool
    model_files.tool_versions(job.request.model_files)
    layout = library_layout(job.request, job.native_dir)
    library = library_path(call.module.name, toolchain.platform)
    support = [resources.folder("templates") / "runtime" / name for name in SUPPORT_SOURCES]
    answer = {
        "job": job.file,
        "folder": job.folder,
        "stamp": job.stamp,
        "depfile": job.depfile,
        "depends": depends,
        "byproducts": byproducts(job),
        "sources": [layout.tables, layout.runtime, *support, *layout.data_objects],
        "c_sources": [root / name for name in call.module.c_sources],
        "c_include_dirs": [root / name for name in call.module.include_dirs],
        "c_defines": [f"{name}={value}" for name, value in AUTHORS_DEFINES],
        "defines": [f"{name}={value}" for name, value in layout.defines],
        "include_dirs": layout.include_dirs,
        "compile_options": _compile_options(job, [root, job.native_dir, *resources.runtime_include_dirs()]),
        "headers": headers(job),
        "header_dir": job.header.parent,
        **_linking(job),
        "python_files": python_files(job)[:2],
        "support_files": python_files(job)[2:],
        "support_name": support_module(call.module.name).rpartition(".")[2],
        "package_dir": job.python_dir / library.parent,
        "destination": library.parent,
        "library_stem": library.stem,
        "library_suffix": library.suffix,
    }
    update_text(job.file, job.text())
    _work_round_makefile_escapes(job, Path(query["top_binary_dir"]))
    job.header.parent.mkdir(exist_ok=True)
    return answer


def declare_module(query: Query, toolchain_record: Path) -> Variables:
    try:
        return _declare(query, CMakeToolchain.load(toolchain_record))
    except BuildError as error:
        raise BuildError(f"add_tvm_module({query['argument']}): {error}") from None
