"""Writes a module's C: the tables of templates/runtime/module.h, and its exported functions."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence

from ..backends import BACKENDS
from ..backends.base import TVM, Backend
from ..blob.layout import Blob
from ..plan.contents import Contents, Place
from ..plan.entries import Code, Entry, Unit, Variant
from ..plan.signatures import Signature
from ..util.names import C_BANNER, c_identifier, c_string
from . import c_api
from .interface import Interface
from .models import model_table
from .signatures import parameter_table
from .source import Source, row

CONTROL = "runtime"  # the function behind the generated module's `runtime`


def blob_symbol(prefix: str) -> str:
    """Name the hidden alias by which a library reaches its own blob, and no other library's."""
    return f"{prefix}tbh_blob"


def manifest_symbol(prefix: str) -> str:
    return f"{prefix}tbh_manifest"


class _Tables(Source):
    def __init__(
        self,
        codes: Mapping[Unit, Code],
        places: Mapping[Unit, Place],
        interface: Interface,
        constants: Sequence[str] = (),
    ) -> None:
        super().__init__()
        self._codes, self._places, self._interface = codes, places, interface
        self._constants = {name: number for number, name in enumerate(constants)}
        self._numbers = itertools.count()
        for unit, place in places.items():
            if place.host == unit:
                context = [row(c_string(unit.target), place.module_index)] if place.module_index else []
                pointer = self.array("TbhContext", context)
                self.lines.append(f"TBH_HIDDEN TBH_PACKED({unit.function_symbol(interface.symbol_prefix)});")
                self.lines.append(
                    f"TBH_HIDDEN const void* {unit.context_symbol(interface.symbol_prefix)} = {pointer};"
                )

    def _function(self, unit: Unit) -> str:
        host = self._places[unit].host
        assert host is not None
        return host.function_symbol(self._interface.symbol_prefix)

    def _runner(self, variant: Variant) -> tuple[str, str]:
        """Name the packed function that runs a variant, and the model that it works from."""
        functions = list(map(self._function, variant.units))
        if variant.program is None:
            return functions[0], "NULL"
        return "tbh_run_model", model_table(self, variant.program, functions, self._constants)

    def _variant(self, variant: Variant, aligned_for: Sequence[Variant]) -> str:
        codes = (self._codes[unit] for other in aligned_for for unit in other.units)
        return row(
            *self._runner(variant),
            parameter_table(self, variant.signature),
            -1 if variant.is_loose else variant.signature.fixed_sizes,  # so that it is no rival
            max((code.alignment for code in codes), default=1),
            variant.signature.has_32_bit_sizes,
            variant.program is None and self._codes[variant.units[0]].is_brief,
        )

    def _route(self, target: str, variants: list[Variant], shares_levels: bool) -> str:
        """With `shares_levels`, the device may run the code of any level, whichever the dispatcher picks."""
        levels: dict[str, list[str]] = {}
        for variant in variants:
            if any(self._places[unit].host is None for unit in variant.units):
                continue  # the library only carries it
            alike = [v for v in variants if v.signature == variant.signature] if shares_levels else [variant]
            levels.setdefault(variant.level, []).append(self._variant(variant, aligned_for=alike))
        best_level = f"best_level_{next(self._numbers)}"
        self.lines.append(f"static void* {best_level};")
        return row(
            c_string(target),
            BACKENDS[target].device_type,
            len(levels),
            self.array("const char*", map(c_string, levels)),
            self.array(
                "TbhLevel", [row(len(rows), self.array("TbhVariant", rows)) for rows in levels.values()]
            ),
            f"&{best_level}",
        )

    def entry(self, entry: Entry, shares_levels: bool = False) -> str:
        """Define an entry and its function, and give its address."""
        routes = [
            self._route(target, [v for v in entry.variants if v.target == target], shares_levels)
            for target in entry.targets
        ]
        overloads = [
            f"  {entry.name}{signature} for {', '.join(dict.fromkeys(v.target for v in variants))}"
            for signature, variants in entry.overloads
        ]
        fields = row(
            c_string(entry.name),
            len(entry.parameters),
            parameter_table(self, Signature(entry.parameters)),
            len(routes),
            self.array("TbhRoute", routes),
            c_string(", ".join(entry.targets)),
            c_string("\n".join(overloads)) if len(overloads) > 1 else "NULL",
        )
        name = self.array("TbhEntry", [fields])
        self.function(entry.name, f"tbh_dispatch({name}, args, num_args, result)")
        return name

    def function(self, name: str, call: str) -> None:
        symbol = c_identifier(self._interface.loader_symbol(name))
        self.lines += [f"TBH_EXPORT TBH_PACKED({symbol}) {{ return (void)self, {call}; }}", ""]


def render_tables(contents: Contents, blob: Blob, interface: Interface) -> str:
    names = [constant.name for constant in contents.constants]
    tables, prefix = _Tables(contents.codes, contents.places, interface, names), interface.symbol_prefix
    entries = [tables.entry(entry, contents.request.runtime == TVM) for entry in contents.entries]
    tables.function(CONTROL, "tbh_control(self, args, num_args, result)")
    by_name = {entry.name: table for entry, table in zip(contents.entries, entries, strict=True)}
    headers = c_api.runtime_headers(contents, interface)
    tables.lines += [f'#include "{name}"' for name, text in headers.items() if c_api.DECLARATION.search(text)]
    for function in c_api.functions(contents, interface, by_name):
        tables.lines += [f"TBH_EXPORT {function.head} {{", *(f"  {line}" for line in function.body), "}"]
    constants = [
        row(
            c_string(c.name),
            row(*c.dlpack),
            len(c.shape),
            tables.array("int64_t", map(str, c.shape)),
            f"{offset}u",
        )
        for c, offset in zip(contents.constants, blob.constant_offsets, strict=True)
    ]
    kinds = [
        row(
            c_string(k.name),
            k.device_type,
            k.pinned_device_type or 0,
            k.managed_device_type or 0,
            k.has_addresses,
        )
        for k in BACKENDS.values()
    ]
    fields = [blob_symbol(prefix), f"{blob.stream.size}u", manifest_symbol(prefix)]
    for element_type, items in (
        ("const TbhEntry*", entries),
        ("TbhConstant", constants),
        ("TbhDeviceKind", kinds),
    ):
        fields += [str(len(items)), tables.array(element_type, items)]
    tables.lines += [
        f"extern TBH_HIDDEN const uint8_t {blob_symbol(prefix)}[], {manifest_symbol(prefix)}[];",
        f"const TbhModule tbh_module = {row(*fields)};",
    ]
    return tables.text()


def render_carried_tables(entries: Sequence[Entry], codes: Mapping[Unit, Code]) -> str:
    """Give the C of a library that another one carries. `codes` has just its own units."""
    tables = _Tables(codes, {unit: Place(unit, None) for unit in codes}, Interface())
    for entry in entries:
        tables.entry(entry)
    return tables.text()


def render_driver_list(backends: Sequence[Backend]) -> str:
    """Give drivers.inc, through which the runtime takes in only the drivers that the targets need."""
    with_driver = [backend for backend in backends if backend.driver]
    includes = [f'#include "{backend.driver}"' for backend in with_driver]
    names = ", ".join(f"&tbh_{backend.name}_driver" for backend in with_driver)
    return "\n".join([C_BANNER, *includes, f"#define TBH_DRIVERS {names}", ""])
