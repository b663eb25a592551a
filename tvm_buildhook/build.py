"""The PEP 517 and PEP 660 build backend: another backend, with our modules and the tools they need."""

from __future__ import annotations

from pathlib import Path

from .config.settings import read_settings
from .frontends.own_files import Given, Kind, find_backend
from .util import model_files
from .util.errors import reported

__all__ = [
    "build_editable",
    "build_sdist",
    "build_wheel",
    "get_requires_for_build_editable",
    "get_requires_for_build_sdist",
    "get_requires_for_build_wheel",
    "prepare_metadata_for_build_editable",
    "prepare_metadata_for_build_wheel",
]


def _requirements_to_compile(kind: Kind, given: Given | None) -> list[str]:
    from .link import requirements

    own_files = find_backend(given)
    settings, (needed, modules) = read_settings(own_files.ours), own_files.requirements(kind)
    for module in modules:
        needed += model_files.requirements(Path(model.path) for model in module.models.values())
        for backend in settings.chosen_backends(module):
            needed += backend.requirements()
    needed += [extra.requirement for extra in settings.extras]
    return list(dict.fromkeys([*needed, *requirements(settings.platform)]))


@reported
def get_requires_for_build_wheel(config_settings: Given | None = None) -> list[str]:
    return _requirements_to_compile("wheel", config_settings)


@reported
def get_requires_for_build_editable(config_settings: Given | None = None) -> list[str]:
    return _requirements_to_compile("editable", config_settings)


@reported
def get_requires_for_build_sdist(config_settings: Given | None = None) -> list[str]:
    needed, modules = find_backend(config_settings).requirements("sdist")
    paths = [Path(model.path) for module in modules for model in module.models.values()]
    # Only an ONNX file can name other files.
    return list(
        dict.fromkeys([*needed, *model_files.requirements(p for p in paths if p.suffix.lower() == ".onnx")])
    )


@reported
def prepare_metadata_for_build_wheel(metadata_directory: str, config_settings: Given | None = None) -> str:
    return find_backend(config_settings).prepare_metadata("wheel", metadata_directory)


@reported
def prepare_metadata_for_build_editable(metadata_directory: str, config_settings: Given | None = None) -> str:
    return find_backend(config_settings).prepare_metadata("editable", metadata_directory)


@reported
def build_wheel(
    wheel_directory: str, config_settings: Given | None = None, metadata_directory: str | None = None
) -> str:
    return find_backend(config_settings).build_wheel("wheel", wheel_directory, metadata_directory)


@reported
def build_editable(
    wheel_directory: str, config_settings: Given | None = None, metadata_directory: str | None = None
) -> str:
    return find_backend(config_settings).build_wheel("editable", wheel_directory, metadata_directory)


@reported
def build_sdist(sdist_directory: str, config_settings: Given | None = None) -> str:
    return find_backend(config_settings).build_sdist(sdist_directory)
