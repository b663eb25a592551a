"""The whole job: config -> compiled units -> blob and tables -> library -> the files of a package."""

from __future__ import annotations

import dataclasses
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from .blob.constants import Constant, read_constants
from .blob.emit import check_size
from .blob.stream import Stream
from .cache import Cache, make_key
from .config import ModuleConfig
from .errors import BuildError
from .files import expand, replacing, write_text
from .inputs import Inputs
from .kernels.client import compile_modules, find_inputs
from .kernels.model import CompiledModule, Request
from .link.ninja import link
from .link.plan import CSource, LinkPlan
from .link.toolchain import Toolchain, find_toolchain
from .package.contents import Contents, arrange
from .package.native import runtime_settings, write_native_files
from .package.python_module import library_path, write_python_files
from .progress import Progress, count, format_size
from .settings import Settings


@dataclass(frozen=True)
class BuiltModule:
    request: Request
    inputs: Inputs
    library: Path
    files: Mapping[PurePosixPath, Path]  # by their path in a wheel, the library among them


def build_modules(
    root: Path, modules: Sequence[ModuleConfig], settings: Settings, folder: Path
) -> list[BuiltModule]:
    """Build a project's modules into `folder`, which should be a scratch one: a failure leaves it partial."""
    started, progress = time.monotonic(), Progress()
    cache = Cache(settings.cache_dir, settings.cache_size)
    requests = make_requests(root, modules, settings)
    constants = [read_module_constants(request) for request in requests]
    toolchain = find_toolchain(settings.platform)
    built = []
    try:
        all_compiled = compile_modules(requests, cache, settings.jobs, progress)
        for compiled, its_constants in zip(all_compiled, constants, strict=True):
            request, contents = compiled.request, arrange(compiled, its_constants)
            progress.status(f"linking {request.module.name}")
            library = library_path(request.module.name, settings.platform)
            _link_library(contents, toolchain, cache, settings.jobs, folder / library)
            files = {
                path: write_text(folder / path, text) for path, text in write_python_files(contents).items()
            }
            built.append(
                BuiltModule(
                    request, compiled.plan.inputs, folder / library, {**files, library: folder / library}
                )
            )
            write_listings(compiled, settings)
            for line in summarize(compiled, contents, (folder / library).stat().st_size):
                progress.say(line)
    finally:
        progress.clear()
        cache.trim()
    progress.say(f"built {count(len(built), 'module')} in {time.monotonic() - started:.1f} s")
    return built


def make_requests(root: Path, modules: Sequence[ModuleConfig], settings: Settings) -> list[Request]:
    """Find the modules' files, and narrow their targets to those that the settings ask for."""
    declared = dict.fromkeys(target for module in modules for target in module.targets)
    for target in settings.targets or ():
        if target not in declared:
            raise BuildError(
                f'the setting "targets" names "{target}", but the project declares {", ".join(declared)}'
            )
    requests = []
    for module in modules:
        backends = tuple(
            backend for backend in module.backends if backend.name in (settings.targets or declared)
        )
        if not backends:
            raise BuildError(
                f'the setting "targets" leaves {module.name} none of its own ({", ".join(module.targets)})'
            )
        sources = expand(root, module.sources, f"{module.name}: sources")
        depends = expand(root, module.depends, f"{module.name}: depends")
        listings = settings.dump_dir is not None
        requests.append(
            Request(root, module, sources, depends, backends, settings.platform, listings=listings)
        )
    return requests


def constant_files(request: Request) -> tuple[Path, ...]:
    return expand(request.root, request.module.constants, f"{request.module.name}: constants")


def read_module_constants(request: Request) -> tuple[Constant, ...]:
    """Read their headers, and refuse a size that the platform cannot hold before any work is done."""
    constants = read_constants(constant_files(request))
    if constants:
        check_size(sum(constant.nbytes for constant in constants), request.platform.triple)
    return constants


