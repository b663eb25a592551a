"""Projects to build on several machines, each of which is a new folder with a new local cache."""

import re
import uuid

from support import Project, write_files

ENV = {"SOURCE_DATE_EPOCH": 1700000000}
SOURCE = """
import numpy as np
from tvm import te

def scale(factor):
    n = te.var("n", "int64")
    a = te.placeholder((n,), "float32", "a")
    return te.create_prim_func([a, te.compute((n,), lambda i: a[i] * factor, "out")])

def kernels(target):
    return {{"table": np.arange(5), **{{f"times{{i}}": scale(i + 2) for i in range({count})}}}}
"""


# A relocatable ELF file, as a cache entry holds it after its checksum.
_RUNTIME_OBJECT = re.compile(rb'.{32}\{"bytes":\d+\}\n\x7fELF.{12}\x01', re.DOTALL)
_runtimes = {}  # by their path in a cache


class Machine:
    """Its cache starts with the C runtimes of earlier ones, which take seconds and are never shared."""

    def __init__(self, folder, count=3, files=None, **keys):
        self.folder = folder / uuid.uuid4().hex
        files = {"kernels/k.py": SOURCE.format(count=count), **(files or {})}
        self.project = Project.make(self.folder / "project", files, **keys)
        self.cache = self.folder / "cache"
        write_files(self.cache, _runtimes)

    def settings(self, settings):
        return {
            "cache-dir": str(self.cache),
            **{key.replace("_", "-"): value for key, value in settings.items()},
        }

    def build(self, env=None, **settings):
        """Give the wheel's bytes. `said` then has all that the build printed."""
        wheel = self.project.wheel(self.settings(settings), env={**ENV, **(env or {})})
        self.said = self.project.last.stdout + self.project.last.stderr
        for path in self.cache.glob("entries/*/*"):
            if _RUNTIME_OBJECT.match(entry := path.read_bytes()):
                _runtimes[path.relative_to(self.cache)] = entry
        return wheel.read_bytes()

    def error(self, **settings):
        return self.project.error(self.settings(settings))

    @property
    def counts(self):
        return re.search(r"\d+ compiled, [^;]*", self.said)[0]

    @property
    def warnings(self):
        return re.findall(r"tvm-buildhook: warning: (.*)", self.said)
