"""Every change that we make to TVM itself, in the process that runs the sources.

A patch replaces an attribute that must exist, so it fails at once if TVM has moved its target.
`tests/tvm_patches` shows for each file that stock TVM still has the fault.
"""

from __future__ import annotations

import functools
import sys

from . import (
    callbacks,
    constructors,
    defaults,
    promotion,
    scoping,
    script_calls,
    script_locals,
    script_statements,
    te_graphs,
)


@functools.cache
def install() -> None:
    """Patch TVM where it would lose a kernel's meaning before there is a PrimFunc, or slow our passes.

    `comparisons` applies only while sources run, and `dlight` only to builds with tensor cores.
    """
    script = script_calls, script_statements, script_locals, defaults, scoping
    for patch in (callbacks, constructors, te_graphs, promotion, *script):
        patch.install()
    # Our passes take Python frames for each level of an expression, and a source may unroll a long sum.
    sys.setrecursionlimit(max(sys.getrecursionlimit(), 5000))
