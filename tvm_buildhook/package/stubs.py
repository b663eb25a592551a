"""Writes an entry's stub: the call that fills its outputs, and the call that returns them."""

from __future__ import annotations

from collections.abc import Collection

from ..plan.entries import Entry
from ..util.names import is_python_name
from .docstrings import docstring

_ANY = "_tbh_typing.Any"


def _result_type(entry: Entry, index: int, model: int | None) -> str:
    """A result has its model's type only if it has its dtype and rank, which NumPy's types include."""
    if model is None:
        return (
            "_tbh.Tensor" if len(entry.results) == sum(p.kind == "tensor" for p in entry.parameters) else _ANY
        )
    pairs = [(signature.parameters[model], signature.parameters[index]) for signature, _ in entry.overloads]
    return "_tbh_A" if all((a.dtype, len(a.shape)) == (b.dtype, len(b.shape)) for a, b in pairs) else _ANY


def _definition(
    entry: Entry,
    result: str,
    left_out: Collection[int] = (),
    optional: Collection[int] = (),
    model: int | None = None,
    by_name: bool = False,
    named_from: int | None = None,
) -> str:
    words: list[str] = []
    optional = [*optional, *(index for index, p in enumerate(entry.parameters) if p.has_default)]
    for index, parameter in enumerate(entry.parameters):
        if index == named_from and "*" not in words:
            words.append("*")
        if index in left_out and by_name:
            words += ["*"] * ("*" not in words and index < len(entry.parameters) - 1)
            continue
        scalars = dict.fromkeys(
            signature.parameters[index].dtype.python_type for signature, _ in entry.overloads
        )
        annotation = {
            "tensor": "_tbh_A" if index == model else "_tbh_Array",
            "scalar": " | ".join(f"_tbh_{name.capitalize()}" for name in scalars),
            "state": "_tbh.State",
            "opaque": "_tbh_builtins.object",
        }[parameter.kind]
        later = list(enumerate(entry.parameters))[index:]
        is_last = all(at in (*left_out, *optional) or p.default for at, p in later)
        if index in left_out or index in optional:
            annotation = ("None" if index in left_out else f"{annotation} | None") + " = None" * is_last
        elif parameter.default and (is_last or "*" in words):
            annotation += f" = {parameter.default}"
        words.append(f"{parameter.name}: {annotation}")
    return f"def {entry.name}({', '.join(words[:-1] if words[-1:] == ['*'] else words)}) -> {result}:"


def render(entry: Entry, returns: bool) -> str:
    parameters, lines = entry.parameters, []
    written = [index for index, parameter in enumerate(parameters) if parameter.is_written]
    forms = [_definition(entry, "None")]
    if defaults := [index for index, parameter in enumerate(parameters) if parameter.has_default]:
        forms.append(_definition(entry, "None", defaults, by_name=True))
    first = next((index for index, parameter in enumerate(parameters) if parameter.default), None)
    if first is not None and not all(parameter.default for parameter in parameters[first:]):
        forms.append(_definition(entry, "None", named_from=first))  # what follows a default that is left out
    if returns and (results := entry.results):
        model = next((i for i, p in enumerate(parameters) if p.kind == "tensor" and i not in results), None)
        result = _result_type(entry, results[0], model)
        if len(results) > 1:
            result = f"_tbh_{entry.name}_results"
            names = [parameters[index].name for index in results]
            fields = [
                name if is_python_name(name) and name[0] != "_" else f"result_{at}"
                for at, name in enumerate(names)
            ]
            types = [_result_type(entry, index, None) for index in results]
            lines += [
                f"class {result}(_tbh_typing.NamedTuple):",
                *map("    {}: {}".format, fields, types),
                "",
            ]
        model = model if result == "_tbh_A" else None
        forms.append(_definition(entry, result, results, model=model))
        if results != list(range(results[0], len(parameters))):
            forms.append(_definition(entry, result, results, model=model, by_name=True))
    if returns and len(written) > 1:
        forms.append(_definition(entry, _ANY, optional=written))
    for form in forms:
        lines += [*["@_tbh_typing.overload"] * (len(forms) > 1), form, docstring(entry, returns), ""]
    return "\n".join(lines)
