"""The one model of what to build. Every front end translates its input into it."""

from __future__ import annotations

import dataclasses
import itertools
import os
import runpy
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..backends import BACKENDS
from ..backends.base import Backend
from ..compilers.environments import read_requirement
from ..util import model_files
from ..util.c_files import CFiles
from ..util.errors import BuildError, unknown
from ..util.names import check_entry_name, is_python_name
from .declaration import TVMModule
from .options import option, options_of, read_table

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

TABLE = "tvm-buildhook"


@dataclass(frozen=True)
class ModelFile:
    path: str = option(dataclasses.MISSING, "An .onnx file, or a .pt2 from torch.export.save.")
    sizes: Mapping[str, int] = option({}, "Fixed sizes for axes that the file only names.")
    state: Mapping[str, str] = option(
        {}, "For each input that a state keeps, the output that replaces it. A * stands for any text."
    )
    last_position: tuple[str, ...] = option(
        (), "Outputs of which calls need only the last position, on the axis before the last."
    )

    def __post_init__(self) -> None:
        if Path(self.path).suffix.lower() not in model_files.SUFFIXES:
            raise BuildError(f'path: "{self.path}" must be an .onnx file, or a .pt2 from torch.export.save')
        for name, size in self.sizes.items():
            if not 0 <= size < 2**63:
                raise BuildError(f"sizes.{name}: {size} is not a size")
        for given, made in self.state.items():
            if given.count("*") != made.count("*"):
                raise BuildError(f'state: "{given}" and "{made}" must have the same number of *')


@dataclass(frozen=True)
class ModuleConfig:
    """One module, checked. Paths are as the user wrote them."""

    name: str = option(dataclasses.MISSING, "The importable module to generate.")
    sources: tuple[str, ...] = option((), "Python files or globs that define the kernels.")
    models: Mapping[str, ModelFile] = option({}, "For each name to call, the file of a model.")
    targets: tuple[str, ...] = option(("cpu",), "What to compile the kernels for.", BACKENDS)
    runtime: str = option("embedded", "Who reads the blob: our C runtime, or TVM's.", ("embedded", "tvm"))
    constants: tuple[str, ...] = option((), "Files or globs to embed: .npy, .safetensors, or raw bytes.")
    depends: tuple[str, ...] = option((), "More files or globs, for the sdist and for rebuilds.")
    compiler: str = option("", "The compiler that the sources are for, if not TVM: a name with its releases.")
    c_sources: tuple[str, ...] = option((), "C files or globs, whose functions kernels on the CPU call.")
    include_dirs: tuple[str, ...] = option(
        (), "Folders of headers, for that C and for device source in kernels."
    )
    schedule: str = option(
        "auto", '"none" compiles unscheduled kernels as written, on the CPU only.', ("auto", "none")
    )
    strict_math: bool = option(False, "Leaves out the rewrites that round otherwise than the formulas do.")
    tuning_database: str = option("", "A MetaSchedule work folder, whose schedules beat the default ones.")
    leading_axes: Mapping[str, str] = option(
        {}, "For each kernel, the first size of its tensors that stands for any number of leading axes."
    )
    read_only: Mapping[str, tuple[str, ...]] = option(
        {}, "For each kernel, the parameters that it only reads, though it passes their addresses on."
    )
    backward: Mapping[str, str | bool] = option(
        {}, "For each kernel, the kernel that gives its gradients to PyTorch and JAX, or true to derive it."
    )
    backends: tuple[Backend, ...] = ()  # one for each target, with its options, in the table's order

    @property
    def backward_kernels(self) -> dict[str, str]:
        """Give the name of each kernel's backward kernel."""
        pairs = self.backward.items()
        return {
            kernel: name if isinstance(name, str) else f"{kernel}_vjp"
            for kernel, name in pairs
            if name is not False
        }

    def find_c_files(self, root: Path) -> CFiles:
        return CFiles.find(root, self.c_sources, self.include_dirs, self.name)


def _configurable_backends() -> list[str]:
    return [name for name, backend in BACKENDS.items() if options_of(backend)]