def source_files(root: Path, modules: Sequence[ModuleConfig], settings: Settings) -> list[Path]:
    """List every file that building the modules reads, for any of their targets."""
    everything = dataclasses.replace(settings, targets=None)
    requests = [
        dataclasses.replace(request, compiles=False) for request in make_requests(root, modules, everything)
    ]
    files = [
        path
        for request in requests
        for path in (*request.sources, *request.depends, *constant_files(request))
    ]
    for inputs in find_inputs(requests, Cache(settings.cache_dir, settings.cache_size), Progress()):
        files += inputs.files(root)
    return list(dict.fromkeys(files))


def _link_library(contents: Contents, toolchain: Toolchain, cache: Cache, jobs: int, output: Path) -> None:
    request = contents.request
    runtime_key = make_key("runtime", toolchain.identity, request.platform, runtime_settings(contents))
    units = [variant.unit.key for kernel in contents.kernels for variant in kernel.variants]
    # Hashing constants would take as long as linking them, and they would crowd out the rest of the cache.
    key = (
        None
        if contents.constants
        else make_key("library", runtime_key, request.module, request.backends, units)
    )
    if library := key and cache.get(key):
        with replacing(output) as partial:
            partial.write_bytes(library)
        return
    output.parent.mkdir(parents=True, exist_ok=True)
    # Beside the output, not in the system's temporary folder, which may be memory.
    with tempfile.TemporaryDirectory(dir=output.parent, prefix=".link-") as scratch:
        folder, suffix = Path(scratch), request.platform.object_suffix
        files = write_native_files(contents, folder)
        sources, objects = (
            [CSource(files.tables, folder / f"tables{suffix}", files.defines)],
            list(files.objects),
        )
        runtime = CSource(files.runtime, folder / f"runtime{suffix}", files.defines)
        if cached_runtime := cache.get(runtime_key):
            runtime.output.write_bytes(cached_runtime)
            objects.insert(0, runtime.output)
        else:
            sources.append(runtime)
        plan = LinkPlan(
            tuple(sources), files.include_dirs, tuple(objects), files.exports, files.data_exports, output
        )
        link(plan, toolchain, folder, jobs)
        if not cached_runtime:
            cache.put(runtime_key, runtime.output.read_bytes())
    if key:
        cache.put(key, output.read_bytes())


def write_listings(compiled: CompiledModule, settings: Settings) -> None:
    if settings.dump_dir is None:
        return
    for unit in compiled.plan.units:
        for suffix, listing in compiled.codes[unit.key].listings.items():
            name = f"{unit.kernel}.{unit.level}.{suffix}"
            with replacing(settings.dump_dir / compiled.request.module.name / name) as partial:
                partial.write_bytes(listing)


def summarize(compiled: CompiledModule, contents: Contents, library_size: int | None) -> list[str]:
    name, total = compiled.request.module.name, len(compiled.plan.units)
    targets = [
        target if levels == (target,) else f"{target} ({', '.join(levels)})"
        for target, levels in contents.levels.items()
    ]
    sizes = {
        "library": library_size,
        "device code": sum(Stream.of(module.payload).size for module in contents.device_modules),
        "constants": sum(constant.nbytes for constant in contents.constants),
    }
    lines = [
        f"{name}: {count(len(contents.kernels), 'kernel')} for {', '.join(targets)}",
        f"{name}: {compiled.compiled} compiled, {total - compiled.compiled} cached"
        + "".join(f"; {what} {format_size(size)}" for what, size in sizes.items() if size),
    ]
    if compiled.request.module.tuning_database:
        tuned = [
            kernel.name for kernel in contents.kernels if any(variant.tuned for variant in kernel.variants)
        ]
        lines.append(f"{name}: the tuning database covers {', '.join(tuned) or 'no kernel'}")
    if compiled.plan.inputs.untracked:
        lines.append(f"{name}: its sources run at every build, because {compiled.plan.inputs.untracked}")
    return lines
