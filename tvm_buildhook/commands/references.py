"""What an entry's results are compared with."""

from __future__ import annotations

import copy
import dataclasses
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..plan.entries import Entry
from ..plan.signatures import Signature
from ..util.errors import BuildError
from . import frameworks
from .arguments import Arguments, Start, written_names
from .calls import Call
from .own import blaming
from .project import CPU, Project, Subject, file_of
from .sandbox import CallFailed

SECONDS = 120  # for one call
MISTAKE = "mistake"  # the kind of a failure in an author's own reference


@dataclass(frozen=True)
class Reference:
    name: str  # follows "against"
    run: Callable[[Arguments], Arguments]  # gives the written arguments, or raises CallFailed
    starts: Mapping[str, Start] = field(default_factory=dict)
    digests: frozenset[str | None] = frozenset()  # of the kernels that it is, as they are written
    coarsest: str = "float64"  # of the dtypes that a model computes in
    is_guarded: bool = False  # it refuses an index that is out of bounds


def _named(results: Any, written: Sequence[str], arguments: Arguments) -> Arguments:
    if not isinstance(results, Mapping):
        results = results if isinstance(results, tuple | list) and len(written) > 1 else [results]
        if len(results) != len(written):
            raise BuildError(f"it must give one result for each of {', '.join(written)}")
        results = dict(zip(written, results, strict=True))
    expected = {name: np.asarray(value) for name, value in results.items()}
    if not expected or any(name not in written or x.dtype.kind in "OUSc" for name, x in expected.items()):
        raise BuildError(f"it must give arrays of numbers, for {', '.join(written)}")
    for name, x in expected.items():  # a reduction may keep its axis or not
        if arguments[name] is not None and x.squeeze().shape == arguments[name].squeeze().shape:
            expected[name] = x.reshape(arguments[name].shape)
    return expected


def own_reference(signature: Signature, function: Callable[..., Any]) -> Reference:
    """An author's function takes arguments by their names, or else the inputs in their order."""
    names, written = [p.name for p in signature.parameters], written_names(signature)
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:  # it is not written in Python
        parameters = []
    wanted = [
        p.name for p in parameters if p.default is p.empty or (p.name in names and p.default is not None)
    ]
    wanted += [p.name for p in parameters if p.default is None and p.name in names and p.name not in written]
    is_by_name = bool(wanted) and set(wanted) <= set(names) and not isinstance(function, np.ufunc)

    def call(arguments: Arguments) -> Any:
        if not is_by_name:
            return function(*(x for name, x in arguments.items() if name not in written and x is not None))
        given = inspect.signature(function).bind_partial()
        given.arguments.update({name: arguments[name] for name in wanted})
        results = function(*given.args, **given.kwargs)
        return {name: arguments[name] for name in written if name in wanted} if results is None else results

    def run(arguments: Arguments) -> Arguments:
        try:
            with blaming("the reference"), np.errstate(all="ignore"):
                return _named(call(copy.deepcopy(arguments)), written, arguments)
        except BuildError as error:
            raise CallFailed(MISTAKE, str(error)) from None

    starts: dict[str, Start] = {
        p.name: "random" if is_by_name and p.name in wanted else "zeros"
        for p in signature.parameters
        if p.role == "inout"
    }
    return Reference("your reference", run, starts)


class References:
    """Finds the references for one module's kernels and models."""

    def __init__(self, project: Project, subject: Subject, names: Sequence[str]) -> None:
        """`names` are the kernels that need one. Each is built with checks, so that it can refuse inputs."""
        config, cpu = subject.config, project.cpu_for(subject.config)
        backends = tuple({backend.name: backend for backend in (cpu, *config.backends)}.values())
        settings = dataclasses.replace(project.settings, checked=True)
        self._project, self._subject, self._sandbox = project, subject, project.new_sandbox(seconds=SECONDS)
        self._request = project.request(
            dataclasses.replace(config, backends=backends), [cpu], "reference", settings
        )
        self._built = project.build_each(self._request, names)

    def of_kernel(self, entry: Entry, signature: Signature) -> Reference | str:
        """Give the reference, or why there is none."""
        if (built := self._built.get(entry.name)) is None:
            return "no kernel of its name is written for the CPU"
        if isinstance(built, str):
            return f"its reference for the CPU does not build ({built})"
        (twin,) = (other for other in built.contents.entries if other.name == entry.name)
        variants = [v for v in twin.variants if _types(v.signature) == _types(signature)]
        if not variants:
            return "no kernel of its name and types is written for the CPU"

        def run(arguments: Arguments) -> Arguments:
            call = Call(file_of(built), entry.name, arguments, CPU)
            return self._sandbox.call(call.results, written_names(signature))

        starts: dict[str, Start] = {
            p.name: "poison"
            for at, p in enumerate(signature.parameters)
            if all(v.signature.parameters[at].role == "output" for v in variants)
        }
        digests = frozenset(variant.as_written for variant in variants)
        return Reference("the kernel as written", run, starts, digests, is_guarded=self._subject.has_checks)

    def of_model(self, entry: Entry, signature: Signature) -> Reference | str:
        if entry.has_step("draw"):
            return "it draws random numbers"
        is_file = entry.name in self._request.module.models
        self._sandbox.close()
        sandbox = self._sandbox = self._project.new_sandbox(has_tvm=not is_file, seconds=5 * SECONDS)
        try:
            framework, coarsest = sandbox.call(frameworks.describe_model, self._request, entry.name)
        except CallFailed as failure:
            return f"its own framework cannot run it ({failure.brief})"

        def run(arguments: Arguments) -> Arguments:
            inputs = [arguments[signature.parameters[at].name] for at in signature.inputs]
            results = sandbox.call(frameworks.run_model, self._request, entry.name, inputs)
            return dict(zip(written_names(signature), results, strict=True))

        return Reference(framework, run, coarsest=coarsest, is_guarded=is_file)


def _types(signature: Signature) -> list[object]:
    return [(p.dtype, len(p.shape)) for p in signature.parameters if p.kind == "tensor"]
