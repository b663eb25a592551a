"""Puts the modules into the folders of setuptools' commands that make no wheel, as if they were extensions.

`develop` and the other `bdist` commands all run one of those that are wrapped here.
"""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath
from typing import Any

from ..util.errors import BuildError, reported
from .project import Project, move_generated


class BuildFolders:
    def __init__(self, project: Project, dist: Any) -> None:
        self._project, self._dist = project, dist
        self._is_wanted, self._filled = True, set[str]()

    @contextlib.contextmanager
    def left_alone(self) -> Iterator[None]:
        """For a wheel's command, which adds the modules by itself."""
        self._is_wanted = False
        try:
            yield
        finally:
            self._is_wanted = True

    @property
    def paths(self) -> list[PurePosixPath]:
        from ..package.python_module import library_path, python_paths

        names = [module.name for module in self._project.modules if self._is_wanted]
        platform = self._project.settings.platform
        return [path for name in names for path in (*python_paths(name), library_path(name, platform))]

    def _build(self, places: dict[PurePosixPath, Path]) -> None:
        with tempfile.TemporaryDirectory(prefix="tvm-buildhook-") as scratch:
            files, _ = self._project.wheel_files(self._dist.get_name(), False, Path(scratch).absolute())
            move_generated({places[path]: file for path, file in files.items()})

    @reported
    def fill(self, folder: str) -> None:
        if self._is_wanted and folder not in self._filled:
            self._build({path: Path(folder, path) for path in self.paths})
            self._filled.add(folder)

    @reported
    def fill_sources(self, folder_of: Callable[[str], str]) -> None:
        """`folder_of` gives a package's folder, by its dotted name."""
        if self._is_wanted:
            places = {}
            for (
                path
            ) in self.paths:  # a support package has no folder of its own yet, so it goes by its parent's
                depth = 2 if path.match("_*_support/*") and path.suffix == ".py" else 1
                places[path] = Path(folder_of(".".join(path.parts[:-depth])), *path.parts[-depth:])
            self._build(places)

    @reported
    def check_filled(self, folder: str) -> None:
        if not all(Path(folder, path).is_file() for path in self.paths):
            raise BuildError(f"the kernels are not built in {folder}: run `python setup.py build` first")


def _build_command(base: Any, folders: BuildFolders) -> type:
    class BuildWithKernels(base):  # type: ignore[misc]
        def run(self) -> None:
            super().run()
            folders.fill(self.build_lib)

    return BuildWithKernels


def _build_ext_command(base: Any, folders: BuildFolders) -> type:
    class ExtensionsWithKernels(base):  # type: ignore[misc]
        def run(self) -> None:
            super().run()
            if self.inplace:
                folders.fill_sources(self.get_finalized_command("build_py").get_package_dir)
            else:
                folders.fill(self.build_lib)

    return ExtensionsWithKernels


def _install_command(base: Any, folders: BuildFolders) -> type:
    class InstallWithLibrary(base):  # type: ignore[misc]
        def get_sub_commands(self) -> list[str]:
            """A project may have no Python file but those that we generate."""
            return list(dict.fromkeys([*["install_lib"] * bool(folders.paths), *super().get_sub_commands()]))

    return InstallWithLibrary


def _install_lib_command(base: Any, folders: BuildFolders) -> type:
    class LibraryWithKernels(base):  # type: ignore[misc]
        def build(self) -> None:
            super().build()
            (folders.check_filled if self.skip_build else folders.fill)(self.build_dir)

        def get_outputs(self) -> list[str]:
            # `install` cuts its root off by length, so the folder must keep its spelling.
            ours = [os.path.join(self.install_dir, *path.parts) for path in folders.paths]  # noqa: PTH118
            return [*super().get_outputs(), *ours]

    return LibraryWithKernels


WRAPPERS = {
    "build": _build_command,
    "build_ext": _build_ext_command,
    "install": _install_command,
    "install_lib": _install_lib_command,
}
