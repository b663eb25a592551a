"""What a project's modules add to its wheels and sdists, whichever backend builds its own files."""

from __future__ import annotations

import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from ..config.modules import ModuleConfig
from ..config.settings import Settings
from ..util.errors import BuildError
from ..util.files import expand, relative_name
from ..util.names import C_BANNER


def move_generated(files: Mapping[Path, Path]) -> None:
    """Move each value to its key, unless that would replace a file of the project's own."""
    from ..package.python_module import BANNER

    banners = {".py": BANNER, ".pyi": BANNER, ".h": C_BANNER}
    for path in (path for path in files if path.suffix in banners and path.exists()):
        if not path.read_bytes().startswith(banners[path.suffix].encode()):
            raise BuildError(
                f"{path} was not generated, and would be overwritten: rename it, or build elsewhere"
            )
    for destination, file in files.items():
        destination.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(file, destination)


@dataclass(frozen=True)
class Project:
    root: Path
    modules: tuple[ModuleConfig, ...]
    settings: Settings

    def wheel_files(
        self, name: str, is_editable: bool, scratch: Path
    ) -> tuple[dict[PurePosixPath, Path], list[Path]]:
        """Build the modules. Give their files by their paths in the wheel, and the libraries among them."""
        from ..pipeline import build_modules
        from .editable import build_editable_files

        job = (self.root, self.modules, self.settings, scratch / "modules")
        if is_editable:
            built, files = build_editable_files(name, *job)
        else:
            built = build_modules(*job)
            files = {path: file for module in built for path, file in module.files.items()}
        return files, [module.library for module in built]

    def sdist_files(self) -> dict[str, Path]:
        """Give every file of the project that building the modules reads, by its path in the sdist."""
        from ..pipeline import source_files

        files = {}
        for path in source_files(self.root, self.modules, self.settings):
            if path.is_relative_to(self.root):
                files[relative_name(path, self.root)] = path
            elif path.suffix == ".py" or self._is_declared(path):
                raise BuildError(
                    f"{path} is outside the project, so an sdist cannot hold it: move or link it in"
                )
        return files

    def _is_declared(self, path: Path) -> bool:
        patterns = [pattern for module in self.modules for pattern in (*module.constants, *module.depends)]
        patterns += [model.path for module in self.modules for model in module.models.values()]
        c_files = [file for module in self.modules for file in module.find_c_files(self.root).every]
        return path in (*expand(self.root, patterns, ""), *c_files)
