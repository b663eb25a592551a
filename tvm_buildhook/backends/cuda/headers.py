"""Finds the headers that NVRTC's options can bring into a kernel. Paths start at the current folder."""

from __future__ import annotations

import functools
import re
from pathlib import Path

from ...util.c_files import digests, headers_in, with_includes

_OPTION = re.compile(r"(?:(?P<folder>-I|--?include-path)|-include|--?pre-include)[= ]*(?P<path>.*)")


@functools.cache
def find(options: tuple[str, ...]) -> tuple[Path, ...]:
    folders, forced = list[Path](), list[str]()
    for option, following in zip(options, (*options[1:], ""), strict=False):
        if match := _OPTION.fullmatch(option.strip()):
            name = match["path"] or following
            if match["folder"]:
                folders.append(Path(name).absolute())
            else:
                forced.append(name)
    places = (folder / name for name in forced for folder in (Path.cwd(), *folders))
    return with_includes([*filter(Path.is_file, places), *headers_in(folders)], folders)


@functools.cache
def fingerprint(options: tuple[str, ...]) -> tuple[tuple[str, str], ...]:
    return tuple(digests(find(options), Path.cwd()))
