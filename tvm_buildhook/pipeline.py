"""The whole job: config -> compiled units -> blob and tables -> library -> the files of a package."""

from __future__ import annotations

import dataclasses
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from .blob.constants import Constant, read_constants
from .blob.embed import check_size
from .compilers.environments import Environment
from .config.modules import ModuleConfig
from .config.settings import Settings
from .emit.carried import make_bundles
from .link import Toolchain, find_toolchain
from .link.plan import Kind
from .package.c_library import c_library_path, for_c, write_c_files
from .package.library import compile_runtime, link_library
from .package.python_module import library_path, render_python_files
from .package.summary import summarize
from .plan.contents import CompiledModule, Contents, arrange
from .plan.request import Request
from .util.changes import watch, with_steady_files
from .util.errors import BuildError, unknown
from .util.files import expand, replacing, write_text
from .util.inputs import Inputs
from .util.progress import Progress, count
from .worker.client import compile_modules, find_inputs


@dataclass(frozen=True)
class BuiltModule:
    contents: Contents
    library: Path
    files: Mapping[PurePosixPath, Path]  # by their path in a wheel, the library among them

    @property
    def request(self) -> Request:
        return self.contents.request

    @property
    def inputs(self) -> Inputs:
        return self.contents.compiled.plan.inputs


def compile_contents(
    requests: Sequence[Request], settings: Settings, scratch: Path, progress: Progress
) -> list[Contents]:
    """Run every stage up to the link, which is ours for a wheel and CMake's for its targets.

    The contents may refer to files in `scratch`.
    """
    constants = [_read_constants(request) for request in requests]
    try:
        modules = compile_modules(requests, settings, scratch, progress)
    finally:
        progress.clear()
    if any(module.has_grown_cache for module in modules):
        settings.cache.trim()
    for module in modules:
        _write_dumps(module, settings)
    return [
        arrange(module, its_constants, make_bundles(module, settings.cache))
        for module, its_constants in zip(modules, constants, strict=True)
    ]


def build_modules(
    root: Path, modules: Sequence[ModuleConfig], settings: Settings, folder: Path, kind: Kind = "module"
) -> list[BuiltModule]:
    """Build a project's modules into `folder`, which should be a scratch one: a failure leaves it partial."""
    started, progress = time.monotonic(), Progress()
    built = with_steady_files(
        lambda: build_requests(_make_requests(root, modules, settings), settings, folder, progress, kind)
    )
    check_names(settings.only, modules, built)
    for module in built:
        for line in summarize(module.contents, module.library.stat().st_size):
            progress.say(line)
    progress.say(f"built {count(len(built), 'module')} in {time.monotonic() - started:.1f} s")
    return built


def build_requests(
    requests: Sequence[Request], settings: Settings, folder: Path, progress: Progress, kind: Kind = "module"
) -> list[BuiltModule]:
    requests = requests if kind == "module" else for_c(requests, kind)
    toolchain, cache = find_toolchain(settings.platform), settings.cache
    with ThreadPoolExecutor(1) as background:  # the runtime compiles while TVM loads
        runtimes = background.map(lambda request: compile_runtime(request, toolchain, cache), requests)
        if settings.jobs == 1:
            background.shutdown()  # which waits, so that one thing runs at a time
        all_contents = compile_contents(requests, settings, folder / ".arrays", progress)
    built = []
    for contents, runtime in zip(all_contents, runtimes, strict=True):
        try:
            progress.status(f"linking {contents.request.module.name}")
            built.append(link_module(contents, runtime, toolchain, settings, folder, kind))
        finally:
            progress.clear()
    if any(contents.compiled.has_grown_cache for contents in all_contents):
        cache.trim()  # again, now that it has the libraries too
    return built


def link_module(
    contents: Contents,
    runtime: bytes,
    toolchain: Toolchain,
    settings: Settings,
    folder: Path,
    kind: Kind = "module",
) -> BuiltModule:
    request = contents.request
    library = (
        library_path(request.module.name, settings.platform)
        if kind == "module"
        else c_library_path(request, kind)
    )
    link_library(contents, runtime, toolchain, settings.cache, settings.jobs, folder / library, kind)
    if kind == "module":
        files = {
            path: write_text(folder / path, text) for path, text in render_python_files(contents).items()
        }
    else:
        files = {path: folder / path for path in write_c_files(contents, kind, folder)}
    return BuiltModule(contents, folder / library, {**files, library: folder / library})


