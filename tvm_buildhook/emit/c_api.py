"""A module's typed functions for C. The tables define them, and the header declares them."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from ..plan.contents import Contents
from ..plan.entries import Entry
from ..util import resources
from ..util.names import c_identifier
from .interface import Interface

# A declaration in templates/runtime/api.
DECLARATION = re.compile(r"^TBH_HIDDEN (.+) TBH_API\((\w+)\)\((.*)\);$", re.MULTILINE)
_SCALARS = {
    "bool": ("bool", "kTVMFFIBool", "v_int64"),
    "int": ("int64_t", "kTVMFFIInt", "v_int64"),
    "float": ("double", "kTVMFFIFloat", "v_float64"),
}


@dataclass(frozen=True)
class CFunction:
    result: str
    name: str
    parameters: str
    body: Sequence[str]

    @property
    def head(self) -> str:
        return f"{self.result} {c_identifier(self.name)}({self.parameters})"


def runtime_headers(contents: Contents, interface: Interface) -> dict[str, str]:
    """Give the text of the runtime's files that a module's header holds, by their names."""
    runtime = contents.request.runtime
    names = (*runtime.headers, *(runtime.system_lib_headers if interface.is_system_lib else ()))
    return {name: (resources.folder("templates") / "runtime" / name).read_text("utf-8") for name in names}


def helper_name(contents: Contents, interface: Interface, name: str) -> str:
    """Name a function that is not a kernel's own. A kernel of that name keeps it."""
    while any(entry.name == name for entry in contents.entries):
        name += "_"
    return f"{interface.c_name}_{name}"


def _passing(entry: Entry, index: int, name: str) -> tuple[str, list[str]]:
    """Give a parameter's C type, and the statements that put it among the packed arguments."""
    parameter, slot = entry.parameters[index], f"args[{index}]"
    if parameter.kind == "state":
        return "struct TbhState*", [f"{slot}.type_index = kTVMFFIObject, {slot}.v_ptr = {name};"]
    if parameter.kind != "scalar":
        is_tensor = parameter.kind == "tensor"
        c_type = f"{'' if parameter.is_written else 'const '}DLTensor*" if is_tensor else "void*"
        type_index = "kTVMFFIDLTensorPtr" if is_tensor else "kTVMFFIOpaquePtr"
        if parameter.has_default:
            type_index = f"{name} ? {type_index} : kTVMFFINone"
        return c_type, [f"{slot}.type_index = {type_index}, {slot}.v_ptr = (void*){name};"]
    types = {signature.parameters[index].dtype.python_type for signature, _ in entry.overloads}
    c_type, type_index, field = _SCALARS[next(kind for kind in ("float", "int", "bool") if kind in types)]
    statements = [f"{slot}.type_index = {type_index}, {slot}.{field} = {name};"]
    if "float" in types and len(types) > 1:  # a whole number must also fit the overloads that take an integer
        is_whole = f"{name} > -9e18 && {name} < 9e18 && (double)(int64_t){name} == {name}"
        statements.append(
            f"if ({is_whole}) {slot}.type_index = kTVMFFIInt, {slot}.v_int64 = (int64_t){name};"
        )
    return c_type, statements


def _typed(entry: Entry, function: str, results: Sequence[int], call: str) -> CFunction:
    """It has the entry's arguments, but a place for a new tensor at each of `results`."""
    declarations, body, places = [], [f"TVMFFIAny args[{len(entry.parameters) + 1}] = {{{{0}}}};"], []
    for index, parameter in enumerate(entry.parameters):
        name = f"{c_identifier(parameter.name)}_"  # so that it is no keyword or macro, such as `new` or `I`
        c_type, statements = ("void**", []) if index in results else _passing(entry, index, name)
        declarations.append(f"{c_type} {name}")
        body += statements
        if index in results:
            places.append(name)
    if places:
        body.append(f"void** places[] = {{{', '.join(places)}}};")
    return CFunction("int", function, ", ".join(declarations) or "void", [*body, f"return {call};"])


def entry_functions(
    contents: Contents, interface: Interface, entry: Entry, table: str = ""
) -> Iterator[CFunction]:
    """`table` names the entry in the tables, which only the bodies need."""
    count = len(entry.parameters)
    call = f"tbh_dispatch({table}, args, {count}, &args[{count}])"
    yield _typed(entry, f"{interface.c_name}_{entry.name}", (), call)
    if entry.results and contents.request.runtime.has_drivers:
        for suffix, runs in (("_new", "true"), ("_shapes", "false")):
            name = helper_name(contents, interface, entry.name + suffix)
            yield _typed(entry, name, entry.results, f"tbh_make_results({table}, {runs}, args, places)")


def request_function(interface: Interface) -> CFunction:
    parameters = "const TVMFFIAny* args, int32_t num_args, TVMFFIAny* result"
    body = ["return tbh_control(NULL, args, num_args, result);"]
    return CFunction("int", f"{interface.c_name}_runtime", parameters, body)


def functions(contents: Contents, interface: Interface, tables: Mapping[str, str]) -> list[CFunction]:
    """Give all that the library exports. `tables` names each entry in the tables."""
    found = [request_function(interface)]
    for result, name, parameters in DECLARATION.findall(
        "".join(runtime_headers(contents, interface).values())
    ):
        arguments = "" if parameters == "void" else ", ".join(re.findall(r"(\w+)(?:,|$)", parameters))
        body = f"{'' if result == 'void' else 'return '}TBH_API({name})({arguments});"
        found.append(CFunction(result, helper_name(contents, interface, name), parameters, [body]))
    for entry in contents.entries:
        found += entry_functions(contents, interface, entry, tables.get(entry.name, ""))
    return [function for function in found if function.name not in interface.taken]
