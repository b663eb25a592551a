"""Reads the arguments of add_tvm_module()."""

from __future__ import annotations

import dataclasses
import difflib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ...backends import BACKENDS
from ...config.modules import ModuleConfig, read_module
from ...config.options import Option, options_of
from ...emit.interface import c_name_of
from ...util.errors import BuildError, unknown

_LISTS = ("SOURCES", "MODELS", "TARGETS", "CONSTANTS", "DEPENDS", "OPTIONS")
_SINGLES = ("RUNTIME", "PYTHON_MODULE", "PREFIX")
_FLAGS = ("SHARED", "SYSTEM_LIB")
_KEYWORDS = (*_LISTS, *_SINGLES, *_FLAGS)
# The keys of a module's table that have a keyword, and so are no OPTIONS.
_KEYS = {
    "name": "PYTHON_MODULE",
    **{key: key.upper() for key in ("sources", "models", "targets", "constants", "depends", "runtime")},
}


@dataclass(frozen=True)
class Call:
    name: str  # of the CMake target
    module: ModuleConfig
    is_python: bool
    prefix: str | None  # a system-lib's

    @property
    def c_name(self) -> str:
        return c_name_of(self.name)


def refuse_misspelt_keyword(word: str) -> None:
    """CMake would take such a word for one more value of the keyword before it."""
    if re.fullmatch(r"[A-Z][A-Z_]+", word) or word.upper() in _KEYWORDS:
        close = difflib.get_close_matches(word.upper(), _KEYWORDS, n=1)
        hint = f"did you mean {close[0]}?" if close else f"choose from {', '.join(_KEYWORDS)}"
        raise BuildError(f'unknown keyword "{word}" ({hint})')


def _group(words: Sequence[str]) -> dict[str, list[str]]:
    given: dict[str, list[str]] = {}
    keyword = ""
    for word in words:
        if word in _KEYWORDS:
            if word in given and word not in _LISTS:
                raise BuildError(f"{word} is given twice")
            given.setdefault(keyword := word, [])
        elif keyword in _LISTS:
            given[keyword] += filter(None, word.split(";"))  # a quoted list is a list all the same
        elif keyword in _SINGLES and not given[keyword]:
            given[keyword].append(word)
        else:
            refuse_misspelt_keyword(word)
            raise BuildError(f'"{word}" follows {keyword or "the name"}, where a keyword must be')
    for keyword in ("SOURCES", "MODELS", "TARGETS", *_SINGLES):
        if given.get(keyword) == []:
            raise BuildError(f"{keyword} needs a value")
    for word in (*given.get("TARGETS", ()), *given.get("OPTIONS", ())):
        if word.lower() not in BACKENDS:
            refuse_misspelt_keyword(word)
    return given


def _known_options() -> Mapping[str, Option]:
    options = {key: option for key, option in options_of(ModuleConfig).items() if key not in _KEYS}
    for name, backend in BACKENDS.items():
        options.update({f"{name}.{key}": option for key, option in options_of(backend).items()})
    return options


def _read_options(words: Sequence[str]) -> dict[str, Any]:
    options, table = _known_options(), dict[str, Any]()
    for word in words:
        key, equals, text = word.partition("=")
        if not equals:
            raise BuildError(f'OPTIONS: "{word}" is not <key>=<value> (join several values with commas)')
        if key in _KEYS:
            raise BuildError(f'OPTIONS: "{key}" has a keyword of its own: {_KEYS[key]}')
        outer, _, name = key.rpartition(".")
        if outer in options and options[outer].shape is Mapping:
            option = options[outer].item
        elif key in options:
            option = options[key]
        else:
            raise BuildError(f"OPTIONS: {unknown('option', key, options)}")
        values = table
        for part in outer.split(".") if outer else ():
            values = values.setdefault(part, {})
        if name in values:
            raise BuildError(f'OPTIONS: "{key}" is given twice')
        if option.shape is Mapping:
            raise BuildError(f'OPTIONS: "{key}" is a table: write {key}.<name>=<value>')
        values[name] = option.parse(text)
    return table


def _read_models(words: Sequence[str], options: Sequence[str]) -> dict[str, Any]:
    models: dict[str, Any] = {}
    for word in words:
        name, equals, path = word.partition("=")
        if not equals:
            refuse_misspelt_keyword(word)
            raise BuildError(f'MODELS: "{word}" is not <name>=<file>')
        if name in models:
            raise BuildError(f'MODELS: "{name}" is given twice')
        models[name] = {"path": path, "sizes": {}, "state": {}}
    for word in options:
        match = re.fullmatch(
            r"models\.([^.]+)\.(sizes(?=\..+=\d+$)|state(?=\.)|last-position(?==))\.?(.*)=(.+)", word
        )
        if not match or match[1] not in models:
            raise BuildError(
                f'OPTIONS: "{word}" is not models.<one of MODELS>.sizes.<axis>=<number>, '
                ".state.<input>=<output> or .last-position=<outputs>"
            )
        name, key, item, text = match.groups()
        if key == "last-position":
            models[name][key] = text.split(",")
        else:
            models[name][key][item] = int(text) if key == "sizes" else text
    return models


def _read_module(table: Mapping[str, object]) -> ModuleConfig:
    """Check it as a table of pyproject.toml, and word the complaint as CMake's users write."""
    try:
        return read_module(table, "")
    except BuildError as error:
        key, _, complaint = str(error).partition(": ")
        complaint = re.sub(r'runtime = "(\w+)"', r"RUNTIME \1", complaint)
        raise BuildError(f"{_KEYS.get(key.partition('.')[0], f'OPTIONS {key}')}: {complaint}") from None


def read_call(arguments: Sequence[str]) -> Call:
    name, *words = arguments
    if name in _KEYWORDS or not re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9_.+-]*", name):
        raise BuildError("the first argument must name the target, in letters, digits and _ . + -")
    given = _group(words)
    is_system_lib = "SYSTEM_LIB" in given
    for keyword in ("SHARED", "PYTHON_MODULE"):
        if is_system_lib and keyword in given:
            raise BuildError(f"SYSTEM_LIB cannot go with {keyword}: declare a module for each")
    if "PREFIX" in given and not is_system_lib:
        raise BuildError("PREFIX needs SYSTEM_LIB")
    of_models = [word for word in given.get("OPTIONS", ()) if word.startswith("models.")]
    table = {
        "name": "kernels",
        **_read_options([word for word in given.get("OPTIONS", ()) if word not in of_models]),
    }
    for key, keyword in _KEYS.items():
        if keyword in given:
            table[key] = given[keyword] if keyword in _LISTS else given[keyword][0]
    table["models"] = _read_models(given.get("MODELS", ()), of_models)
    module = _read_module(table)
    if "PYTHON_MODULE" not in given:  # the name then need not suit Python
        module = dataclasses.replace(module, name=name)
    prefix = given.get("PREFIX", [f"{name}_"])[0] if is_system_lib else None
    return Call(name, module, "PYTHON_MODULE" in given, prefix)
