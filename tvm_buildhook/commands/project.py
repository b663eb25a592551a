"""Builds a project for the devices that this machine has."""

from __future__ import annotations

import contextlib
import dataclasses
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .. import emulator
from ..backends import BACKENDS
from ..backends.base import EMBEDDED, Backend
from ..backends.cpu import LEVELS, CpuBackend
from ..config.modules import ModelFile, ModuleConfig, load_project
from ..config.settings import Settings
from ..link import find_toolchain
from ..package.library import compile_runtime
from ..package.python_module import python_paths
from ..pipeline import BuiltModule, build_requests, link_module, with_files
from ..plan.contents import CompiledModule, Tally, arrange
from ..plan.entries import Code, Entry, Outcome, Plan, Unit, Variant
from ..plan.request import Purpose, Request
from ..plan.signatures import Signature
from ..util.changes import with_steady_files
from ..util.errors import BuildError, unknown
from ..util.inputs import Inputs
from ..util.progress import Progress
from .arguments import Arguments, Maker
from .calls import Call, find_devices
from .own import Check
from .sandbox import CallFailed, Sandbox

CPU = CpuBackend.name


def target_of(device: str) -> str:
    return device.partition(":")[0]


def file_of(built: BuiltModule) -> Path:
    return built.files[python_paths(built.request.module.name)[0]]


@dataclass(frozen=True, eq=False)
class Subject:
    """A module, as it is built for this machine."""

    config: ModuleConfig
    built: BuiltModule
    prefix: str  # of its entries' labels, if the project has other modules

    @property
    def entries(self) -> Sequence[Entry]:
        return self.built.contents.entries

    @property
    def overloads(self) -> list[Overload]:
        return [Overload(self, entry, *overload) for entry in self.entries for overload in entry.overloads]

    @property
    def has_checks(self) -> bool:
        """Say whether a checked build sees its kernels' accesses, which another compiler hides."""
        return not self.config.compiler


@dataclass(frozen=True)
class Overload:
    subject: Subject
    entry: Entry
    signature: Signature
    variants: Sequence[Variant]

    @property
    def text(self) -> str:
        """Give the least that tells it from the entry's others: the type of a parameter, or of all."""
        others = [signature for signature, _ in self.entry.overloads if signature != self.signature]
        for at, parameter in enumerate(self.signature.parameters):
            if all(other.parameters[at].type_text != parameter.type_text for other in others):
                return f"{parameter.name}: {parameter.type_text}" * bool(others)
        return str(self.signature)[1:-1]

    @property
    def label(self) -> str:
        return self.subject.prefix + self.entry.name + f"({self.text})" * bool(self.text)

    def maker(self, check: Check, scalars: Mapping[str, int]) -> Maker:
        adjust = check.inputs if callable(check.inputs) else None
        return Maker(self.signature, self.entry.is_model, self.entry.name, scalars=scalars, adjust=adjust)


