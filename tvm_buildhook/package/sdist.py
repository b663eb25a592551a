"""Adds the files that the kernels come from to the sdist that another backend made."""

from __future__ import annotations

import gzip
import tarfile
from collections.abc import Mapping
from pathlib import Path
from typing import IO, cast

from ..util.files import replacing
from .python_module import generated_among


def add_sources(base_sdist: Path, added: Mapping[str, Path], folder: Path) -> Path:
    """Write the whole sdist into `folder`. New files get the base's date, so it stays reproducible."""
    output = folder / base_sdist.name
    with (
        tarfile.open(base_sdist) as base,
        replacing(output) as partial,
        partial.open("wb") as stream,
        gzip.GzipFile("", "wb", 6, stream, mtime=0) as compressed,
        tarfile.open(fileobj=compressed, mode="w", format=tarfile.PAX_FORMAT) as archive,
    ):
        top = base.getnames()[0].partition("/")[0]
        held = {member.name for member in base if member.isfile()}
        missing = {name: file for path, file in added.items() if (name := f"{top}/{path}") not in held}
        dropped = generated_among(held, lambda name: cast("IO[bytes]", base.extractfile(name)))
        for member in base:
            # A link on the way to one of our files may lead out of the project.
            is_in_the_way = member.issym() and any(
                f"{name}/".startswith(f"{member.name}/") for name in missing
            )
            if member.name not in dropped and not is_in_the_way:
                archive.addfile(member, base.extractfile(member) if member.isfile() else None)
        date = base.getmember(f"{top}/PKG-INFO").mtime
        for name, file in sorted(missing.items()):
            member = tarfile.TarInfo(name)
            member.size, member.mtime = file.stat().st_size, date
            with file.open("rb") as source:
                archive.addfile(member, source)
    return output
