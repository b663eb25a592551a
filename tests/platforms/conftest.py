import functools
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from support import Project


@pytest.fixture(scope="module")
def zig_cache(tmp_path_factory):
    """Spare each small link the second that a cold cache costs."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ZIG_GLOBAL_CACHE_DIR", str(tmp_path_factory.mktemp("zig")))
        yield


@pytest.fixture(scope="session")
def exports_of():
    """Name a library's exports, as LLVM's tools read them."""

    def read(library):
        command, pattern = {
            ".so": (["llvm-nm", "--dynamic", "--defined-only"], r"^\w+ \w (.+)"),
            ".dll": (["llvm-readobj", "--coff-exports"], r"^  Name: (.+)"),
            ".dylib": (["llvm-objdump", "--macho", "--exports-trie"], r"^0x\w+ +_(\S+)"),
        }[library.suffix]
        listing = subprocess.check_output([*command, library], encoding="utf-8")
        # zig's Mach-O linker adds two names for the library's own header.
        return set(re.findall(pattern, listing, re.MULTILINE)) - {"_mh_dylib_header", "__dso_handle"}

    return read


@pytest.fixture(scope="session")
def wheel_for(tmp_path_factory):
    """Build project/ for a platform tag, or for this machine, once."""
    root = tmp_path_factory.mktemp("portable") / "project"
    shutil.copytree(Path(__file__).with_name("project"), root)
    return functools.cache(lambda tag: Project(root).wheel({"platform": tag} if tag else None))
