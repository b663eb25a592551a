"""What the core asks of a backend.

A backend's module is imported by every front end, so it must not import `tvm` at module level.
Only the methods that take or change TVM's objects run in the worker process, where TVM is loaded.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

from ..blob.format import DevicePayload

if TYPE_CHECKING:
    from pathlib import Path

    from tvm import IRModule
    from tvm.target import Target
    from tvm.tirx import PrimFunc

    from ..blob.format import FunctionInfo
    from ..cache.local import Cache
    from ..schedule import Scheduler
    from ..schedule.cpu.machine import Machine
    from ..util.platforms import Platform


@dataclass(frozen=True)
class Runtime:
    """The C code round a library's kernels."""

    name: str  # the value of the key `runtime`
    source: str = "runtime.c"  # in templates/runtime
    checks_arguments: bool = True  # so that TVM's own checks can be dropped
    has_drivers: bool = False  # and with them tensors of its own, so that it can return results
    headers: tuple[str, ...] = ("api/errors.h", "api/host.h")  # in templates/runtime, for a module's C header
    system_lib_headers: tuple[str, ...] = ("api/system_lib.h",)


EMBEDDED = Runtime("embedded", has_drivers=True, headers=(*Runtime.headers, "api/embedded.h"))
TVM = Runtime("tvm")


@dataclass(frozen=True)
class DeviceCode:
    """One kernel's device functions, for one level."""

    payload: bytes  # a module of the backend's kind, in TVM's byte format
    dumps: Mapping[str, bytes] = field(default_factory=dict)  # by file suffix; never serialized
    alignment: int = 1  # of tensor data, in bytes; the dispatcher refuses less


@dataclass(frozen=True)
class DeviceSource:
    """One kernel's device functions for one level, as another compiler wrote them."""

    text: str
    functions: tuple[FunctionInfo, ...]
    options: tuple[str, ...]  # for the device's compiler
    include_dirs: tuple[str, ...]  # that compiler's own


@dataclass(frozen=True)
class Carried:
    """Whole kernels, compiled for another processor than the library's."""

    names: tuple[str, ...]
    tables: str  # C that exports them
    objects: tuple[bytes, ...]