def _read_backend(name: str, table: object) -> Backend:
    if not isinstance(table, Mapping):
        example = next(iter(options_of(BACKENDS[name])))
        raise BuildError(f"{name}: must be a table, as in {name}.{example} = ...")
    try:
        return BACKENDS[name](**read_table(BACKENDS[name], table))
    except BuildError as error:
        raise BuildError(f"{name}.{error}") from None


def _read_module(table: Mapping[str, object]) -> ModuleConfig:
    values = read_table(ModuleConfig, table, _configurable_backends())
    if "name" not in values:
        raise BuildError("name: is missing")
    module = ModuleConfig(**values)
    if not all(map(is_python_name, module.name.split("."))):
        raise BuildError(f'name: "{module.name}" cannot be imported (write it like "mykernels.ops")')
    if module.name.split(".")[-1] in ("__init__", "__main__"):
        raise BuildError(f'name: "{module.name}" would replace a file of its package (name a module in it)')
    if not module.sources and not module.models:
        raise BuildError(
            f"sources: is {'empty' if 'sources' in values else 'missing'}, and there is no model"
        )
    if not module.targets:
        raise BuildError("targets: is empty")
    for name in module.models:
        try:
            check_entry_name(name, "model")
        except BuildError as error:
            raise BuildError(f"models: {error}") from None
    for target in module.targets:
        if module.runtime not in BACKENDS[target].runtimes():
            raise BuildError(f'targets: "{target}" needs runtime = "{BACKENDS[target].runtimes()[0]}"')
    for key, items in (("constants", module.constants), ("models", module.models)):
        if items and module.runtime != "embedded":
            raise BuildError(f'{key}: need runtime = "embedded", not "{module.runtime}"')
    backends = {name: _read_backend(name, table.get(name, {})) for name in BACKENDS}
    chosen = tuple(backend for name, backend in backends.items() if name in module.targets)
    return dataclasses.replace(module, backends=_for_compiler(module, chosen) if module.compiler else chosen)


def _for_compiler(module: ModuleConfig, backends: tuple[Backend, ...]) -> tuple[Backend, ...]:
    try:
        compiler, _ = read_requirement(module.compiler)
        if strays := set(module.targets).difference(compiler.targets):
            raise BuildError(
                f'{compiler.name} is built for {" and ".join(compiler.targets)}, not for "{min(strays)}"'
            )
        if module.runtime != "embedded":
            raise BuildError(f'needs runtime = "embedded", not "{module.runtime}"')
        return tuple(map(compiler.adapt, backends))
    except BuildError as error:
        raise BuildError(f"compiler: {error}") from None


def read_module(table: Mapping[str, object], where: str) -> ModuleConfig:
    """Check one module's table. `where` stands before the key in an error."""
    try:
        return _read_module(table)
    except BuildError as error:
        raise BuildError(f"{where}{error}") from None


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_bytes().decode("utf-8-sig")) if path.is_file() else {}
    except UnicodeDecodeError as error:
        raise BuildError(f"{path.name}: is not UTF-8, as TOML must be ({error})") from None
    except tomllib.TOMLDecodeError as error:
        raise BuildError(f"{path.name}: {error}") from None


def _our_table(path: Path) -> dict[str, Any]:
    tools = _read_toml(path).get("tool", {})
    for name in tools:
        if name != TABLE and name.lower().replace("_", "-") == TABLE:
            raise BuildError(f"{path.name}: tool.{name}: {unknown('table', name, [TABLE])}")
    table = tools.get(TABLE, {})
    tables = table.get("modules", []) if isinstance(table, dict) else None
    if not isinstance(tables, list) or not all(isinstance(item, dict) for item in tables):
        raise BuildError(f"{path.name}: each module is a [[tool.{TABLE}.modules]] table, in double brackets")
    if strays := table.keys() - {"backend", "modules"}:
        raise BuildError(f"{path.name}: tool.{TABLE}: {unknown('key', min(strays), ['backend', 'modules'])}")
    if not isinstance(backend := table.get("backend", ""), str) or backend.startswith("tvm_buildhook."):
        raise BuildError(
            f"{path.name}: tool.{TABLE}.backend: "
            f'must name another backend, like "hatchling.build", not {backend!r}'
        )
    return dict(table)