def check_names(names: Sequence[str], modules: Sequence[ModuleConfig], built: Sequence[BuiltModule]) -> None:
    """Refuse a name that is no module's kernel or model."""
    plans = [module.contents.compiled.plan for module in built]
    found = {entry.name for plan in plans for entry in plan.entries}
    others = {name for each in (*(p.names for p in plans), *(m.models for m in modules)) for name in each}
    for name in (name for name in names if name not in found):
        if name in others:
            raise BuildError(f'"{name}" suits none of the targets that are built')
        raise BuildError(unknown("kernel or model", name, found | others))


def with_files(request: Request, settings: Settings) -> Request:
    """Complete a request with what is known only when the build runs."""
    root, module = request.root, request.module
    c_files, environment = module.find_c_files(root), None
    if module.compiler:
        environment = Environment.find(module.compiler, settings.compiler_python, settings.cache_dir)
    models = {
        name: file for name, file in module.models.items() if not settings.only or name in settings.only
    }
    # A kernel that ships takes its backward kernel along.
    gradients = [backward for name, backward in module.backward_kernels.items() if name in settings.only]
    return dataclasses.replace(
        request,
        module=dataclasses.replace(module, models=models),
        only=(*settings.only, *gradients) if request.purpose == "release" else settings.only,
        is_checked=settings.checked,
        is_verbose=settings.verbose,
        sources=expand(root, module.sources, f"{module.name}: sources"),
        depends=(*expand(root, module.depends, f"{module.name}: depends"), *c_files.every),
        c_files=c_files,
        environment=environment,
        device_cache=settings.cache,
        wants_dumps=settings.dump_dir is not None,
    )


def _make_requests(root: Path, modules: Sequence[ModuleConfig], settings: Settings) -> list[Request]:
    declared = dict.fromkeys(target for module in modules for target in module.targets)
    for target in settings.targets or ():
        if target not in declared:
            raise BuildError(
                f'the setting "targets" names "{target}", but the project declares {", ".join(declared)}'
            )
    requests = []
    for module in modules:
        if not (backends := settings.chosen_backends(module)):
            raise BuildError(
                f'the setting "targets" leaves {module.name} none of its own ({", ".join(module.targets)})'
            )
        requests.append(with_files(Request(root, module, backends, settings.platform), settings))
    return requests


def constant_files(request: Request) -> tuple[Path, ...]:
    return expand(request.root, request.module.constants, f"{request.module.name}: constants")


def _read_constants(request: Request) -> tuple[Constant, ...]:
    """Read their headers, and refuse a size that the platform cannot hold before any work is done."""
    watch(*(files := constant_files(request)))
    constants = read_constants(files)
    if constants:
        check_size(sum(constant.nbytes for constant in constants), request.platform.triple)
    return constants


def source_files(root: Path, modules: Sequence[ModuleConfig], settings: Settings) -> list[Path]:
    """List every file that building the modules reads, for any of their targets."""
    requests = _make_requests(root, modules, dataclasses.replace(settings, targets=None, only=()))
    files = [
        path
        for request in requests
        for path in (*request.sources, *request.depends, *constant_files(request))
    ]
    for inputs in find_inputs(requests, Progress()):
        files += inputs.files(root)
    return list(dict.fromkeys(files))


def _write_dumps(compiled: CompiledModule, settings: Settings) -> None:
    if settings.dump_dir is None:
        return
    folder, codes = settings.dump_dir / compiled.request.module.name, compiled.codes
    for entry in compiled.entries:
        seen: Counter[str] = Counter()
        for unit in (unit for variant in entry.variants for unit in variant.units):
            seen[unit.level] += 1
            stem = entry.name if seen[unit.level] == 1 else f"{entry.name}-{seen[unit.level]}"
            for suffix, dump in codes[unit].dumps.items():
                with replacing(folder / f"{stem}.{unit.level}.{suffix}") as partial:
                    partial.write_bytes(dump)
