"""The manifest: what a library holds, as JSON inside it. This file alone describes, writes and reads it.

Later releases must go on reading every format. Format 2 has all the keys of format 1, with the same meaning.
A key that only adds to a format, as "fallbacks" does, is read as empty where it is absent.
"""

from __future__ import annotations

import dataclasses
import json
from typing import Any

from .. import __version__
from ..blob import wire
from ..plan import sizes
from ..plan.contents import Contents
from ..plan.entries import Entry
from ..plan.signatures import Parameter, Signature
from ..plan.sizes import Given, Size
from ..util.errors import BuildError

SYMBOL = "__tvm_buildhook_manifest"
FORMAT = 2

# A list stands for any number of its item, a tuple for a choice of types, and the key `str` for any keys.
_PARAMETER_1 = {
    "name": str,
    "kind": str,
    "dtype": (str, type(None)),
    # Text is a Python expression, "?" for an unknown size, or "*rows" for leading axes.
    "shape": [(int, str)],
    "written": bool,
}
_VARIANT_1 = {"target": str, "level": str, "module": (int, type(None)), "tuned": bool}
_KERNEL_1 = {"name": str, "parameters": [_PARAMETER_1], "variants": [_VARIANT_1]}
_KERNEL_2 = {
    **_KERNEL_1,  # its parameters have the first overload's dtypes and ranks
    "doc": str,
    "overloads": [{"parameters": [{**_PARAMETER_1, "role": str}], "variants": [_VARIANT_1]}],
    "results": [str],  # the parameters that a call can always leave out
    "calls": [str],  # the packed functions that the process must have registered
    "fallbacks": [str],  # what it lacks because our compiler failed
}
_MODEL = {
    "name": str,
    "steps": int,
    "units": int,
    "weights": int,
    "weight_bytes": int,
    "storages": int,
    "planned_bytes": (int, str),  # the most for all storages. Text is a Python expression of the sizes.
    "may_grow": bool,  # beyond that, for tensors whose sizes depend on the data
}
_ADDED: dict[str, Any] = {"fallbacks": []}
# Only the module's own support file reads "formulas", "depends_on_data", "has_default", "is_special_case",
# "backward", "loose", "reads_back" and "is_random".
FIELDS = {
    "module": str,
    "generator": str,
    "runtime": str,
    "triple": str,
    "targets": {str: [str]},
    "kernels": [_KERNEL_2],  # the models too
    "models": [_MODEL],
}


def _parameter(p: Parameter) -> dict[str, Any]:
    return {
        "name": p.name,
        "kind": p.kind,
        "dtype": p.dtype.name,
        "shape": p.shape_text,
        "written": p.is_written,
    }


def _formulas(signature: Signature, index: int) -> list[list[str]]:
    """Give, for each axis of a parameter, ways to get its size from the other arguments, in Python.

    In it `given` has each scalar's value, and each tensor's shape with its leading axes as one.
    """
    groups: list[list[int]] = [[]]  # the written arguments that a formula may use beside the inputs
    if signature.shape_from(index, signature.inputs) is None:
        others = [at for at, p in enumerate(signature.parameters) if p.is_written and at != index]
        groups += [*([at] for at in others), others]
    formulas: list[list[str]] = [[] for _ in signature.parameters[index].shape]
    for group in groups:
        found = signature.solve([*signature.inputs, *group])
        for texts, size in zip(formulas, signature.parameters[index].shape, strict=True):
            size = sizes.substitute(size, found)
            places: dict[Size, Size] = {
                leaf: f"given[{leaf.parameter}]" + f"[{leaf.axis}]" * (leaf.axis is not None)
                for leaf in sizes.leaves(size)
                if isinstance(leaf, Given)
            }
            if (
                not sizes.variables(size)
                and (text := sizes.text(sizes.substitute(size, places))) not in texts
            ):
                texts.append(text)
    return formulas


def _parameters(signature: Signature) -> list[dict[str, Any]]:
    return [
        {
            **_parameter(p),
            "role": p.role,
            "formulas": _formulas(signature, index),
            "depends_on_data": p.depends_on_data,
            "has_default": p.has_default,
        }
        for index, p in enumerate(signature.parameters)
    ]


def _common_shape(shapes: list[list[int | str]]) -> list[int | str]:
    """Give the first shape, with "?" where another of its rank differs. Two variables count as the same."""
    alike = [shape for shape in shapes if len(shape) == len(shapes[0])]
    return [
        first if all(size == first or type(size) is type(first) is str for size in others) else "?"
        for first, *others in zip(*alike, strict=True)
    ]


