"""What we add to setuptools' commands."""

from __future__ import annotations

import contextlib
import io
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from setuptools.discovery import ConfigDiscovery, FlatLayoutPackageFinder

from ..config.modules import load_modules, no_modules
from ..config.settings import Settings, read_settings
from ..util.errors import BuildError, reported
from ..util.platforms import host_platform
from .project import Project
from .setuptools_folders import WRAPPERS, BuildFolders


def _refuse_cross_build(settings: Settings) -> None:
    here = host_platform()
    if (settings.platform.os, settings.platform.arch) != (here.os, here.arch):
        raise BuildError(
            f'cannot build for the platform "{settings.platform.tag}": the project has extension modules, '
            "which setuptools builds for this machine"
        )


@contextlib.contextmanager
def _scratch(command: Any) -> Iterator[tuple[Path, Path]]:
    """Let a wheel command write into a scratch folder. Give that, and the folder that was asked for."""
    asked = command.dist_dir
    Path(asked).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=asked, prefix=".tvm-buildhook-") as scratch:
        command.dist_dir = type(asked)(scratch)
        try:
            yield Path(scratch).absolute(), Path(asked)
        finally:
            command.dist_dir = asked


@contextlib.contextmanager
def _leaving_no_egg_info(dist: Any) -> Iterator[None]:
    """Remove the folder that setuptools writes among the sources. One that an sdist brought is an input."""
    places = [Path(), Path((dist.package_dir or {}).get("", "."))]
    before = {folder for place in places for folder in place.glob("*.egg-info")}
    try:
        yield
    finally:
        for folder in {folder for place in places for folder in place.glob("*.egg-info")} - before:
            shutil.rmtree(folder)


def _wheel_command(base: Any, project: Project, folders: BuildFolders, is_editable: bool) -> type:
    class WheelWithKernels(base):  # type: ignore[misc]
        def finalize_options(self) -> None:
            # setuptools never cleans its build folder, so what was once there would be in every wheel.
            build = self.distribution.get_command_obj("build")
            if build.build_base == "build" and not build.finalized and not getattr(self, "skip_build", False):
                self._build_base = tempfile.TemporaryDirectory(prefix="tvm-buildhook-")
                build.build_base = self._build_base.name
            super().finalize_options()

        @reported
        def run(self) -> None:
            from ..link.tag import wheel_tag
            from ..package.wheel import add_files

            dist, settings = self.distribution, project.settings
            has_extensions = dist.has_ext_modules() or dist.has_c_libraries()
            if has_extensions:
                _refuse_cross_build(settings)
            with folders.left_alone(), _scratch(self) as (scratch, destination):
                files, libraries = project.wheel_files(dist.get_name(), is_editable, scratch)
                tag = wheel_tag(settings.platform, libraries)
                with _leaving_no_egg_info(dist):
                    super().run()
                (base_wheel,) = scratch.glob("*.whl")
                wheel = add_files(base_wheel, files, None if has_extensions else tag, destination)
            if not is_editable:
                dist.dist_files[-1] = (*dist.dist_files[-1][:2], str(wheel))

    return WheelWithKernels


def _sdist_command(base: Any, project: Project) -> type:
    class SdistWithSources(base):  # type: ignore[misc]
        @reported
        def make_distribution(self) -> None:
            from ..package.python_module import generated_among

            self.filelist.extend(map(os.path.normpath, project.sdist_files()))
            files = set(filter(os.path.isfile, self.filelist.files))
            self.filelist.files = list(files - generated_among(files, io.FileIO))
            self.filelist.sort()
            self.filelist.remove_duplicates()
            super().make_distribution()

    return SdistWithSources


def _flat_packages(project: Project) -> list[str]:
    """Give the packages that hold a generated module, and other regular ones that hold no kernel source."""
    ours = {module.name.partition(".")[0] for module in project.modules}
    of_sources = {
        Path(source).parts[0]
        for module in project.modules
        for source in (*module.sources, *(model.path for model in module.models.values()))
    }
    return [
        name
        for name in FlatLayoutPackageFinder.find(project.root)
        if (top := name.partition(".")[0]) in ours
        or (top not in of_sources and (project.root / top / "__init__.py").is_file())
    ]


def _guide_discovery(dist: Any, project: Project) -> None:
    """Without src/, setuptools would take the folder of kernel sources for a package, and then give up."""

    class Discovery(ConfigDiscovery):
        def __call__(self, *arguments: Any, **options: Any) -> None:
            is_explicit = dist.packages is not None or dist.py_modules is not None or dist.package_dir
            if not is_explicit and not (project.root / "src").is_dir():
                dist.packages = _flat_packages(project)
            super().__call__(*arguments, **options)

    dist.set_defaults = Discovery(dist)


@reported
def attach(
    dist: Any, root: Path, declared: object, settings: Mapping[str, str | list[str]], is_required: bool
) -> None:
    """Make a distribution's wheels, sdists and build folders hold the project's kernels."""
    modules = load_modules(root, declared)
    if not modules:
        if is_required:
            raise no_modules(root)
        return
    project = Project(root, modules, read_settings(settings))
    dist.zip_safe = False  # a library cannot be loaded from an egg that stays zipped
    find_class, folders = dist.get_command_class, BuildFolders(project, dist)

    def get_command_class(command: str) -> type:
        base: type = find_class(command)
        if command in ("bdist_wheel", "editable_wheel"):
            wrapped = _wheel_command(base, project, folders, command == "editable_wheel")
        elif command == "sdist":
            wrapped = _sdist_command(base, project)
        elif command in WRAPPERS:
            wrapped = WRAPPERS[command](base, folders)
        else:
            return base
        wrapped.__name__ = command  # by which setuptools finds a command's options
        return wrapped

    dist.get_command_class = get_command_class
    _guide_discovery(dist, project)
