"""The package's folders are the pipeline's stages, and imports go one way."""

import ast
import graphlib
import re
import sys

from support import REPOSITORY, run

PACKAGE = REPOSITORY / "tvm_buildhook"
# Each may import only those before it.
LAYERS = """util cache objfile blob libm tir tvm_patches schedule gradients link backends compilers config
plan emit sources planning models codegen emulator worker package inspection pipeline commands testing
frontends build __main__""".split()  # noqa: SIM905
FILES = {
    ".".join(path.relative_to(PACKAGE).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
}


def imports_of(module):
    """Give the modules of ours that one imports, also inside a function or only for its types."""
    folders = FILES[module].relative_to(PACKAGE).parts[:-1]
    for node in ast.walk(ast.parse(FILES[module].read_text())):
        if isinstance(node, ast.ImportFrom) and (node.level or node.module.startswith("tvm_buildhook.")):
            names = node.module.split(".") if node.module else []
            base = [*folders[: len(folders) + 1 - node.level], *names] if node.level else names[1:]
            for alias in node.names:
                name = ".".join([*base, alias.name])
                if name in FILES or base:  # the rest is __version__
                    yield name if name in FILES else ".".join(base)


def test_no_module_imports_a_later_stage():
    def rank(module):
        return LAYERS.index(module.partition(".")[0])

    pairs = [(module, other) for module in FILES.keys() - {"__init__"} for other in imports_of(module)]
    assert len(pairs) > len(FILES)
    assert [(module, other) for module, other in pairs if rank(other) > rank(module)] == []


def test_there_is_no_cycle():
    graph = {module: set(imports_of(module)) - {module} for module in FILES}
    assert set(graphlib.TopologicalSorter(graph).static_order()) == FILES.keys()


def test_the_front_ends_never_import_tvm():
    modules = [name for name in FILES if re.match("build|frontends|inspection|pipeline", name)]
    imports = ", ".join(f"tvm_buildhook.{name}" for name in modules)
    code = f"import sys, {imports}; print(sorted(sys.modules.keys() & {{'tvm', 'tvm_ffi'}}))"
    assert run(sys.executable, "-c", code).stdout == "[]\n"


def test_a_target_is_named_only_by_its_backend_and_its_driver():
    names = re.compile("cuda|opencl|vulkan|hexagon|rocm|metal\\b|webgpu", re.IGNORECASE)
    # Hexagon is also a processor that a whole library can be built for.
    shared = [
        path
        for name, path in FILES.items()
        if not name.startswith(
            ("backends", "compilers.tilelang", "emulator", "util.platforms", "tvm_patches.dlight")
        )
    ]
    for folder in ("core", "embedded", "os", "tvm"):
        shared += (REPOSITORY / "templates" / "runtime" / folder).iterdir()
    assert [(path.name, found[0]) for path in shared if (found := names.search(path.read_text()))] == []


def test_another_compiler_is_named_only_in_its_folder_and_in_the_table():
    named = {name for name, path in FILES.items() if "tilelang" in path.read_text().lower()}
    assert {name for name in named if not name.startswith("compilers.tilelang")} == {"compilers"}