class Project:
    """`settings.only` has the names that a command was given."""

    def __init__(
        self, root: Path, settings: Settings, wanted: Sequence[str], stack: contextlib.ExitStack
    ) -> None:
        self.root, self.settings, self.progress, self._stack = root, settings, Progress(), stack
        self.modules = load_project(root)
        self.notes: list[str] = []  # of what cannot run here
        self.devices: dict[str, str] = {}  # the description of each
        self.sandbox = self.new_sandbox()
        self.sandbox.fatal_kinds = (RuntimeError.__name__,)  # a GPU fails all work after a kernel's fault
        self._scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tvm-buildhook-")))
        stack.callback(self.progress.clear)
        self.names: set[str] = set()  # of the kernels and models that the sources have offered
        self.is_whole = False  # those are all that the project has
        self._checked: dict[Subject, dict[str, BuiltModule]] = {}
        self._find_devices(wanted)

    def new_sandbox(self, *, has_tvm: bool = False, seconds: float | None = None) -> Sandbox:
        return self._stack.enter_context(contextlib.closing(Sandbox(has_tvm=has_tvm, seconds=seconds)))

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self._scratch))

    def _can_run(self, backend: Backend) -> bool:
        return EMBEDDED.name in backend.runtimes() and not backend.is_carried(self.settings.platform)

    def _find_devices(self, wanted: Sequence[str]) -> None:
        """Ask a library that has the drivers and no kernel, so that no absent device's compiler is needed."""
        platform = self.settings.platform
        declared = {b.name: b for module in self.modules for b in self.settings.chosen_backends(module)}
        every_level = CpuBackend(tuple(LEVELS))
        self._level = next((name for name in wanted if name in every_level.levels(platform)), None)
        wanted = [CPU if name == self._level else name for name in wanted]
        for target in set(map(target_of, wanted)) - declared.keys():
            if target in BACKENDS:
                raise BuildError(f'--device: the project has no target "{target}"')
            raise BuildError(f"--device: {unknown('device', target, declared)}")
        asked = [b for name, b in declared.items() if not wanted or name in map(target_of, wanted)]
        backends = (every_level, *(b for b in asked if b.name != CPU and self._can_run(b)))
        probe = Request(self.root, ModuleConfig("tvm_buildhook.probe"), backends, platform)
        self.progress.status("looking for devices")
        found = self._look(library := self.link(probe, (), {}))
        absent = [b.name for b in asked if b.name in found["unavailable"] and b.for_emulator()]
        if wanted and absent and emulator.IS_POSSIBLE:
            self.progress.say(f"{absent[0]}: there is no GPU here, so an emulated one is used")
            self.sandbox.close()
            self.sandbox.variables = self._stack.enter_context(emulator.installed(cache=self.settings.cache))
            found = self._look(library)
        levels = every_level.levels(platform)
        self._levels = levels[: levels.index(found["cpu_level"]) + 1]
        if self._level not in (None, *self._levels):
            raise BuildError(f"--device: this processor is not {self._level}")
        for device, description in found["devices"].items():
            if target_of(device) in declared and (not wanted or {device, target_of(device)} & set(wanted)):
                self.devices[device] = description
        reasons = {b.name: "it runs only where it is deployed" for b in asked if not self._can_run(b)}
        reasons |= found["unavailable"]
        if strays := set(wanted) - {*self.devices, *map(target_of, self.devices)}:
            name = min(strays)
            raise BuildError(
                f"--device {name}: {reasons.get(target_of(name), 'there is no such device here')}"
            )
        for target, why in reasons.items():
            hint = f" (--device {target} uses an emulated GPU)" * (target in absent and emulator.IS_POSSIBLE)
            self.notes.append(f"{target}: {why}{hint}")

    def _look(self, library: Path) -> dict[str, Any]:
        try:
            return self.sandbox.call(find_devices, library)
        except CallFailed as failure:
            raise BuildError(f"cannot look for devices: {failure} (choose others with --device)") from None

    def is_emulated(self, device: str) -> bool:
        """It also is if this process runs under `emulate`."""
        return self.devices.get(device, "").startswith(emulator.DEVICE_NAME)

    def _for_here(self, module: ModuleConfig, backend: Backend) -> Backend:
        """Leave out the levels that would not run."""
        if backend.name == CPU:
            return self.cpu_for(module)
        return (backend.for_emulator() if self.sandbox.variables else None) or backend

    def cpu_for(self, module: ModuleConfig) -> CpuBackend:
        """Give the CPU with only the level that would run here."""
        declared = next((b for b in module.backends if b.name == CPU), CpuBackend())
        levels = [level for level in declared.levels(self.settings.platform) if level in self._levels]
        if self._level not in (None, *levels) and CPU in module.targets:
            raise BuildError(f"--device: {module.name} is not built for {self._level}")
        return CpuBackend((self._level or (levels or self._levels)[-1],))

    def request(
        self, module: ModuleConfig, backends: Sequence[Backend], purpose: Purpose, settings: Settings
    ) -> Request:
        """Our runtime has the drivers. The name is in a package, so that the module loads from anywhere."""
        name = module.name if "." in module.name else f"{module.name}.{module.name}"
        # A model is built as its file has it, so that its own framework takes the same arguments.
        models = {key: ModelFile(model.path, model.sizes) for key, model in module.models.items()}
        module = dataclasses.replace(module, name=name, runtime=EMBEDDED.name, models=models)
        return with_files(
            Request(self.root, module, tuple(backends), settings.platform, purpose=purpose), settings
        )

    def build(self, requests: Sequence[Request]) -> list[BuiltModule]:
        return with_steady_files(
            lambda: build_requests(requests, self.settings, self.new_folder(), self.progress)
        )

    def build_each(self, request: Request, names: Sequence[str]) -> dict[str, BuiltModule | str]:
        """Build some kernels. One that fails gets its error, and the others are built again without it."""
        if not names:
            return {}
        module = dataclasses.replace(request.module, models={})
        try:
            (built,) = self.build([dataclasses.replace(request, module=module, only=tuple(names))])
        except BuildError as error:
            faults = str(error).split("\n\n")
            own = {name: fault for fault in faults for name in names if f'kernel "{name}"' in fault}
            failed = {
                name: text.splitlines()[0] for name, text in (own or dict.fromkeys(names, faults[0])).items()
            }
            return failed | self.build_each(request, [name for name in names if name not in failed])
        return {entry.name: built for entry in built.contents.entries}

    def subjects(self, *, for_all_targets: bool = False) -> list[Subject]:
        """Build the modules that have a target here, and note what has none."""
        configs, requests, found = [], [], set(map(target_of, self.devices))
        for module in self.modules:
            chosen = filter(self._can_run, self.settings.chosen_backends(module))
            here = [b for b in chosen if for_all_targets or b.name in found]
            if backends := [self._for_here(module, backend) for backend in here]:
                configs.append(module)
                requests.append(self.request(module, backends, "trial", self.settings))
            else:
                self.notes.append(f"{module.name}: none of its targets is here")
        built = self.build(requests) if requests else []
        self.is_whole = sum(len(r.backends) for r in requests) == sum(len(m.backends) for m in self.modules)
        self.names = {name for module in self.modules for name in module.models}
        for name, file in (item for config in configs for item in config.models.items()):
            if (file.state or file.last_position) and (not self.settings.only or name in self.settings.only):
                self.notes.append(
                    f"{name}: its `state` and `last-position`, since it is run as its file has it"
                )
        for each in built:
            plan = each.contents.compiled.plan
            self.names.update(plan.names)
            absent = set(filter(each.request.wants, plan.names)) - {entry.name for entry in plan.entries}
            self.notes += [f"{name}: it is for no target that is here" for name in sorted(absent)]
            for note in (note for note in plan.notes if note.startswith("warning")):
                self.progress.say(note)
        for name in (name for name in self.settings.only if name not in self.names and built):
            why = unknown("kernel or model", name, self.names)
            raise BuildError(why + ", for the devices found" * (not self.is_whole))
        prefixes = (f"{config.name}." * (len(self.modules) > 1) for config in configs)
        return list(map(Subject, configs, built, prefixes))

    def call(
        self, overload: Overload, arguments: Arguments, device: str, *, is_checked: bool = False
    ) -> Call:
        """A model checks its indices in any build."""
        subject, name, built = overload.subject, overload.entry.name, overload.subject.built
        if is_checked and subject.has_checks and not (overload.entry.is_model or built.request.is_checked):
            if subject not in self._checked:
                self._checked[subject] = self._build_checked(subject)
            built = self._checked[subject].get(name, built)
        return Call(file_of(built), name, arguments, device)

    def _build_checked(self, subject: Subject) -> dict[str, BuiltModule]:
        request, here = subject.built.request, set(map(target_of, self.devices))
        backends = tuple(backend for backend in request.backends if backend.name in here)
        kernels = [entry.name for entry in subject.entries if not entry.is_model]
        each = self.build_each(dataclasses.replace(request, backends=backends, is_checked=True), kernels)
        self.notes += [f"the accesses of {name}: {why}" for name, why in each.items() if isinstance(why, str)]
        return {name: built for name, built in each.items() if not isinstance(built, str)}

    def link(self, request: Request, entries: Sequence[Entry], codes: Mapping[Unit, Code]) -> Path:
        """Make a module of entries that are compiled already, and give its file."""
        outcomes = {unit: Outcome(code) for unit, code in codes.items()}
        plan, settings = Plan(tuple(entries), (), Inputs((), None), ()), self.settings
        contents = arrange(CompiledModule(request, plan, outcomes, Tally(0, None, 0, {}), ()), (), {})
        toolchain = find_toolchain(settings.platform)
        runtime = compile_runtime(request, toolchain, settings.cache)
        return file_of(link_module(contents, runtime, toolchain, settings, self.new_folder()))

    def places(self, overload: Overload) -> dict[str, Variant]:
        """Give each device that can run an overload, with its variant for that."""
        by_target = {variant.target: variant for variant in overload.variants}
        return {d: by_target[target_of(d)] for d in self.devices if target_of(d) in by_target}


@contextlib.contextmanager
def open_project(root: Path, settings: Settings, devices: Sequence[str]) -> Iterator[Project]:
    with contextlib.ExitStack() as stack:
        yield Project(root, settings, devices, stack)
