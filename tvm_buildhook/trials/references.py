"""What an entry's results are compared with."""

from __future__ import annotations

import copy
import dataclasses
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..pipeline import BuiltModule
from ..plan.entries import Entry
from ..plan.request import Request
from ..plan.signatures import Signature
from ..util.errors import BuildError
from . import frameworks
from .arguments import Arguments
from .calls import Call
from .own import blaming
from .project import CPU, Project, Subject, file_of
from .sandbox import CallFailed

_SECONDS = 120  # for one call


@dataclass(frozen=True)
class Reference:
    name: str  # follows "against"
    run: Callable[[Signature, Arguments], Arguments]  # gives the written arguments, or raises CallFailed
    kept: frozenset[str] = frozenset()  # the written arguments that it also reads
    digests: frozenset[str | None] = frozenset()  # of the kernels that it is, as they are written
    coarsest: str = "float32"  # of the dtypes that it computes in
    is_checked: bool = False  # an IndexError of its is the kernel's own access out of bounds


def written_names(signature: Signature) -> list[str]:
    return [p.name for p in signature.parameters if p.is_written]


def own_reference(entry: Entry, function: Callable[..., Any]) -> Reference:
    """An author's function takes arguments by their names, or else the inputs in their order."""
    names = [p.name for p in entry.parameters]
    try:
        wanted = [
            p.name
            for p in inspect.signature(function).parameters.values()
            if p.default is p.empty or p.name in names
        ]
    except ValueError:  # it is not written in Python
        wanted = []
    is_by_name = bool(wanted) and set(wanted) <= set(names) and not isinstance(function, np.ufunc)

    def run(signature: Signature, arguments: Arguments) -> Arguments:
        arguments, written = copy.deepcopy(arguments), written_names(signature)
        with blaming(f"the reference of {entry.name}"), np.errstate(all="ignore"):
            if is_by_name:
                given = inspect.signature(function).bind_partial()
                given.arguments.update({name: arguments[name] for name in wanted})
                results = function(*given.args, **given.kwargs)
            else:
                results = function(*(value for name, value in arguments.items() if name not in written))
            if results is None and is_by_name:  # it has worked in place
                results = {name: arguments[name] for name in written if name in wanted}
            if not isinstance(results, Mapping):
                results = results if isinstance(results, tuple | list) and len(written) > 1 else [results]
                if len(results) != len(written):
                    raise BuildError(f"it gives {len(results)} results, for {', '.join(written)}")
                results = dict(zip(written, results, strict=True))
            expected = {name: np.asarray(value) for name, value in results.items()}
            if not expected or any(
                name not in written or x.dtype.kind in "OUS" for name, x in expected.items()
            ):
                raise BuildError(f"it must give arrays, for {', '.join(written)}")
            return expected

    return Reference("your reference", run, frozenset(wanted if is_by_name else ()))


class References:
    """Those of one module."""

    def __init__(self, project: Project, subject: Subject, names: Sequence[str]) -> None:
        """`names` are the kernels that need one. Each is built with checks, so that it can refuse bad inputs."""
        config, cpu = subject.config, project.cpu_for(subject.config)
        config = dataclasses.replace(
            config, backends=tuple({b.name: b for b in (cpu, *config.backends)}.values())
        )
        settings = dataclasses.replace(project.settings, only=tuple(names), checked=True)
        self._project, self._sandbox = project, project.new_sandbox(seconds=_SECONDS)
        self._request: Request = dataclasses.replace(
            project.request(config, [cpu], "reference", settings), only=tuple(names)
        )
        self._models = dataclasses.replace(
            self._request, module=dataclasses.replace(self._request.module, models=config.models)
        )
        self._built: dict[str, BuiltModule | str] = dict(self._build(names))

    def _build(self, names: Sequence[str]) -> Iterator[tuple[str, BuiltModule | str]]:
        """A kernel that an error names goes without, and the others are built again."""
        try:
            for module in self._project.build([dataclasses.replace(self._request, only=tuple(names))] if names else []):
                yield from ((entry.name, module) for entry in module.contents.entries)
        except BuildError as error:
            faults = str(error).split("\n\n")
            own = {name: fault for fault in faults for name in names if f'kernel "{name}"' in fault}
            for name, fault in (own or dict.fromkeys(names, faults[0])).items():
                yield name, f"its reference for the CPU does not build ({fault.splitlines()[0]})"
            yield from self._build([name for name in names if own and name not in own])

    def of_kernel(self, entry: Entry) -> Reference | str:
        """Give it, or why there is none."""
        built = self._built.get(entry.name, "no kernel of its name is written for the CPU")
        if isinstance(built, str):
            return built
        own = next(other for other in built.contents.entries if other.name == entry.name)

        def run(signature: Signature, arguments: Arguments) -> Arguments:
            return self._sandbox.call(
                Call(file_of(built), entry.name, arguments, CPU).results, written_names(signature)
            )

        kept = (
            ours.name
            for ours, theirs in zip(entry.parameters, own.parameters, strict=True)
            if theirs.role == "inout"
        )
        digests = (unit.profile.as_written for v in own.variants for unit in v.units if unit.profile)
        return Reference("the kernel as written", run, frozenset(kept), frozenset(digests), is_checked=True)

    def of_model(self, entry: Entry) -> Reference | str:
        self._sandbox.close()
        sandbox = self._sandbox = self._project.new_sandbox(
            has_tvm=entry.name not in self._models.module.models, seconds=5 * _SECONDS
        )
        try:
            framework, coarsest = sandbox.call(frameworks.describe_model, self._models, entry.name)
        except CallFailed as failure:
            return f"its own framework cannot run it: {failure}"

        def run(signature: Signature, arguments: Arguments) -> Arguments:
            inputs = [arguments[signature.parameters[at].name] for at in signature.inputs]
            results = sandbox.call(frameworks.run_model, self._models, entry.name, inputs)
            return dict(zip(written_names(signature), results, strict=True))

        return Reference(framework, run, coarsest=coarsest)
