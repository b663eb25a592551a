"""Binds a backward kernel's parameters to its forward kernel's, by their names."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from ..util.errors import BuildError, unknown
from .entries import Entry
from .request import Request
from .signatures import Parameter

Use = Literal["value", "result_gradient", "input_gradient"]


@dataclass(frozen=True)
class Backward:
    kernel: str
    parameters: tuple[tuple[Use, int], ...]  # what each gets, and of which of the forward kernel's


def _bind(forward: Entry, parameter: Parameter) -> tuple[Use, int]:
    choices: dict[str, tuple[Use, int]] = {}
    for index, source in enumerate(forward.parameters):
        if parameter.is_written and source.kind == "tensor" and not source.is_written:
            choices[f"grad_{source.name}"] = "input_gradient", index
        if not parameter.is_written:
            choices[source.name] = "value", index
            if index in forward.results:
                choices.setdefault(f"grad_{source.name}", ("result_gradient", index))
    if parameter.name not in choices:
        verb = "writes" if parameter.is_written else "reads"
        raise BuildError(
            f'{verb} "{parameter.name}", but a backward kernel of {forward.name} {verb} only these: '
            f"{', '.join(choices) or 'none'} (rename the parameter)"
        )
    use, index = choices[parameter.name]
    if parameter.kind != (kind := forward.parameters[index].kind):
        raise BuildError(f'takes "{parameter.name}" as a {parameter.kind}, but it is a {kind}')
    return use, index


def _bind_all(forward: Entry, backward: Entry) -> Backward:
    parameters = tuple(_bind(forward, parameter) for parameter in backward.parameters)
    uses = {use for use, _ in parameters}
    if "result_gradient" not in uses:
        raise BuildError(f"reads the gradient of no result of {forward.name}, as grad_<result>")
    if "input_gradient" not in uses:
        raise BuildError(f"writes the gradient of no input of {forward.name}, as grad_<input>")
    return Backward(backward.name, parameters)


def bind_backward_kernels(request: Request, entries: Sequence[Entry]) -> dict[str, Backward]:
    """Give the module's backward kernels, by the names of their forward ones."""
    module, by_name, bound = request.module, {entry.name: entry for entry in entries}, {}
    for forward, backward in module.backward_kernels.items():
        where = f"{module.name}: backward.{forward}"
        if missing := [name for name in (forward, backward) if name not in by_name]:
            if request.is_whole:
                raise BuildError(f"{where}: {unknown('kernel', missing[0], by_name)}")
            continue
        try:
            bound[forward] = _bind_all(by_name[forward], by_name[backward])
        except BuildError as error:
            raise BuildError(f"{where}: {backward} {error}") from None
    return bound
