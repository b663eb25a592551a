"""The command line. Each command imports its work when it runs."""

from __future__ import annotations

import argparse
import json
import math
import re
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .. import __version__
from ..util import resources
from ..util.errors import BuildError, reported
from ..util.files import relative_name
from ..util.platforms import Platform, host_platform
from ..util.progress import Progress, count, format_size

if TYPE_CHECKING:
    from ..commands.project import Project
    from ..config.settings import Settings


def _settings(pairs: Sequence[str]) -> dict[str, str | list[str]]:
    given: dict[str, str | list[str]] = {}
    for pair in pairs:
        key, equals, value = pair.partition("=")
        if not equals:
            raise BuildError(f"-C {pair}: write it as key=value")
        given[key] = [*given.get(key, []), value]
    return given


def _project(options: argparse.Namespace, platform: Platform | None = None) -> tuple[Path, Settings]:
    """Read `[DIR] [NAME...]`. In a project, a first identifier is a name, unless it is a project too."""
    from ..config.modules import is_project
    from ..config.settings import read_settings

    root, names = Path(), options.words
    if names and (not names[0].isidentifier() or is_project(Path(names[0])) or not is_project(root)):
        root, names = Path(names[0]), names[1:]
    given = _settings([*options.settings, *(f"only={name}" for name in names)])
    return root.resolve(), read_settings(given, platform)


def _sizes(texts: Sequence[str]) -> dict[str, Any]:
    sizes: dict[str, Any] = {}
    for pair in (pair for text in texts for pair in text.split(",")):
        if not (match := re.fullmatch(r" *(\w+) *= *(\d+) *", pair)):
            raise BuildError(f'--size {pair}: write it as a name and a whole number, like "n=1024"')
        sizes[match[1]] = int(match[2])
    return sizes


def _whole_number(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f'"{text}" is not a whole number')
    return int(text)


def _open(options: argparse.Namespace) -> AbstractContextManager[Project]:
    from ..commands.project import open_project

    return open_project(*_project(options, host_platform()), options.devices)


def _check(options: argparse.Namespace) -> int:
    from ..commands.check import Options, Verdict, check_project
    from ..commands.own import load_checks
    from ..commands.saving import Saver
    from ..config.modules import why_no_kernels

    sizes, verdicts = _sizes(options.sizes), []
    with _open(options) as project:
        saver = Saver(options.save, project.new_folder()) if options.save else None
        command = ["tvm-buildhook", "check", relative_name(project.root, Path.cwd())]
        command += [f"-C{pair}" for pair in options.settings]
        chosen = Options(load_checks(project.root), sizes, options.seed, command)
        for verdict in check_project(project, chosen, saver):
            project.progress.clear()
            print(verdict, flush=True)
            verdicts.append(verdict)
        if why := why_no_kernels(project.root):
            verdicts.append(Verdict("", "", "FAILED", why, "pyproject.toml"))
            print(verdicts[-1])
        for note in project.notes:
            print(f"not checked: {note}")
        if saver:
            saver.finish()
            print(f"saved {count(saver.count, 'case')}: with the wheel, run `python {options.save}`")
    tally = Counter([*(verdict.status for verdict in verdicts), *["not checked"] * len(project.notes)])
    print(f"{tally['ok']} passed, {tally['FAILED']} failed, {tally['not checked']} not checked")
    return int(tally["FAILED"] > 0)


def _tune(options: argparse.Namespace) -> None:
    from ..commands.tune import EXTRAS, Tuner

    if not 0 < options.minutes < math.inf:
        raise BuildError(f"--minutes {options.minutes:g}: it must be a number above 0")
    for extra in EXTRAS:
        extra.check()
    sizes, end = _sizes(options.sizes), time.monotonic() + 60 * options.minutes
    with _open(options) as project:
        for line in Tuner(project, sizes, end).run():
            project.progress.clear()
            print(line, flush=True)
        for note in project.notes:
            print(f"not tuned: {note}")


