"""Writes the files that a module's library is linked from. Whose build links them is not its concern."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from .. import resources
from ..blob import emit
from ..blob.layout import build_blob
from ..blob.stream import Stream
from ..files import write_text
from . import manifest, tables
from .contents import Contents


@dataclass(frozen=True)
class NativeFiles:
    tables: Path  # C
    runtime: Path  # C, and the same for all modules that agree in `runtime_settings`
    defines: tuple[tuple[str, str], ...]
    include_dirs: tuple[Path, ...]
    objects: tuple[Path, ...]
    exports: tuple[str, ...]
    data_exports: tuple[str, ...]


def runtime_settings(contents: Contents) -> tuple[tuple[tuple[str, str], ...], str]:
    """Give the runtime's defines, and its list of drivers."""
    request = contents.request
    is_embedded = request.module.runtime == "embedded"
    defines = [("TBH_EMBEDDED", str(int(is_embedded)))]
    if request.symbol_prefix:
        defines.append(("TBH_PREFIX", request.symbol_prefix))
    return tuple(defines), tables.write_driver_list(request.backends if is_embedded else ())


def write_native_files(contents: Contents, folder: Path) -> NativeFiles:
    request = contents.request
    platform, prefix = request.platform, request.symbol_prefix
    blob = build_blob(contents.device_modules, contents.constants)
    folder.mkdir(parents=True, exist_ok=True)
    objects = []
    for unit, code in contents.host_objects.items():
        objects.append(folder / f"{unit.identifier}{platform.object_suffix}")
        objects[-1].write_bytes(code)
    data = [
        (manifest.SYMBOL, tables.manifest_symbol(prefix), Stream.of(manifest.write_manifest(contents))),
        (emit.BLOB_SYMBOL, tables.blob_symbol(prefix), blob.stream),
    ]
    for public, hidden, stream in data:
        objects.append(folder / f"{hidden}{platform.object_suffix}")
        symbols = [emit.Symbol(public, exported=True), emit.Symbol(hidden, exported=False)]
        emit.emit_object(stream, objects[-1], platform.triple, symbols, large_above=emit.MODULE_LARGE_ABOVE)
    defines, drivers = runtime_settings(contents)
    write_text(folder / "drivers.inc", drivers)
    functions = [*(kernel.name for kernel in contents.kernels), tables.CONTROL]
    return NativeFiles(
        tables=write_text(folder / "tables.c", tables.write_tables(contents, blob)),
        runtime=resources.folder("templates") / "runtime" / "runtime.c",
        defines=defines,
        include_dirs=(folder, *resources.runtime_include_dirs()),
        objects=tuple(objects),
        exports=tuple(map(tables.exported_name, functions)),
        data_exports=tuple(public for public, _, _ in data),
    )
