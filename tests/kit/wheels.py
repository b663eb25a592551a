"""The wheels that tests on a device load. A test run builds each once, and a kit has them prebuilt.

A recipe gets an empty folder for its project, and leaves its wheel and any data in `dist` there.
"""

import functools
import os
import re
import shutil
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from support import ADD, PYPROJECT, REPOSITORY, Project, Site, has_long_tests, module_table, run, write_files

TESTS, BENCHMARKS, PACKED = REPOSITORY / "tests", REPOSITORY / "benchmarks", REPOSITORY / "wheels"
GPUS = ["cuda", "opencl", "vulkan"]


@dataclass(frozen=True)
class Options:
    is_small: bool = True  # for CI: one arch, and only a few of the models and of the benchmarks' kernels
    is_brief: bool = False  # for a run without the long tests: TVM's libraries on one kind of GPU
    torch_python: Path | None = None  # exports models

    def keys(self, *targets):
        """An H100 gets machine code, as a user's would. A GPU after it compiles the PTX."""
        return {"targets": list(targets), "cuda": {"archs": ["sm_80", *["sm_90"] * (not self.is_small)]}}


def _as_it_is(source, root, _):
    return Project(shutil.copytree(source, root)).wheel()


def _with_more_archs(source, root, options):
    pyproject = shutil.copytree(source, root) / "pyproject.toml"
    if not options.is_small:
        pyproject.write_text(re.sub(r"(cuda.archs = .*)\]", r'\1, "sm_90"]', pyproject.read_text()))
    return Project(root).wheel()


def _of_one_file(source, package, targets, root, options, settings=None, **keys):
    files = {"kernels/ops.py": source.read_text()}
    return Project.make(root, files, package, **options.keys(*targets), **keys).wheel(settings)


def _survey(root, _):
    """Each module opens only one driver."""
    tables = [module_table(f"survey.{name}", sources=["add.py"], targets=[name]) for name in GPUS]
    tables[0] += 'cuda.archs = ["sm_75"]\n'
    pyproject = PYPROJECT.format(package="survey") + "".join(tables)
    write_files(root, {"pyproject.toml": pyproject, "add.py": ADD, "src/survey/__init__.py": ""})
    return Project(root).wheel()


def _operators(root, options):
    keys = {
        "leading_axes": {"rms_norm": "rows"},
        "backward": {"rms_norm": True},
    }
    only = {"only": "rms_norm,diff,append,add_residual"}
    source = TESTS / "frameworks" / "kernels" / "layers.py"
    return _of_one_file(source, "operators", ["cpu", "cuda"], root, options, only, **keys)


def _graphs(root, options):
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime
    from models.graphs import GRAPHS, project_with

    names = ["embedding", "cache", "sizes_from_the_data"] if options.is_small else GRAPHS
    wheel = project_with(root, names, "graphs", **options.keys("cpu", *GPUS)).wheel()
    for name in names:
        model, cases = GRAPHS[name]
        session, arrays = onnxruntime.InferenceSession(model.SerializeToString()), {}
        for number, inputs in enumerate(cases):
            outputs = session.run(
                None, {x.name: y for x, y in zip(session.get_inputs(), inputs, strict=True)}
            )
            for kind, tensors in (("input", inputs), ("output", outputs)):
                arrays |= {f"{number} {kind} {at:02}": x for at, x in enumerate(tensors)}
        np.savez(wheel.with_name(f"{name}.onnx.npz"), **arrays)
    return wheel


def _exported(package, script, names, flags, targets, root, options):
    models = {name: f"{name}.onnx" for name in names}
    project = Project.make(root, {}, package, sources=[], models=models, **options.keys(*targets))
    run(options.torch_python, script, *flags, *models.values(), cwd=root, timeout=1800)
    wheel = project.wheel(timeout=3600)
    for cases in root.glob("*.npz"):
        shutil.copy(cases, wheel.parent)
    return wheel


def _models(root, options):
    names = ["resnet", *["mobilenet", "vit", "gpt2_with_cache", "lstm"] * (not options.is_small)]
    return _exported("exported", TESTS / "models" / "exports.py", names, ["--small"], GPUS, root, options)


def _nets(root, options):
    names = ["tiny"] if options.is_small else ["resnet18", "mobilenet", "transformer", "lstm"]
    return _exported("nets", BENCHMARKS / "gpu_models.py", names, [], ["cuda", "vulkan"], root, options)


def _layers(root, options):
    only = {"only": "swiglu"} if options.is_small else {}
    return _of_one_file(BENCHMARKS / "library.py", "layer_kernels", ["cuda", "vulkan"], root, options, only)


def _library(root, options):
    targets = ["cpu", *(["vulkan"] if options.is_brief else GPUS)]
    return _of_one_file(TESTS / "libraries/kernels/library.py", "library", targets, root, options)


RECIPES = {
    "survey": _survey,
    "gpukernels": functools.partial(_as_it_is, TESTS / "gpu" / "project"),
    "devicekernels": functools.partial(_with_more_archs, TESTS / "devices" / "project"),
    "compilerkernels": functools.partial(_with_more_archs, TESTS / "devices" / "compiler"),
    "vulkankernels": functools.partial(_as_it_is, TESTS / "vulkan" / "project"),
    "library": _library,
    "warps": functools.partial(_of_one_file, TESTS / "libraries/kernels/warps.py", "warps", GPUS),
    "faulty": functools.partial(_of_one_file, TESTS / "bounds/kernels/faulty.py", "demo", ["cpu", *GPUS]),
    "tile_kernels": functools.partial(_as_it_is, REPOSITORY / "example_project" / "tilelang"),
    "operators": _operators,
    "graphs": _graphs,
    "exported": _models,
    "nets": _nets,
    "layer_kernels": _layers,
}


def built(name, store, options=Options()):
    """Give the folder of a wheel and its data, which is built unless the store has it."""
    from filelock import FileLock

    store.mkdir(parents=True, exist_ok=True)
    with FileLock(store / f"{name}.lock"), tempfile.TemporaryDirectory(dir=store) as scratch:
        if not (store / name).exists():
            RECIPES[name](Path(scratch, "project"), options).parent.rename(store / name)
    return store / name


def site_of(name, request):
    """Unpack a wheel, for the `Site`'s processes."""
    folder = PACKED / name
    if not PACKED.exists():
        store = request.getfixturevalue("shared_folder") / "wheels"
        folder = built(name, store, Options(is_brief=not has_long_tests(request)))
    site = Site(Path(sys.executable), request.getfixturevalue("tmp_path_factory").mktemp(name))
    return site.install(*folder.glob("*.whl"))


def load_site(name, request):
    """Unpack a wheel, also for this process."""
    site = site_of(name, request)
    sys.path.append(str(site.folder))
    return site