def _bench(options: argparse.Namespace) -> int:
    from ..commands import bench, tables

    sizes, records = _sizes(options.sizes), list[Any]()
    with _open(options) as project:
        for record in bench.bench(project, sizes):
            if not options.json:
                is_first = not records or records[-1]["is_emulated"] != record["is_emulated"]
                print(*[tables.heading_of(record)] * is_first, *tables.lines_of(record), sep="\n", flush=True)
            records.append(record)
        for note in project.notes:
            project.progress.say(f"not timed: {note}")
    if options.json:
        print(json.dumps(records, indent=2))
    return int(all("error" in record for record in records))


def _build(options: argparse.Namespace) -> None:
    from ..config.modules import load_project, why_no_kernels
    from ..pipeline import build_modules
    from .project import move_generated

    root, settings = _project(options)
    modules = load_project(root)
    if why := why_no_kernels(root):  # what this command makes is whole all the same
        Progress().say(f"warning: {why}")
    output = (options.output or root / "build" / "modules").absolute()
    nearest = next(folder for folder in (output, *output.parents) if folder.is_dir())
    # Nothing reaches the output until every module is whole.
    with tempfile.TemporaryDirectory(dir=nearest, prefix=".tvm-buildhook-") as scratch:
        built = build_modules(root, modules, settings, Path(scratch), options.library or "module")
        files = {output / path: file for module in built for path, file in module.files.items()}
        move_generated(files)
        # Of a support package, its folder says enough.
        print(*dict.fromkeys(path.parent if path.match("_*_support/*") else path for path in files), sep="\n")


def _embed(options: argparse.Namespace) -> None:
    from ..blob.embed import embed
    from ..util.changes import watch, with_steady_files

    def write() -> None:
        watch(options.file)
        embed(options.file, options.output, options.triple, options.prefix, options.system_lib, options.abi)

    with_steady_files(write)


def _inspect(options: argparse.Namespace) -> None:
    from ..inspection import inspect

    print(inspect(options.path, as_json=options.json, extract=options.extract))


def _emulate(options: argparse.Namespace) -> int:
    from ..config.settings import read_settings
    from ..emulator import emulate

    if not (command := options.command[options.command[:1] == ["--"] :]):
        raise BuildError("emulate needs a command, as in `tvm-buildhook emulate python script.py`")
    return emulate(command, options.archs, read_settings(_settings(options.settings)).cache)


def _cache(options: argparse.Namespace) -> None:
    from ..config.settings import read_settings

    cache = read_settings(_settings(options.settings)).cache
    if options.action == "clear":
        from ..compilers.environments import remove_environments

        cache.clear()
        remove_environments(cache.folder)
    print(f"{cache.folder}: {format_size(cache.size())} of at most {format_size(cache.limit)}")


def _init(options: argparse.Namespace) -> None:
    from .scaffold import write_project

    print(write_project(options.folder, options.name, "cmake" if options.cmake else "backend", options.model))


def _schema(options: argparse.Namespace) -> None:
    from ..config.schema import get_schema

    print(json.dumps(get_schema(), indent=2))