@dataclass(frozen=True)
class Backend:
    """A target. An instance holds one module's options for it.

    A subclass's dataclass fields are the keys of its table in the configuration (`<name>.archs`), as
    config/options.py reads them. `__post_init__` checks the values, and raises
    `BuildError("<key>: <what is wrong>")`.
    """

    name: ClassVar[str]  # in `targets`, and the module's kind in the blob
    is_gpu: ClassVar[bool] = False  # takes kernels with thread bindings, and no others
    driver: ClassVar[str | None] = None  # its file in templates/runtime, which defines tbh_<name>_driver

    search_rules: ClassVar[str] = "llvm"  # which of MetaSchedule's sets of rules `tune` uses
    builtins: ClassVar[tuple[str, ...]] = ()  # the packed functions that its runtime gives to kernels

    # DLPack's codes: for the tensors that it takes, for its memory that the CPU's kernels take, and for
    # memory that it shares with the CPU and takes itself.
    device_type: ClassVar[int]
    pinned_device_type: ClassVar[int | None] = None
    managed_device_type: ClassVar[int | None] = None
    has_addresses: ClassVar[bool] = False  # a tensor's data is an address, not an opaque handle
    has_streams: ClassVar[bool] = False  # its driver launches on the stream that tvm-ffi has for the thread

    @classmethod
    def runtimes(cls) -> tuple[str, ...]:
        """Name the values of the key `runtime` that it works with."""
        return (TVM.name,) if cls.is_gpu and not cls.driver else (EMBEDDED.name, TVM.name)

    @classmethod
    def own_runtime(cls, name: str, platform: Platform, backends: Sequence[Backend]) -> Runtime | None:
        """Give the runtime for a platform that is this backend's processor, or refuse the module."""
        return None

    @classmethod
    def tvm_kind(cls) -> str:
        """Give the kind of module under which TVM's runtime looks for its loader."""
        return cls.name

    def levels(self, platform: Platform) -> tuple[str, ...]:
        """Name the CPU levels or GPU archs that each kernel is compiled for, least capable first."""
        return (self.name,)

    def for_emulator(self) -> Backend | None:
        """Give it with only the levels that our emulated GPU can take, or None if that is not its device."""
        return None

    def isa_extensions(self, level: str, platform: Platform) -> tuple[str, ...]:
        """Name the levels that extend one. A kernel is compiled for those only if it `uses_extension`."""
        return ()

    def uses_extension(self, func: PrimFunc, target: Target, extended: Target) -> bool:
        """Say whether the default schedule would use other instructions on the extended target."""
        return False

    def target(self, level: str, platform: Platform) -> dict[str, Any]:
        """Describe TVM's target, without its host. Nothing in it may depend on the build machine."""
        return {"kind": self.name}

    def requirements(self) -> tuple[str, ...]:
        """List what the build backend must ask for, as PEP 508 requirements."""
        return ()

    def tool_versions(self, platform: Platform) -> dict[str, str]:
        """Give the versions of those tools for the cache's key, or raise if one is missing."""
        return {}

    def code_options(self) -> tuple[object, ...]:
        """Give the options that change a level's code but are not in its target, for the cache's key."""
        return ()

    def headers(self) -> tuple[Path, ...]:
        """Give the files that those options may bring into a kernel. The current folder is the project's."""
        return ()

    def kernel_tables(self) -> Mapping[str, Mapping[str, object]]:
        """Give those of its options, by key, that are tables of kernels' names."""
        return {}

    def for_kernel(self, name: str, attributes: Mapping[str, Any], include_dirs: Sequence[str]) -> Backend:
        """Give the backend that compiles one kernel, with what is set for that one in its `code_options`."""
        return self

    def prepare(self) -> None:
        """Set TVM up for this backend, before any source runs: a source may apply schedule rules itself."""

    def schedulers(self, target: Target) -> Sequence[Scheduler]:
        """Give the ways to schedule an unscheduled kernel, best first."""
        raise NotImplementedError

    def takes_record(self, tuned_for: Mapping[str, Any], target: Target, has_intrinsics: bool) -> bool:
        """Say whether a MetaSchedule record for another target of the same kind is right on `target`.

        Tiles and vectors of any size are right anywhere. Particular instructions are not.
        """
        return not has_intrinsics or all(tuned_for.get(k) == target.attrs.get(k) for k in ("mcpu", "arch"))

    def runtime_prefix(self, platform: Platform) -> str:
        """Give the prefix of the runtime's functions that raise errors, if it is not the module's own."""
        return ""

    def lowering_target(self, target: Target) -> Target:
        """Give the target that TVM lowers for, where that is not the one that sources and schedules see."""
        return target

    def pass_config(self, target: Target) -> dict[str, Any]:
        """Give the options of TVM's lowering passes."""
        return {}

    def replaced_passes(self, func: PrimFunc) -> tuple[str, ...]:
        """Name the passes of TVM's pipeline whose work `rewrite_host` does for this kernel."""
        return ()

    def rewrite_host(self, host: IRModule) -> IRModule:
        """Rewrite a kernel's host and device functions, between TVM's pipeline and its finalization."""
        return host

    def stop_device(self, reason: str) -> Any:
        """Give a statement with which a thread makes every later wait for its device fail, or None.

        A target needs one if other libraries can wait for its tensors.
        """
        return None

    def is_carried(self, platform: Platform) -> bool:
        """Say whether its kernels run elsewhere as a whole, so that the library only holds their `bundle`."""
        return False

    def bundle(self, kernels: Carried, cache: Cache) -> bytes:
        """Link all of a module's carried kernels into one payload."""
        raise NotImplementedError

    def generate(self, functions: IRModule, target: Target, level: str) -> DeviceCode:
        """Compile one kernel's lowered device functions."""
        raise NotImplementedError

    def compile(self, source: DeviceSource, level: str) -> DeviceCode:
        """Compile the device functions that another compiler wrote for one kernel."""
        raise NotImplementedError

    def merge(self, payloads: Mapping[str, bytes], newest: str, platform: Platform) -> bytes:
        """Join the payloads, by level, of levels that share their host code.

        `newest` is the last level that the kernel has at all, here or under other host code.
        """
        (payload,) = payloads.values()
        return payload

    def extract(self, payload: memoryview) -> Sequence[tuple[str, memoryview]]:
        """Give the files in a payload: each a name that ends with its usual suffix, and its bytes."""
        raise NotImplementedError


@dataclass(frozen=True)
class GpuBackend(Backend):
    is_gpu = True
    search_rules = "cuda"  # which suit any GPU

    def schedulers(self, target: Target) -> Sequence[Scheduler]:
        from ..schedule.gpu import schedulers

        return schedulers(target)

    def with_dumps(self, payload: bytes) -> DeviceCode:
        """Give a payload whose own files are all there is to dump."""
        return DeviceCode(payload, {name: bytes(code) for name, code in self.extract(memoryview(payload))})

    def only_file(self, payload: memoryview, suffix: str) -> Sequence[tuple[str, memoryview]]:
        """Do what `extract` does, for a payload that has the code of all its functions in one piece."""
        module = DevicePayload.parse(payload)
        stem = min((function.name for function in module.functions), default=self.name)
        return [(f"{stem}.{suffix}", memoryview(module.code))]


@dataclass(frozen=True)
class ProcessorBackend(Backend):
    """A target whose kernels are ordinary functions, with no launches."""

    def machine(self, target: Target) -> Machine:
        """Describe the processor to the default schedule."""
        raise NotImplementedError

    def schedulers(self, target: Target) -> Sequence[Scheduler]:
        from ..schedule.cpu import schedulers

        return schedulers(self.machine(target))
