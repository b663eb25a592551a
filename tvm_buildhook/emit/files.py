"""Writes the files that a module's library is linked from. Whose build links them is not its concern."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from ..backends.base import TVM
from ..blob import embed
from ..blob.layout import build_blob
from ..blob.stream import Stream
from ..plan.contents import Contents
from ..plan.request import Request
from ..util import resources
from ..util.files import update_text, write_text
from . import c_api, manifest, system_lib, tables, tvm_runtime
from .interface import Interface

PYTHON_BINDING = "tvm_buildhook_bind"  # which every shared library exports


@dataclass(frozen=True)
class LibraryLayout:
    """All that can be said of a library's files before its sources have run, as CMake needs it."""

    tables: Path  # C
    drivers: Path  # which `runtime` includes
    runtime: Path  # C
    data_objects: tuple[Path, Path]  # the manifest and the blob
    defines: tuple[tuple[str, str], ...]
    include_dirs: tuple[Path, ...]


@dataclass(frozen=True)
class LibraryFiles:
    """What the sources add to a `LibraryLayout`."""

    objects: tuple[Path, ...]
    exports: tuple[str, ...]
    data_exports: tuple[str, ...]


def _defines(request: Request) -> tuple[tuple[str, str], ...]:
    defines = [("TBH_EMBEDDED", str(int(request.runtime.has_drivers)))]
    if request.symbol_prefix:
        defines += [("TBH_PREFIX", request.symbol_prefix), ("TBH_SYSTEM_LIB", "1")]
    return tuple(defines)


def driver_list(request: Request) -> str:
    """Give the text of `LibraryLayout.drivers`."""
    return tables.render_driver_list(request.backends if request.runtime.has_drivers else ())


def library_layout(request: Request, folder: Path) -> LibraryLayout:
    templates, suffix = resources.folder("templates") / "runtime", request.platform.object_suffix
    return LibraryLayout(
        tables=folder / "tables.c",
        drivers=folder / "drivers.inc",
        runtime=templates / request.runtime.source,
        data_objects=(folder / f"tbh_manifest{suffix}", folder / f"tbh_blob{suffix}"),
        defines=_defines(request),
        include_dirs=(folder, *resources.runtime_include_dirs()),
    )


def write_library_files(contents: Contents, folder: Path, interface: Interface) -> LibraryFiles:
    request = contents.request
    platform, prefix, layout = request.platform, request.symbol_prefix, library_layout(request, folder)
    modules, blob_names, context_names = contents.device_modules, [embed.BLOB_SYMBOL], list[str]()
    if request.runtime == TVM:
        modules = tvm_runtime.device_modules(contents)
        blob_names.append(embed.FFI_BLOB_SYMBOL)
        context_names += tvm_runtime.CONTEXT_SYMBOLS
    blob = build_blob(modules, contents.constants)
    folder.mkdir(parents=True, exist_ok=True)
    objects = []
    for unit, code in contents.host_objects.items():
        objects.append(folder / f"{unit.identifier}{platform.object_suffix}")
        objects[-1].write_bytes(code)
    data = [
        ([manifest.SYMBOL], tables.manifest_symbol(prefix), Stream.of(manifest.render_manifest(contents))),
        (blob_names, tables.blob_symbol(prefix), blob.stream),
    ]
    for path, (names, hidden, stream) in zip(layout.data_objects, data, strict=True):
        symbols = [embed.Symbol(prefix + name, exported=not interface.is_system_lib) for name in names]
        symbols.append(embed.Symbol(hidden, exported=False))
        embed.emit_object(stream, path, platform.triple, symbols, large_above=embed.MODULE_LARGE_ABOVE)
    update_text(layout.drivers, driver_list(request))
    text = tables.render_tables(contents, blob, interface)
    if interface.is_system_lib:
        text += system_lib.render_registration(contents, interface)
    functions = [*(entry.name for entry in contents.entries), tables.CONTROL]
    typed = [function.name for function in c_api.functions(contents, interface, {})]
    write_text(layout.tables, text)
    return LibraryFiles(
        objects=(*objects, *layout.data_objects),
        exports=(*map(interface.loader_symbol, functions), *typed, PYTHON_BINDING),
        data_exports=(manifest.SYMBOL, *blob_names, *context_names),
    )
