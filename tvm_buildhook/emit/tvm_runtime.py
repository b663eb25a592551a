"""What a library needs, and must not hold, for TVM's own runtime to load it."""

from __future__ import annotations

import dataclasses

from ..backends import BACKENDS
from ..blob.format import Module, read_functions
from ..plan.contents import Contents
from ..plan.entries import Entry
from ..util.errors import BuildError

MODULE_CONTEXT = "__tvm_ffi__library_ctx"
# tvm-ffi looks for these variables in a library that it loads, and fills them. tvm/adapter.c has them.
CONTEXT_SYMBOLS = (
    MODULE_CONTEXT,
    "__TVMBackendParallelLaunch",
    "__TVMBackendParallelBarrier",
    "__TVMBackendAllocWorkspace",
    "__TVMBackendFreeWorkspace",
)


def device_modules(contents: Contents) -> tuple[Module, ...]:
    """Give the blob's modules, each under the kind that TVM has a loader for."""
    _check_device_functions(contents)
    return tuple(
        dataclasses.replace(module, kind=BACKENDS[module.kind].tvm_kind())
        for module in contents.device_modules
    )


def _modules_of(entry: Entry, target: str, contents: Contents) -> list[int]:
    """Give the indices of an entry's device modules, which must be the same at every level of the target."""
    by_level: dict[str, set[int]] = {}
    for variant in entry.variants:
        if variant.target == target:
            for unit in variant.units:
                if index := contents.places[unit].module_index:
                    by_level.setdefault(variant.level, set()).add(index)
    groups: dict[frozenset[int], list[str]] = {}
    for level, indices in by_level.items():
        groups.setdefault(frozenset(indices), []).append(level)
    if len(groups) > 1:
        listed = " and ".join(f"[{', '.join(levels)}]" for levels in groups.values())
        raise BuildError(
            f'{contents.request.module.name}: the kernel "{entry.name}" has different host code '
            f"for the archs {listed}, and TVM's runtime cannot choose between them: "
            f'keep one of these groups in {target}.archs, or use runtime = "embedded"'
        )
    return sorted(next(iter(groups), ()))


def _check_device_functions(contents: Contents) -> None:
    """TVM's runtime takes the first device function of a name that it finds, in any of the modules."""
    where, owners = contents.request.module.name, dict[str, tuple[int, str]]()
    for entry in contents.entries:
        on_gpus = (target for target in entry.targets if BACKENDS[target].is_gpu)
        for index in (index for target in on_gpus for index in _modules_of(entry, target, contents)):
            payload = contents.device_modules[index - 1].payload
            assert isinstance(payload, bytes)
            for function in read_functions(payload):
                first_index, owner = owners.setdefault(function.name, (index, entry.name))
                if first_index != index:
                    raise BuildError(
                        f'{where}: the kernels "{owner}" and "{entry.name}" each have a device function '
                        f'"{function.name}", which TVM\'s runtime would confuse: rename one'
                    )
