"""The JSON schema of `[tool.tvm-buildhook]`, generated from the model, for editors and validate-pyproject."""

from __future__ import annotations

import dataclasses
from typing import Any

from ..backends import BACKENDS
from .modules import TABLE, ModuleConfig
from .options import Option, options_of


def _property(option: Option) -> dict[str, Any]:
    schema = {"description": option.help, **option.schema()}
    if option.default is not dataclasses.MISSING:
        schema["default"] = list(option.default) if isinstance(option.default, tuple) else option.default
    return schema


def _table(properties: dict[str, Any]) -> dict[str, Any]:
    return {"type": "object", "additionalProperties": False, "properties": properties}


def _properties(model: type) -> dict[str, Any]:
    return {key: _property(option) for key, option in options_of(model).items()}


def get_schema(tool: str = TABLE) -> dict[str, Any]:
    properties = _properties(ModuleConfig)
    for name, backend in BACKENDS.items():
        if options := _properties(backend):
            properties[name] = {"description": f"Options of the {name} target.", **_table(options)}
    modules = {
        "description": "The modules of kernels to generate.",
        "type": "array",
        "items": {
            **_table(properties),
            "required": ["name"],
            "anyOf": [{"required": ["sources"]}, {"required": ["models"]}],
        },
    }
    other = {
        "description": "The build backend for the project's own files, if not setuptools.",
        "type": "string",
    }
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "$id": f"file:///{tool}.schema.json",  # validate-pyproject needs an absolute one
        "title": f"[tool.{tool}]",
        **_table({"backend": other, "modules": modules}),
    }