def _cmake_dir(options: argparse.Namespace) -> None:
    print(resources.folder("cmake"))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="tvm-buildhook", description="Build TVM kernels into wheels and libraries."
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def command(name: str, run: object, text: str) -> argparse.ArgumentParser:
        subparser = commands.add_parser(name, help=text, description=text)
        subparser.set_defaults(run=run)
        return subparser

    def add_settings(subparser: argparse.ArgumentParser) -> None:
        text = "a setting, such as targets, checked, verbose, jobs, platform or cache-dir"
        subparser.add_argument(
            "-C", dest="settings", metavar="KEY=VALUE", action="append", default=[], help=text
        )

    def project_command(name: str, run: object, text: str) -> argparse.ArgumentParser:
        subparser = command(name, run, text)
        subparser.usage = "%(prog)s [DIR] [options] [NAME...]"
        words = "the project, by default this folder; and its kernels or models, by default all"
        subparser.add_argument("words", metavar="DIR, NAME", nargs="*", help=words)
        add_settings(subparser)
        return subparser

    def trial_command(name: str, run: object, text: str) -> argparse.ArgumentParser:
        subparser = project_command(name, run, text)
        for option, metavar, words in (
            ("device", "D", "a target, a target with a device's number (as in T:1), or a CPU level"),
            ("size", "NAME=N", "the value of a size, or of an integer argument"),
        ):
            subparser.add_argument(
                f"--{option}", dest=f"{option}s", metavar=metavar, action="append", default=[], help=words
            )
        return subparser

    init = command("init", _init, "Write a new project that builds.")
    init.add_argument("folder", metavar="DIR", type=Path)
    init.add_argument("--name", help="the project's name; default: the folder's")
    init.add_argument(
        "--model", metavar="FILE", type=Path, help="an .onnx or .pt2 to ship, in place of a kernel"
    )
    init.add_argument("--cmake", action="store_true", help="build with CMake and scikit-build-core")

    build = project_command("build", _build, "Build a project's modules without making a wheel.")
    build.add_argument("-o", "--output", metavar="OUT", type=Path, help="default: DIR/build/modules")
    text = "write a C header and this kind of library, in OUT/include and OUT/lib, in place of Python's files"
    build.add_argument("--library", choices=("shared", "static"), help=text)

    check = trial_command(
        "check", _check, "Compare each kernel and model, on each device found, with a reference."
    )
    check.add_argument("--seed", type=_whole_number, default=0, help="of the random inputs")
    check.add_argument(
        "--save", metavar="FOLDER", type=Path, help="also write the cases, to check a wheel with"
    )

    bench = trial_command(
        "bench", _bench, "Time each kernel and model on each device, or count on an emulated GPU."
    )
    bench.add_argument("--json", action="store_true", help="print JSON")

    tune = trial_command("tune", _tune, "Search for schedules, and keep those that are right and quicker.")
    tune.add_argument("--minutes", metavar="M", type=float, default=10, help="for the whole run; default: 10")

    emulate = command("emulate", _emulate, "Run a command with an emulated NVIDIA GPU.")
    text = "the GPU, like sm_90; repeat it for several; default: one that is newer than any"
    emulate.add_argument("--arch", dest="archs", metavar="ARCH", action="append", default=[], help=text)
    add_settings(emulate)
    emulate.add_argument("command", metavar="COMMAND...", nargs=argparse.REMAINDER)

    embed = command("embed", _embed, "Write an object file that holds a file's bytes as __tvm_dev_mblob.")
    embed.add_argument("file", metavar="FILE", type=Path)
    embed.add_argument("-o", "--output", metavar="OBJ", type=Path, required=True)
    embed.add_argument("--triple", help="an LLVM triple; default: this machine's")
    embed.add_argument("--prefix", default="", help="goes before the symbol's name")
    embed.add_argument("--system-lib", action="store_true", help="add a constructor that registers the bytes")
    embed.add_argument("--abi", choices=("ffi", "legacy"), default="ffi", help="how they are registered")

    inspect = command("inspect", _inspect, "Show what a wheel or library holds, running none of its code.")
    inspect.add_argument("path", metavar="WHEEL_OR_LIBRARY", type=Path)
    inspect.add_argument("--json", action="store_true", help="print JSON")
    inspect.add_argument("--extract", metavar="DIR", type=Path, help="write each device payload into DIR")

    cache = command("cache", _cache, "Show the cache's place and size, or clear it.")
    cache.add_argument("action", choices=("info", "clear"), nargs="?", default="info")
    add_settings(cache)

    command("schema", _schema, "Print the JSON schema of [tool.tvm-buildhook].")
    command("cmake-dir", _cmake_dir, "Print the value for -DTVMBuildHook_DIR.")
    return parser


@reported
def main(arguments: Sequence[str] | None = None) -> int:
    parser = _parser()
    options, rest = parser.parse_known_args(arguments)
    if rest and ("words" not in options or any(word.startswith("-") for word in rest)):
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    options.words = [*getattr(options, "words", ()), *rest]  # argparse takes none that follow an option
    try:
        return options.run(options) or 0
    except KeyboardInterrupt:
        return 130
