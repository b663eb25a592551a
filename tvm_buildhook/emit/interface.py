"""The names by which C programs reach a module."""

from __future__ import annotations

import hashlib
import re
from dataclasses import dataclass

from ..util.names import ascii_name


def _digest(text: str) -> str:
    return hashlib.sha256(ascii(text).encode()).hexdigest()[:8]


def c_name_of(name: str) -> str:
    return re.sub(r"\W|^(?=\d)", "_", name)


@dataclass(frozen=True)
class Interface:
    c_name: str = ""  # starts the names of the typed functions
    prefix: str | None = None  # a system-lib's, which may be any text
    identity: str = ""  # tells two system-libs of one prefix apart
    taken: frozenset[str] = frozenset()  # names that are left to the author's own C

    @property
    def is_system_lib(self) -> bool:
        return self.prefix is not None

    @property
    def symbol_prefix(self) -> str:
        """Give a C identifier for the prefix, and another for each other prefix."""
        if self.prefix is None or re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*_", self.prefix):
            return self.prefix or ""
        # The last _ also keeps it from being the name of a macro, such as `linux`.
        return f"tbh_{ascii_name(self.prefix)[:32]}_{_digest(self.prefix)}_"

    @property
    def anchor(self) -> str:
        """Name the symbol that has the linker keep a system-lib.

        Two of one prefix have different anchors, so both are linked and the linker refuses them.
        """
        return f"{self.symbol_prefix}tbh_system_lib_{_digest(self.identity)}"

    def loader_symbol(self, function: str) -> str:
        """Name a packed function as TVM does."""
        return f"__tvm_ffi_{self.symbol_prefix}{function}"
