"""Whatever a source learns from the file system is recorded, or has it run at every build.

The tracker runs here without TVM, so that each case can be tried on several Pythons.
"""

import inspect
import json
import os
import pickle
import sys
from pathlib import Path
from unittest import mock

import pytest
from front_ends.pythons import python_of
from support import REPOSITORY, make_venv, run, write_files

from tvm_buildhook.cache.tracking import Tracker

FILES = {"data/file": "1", "data/other": "1", "a/value.py": "V = 1", "b/value.py": "V = 2", "a/sub/x": ""}
LINKS = {"data/link": "file", "data/broken": "nowhere", "down": "a/sub"}
HEAD = "import glob, os, pathlib, sys\nfrom pathlib import Path\n"


def grow():
    Path("data/file").write_text("22")


def point(link, target):
    return lambda: (Path(link).unlink(), Path(link).symlink_to(target))


def create(name, text=""):
    return lambda: write_files(Path(), {name: text})


# A source's code, and a change that it would see.
RECORDED = {
    "value = os.path.getsize('data/file')": grow,
    "value = os.stat(path='data/file').st_size": grow,
    "value = os.lstat('data/file').st_size": grow,
    "value = Path('data/file').stat(follow_symlinks=False).st_size": grow,
    "value = os.readlink('data/link')": point("data/link", "other"),
    "value = Path('data/link').readlink()": point("data/link", "other"),
    "value = Path('data/link').resolve().name": point("data/link", "other"),
    "value = os.path.realpath('down/x')": point("down", "b"),
    "value = open('down/../value.py').read()": lambda: (create("b/sub/x")(), point("down", "b/sub")()),
    "value = os.path.islink('data/other')": point("data/other", "file"),
    "value = os.path.lexists('data/broken')": lambda: Path("data/broken").unlink(),
    "value = sum(e.is_symlink() for e in Path('data').iterdir())": point("data/other", "file"),
    "value = sum(e.is_file() for e in Path('data').iterdir())": create("data/nowhere"),
    "value = glob.glob('data/flag')": create("data/flag"),
    "value = list(Path('data').glob('flag'))": create("data/flag"),
    "value = list(Path().glob('*/sub/y'))": create("a/sub/y"),
    "value = sum(len(files) for *_, files in os.walk('a'))": create("a/sub/y"),
    "from a.value import V as value": create("kernels/a/value.py", "V = 3"),
    "import logging; logging.warning(''); times = access = value = open('data/file').read()": grow,
}
NUMPY = {
    "import numpy; value = numpy.fromfile('data/file', 'uint8')": grow,
    "import numpy; value = numpy.loadtxt('data/file')": grow,
    "import numpy; value = numpy.memmap('data/file', mode='r').size": grow,
}
# A source's code, and the reason that the summary gives.
UNTRACKED = {
    "os.path.getmtime('data/file')": "k.py reads st_mtime",
    "getattr(next(Path('a').iterdir()).stat(), 'st_' + 'atime_ns')": "reads st_atime_ns",
    "os.stat('data/file')[8]": "whole status",
    "Path('data/file').stat().st_mode & 1": "uses st_mode",
    "Path('data/file').stat().st_nlink": "reads st_nlink",
    "os.path.samefile('data/file', 'data/link')": "reads st_ino",
    "os.stat('data/file') == os.stat('data/link')": "whole status",
    "os.access('data/file', os.X_OK)": "uses os.X_OK",
    "vars(glob)['os'].cpu_count()": "calls os.cpu_count",
    "os.statvfs('.')": "uses os.statvfs",
    "glob.os.getpid()": "uses os.getpid",
    "from os import uname": "uses os.uname",
    "import os as system": "uses os.*",
    "getattr(os, 'times')()": "uses os.*",
    "[e.stat().st_size for e in os.scandir('a')]": "uses os.scandir",
    "os.stat('file', dir_fd=os.open('data', 0))": "uses os.open",
    "Path('new').mkdir()": "calls os.mkdir",
    "open('/dev/urandom', 'rb').read(1)": "not a regular file",
    "open('../site-packages/space/table').read()": "space/table, which is installed",
    "os.listdir('../site-packages')": "which is installed",
    "sys.path.append('./b'); import dated": "dated.py reads st_mtime",
    "import importlib.metadata": "imports importlib",
    "import space.local, space.installed": "installed module space.installed",
    "import space.installed, space.local": "installed module space.installed",
    "from space import relative": "installed module space.installed",
}
LOCATED = [
    "os.getcwd()",
    "Path.cwd().name",
    "Path(__file__).parts",
    "os.path.abspath('.')",
    "Path().resolve()",
]