def _kernel(entry: Entry, contents: Contents) -> dict[str, Any]:
    overloads: list[dict[str, Any]] = [
        {
            "parameters": _parameters(signature),
            "is_special_case": any(signature.is_special_case_of(other) for other, _ in entry.overloads),
            "variants": [
                {
                    "target": variant.target,
                    "level": variant.level,
                    "module": None if entry.is_model else contents.places[variant.units[0]].module_index,
                    "tuned": any(code.is_tuned for code in contents.codes_of([variant])),
                }
                for variant in variants
            ],
        }
        for signature, variants in entry.overloads
    ]
    parameters = list(map(_parameter, entry.parameters))
    for index, parameter in enumerate(parameters):
        parameter["shape"] = _common_shape([overload["parameters"][index]["shape"] for overload in overloads])
    backward = contents.backward.get(entry.name)
    return {
        "name": entry.name,
        "parameters": parameters,
        "variants": [variant for overload in overloads for variant in overload["variants"]],
        "doc": entry.doc,
        "overloads": overloads,
        "results": [
            entry.parameters[index].name for index in entry.results if contents.request.runtime.has_drivers
        ],
        "calls": contents.packed_calls(entry),
        "fallbacks": [fallback.text for fallback in contents.fallbacks[entry.name]],
        "backward": backward and dataclasses.asdict(backward),
        "reads_back": entry.has_step("read"),
        "loose": next(
            (_parameters(variant.signature) for variant in entry.variants if variant.is_loose), None
        ),
        "is_random": entry.has_step("draw"),
    }


def _model(entry: Entry, contents: Contents) -> dict[str, Any]:
    """Describe it as it runs on its first target."""
    variant = entry.variants[0]
    program, signature = variant.program, variant.signature
    assert program is not None
    weights = {step.text for step in program.steps if step.kind == "weight"}
    names: dict[Size, Size] = {place: name for name, place in signature.solve(signature.inputs).items()}
    total = sizes.substitute(sizes.upper_bound(program.storages), names)
    return {
        "name": entry.name,
        "steps": sum(step.kind == "run" for step in program.steps),
        "units": len(variant.units),
        "weights": len(weights),
        "weight_bytes": sum(constant.nbytes for constant in contents.constants if constant.name in weights),
        "storages": len(program.storages),
        "planned_bytes": total if isinstance(total, int) else sizes.text(total),
        "may_grow": program.has_growing_storages,
    }


def render_manifest(contents: Contents) -> bytes:
    """Give the bytes of the symbol: a length, then the JSON."""
    manifest = {
        "format": FORMAT,
        "generator": f"tvm-buildhook {__version__}",
        "module": contents.request.module.name,
        "runtime": contents.request.module.runtime,
        "triple": contents.request.platform.triple,
        "targets": contents.levels,
        "kernels": [_kernel(entry, contents) for entry in contents.entries],
        "models": [_model(entry, contents) for entry in contents.entries if entry.is_model],
        "constants": [
            {"name": constant.name, "dtype": constant.dtype, "shape": constant.shape, "size": constant.nbytes}
            for constant in contents.constants
        ],
    }
    return wire.string(json.dumps(manifest, separators=(",", ":")))


def _from_format_1(kernel: dict[str, Any]) -> dict[str, Any]:
    """It had one signature, returned nothing, and did not tell outputs from in-out arguments."""
    parameters = [{**p, "role": "inout" if p["written"] else "input"} for p in kernel["parameters"]]
    overload = {"parameters": parameters, "variants": kernel["variants"]}
    return {**kernel, "doc": "", "overloads": [overload], "results": [], "calls": []}


def read_manifest(data: memoryview) -> dict[str, Any]:
    """Give the FIELDS of the manifest at the start of `data`, checked, as the newest format has them."""
    try:
        manifest = json.loads(bytes(wire.Reader(data, "manifest").view()))
    except (ValueError, RecursionError) as error:
        raise BuildError(f"the manifest is damaged: {error}") from None
    if (
        not isinstance(manifest, dict)
        or not isinstance(manifest.get("format"), int)
        or manifest["format"] < 1
    ):
        raise BuildError("the manifest is damaged: it states no format")
    if manifest["format"] > FORMAT:
        raise BuildError(f"the manifest has format {manifest['format']}, not {FORMAT}: upgrade tvm-buildhook")
    if manifest["format"] == 1:
        manifest["models"] = []
        manifest["kernels"] = list(
            map(_from_format_1, _conform(manifest.get("kernels"), [_KERNEL_1], "kernels"))
        )
    checked: dict[str, Any] = _conform(manifest, FIELDS, "")
    return checked


def _conform(value: Any, form: Any, key: str) -> Any:
    """Give the parts of `value` that `form` names, each checked."""
    if isinstance(form, dict) and isinstance(value, dict):
        fields = dict.fromkeys(value, form[str]) if str in form else form
        return {
            name: _conform(value.get(name, _ADDED.get(name)), part, name) for name, part in fields.items()
        }
    if isinstance(form, list) and isinstance(value, list):
        return [_conform(item, form[0], key) for item in value]
    if isinstance(form, (type, tuple)) and isinstance(value, form):
        return value
    raise BuildError(f"the manifest is damaged: {key!r} is missing or of the wrong type")
