"""Writing build.ninja, and running it.

Every step runs every time. Callers cache by content, and a file's date is no ground to skip work.
"""

from __future__ import annotations

import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from ..util import resources
from ..util.errors import BuildError
from ..util.files import replacing
from .base import Toolchain
from .binary import check_library
from .plan import IMPORT_LIBRARY, CSource, LinkPlan, Step

_SCRATCH = "steps"
_PLAIN = re.compile(r"[\w./+-]+", re.ASCII)


def _prepare(folder: Path) -> Path:
    shutil.rmtree(folder / _SCRATCH, ignore_errors=True)
    (folder / _SCRATCH).mkdir(parents=True)
    return folder.absolute()


def compile_source(source: CSource, include_dirs: Sequence[Path], toolchain: Toolchain, folder: Path) -> None:
    """Make one source's object, ahead of a link."""
    folder, made = _prepare(folder), f"{_SCRATCH}/0{toolchain.platform.object_suffix}"
    _write([_compile(source, made, include_dirs, toolchain, _Paths(folder))], folder)
    _run(folder, 1, toolchain.environment(folder / _SCRATCH), f"compile {source.path.name}")
    _publish(folder / made, source.output)


def link(plan: LinkPlan, toolchain: Toolchain, folder: Path, jobs: int) -> None:
    """Make the plan's library and its sources' objects. Each appears whole, or not at all."""
    folder = _prepare(folder)
    paths = _Paths(folder)

    runtime = resources.folder("templates") / "runtime"
    support = [CSource(runtime / name, Path()) for name in toolchain.support_sources()]
    compiles = [
        _compile(
            source,
            f"{_SCRATCH}/{index}{toolchain.platform.object_suffix}",
            plan.include_dirs,
            toolchain,
            paths,
        )
        for index, source in enumerate((*plan.sources, *support))
    ]
    made = [step.output for step in compiles]
    # The objects keep one order, whether they were compiled now or kept from an earlier link.
    objects = [*made[: len(plan.sources)], *map(paths.file, plan.objects), *made[len(plan.sources) :]]
    # A DLL records its file's name.
    name = plan.output.name if _PLAIN.fullmatch(plan.output.name) else "library"
    library = f"{_SCRATCH}/lib/{name}"
    (folder / library).parent.mkdir()

    is_static = plan.kind == "static"
    steps = (
        [toolchain.archive_step(objects, library)]
        if is_static
        else toolchain.link_steps(plan, objects, library)
    )
    _write([*compiles, *steps], folder)
    _run(folder, jobs, toolchain.environment(folder / _SCRATCH), f"link {plan.output.name}")
    if not is_static:
        check_library(folder / library, plan, toolchain.platform)
    if (imports := folder / f"{library}{IMPORT_LIBRARY}").exists():
        _publish(imports, plan.output.with_suffix(IMPORT_LIBRARY))
    for source, path in zip(plan.sources, made, strict=False):
        _publish(folder / path, source.output)
    _publish(folder / library, plan.output)
    shutil.rmtree(folder / _SCRATCH)


class _Paths:
    """Spells paths so that Ninja, the shell and each tool's response file all read them alike.

    No quoting does that for every character, and Ninja has none for a newline. So a path with an unusual
    character is reached through a symbolic link. Windows allows none of the hard ones in a name.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._links: dict[Path, str] = {}

    def folder(self, path: Path) -> str:
        path = path.absolute()
        if sys.platform == "win32" or _PLAIN.fullmatch(str(path)):
            return path.as_posix()
        return self._link(path, "")

    def file(self, path: Path) -> str:
        if sys.platform == "win32" or _PLAIN.fullmatch(path.name):
            return f"{self.folder(path.parent)}/{path.name}"
        return self._link(path.absolute(), path.suffix)

    def _link(self, path: Path, suffix: str) -> str:
        if path not in self._links:
            self._links[path] = f"{_SCRATCH}/path{len(self._links)}{suffix}"
            (self._folder / self._links[path]).symlink_to(path)
        return self._links[path]


def _compile(
    source: CSource, output: str, include_dirs: Sequence[Path], toolchain: Toolchain, paths: _Paths
) -> Step:
    folders = dict.fromkeys(map(paths.folder, (source.path.parent, *source.include_dirs, *include_dirs)))
    path = paths.file(source.path)
    command = (
        *toolchain.compiler(),
        *source.flags,
        *(f"-I{folder}" for folder in folders),
        *(f"-ffile-prefix-map={folder}=." for folder in folders),
        *(f"-D{name}={value}" for name, value in source.defines),
        *("-c", path, "-o", output),
    )
    return Step(command, (path,), output)


def _write(steps: Sequence[Step], folder: Path) -> None:
    join = subprocess.list2cmdline if sys.platform == "win32" else shlex.join
    lines = ["rule run", "  command = $line", "  description = $out"]
    for step in steps:
        for name, text in step.files.items():
            (folder / name).write_bytes(text.encode())
        for word in step.command:
            if "\n" in word or "\r" in word:
                raise BuildError(f"Ninja cannot pass a line break to a command, as in {word!r}")
        output, *inputs = (re.sub(r"[$ :]", r"$\g<0>", path) for path in (step.output, *step.inputs))
        lines.append(f"build {output}: run {' '.join(inputs)}")
        lines.append(f"  line = {join(step.command).replace('$', '$$')}")
    (folder / "build.ninja").write_bytes("\n".join([*lines, ""]).encode(errors="surrogateescape"))


def _run(folder: Path, jobs: int, environment: Mapping[str, str], work: str) -> None:
    from ninja import BIN_DIR

    # In pip's isolated environment the package does not find its own program, which is on PATH.
    program = shutil.which("ninja", path=BIN_DIR) or shutil.which("ninja")
    if not program:
        raise BuildError("the ninja program is missing: run `pip install --force-reinstall ninja`")
    result = subprocess.run(
        [program, "--quiet", f"-j{jobs}"],
        cwd=folder,
        env={**os.environ, **environment},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
    )
    if result.returncode:
        raise BuildError(f"cannot {work}:\n{result.stdout.rstrip()}")


def _publish(made: Path, output: Path) -> None:
    with replacing(output) as partial:
        shutil.move(made, partial)  # a copy, between file systems
