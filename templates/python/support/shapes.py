"""The types of a call's results, for frameworks that trace it with no data and perhaps with symbolic sizes.
The dispatcher does the same for real tensors, and checks every call again when it runs.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .entries import Entry

_Parameter = Mapping[str, Any]  # of an overload, in the manifest
ResultType = tuple[tuple[Any, ...], str]  # a shape and a dtype


def _has_leading_axes(parameter: _Parameter) -> bool:
    return any(str(size).startswith("*") for size in parameter["shape"][:1])


def _leading_axes(parameter: _Parameter, array: Any) -> tuple[Any, ...]:
    return tuple(array.shape)[: len(array.shape) - len(parameter["shape"]) + 1]


def _dtype_name(array: Any) -> str:
    return str(array.dtype).removeprefix("torch.")


def _has_type(parameter: _Parameter, value: Any) -> bool:
    if parameter["kind"] == "scalar":
        return "float" in parameter["dtype"] or not isinstance(value, float)
    if value is None:
        return bool(parameter["written"] or parameter["has_default"])
    extra_axes = len(value.shape) - len(parameter["shape"])
    has_rank = extra_axes >= -1 if _has_leading_axes(parameter) else extra_axes == 0
    return has_rank and _dtype_name(value) == parameter["dtype"]


class _Binding:
    """A call's arguments, as those of an overload whose dtypes and ranks they have."""

    def __init__(
        self, parameters: Sequence[_Parameter], values: Sequence[Any], functions: Mapping[str, Any]
    ) -> None:
        self.parameters = parameters
        self.precedence = (
            -sum(isinstance(size, int) for parameter in parameters for size in parameter["shape"]),
            any(map(_has_leading_axes, parameters)),
        )
        self._given = list(values)  # a scalar's value, or a tensor's sizes with its leading axes as one
        self._leading: list[tuple[Any, ...]] = []
        for index, (parameter, value) in enumerate(zip(parameters, values, strict=True)):
            if parameter["kind"] == "tensor" and value is not None:
                self._given[index] = shape = tuple(value.shape)
                if _has_leading_axes(parameter):
                    self._leading.append(axes := _leading_axes(parameter, value))
                    self._given[index] = (math.prod(axes), *shape[len(axes) :])
        self._names = {**functions, "given": self._given}

    def _size(self, formulas: Sequence[str]) -> Any:
        for formula in formulas:
            try:
                return 0 + eval(formula, self._names)
            except TypeError:  # it needs an argument that is None
                continue
        return None

    def fits(self, differ: Callable[[Any, Any], bool]) -> bool:
        pairs = [
            (found, self._size(formulas))
            for parameter, sizes in zip(self.parameters, self._given, strict=True)
            if parameter["kind"] == "tensor" and sizes is not None
            for found, formulas in zip(sizes, parameter["formulas"], strict=True)
        ]
        for axes in self._leading[1:]:
            pairs += [(len(axes), len(self._leading[0])), *zip(axes, self._leading[0], strict=False)]
        return not any(wanted is not None and differ(found, wanted) for found, wanted in pairs)

    def result_type(self, entry: Entry, index: int) -> ResultType:
        parameter = self.parameters[index]
        shape = tuple(map(self._size, parameter["formulas"]))
        if parameter["depends_on_data"]:
            if "unknown_size" not in self._names:
                raise entry.refuse(
                    TypeError, index, "has a shape that depends on the data, so it cannot be traced"
                )
            shape = tuple(self._names["unknown_size"]() if size is None else size for size in shape)
        if any(size is None for size in shape):
            raise entry.refuse(TypeError, index, "has a shape that the other arguments do not determine")
        if any((size < 0) is True for size in shape):
            raise entry.refuse(ValueError, index, f"would have a negative size: {shape}")
        return (self._leading[0] + shape[1:] if _has_leading_axes(parameter) else shape), parameter["dtype"]


def _describe_misfit(entry: Entry, values: Sequence[Any]) -> str:
    def spelt(name: str, dtype: str, shape: Sequence[Any]) -> str:
        return f"'{name}': {dtype}[{', '.join(map(str, shape))}]"

    found = [
        spelt(name, _dtype_name(value), value.shape)
        for name, value in zip(entry.names, values, strict=True)
        if hasattr(value, "shape")
    ]
    built = [
        ", ".join(
            spelt(p["name"], p["dtype"], p["shape"]) for p in each["parameters"] if p["kind"] == "tensor"
        )
        for each in entry.description["overloads"]
    ]
    return "\n  ".join([f"{entry.name}(): no kernel takes {', '.join(found)}. It was built for:", *built])


def result_types(
    entry: Entry, values: Sequence[Any], left_out: Sequence[int], **functions: Any
) -> list[ResultType]:
    """`functions` may have `min`, `max` and `unknown_size`, for the framework's symbolic sizes."""
    bindings = [
        _Binding(overload["parameters"], values, functions)
        for overload in entry.description["overloads"]
        if not overload["is_special_case"] and all(map(_has_type, overload["parameters"], values))
    ]
    if not bindings:
        raise TypeError(_describe_misfit(entry, values))
    loose = entry.description["loose"]  # for the calls in which axes of one name differ

    def differ(found: Any, wanted: Any) -> bool:
        # To ask whether symbolic sizes differ ties the trace to the answer. Only a choice is worth that.
        return bool(found != wanted) if len(bindings) > 1 or loose else (found != wanted) is True

    for precedence in sorted({binding.precedence for binding in bindings}):
        fitting = [each for each in bindings if each.precedence == precedence and each.fits(differ)]
        for index in left_out:
            if any(
                each.result_type(entry, index) != fitting[0].result_type(entry, index) for each in fitting[1:]
            ):
                raise entry.refuse(TypeError, index, "differs between overloads, so it cannot be left out")
        if fitting:
            return [fitting[0].result_type(entry, index) for index in left_out]
    if loose and (binding := _Binding(loose, values, functions)).fits(differ):
        return [binding.result_type(entry, index) for index in left_out]
    raise ValueError(_describe_misfit(entry, values))
