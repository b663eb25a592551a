"""Adds generated files to the wheel that another backend made, streaming, and gives it its tag."""

from __future__ import annotations

import base64
import csv
import hashlib
import io
import os
import time
import zipfile
from collections.abc import Collection, Mapping
from pathlib import Path, PurePosixPath
from typing import IO

from ..util.errors import BuildError
from ..util.files import replacing
from .python_module import generated_among

_EARLIEST_ZIP_TIME = 315532800  # 1980
# Past this size a file is mostly weights, which deflate slowly and hardly shrink.
_QUICK_DEFLATE_ABOVE = 64 << 20


def source_date() -> int | None:
    text = os.environ.get("SOURCE_DATE_EPOCH", "")
    if text and not text.isdecimal():
        raise BuildError(f'SOURCE_DATE_EPOCH: "{text}" is not a number of seconds')
    return int(text) if text else None


class _Writer:
    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        date = source_date()
        self._time = time.gmtime(max(time.time() if date is None else date, _EARLIEST_ZIP_TIME))[:6]
        self.record: list[tuple[str, str, int | str]] = []

    def add(self, name: str, source: IO[bytes], size: int, is_executable: bool = False) -> None:
        info = zipfile.ZipInfo(name, self._time)
        info.create_system = 3  # Unix, whose modes these are
        info.external_attr = (0o100755 if is_executable else 0o100644) << 16
        info.compress_type = zipfile.ZIP_DEFLATED
        info.file_size = size  # from which zipfile knows whether it needs ZIP64
        info._compresslevel = 1 if size > _QUICK_DEFLATE_ABOVE else 6  # type: ignore[attr-defined]
        digest = hashlib.sha256()
        with self._archive.open(info, "w") as entry:
            while chunk := source.read(1 << 20):
                digest.update(chunk)
                entry.write(chunk)
        self.record.append(
            (name, "sha256=" + base64.urlsafe_b64encode(digest.digest()).decode().rstrip("="), size)
        )

    def add_text(self, name: str, text: str) -> None:
        self.add(name, io.BytesIO(text.encode()), len(text.encode()))


def _retag(wheel_file: str, tag: str) -> str:
    kept = [
        line for line in wheel_file.splitlines() if line and not line.startswith(("Tag:", "Root-Is-Purelib:"))
    ]
    return "\n".join([*kept, "Root-Is-Purelib: false", f"Tag: {tag}", "", ""])


def _with_pyinstaller_hook(entry_points: str, added: Collection[PurePosixPath]) -> str:
    """A wheel can have one such entry point, so the project's own stays. An editable one gets none."""
    if any(path.suffix == ".pth" for path in added):
        return entry_points
    finder = min((path for path in added if path.match("_*_support/pyinstaller.py")), default=None)
    if finder is None or "[pyinstaller40]" in entry_points:
        return entry_points
    module = ".".join(finder.with_suffix("").parts)
    return f"{entry_points.rstrip()}\n\n[pyinstaller40]\nhook-dirs = {module}:hook_dirs\n".lstrip()


def _check_clashes(own_files: list[str], added: Mapping[PurePosixPath, Path]) -> None:
    for path in added:
        for name in own_files:
            if name == str(path) or (path.suffix == ".py" and name == f"{path.with_suffix('')}/__init__.py"):
                raise BuildError(f"the project's own {name} clashes with the generated {path}: rename one")
            if name.removesuffix(".py") in map(str, path.parents):
                raise BuildError(f"the generated {path} needs a package, but {name} is a module")


def add_files(
    base_wheel: Path, added: Mapping[PurePosixPath, Path], platform_tag: str | None, folder: Path
) -> Path:
    """Write the whole wheel into `folder`. With no `platform_tag` it keeps the base wheel's tag."""
    name, *old_tag = base_wheel.stem.rsplit("-", 3)
    tag = f"py3-none-{platform_tag}" if platform_tag else "-".join(old_tag)
    output = folder / f"{name}-{tag}.whl"
    with (
        zipfile.ZipFile(base_wheel) as base,
        replacing(output) as partial,
        zipfile.ZipFile(partial, "w") as archive,
    ):
        own = {entry.filename for entry in base.infolist() if not entry.is_dir()}
        names = sorted(own - generated_among(own, base.open))
        dist_info = next(top for name in names if (top := name.partition("/")[0]).endswith(".dist-info"))
        _check_clashes(names, added)
        writer = _Writer(archive)
        for path, file in sorted(added.items()):
            with file.open("rb") as source:
                writer.add(str(path), source, file.stat().st_size, is_executable=".kernels" in path.suffixes)
        names.sort(key=lambda name: name.startswith(f"{dist_info}/"))  # the metadata goes last
        entry_points = f"{dist_info}/entry_points.txt"
        for name in names:
            if name == f"{dist_info}/WHEEL" and platform_tag:
                writer.add_text(name, _retag(base.read(name).decode(), tag))
            elif name not in (f"{dist_info}/RECORD", entry_points):
                info = base.getinfo(name)
                with base.open(info) as source:
                    writer.add(name, source, info.file_size, bool(info.external_attr >> 16 & 0o100))
        own_points = base.read(entry_points).decode() if entry_points in names else ""
        if text := _with_pyinstaller_hook(own_points, added):
            writer.add_text(entry_points, text)
        record = io.StringIO()
        csv.writer(record, lineterminator="\n").writerows([*writer.record, (f"{dist_info}/RECORD", "", "")])
        writer.add_text(f"{dist_info}/RECORD", record.getvalue())
    return output
