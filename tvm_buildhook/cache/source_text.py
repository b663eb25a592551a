"""What a source's text shows that watching it run cannot: the things that it may ask of native code."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass

# All that these can learn of the world is either watched, or behind one of the names below.
WATCHABLE_IMPORTS = frozenset(
    """__future__ abc argparse array ast base64 bisect cmath codecs collections configparser contextlib copy
    csv dataclasses decimal enum fnmatch fractions functools glob gzip hashlib heapq io itertools json logging
    math ml_dtypes numbers numpy operator os pathlib pprint re string struct sys textwrap tomli tomllib tvm
    types typing typing_extensions warnings zipfile""".split()  # noqa: SIM905
)
_UNWATCHABLE_NAMES = frozenset(
    """random datetime64 platform executable stdin environb getenvb st_mode __import__ eval exec modules
    meta_schedule load_module load_static_library load_param_dict_from_file from_device exist compute_version
    llvm_get_system_cpu llvm_get_system_triple num_threads get_global_func""".split()  # noqa: SIM905
)
_WATCHABLE_IN_OS = frozenset(
    """PathLike curdir devnull environ extsep fsdecode fsencode fspath getcwd getenv linesep listdir lstat
    name pardir path pathsep readlink sep stat walk""".split()  # noqa: SIM905
)
_LOCATION_NAMES = frozenset(["__file__", "__path__", "__spec__"])
# With these a source changes how kernels compile, which the kernels themselves do not show.
_HOOK_NAMES = frozenset(
    ["register_global_func", "register_func", "register_intrin_lowering", "register_op_attr", "set_attr",
     "register_tir_pipeline", "register_tag"]
)  # fmt: skip


@dataclass(frozen=True)
class Findings:
    imports: list[str]  # the top-level packages
    unwatchable: list[str]
    has_hooks: bool
    knows_location: bool  # of the project


def _assigns_into_tvm(tree: ast.AST) -> bool:
    """Say whether it has a line like `tvm.a.b = ...`, under whichever name it imported that."""
    imported, assigned = set(), set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                if (getattr(node, "module", None) or alias.name).partition(".")[0] in ("tvm", "tvm_ffi"):
                    imported.add(alias.asname or alias.name.partition(".")[0])
        elif isinstance(node, ast.Attribute) and not isinstance(node.ctx, ast.Load):
            assigned.add(ast.unparse(node).partition(".")[0])
    return not imported.isdisjoint(assigned)


def _uses_of_os(tree: ast.AST) -> Iterator[str]:
    """Give each name that it takes from `os`, and "*" where it may take any."""
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.module == "os":
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.alias) and node.name == "os" and node.asname:
            yield "*"
        for child in ast.iter_child_nodes(node):
            if getattr(child, "attr" if isinstance(child, ast.Attribute) else "id", None) == "os":
                yield node.attr if isinstance(node, ast.Attribute) else "*"


def scan(tree: ast.AST, root: str, more_hooks: frozenset[str] = frozenset()) -> Findings:
    imports: list[str] = []
    names: set[str] = set()
    strings: set[str] = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            aliases = [alias.name for alias in node.names]
            modules = aliases if isinstance(node, ast.Import) else [node.module or ""]
            if not getattr(node, "level", 0):
                imports += [module.partition(".")[0] for module in modules]
            names.update(".".join([*modules, *aliases]).split("."))
        elif isinstance(node, ast.Attribute):
            names.add(node.attr)
        elif isinstance(node, ast.Name):
            names.add(node.id)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            strings.add(node.value)
    return Findings(
        imports,
        sorted(
            [*(names & _UNWATCHABLE_NAMES), *(f"os.{x}" for x in set(_uses_of_os(tree)) - _WATCHABLE_IN_OS)]
        ),
        has_hooks=bool((names | strings) & (_HOOK_NAMES | more_hooks)) or _assigns_into_tvm(tree),
        knows_location=bool(names & _LOCATION_NAMES) or any(root in string for string in strings),
    )