def track(folders, source):
    """Run each project's source in a process of its own, as the worker does."""
    import os
    import pickle
    import sys
    from pathlib import Path

    import numpy  # noqa: F401 (the worker has it too)

    from tvm_buildhook.cache.tracking import Tracker
    from tvm_buildhook.sources.running import Sources

    for root in map(Path, folders):
        if os.fork():
            assert os.wait()[1] == 0
            continue
        os.chdir(root)
        sys.path.append(str(root.parent / "site-packages"))
        tracker = Tracker(root)
        with tracker.watching():
            value = getattr(Sources(tracker).load(root / source), "value", None)
        root.with_suffix(".seen").write_bytes(pickle.dumps((repr(value), tracker.inputs())))
        os._exit(0)


def run_sources(python, roots, source="kernels/k.py", paths=()):
    """Give each source's `value`, and its inputs."""
    program = f"{inspect.getsource(track)}\ntrack({json.dumps(list(map(str, roots)))}, {source!r})"
    env = {"PYTHONPATH": os.pathsep.join([str(REPOSITORY), *paths])}
    run(python, "-B", "-c", program, env=env, cwd=roots[0].parent)
    return [pickle.loads(root.with_suffix(".seen").read_bytes()) for root in roots]


def make_projects(folder, sources):
    write_files(folder / "site-packages", {"space/installed.py": "", "space/table": ""})
    roots = [folder / f"project{index}" for index in range(len(sources))]
    for root, source in zip(roots, sources, strict=True):
        halves = {"space/local.py": "", "space/relative.py": "from . import installed"}
        write_files(root, {"b/dated.py": "import os\nos.path.getmtime('.')"})
        write_files(root, {**FILES, **halves, "kernels/k.py": HEAD + source})
        for link, target in LINKS.items():
            (root / link).symlink_to(target)
    return roots


@pytest.fixture(scope="module", params=["3.10", "ours", "3.13"])
def python(request, tmp_path_factory):
    if request.param == "ours":
        return sys.executable
    return make_venv(tmp_path_factory.mktemp("python"), "numpy", python=python_of(request.param))


def test_what_is_recorded(python, tmp_path, monkeypatch):
    cases = {**RECORDED, **NUMPY}
    roots = make_projects(tmp_path, cases)
    before = run_sources(python, roots)
    for (source, change), root, (_, inputs) in zip(cases.items(), roots, before, strict=True):
        assert inputs.unchanged(root), (source, inputs.untracked)
        monkeypatch.chdir(root)
        change()
        assert not inputs.unchanged(root), source
    for source, (old, _), (new, _) in zip(cases, before, run_sources(python, roots), strict=True):
        assert old != new, source


def test_what_is_untracked(python, tmp_path):
    results = run_sources(python, make_projects(tmp_path, UNTRACKED))
    for (source, reason), (_, inputs) in zip(UNTRACKED.items(), results, strict=True):
        assert reason in (inputs.untracked or ""), source


def test_a_source_that_knows_its_place_is_tied_to_it(python, tmp_path):
    roots = make_projects(tmp_path, [*LOCATED, "open('data/file').read(), Path('data').is_dir()"])
    results = [inputs for _, inputs in run_sources(python, roots)]
    assert all(inputs.unchanged(root) for root, inputs in zip(roots, results, strict=True))
    moved = [inputs.unchanged(r.rename(f"{r}-moved")) for r, inputs in zip(roots, results, strict=True)]
    assert moved == [False] * len(LOCATED) + [True]


def test_few_functions_are_replaced(tmp_path):
    owners = os, os.path, type(os.environ), os.stat_result, os.DirEntry
    before = [dict(vars(owner)) for owner in owners]

    def replaced():
        pairs = zip(owners, before, strict=True)
        return {
            name for owner, old in pairs for name, value in vars(owner).items() if old.get(name) is not value
        }

    with mock.patch("sys.addaudithook"), Tracker(tmp_path).watching():
        assert "stat" in replaced() and len(replaced()) < 16
    assert not replaced()


def test_a_source_does_not_stand_for_the_module_that_it_is_named_after(tmp_path):
    write_files(tmp_path, {"project/time.py": "import time"})
    ((_, inputs),) = run_sources(sys.executable, [tmp_path / "project"], "time.py")
    assert inputs.untracked == "time.py imports time"


def test_a_module_that_the_path_leads_to(tmp_path, monkeypatch):
    """As when a helper's editable install is pointed at another checkout."""
    (root,) = make_projects(tmp_path, ["from value import V as value"])
    ((value, inputs),) = run_sources(sys.executable, [root], paths=[str(root / "a")])
    monkeypatch.syspath_prepend(root / "a")
    assert value == "1" and inputs.unchanged(root)
    monkeypatch.syspath_prepend(root / "b")
    assert not inputs.unchanged(root)


def test_a_linked_source_that_is_pointed_elsewhere(tmp_path, monkeypatch):
    source = "from value import V as value"
    write_files(root := tmp_path / "project", {**FILES, "a/k.py": source, "b/k.py": source})
    monkeypatch.chdir(root)
    Path("k.py").symlink_to("a/k.py")
    ((value, inputs),) = run_sources(sys.executable, [root], "k.py")
    assert value == "1" and inputs.unchanged(root)
    point("k.py", "b/k.py")()
    assert not inputs.unchanged(root)
