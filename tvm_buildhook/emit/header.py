"""Writes the C header that declares a module's typed functions."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from ..plan.contents import Contents
from ..util import resources
from ..util.files import update_text
from ..util.names import C_BANNER, c_identifier, c_string
from . import c_api
from .interface import Interface

DLPACK_HEADER = "dlpack.h"  # goes beside the module's own
_INCLUDES = f"""\
#include <stdbool.h>
#include <stddef.h>
/* A program that has tvm-ffi can also use the library through that. */
#if defined(__has_include)
#if __has_include(<tvm/ffi/c_api.h>)
#include <string.h>
#include <tvm/ffi/c_api.h>
#endif
#endif
#include "{DLPACK_HEADER}"

struct TbhState;
"""


def _comment(lines: Sequence[str]) -> str:
    text = "\n * ".join(
        line.replace("*/", "* /").replace("/*", "/ *").replace("??", "? ?").rstrip("\\ ") for line in lines
    )
    return re.sub(r" +$", "", f"/* {text} */", flags=re.MULTILINE)


def render_header(contents: Contents, interface: Interface) -> str:
    def declared(match: re.Match[str]) -> str:
        return f"{match[1]} {c_identifier(c_api.helper_name(contents, interface, match[2]))}({match[3]});"

    name, guard = interface.c_name, f"TVM_BUILDHOOK_{interface.c_name}_H_"
    last_error = c_api.helper_name(contents, interface, "last_error")
    lines = [
        C_BANNER,
        f"/* Each function that returns an int gives 0, or else leaves an error for {last_error}(). */",
        *(f"#ifndef {guard}", f"#define {guard}", "", _INCLUDES),
    ]
    if interface.prefix is not None:
        macro = f"#define {name.upper()}_SYSTEM_LIB_PREFIX {c_string(interface.prefix)}"
        lines += ["/* The argument for ffi.SystemLib. */", macro, ""]
    lines += ["#ifdef __cplusplus", 'extern "C" {', "#endif", ""]
    for entry in contents.entries:
        overloads = [
            f"{entry.name}{signature}, for {', '.join(dict.fromkeys(variant.target for variant in variants))}"
            for signature, variants in entry.overloads
        ]
        heads = [f"{function.head};" for function in c_api.entry_functions(contents, interface, entry)]
        lines += [_comment([*entry.doc.splitlines(), *overloads]), *heads, ""]
    for text in c_api.runtime_headers(contents, interface).values():
        lines.append(
            c_api.DECLARATION.sub(declared, re.sub(r'(?m)^#include ["<]dlpack.*\n|^#include ".*\n', "", text))
        )
    lines += [
        "#ifdef TVM_FFI_C_API_H_",
        '/* The packed function "runtime", as tvm-ffi finds it by name. */',
        *(f"{c_api.request_function(interface).head};", "#endif", ""),
    ]
    return "\n".join([*lines, "#ifdef __cplusplus", "}", "#endif", "#endif", ""])


def write_headers(contents: Contents, interface: Interface, header: Path) -> None:
    update_text(header, render_header(contents, interface))
    dlpack = resources.package_folder("tvm_ffi") / "include" / "dlpack" / DLPACK_HEADER
    update_text(header.with_name(DLPACK_HEADER), f"{C_BANNER}\n{dlpack.read_text('utf-8')}")
