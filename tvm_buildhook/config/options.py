"""Reads a table of options into a dataclass, whose fields and their types say what the table may hold.

A field that users set has `metadata={"help": ...}`, and perhaps a "key" and "choices". Its type is `str`,
`int`, `bool`, a union of those, `tuple[str, ...]` for a list, `Mapping[str, ...]` for a table with keys of
the user's own, or another such dataclass, for which a lone string stands for the first field.
"""

from __future__ import annotations

import dataclasses
import os
import typing
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from types import UnionType
from typing import Any

from ..util.errors import BuildError, unknown

_NOUNS = {
    str: "a string",
    int: "a whole number",
    bool: "true or false",
    tuple: "a list of strings",
    Mapping: "a table",
}


def option(default: Any, text: str, choices: Iterable[str] = ()) -> Any:
    metadata = {"help": text, "choices": tuple(choices)}
    if default == {}:
        return dataclasses.field(default_factory=dict, metadata=metadata)
    return dataclasses.field(default=default, metadata=metadata)


@dataclass(frozen=True)
class Option:
    field: str
    type: Any
    default: object  # dataclasses.MISSING if it has none, as a table never does
    help: str
    choices: tuple[str, ...]

    @property
    def shape(self) -> Any:
        """Give one of the keys of _NOUNS, or a dataclass."""
        return typing.get_origin(self.type) or self.type

    @property
    def _kinds(self) -> tuple[Any, ...]:
        return typing.get_args(self.type) if isinstance(self.type, UnionType) else (self.shape,)

    @property
    def item(self) -> Option:
        """Describe what a list or a table holds."""
        return dataclasses.replace(self, type=typing.get_args(self.type)[self.shape is Mapping])

    def read(self, key: str, value: object) -> Any:
        if isinstance(value, os.PathLike):
            value = os.fspath(value)
        if dataclasses.is_dataclass(self.shape):
            return self._read_record(key, value)
        if self.shape is tuple and isinstance(value, str):
            raise BuildError(f'{key}: must be a list of strings (write ["{value}"])')
        if self.shape is tuple and isinstance(value, list | tuple):
            if wrong := [item for item in value if not isinstance(item, str | os.PathLike)]:
                raise BuildError(f"{key}: {wrong[0]!r} is not a string")
            return tuple(dict.fromkeys(self.item.read(key, item) for item in value))
        if self.shape is Mapping and isinstance(value, Mapping):
            return {str(name): self.item.read(f"{key}.{name}", item) for name, item in value.items()}
        if not isinstance(value, self._kinds) or (isinstance(value, bool) and bool not in self._kinds):
            raise BuildError(f"{key}: must be {', or '.join(_NOUNS[x] for x in self._kinds)}, not {value!r}")
        if self.choices and value not in self.choices:
            raise BuildError(f"{key}: {unknown(key.removesuffix('s'), value, self.choices)}")
        return value

    def _read_record(self, key: str, value: object) -> Any:
        first, option = next(iter(options_of(self.type).items()))
        table = value if isinstance(value, Mapping) else {first: option.read(key, value)}
        try:
            values = read_table(self.type, table)
            if first not in table:
                raise BuildError(f"{first}: is missing")
            return self.type(**values)
        except BuildError as error:
            raise BuildError(f"{key}.{error}") from None

    def parse(self, text: str) -> object:
        """Give the value that text stands for, where a front end has only text. `read` then checks it."""
        if self.shape is tuple:
            return [item for item in text.split(",") if item]
        if self.shape is bool:
            return {"true": True, "on": True, "false": False, "off": False}.get(text.lower(), text)
        return int(text) if self.shape is int and text.removeprefix("-").isdecimal() else text

    def schema(self) -> dict[str, Any]:
        if dataclasses.is_dataclass(self.shape):
            fields = {key: {"description": o.help, **o.schema()} for key, o in options_of(self.type).items()}
            table = {"properties": fields, "required": list(fields)[:1], "additionalProperties": False}
            return {"type": ["string", "object"], **table}
        if self.shape is tuple:
            return {"type": "array", "items": self.item.schema()}
        if self.shape is Mapping:
            return {"type": "object", "additionalProperties": self.item.schema()}
        names = [{str: "string", int: "integer", bool: "boolean"}[kind] for kind in self._kinds]
        schema = {"type": names if len(names) > 1 else names[0]}
        return {**schema, "enum": list(self.choices)} if self.choices else schema


def options_of(model: type) -> dict[str, Option]:
    """Give the fields that users set, by the key that they write."""
    types = typing.get_type_hints(model)
    return {
        field.metadata.get("key", field.name.replace("_", "-")): Option(
            field.name,
            types[field.name],
            field.default,
            field.metadata["help"],
            field.metadata.get("choices", ()),
        )
        for field in dataclasses.fields(model)
        if "help" in field.metadata
    }


def read_table(model: type, table: Mapping[str, object], other_keys: Iterable[str] = ()) -> dict[str, Any]:
    """Give the checked values, by field."""
    options = options_of(model)
    values = {}
    for key, value in table.items():
        if key in options:
            values[options[key].field] = options[key].read(key, value)
        elif key not in other_keys:
            raise BuildError(f"{key}: {unknown('key', key, [*options, *other_keys])}")
    return values