def other_backend(root: Path) -> str | None:
    """Name the backend that builds the project's own files, unless that is setuptools."""
    name: str = _our_table(root / "pyproject.toml").get("backend", "")
    return None if name.partition(".")[0] in ("", "setuptools") else name


def do_names_clash(first: str, second: str) -> bool:
    """Say whether two modules would be one file, or one would have to be the other's package."""
    short, long = sorted((first.lower(), second.lower()), key=len)
    return f"{long}.".startswith(f"{short}.")


def load_modules(root: Path, declared: object = None) -> tuple[ModuleConfig, ...]:
    """Give a project's modules: those in its pyproject.toml, and `declared` by its setup.py."""
    tables = _our_table(root / "pyproject.toml").get("modules", [])
    modules = [read_module(item, f"pyproject.toml: modules[{index}].") for index, item in enumerate(tables)]
    declared = [] if declared is None else declared
    if not isinstance(declared, list | tuple) or not all(isinstance(item, TVMModule) for item in declared):
        raise BuildError(f"setup.py: tvm_modules must be a list of TVMModule, not {declared!r}")
    for index, item in enumerate(declared):
        options = {key.replace("_", "-"): value for key, value in item.options.items()}
        table = {"name": item.name, "sources": item.sources, **options}
        modules.append(read_module(table, f"setup.py: tvm_modules[{index}]."))
    for first, second in itertools.combinations(modules, 2):
        if do_names_clash(first.name, second.name):
            raise BuildError(f'the modules "{first.name}" and "{second.name}" clash: rename one')
    return tuple(modules)


def no_modules(root: Path) -> BuildError:
    return BuildError(
        f"{root / 'pyproject.toml'}: no module is declared "
        f"(add a [[tool.{TABLE}.modules]] table with a name and sources)"
    )


def _read_setup_script(root: Path) -> object:
    """Give the `tvm_modules` that setup.py passes to setup(), building nothing."""
    import setuptools

    passed: dict[str, object] = {}
    folder, setup, arguments = Path.cwd(), setuptools.setup, sys.argv
    os.chdir(root)
    setuptools.setup, sys.argv = passed.update, ["setup.py"]  # type: ignore[assignment]
    try:
        runpy.run_path("setup.py", run_name="__main__")
    finally:
        setuptools.setup, sys.argv = setup, arguments
        os.chdir(folder)
    return passed.get("tvm_modules")


def is_project(folder: Path) -> bool:
    return any((folder / name).is_file() for name in ("pyproject.toml", "setup.py"))


def load_project(root: Path) -> tuple[ModuleConfig, ...]:
    """Give a project's modules outside setuptools. There must be one."""
    has_script = (root / "setup.py").is_file() and not other_backend(root)
    if not has_script and not (root / "pyproject.toml").is_file():
        raise BuildError(f"{root}: there is no pyproject.toml or setup.py here")
    modules = load_modules(root, _read_setup_script(root) if has_script else None)
    if not modules:
        raise no_modules(root)
    return modules


def why_no_kernels(root: Path) -> str | None:
    """Say why pip's build of the project would never call us. Only our own commands can tell its author."""
    table = _read_toml(root / "pyproject.toml").get("build-system", {})
    builder = str(table.get("build-backend", "setuptools.build_meta"))
    if builder.startswith("setuptools"):
        if not table or "buildhook" in str(table.get("requires")).lower():
            return None
        fix = f'add {TABLE} to "requires", under [build-system]'
    elif builder.startswith("tvm_buildhook") or "backend-path" in table:  # the project's own may call ours
        return None
    else:
        fix = f'set build-backend = "tvm_buildhook.build", and backend = "{builder}" under [tool.{TABLE}]'
    return f'a wheel from "{builder}" will have no kernels: {fix}'
