"""The backend that builds a project's own files, to whose wheels and sdists we add the modules.

setuptools calls us back through its plug-in. Any other backend builds first, and we rewrite what it made.
"""

from __future__ import annotations

import codecs
import difflib
import email
import pkgutil
import tempfile
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from ..config.modules import TABLE, ModuleConfig, load_modules, no_modules, other_backend
from ..config.settings import KEYS, read_settings
from ..util.errors import BuildError, describe, unknown
from ..util.platforms import Platform
from .project import Project
from .setuptools_hook import backend_call

Given = Mapping[str, str | list[str]]
Kind = Literal["wheel", "editable", "sdist"]

_SETUPTOOLS_SETTINGS = ("--global-option", "--build-option", "editable-mode", "editable_mode")


class Setuptools:
    def __init__(self, root: Path, given: Given) -> None:
        self._root = root
        self._declared: object = None  # by setup.py
        self.ours = {key: value for key, value in given.items() if key not in _SETUPTOOLS_SETTINGS}
        self._theirs = {key: value for key, value in given.items() if key in _SETUPTOOLS_SETTINGS}

    def requirements(self, kind: Kind) -> tuple[list[str], tuple[ModuleConfig, ...]]:
        """Give what the backend asks for, and the modules, which a setup.py may declare."""
        needed: list[str] = []
        if kind == "sdist" or (self._root / "setup.py").exists():
            needed = self._call(f"get_requires_for_build_{kind}")
        if not (modules := load_modules(self._root, self._declared)):
            raise no_modules(self._root)
        return needed, modules

    def prepare_metadata(self, kind: Kind, folder: str) -> str:
        return str(self._call(f"prepare_metadata_for_build_{kind}", folder))

    def build_wheel(self, kind: Kind, folder: str, metadata: str | None) -> str:
        return str(self._call(f"build_{kind}", folder, metadata_directory=metadata))

    def build_sdist(self, folder: str) -> str:
        return str(self._call("build_sdist", folder))

    def _call(self, hook: str, *arguments: str, **options: str | None) -> Any:
        from importlib.metadata import entry_points

        from setuptools import build_meta

        # The faults of the file are found here, since setuptools would give a traceback.
        load_modules(self._root)
        pyproject = self._root / "pyproject.toml"
        if pyproject.is_file() and pyproject.read_bytes().startswith(codecs.BOM_UTF8):
            raise BuildError(
                "pyproject.toml: setuptools cannot read a byte order mark: save it as plain UTF-8"
            )
        if not entry_points(group="setuptools.finalize_distribution_options", name="tvm_buildhook"):
            raise BuildError(
                "tvm-buildhook can be imported but is not installed: "
                'put it in "requires", under [build-system]'
            )
        with backend_call(self.ours) as call:
            result = getattr(build_meta, hook)(*arguments, config_settings=self._theirs, **options)
        self._declared = call.declared
        return result


class OtherBackend:
    def __init__(self, name: str, root: Path, given: Given) -> None:
        self._name, self._where = name, f"pyproject.toml: tool.{TABLE}.backend"
        self.ours = {key: value for key, value in given.items() if key in KEYS}
        self._theirs = {key: value for key, value in given.items() if key not in KEYS}
        for key in self._theirs:
            if difflib.get_close_matches(key, KEYS, cutoff=0.8):  # most backends would ignore it
                raise BuildError(unknown("setting", key, KEYS))
        if not (modules := load_modules(root)):
            raise no_modules(root)
        self._project = Project(root, modules, read_settings(self.ours))
        try:
            self._backend = pkgutil.resolve_name(name)
        except (ImportError, AttributeError, ValueError) as error:
            raise BuildError(
                f'{self._where}: cannot load "{name}" ({describe(error)}): '
                'check the name, and put its package in "requires", under [build-system]'
            ) from None
        self._hook("build_wheel")

    def requirements(self, kind: Kind) -> tuple[list[str], tuple[ModuleConfig, ...]]:
        hook: Any = getattr(self._backend, f"get_requires_for_build_{kind}", lambda _: [])
        return list(hook(self._theirs or None)), self._project.modules

    def prepare_metadata(self, kind: Kind, folder: str) -> str:
        """A backend need not have this hook. Its own wheel then has the metadata, and takes no compiling."""
        if hook := getattr(self._backend, f"prepare_metadata_for_build_{kind}", None):
            return str(hook(folder, self._theirs or None))
        with tempfile.TemporaryDirectory() as scratch, zipfile.ZipFile(self._build(kind, scratch)) as wheel:
            name = _dist_info(wheel)
            wheel.extractall(folder, [each for each in wheel.namelist() if each.startswith(f"{name}/")])
        return name

    def build_wheel(self, kind: Kind, folder: str, metadata: str | None) -> str:
        from ..link.tag import wheel_tag
        from ..package.wheel import add_files

        if not hasattr(self._backend, f"prepare_metadata_for_build_{kind}"):
            metadata = None  # we made that folder, and the backend does not expect one
        project = self._project
        Path(folder).mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder, prefix=".tvm-buildhook-") as scratch:
            base = self._build(kind, scratch, metadata)
            with zipfile.ZipFile(base) as wheel:
                fields = email.message_from_bytes(wheel.read(f"{_dist_info(wheel)}/METADATA"))
            files, libraries = project.wheel_files(
                fields["Name"], kind == "editable", Path(scratch).absolute()
            )
            if (theirs := base.stem.rpartition("-")[2]) == "any":
                return add_files(
                    base, files, wheel_tag(project.settings.platform, libraries), Path(folder)
                ).name
            # It has native code of its own, so its tag stays, and must hold for our libraries too.
            try:
                for tag in theirs.split("."):
                    wheel_tag(Platform.from_tag(tag), libraries)
            except BuildError as error:
                raise BuildError(
                    f"{self._name} made a wheel for {theirs}, so pass that as `-C platform=`: {error}"
                ) from None
            return add_files(base, files, None, Path(folder)).name

    def build_sdist(self, folder: str) -> str:
        from ..package.sdist import add_sources

        files = self._project.sdist_files()
        with tempfile.TemporaryDirectory() as scratch:
            return add_sources(self._build("sdist", scratch), files, Path(folder)).name

    def _hook(self, name: str) -> Any:
        if not hasattr(self._backend, name):
            raise BuildError(f'{self._where}: "{self._name}" has no {name}(), as a build backend would')
        return getattr(self._backend, name)

    def _build(self, kind: Kind, folder: str, *more: str | None) -> Path:
        return Path(
            folder, self._hook(f"build_{kind}")(str(Path(folder).absolute()), self._theirs or None, *more)
        )


def _dist_info(wheel: zipfile.ZipFile) -> str:
    return next(top for name in wheel.namelist() if (top := name.partition("/")[0]).endswith(".dist-info"))


def find_backend(given: Given | None) -> Setuptools | OtherBackend:
    root = Path.cwd()
    name = other_backend(root)
    return OtherBackend(name, root, given or {}) if name else Setuptools(root, given or {})
