"""The files of a library for C programs: `include/` and `lib/`."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from ..emit.header import DLPACK_HEADER, write_headers
from ..link.plan import IMPORT_LIBRARY, Kind
from ..plan.contents import Contents
from ..plan.request import Request
from ..util.errors import BuildError
from .library import interface_of


def for_c(requests: Sequence[Request], kind: Kind) -> list[Request]:
    owners: dict[str, str] = {}
    for request in requests:
        name, c_name = request.module.name, interface_of(request, kind).c_name
        if (other := owners.setdefault(c_name.lower(), name)) != name:
            raise BuildError(f'the modules {other} and {name} would both be "{c_name}" in C: rename one')
        if f"{c_name}.h".lower() == DLPACK_HEADER:
            raise BuildError(f"the header of {name} would replace {DLPACK_HEADER}: rename the module")
        if kind == "static" and request.platform.os == "windows":
            raise BuildError(
                "a static library for Windows needs the program's own toolchain: use add_tvm_module()"
            )
    prefixes = (interface_of(request, kind).symbol_prefix for request in requests)
    return [
        dataclasses.replace(each, symbol_prefix=prefix)
        for each, prefix in zip(requests, prefixes, strict=True)
    ]


def c_library_path(request: Request, kind: Kind) -> PurePosixPath:
    platform, name = request.platform, interface_of(request, kind).c_name
    suffix = ".a" if kind == "static" else platform.library_suffix
    return PurePosixPath("lib", f"{'' if platform.os == 'windows' else 'lib'}{name}{suffix}")


def write_c_files(contents: Contents, kind: Kind, folder: Path) -> list[PurePosixPath]:
    """Write the headers, and give their paths and that of any import library."""
    interface = interface_of(contents.request, kind)
    header = PurePosixPath("include", f"{interface.c_name}.h")
    write_headers(contents, interface, folder / header)
    imports = c_library_path(contents.request, kind).with_suffix(IMPORT_LIBRARY)
    return [header, header.with_name(DLPACK_HEADER), *([imports] if (folder / imports).exists() else [])]
