"""Runs ONNX's own operator cases through the real build, and writes the docs' table of operators.

    python tests/models/conformance.py [--write] [--imports] [--device D] [--dynamic] [--sample N] [PATTERN]

Inputs that give axes or shapes are bound as constants. It ends with status 1 if any result is wrong, or if a
verdict is not the one in verdicts.txt. With --imports it compiles nothing, and only learns which are refused.
"""

import argparse
import collections
import importlib
import multiprocessing
import os
import random
import re
import subprocess
import sys
import tempfile
import traceback
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # before the import, or it reports to its maker

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper

PAGE = Path(__file__).resolve().parents[2] / "docs" / "operators.md"
VERDICTS = Path(__file__).with_name("verdicts.txt")
BOUND = re.compile(
    r"axes|axis|shape|starts|ends|steps|split|pads|repeats|sizes?|scales|k|depth|(dft|frame)_length|frame_step"
    r"|training_mode|ratio|(image|block|output)_shape|count",
    re.IGNORECASE,
)
RANDOM = re.compile(r"bernoulli|training_dropout(?!_zero)")  # their values are those of NumPy's generator
BATCH = 100


def as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def bound(case):
    """Give the case's model, inputs and expected outputs."""
    model, (inputs, outputs) = onnx.ModelProto(), case.data_sets[0]
    model.CopyFrom(case.model)
    given = {value.name: as_array(array) for value, array in zip(model.graph.input, inputs, strict=True)}
    given = {name: np.asarray(x) if isinstance(x, np.generic) else x for name, x in given.items()}
    names = {name for name in given if "expanded" in case.name and BOUND.fullmatch(name)}
    for node in model.graph.node:
        if onnx.defs.has(node.op_type, node.domain):
            formal = onnx.defs.get_schema(node.op_type, domain=node.domain).inputs
            names |= {name for name, p in zip(node.input, formal, strict=False) if BOUND.fullmatch(p.name)}
    for value in list(model.graph.input):
        if value.name in names and isinstance(given[value.name], np.ndarray):
            model.graph.initializer.append(numpy_helper.from_array(given.pop(value.name), value.name))
            model.graph.input.remove(value)
    return model, given, [as_array(output) for output in outputs]


def make_dynamic(case):
    """Hide the size of each axis, but in the short vectors of integers that give shapes."""
    for value in case.model.graph.input:
        kind = value.type.tensor_type
        if not (
            BOUND.fullmatch(value.name)
            or (kind.elem_type == onnx.TensorProto.INT64 and len(kind.shape.dim) < 2)
        ):
            for dim in kind.shape.dim:
                dim.Clear()


def difference(case, found, expected, allows_rounding=False):
    """The tolerance is that of ONNX's own runner. Some cases ask for more than their dtype can give."""
    try:
        for ours, theirs in zip(found, map(np.asarray, expected), strict=True):
            assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), f"{ours.dtype}{ours.shape}"
            if "float" not in theirs.dtype.name:
                np.testing.assert_array_equal(ours, theirs)
                continue
            rtol, atol = max(case.rtol, 2**-6 * (theirs.dtype.name == "bfloat16")), case.atol
            if allows_rounding:
                largest = np.abs(theirs[np.isfinite(theirs)]).max(initial=0)
                atol += 2 * float(ml_dtypes.finfo(theirs.dtype).eps) * float(largest)
            np.testing.assert_allclose(ours.astype("float64"), theirs.astype("float64"), rtol, atol)
    except (AssertionError, ValueError, TypeError) as error:
        return " ".join(str(error).split())[:300]
    return None


def is_right_in_onnx_runtime(case):
    model, inputs, expected = bound(case)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    try:
        found = onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, inputs)
        for ours, theirs in zip(found, expected, strict=True):
            for a, b in zip(ours, theirs, strict=True) if isinstance(theirs, list) else [(ours, theirs)]:
                if np.asarray(b).dtype.kind in "OU":
                    np.testing.assert_array_equal(a, b)
                elif difference(case, [a], [b]):
                    return False
    except Exception:
        return False
    return True


def refusals(folder, names, lowers):
    """One refused model would stop the build of all, so ask the importer about each first."""
    from tvm_buildhook import tvm_patches
    from tvm_buildhook.config.modules import ModelFile
    from tvm_buildhook.models.importers import open_model
    from tvm_buildhook.models.interface import signature_of
    from tvm_buildhook.models.lowering import Lowering
    from tvm_buildhook.models.record import recording
    from tvm_buildhook.util.errors import BuildError

    tvm_patches.install()
    found = {}
    for name in names:
        try:
            with recording() as graph:
                open_model(folder, ModelFile(f"{name}.onnx"))[1]()
                if lowers:
                    Lowering(graph, *signature_of(graph), lambda _: 0, lambda _: "").program()
        except BuildError as error:
            found[name] = "refused", str(error).splitlines()[-1].strip()
        except Exception:
            found[name] = "failed", traceback.format_exc(-2)
    return found


def build(folder, names, device):
    """Give the errors of the models that do not compile. The module has the rest."""
    failed = {}
    while rest := [name for name in names if name not in failed]:
        lines = [
            "[[tool.tvm-buildhook.modules]]",
            'name = "cases"',
            f'targets = ["{device}"]',
            'cpu.levels = ["x86-64-v3"]',
            'cuda.archs = ["sm_80"]',
        ]
        (folder / "pyproject.toml").write_text(
            "\n".join([*lines, *(f'models.{name} = "{name}.onnx"' for name in rest)])
        )
        result = subprocess.run(
            [sys.executable, "-m", "tvm_buildhook", "build", folder, "-o", folder],
            capture_output=True,
            text=True,
        )
        if not result.returncode:
            break
        blamed = re.search(r"test_\w+", result.stderr)
        assert blamed and blamed[0] in rest, result.stderr
        failed[blamed[0]] = " ".join(result.stderr.split())[-400:]
    return failed


def call(folder, cases, device):
    sys.path.insert(0, str(folder))
    module, verdicts = importlib.import_module("cases"), {}
    for case in cases:
        _, inputs, expected = bound(case)
        try:
            arguments = [
                x if device == "cpu" else module.runtime.to_device(x, device) for x in inputs.values()
            ]
            found = getattr(module, case.name)(*arguments)
            found = [
                x if isinstance(x, np.ndarray) else x.numpy()
                for x in (found if isinstance(found, tuple) else [found])
            ]
        except (ValueError, IndexError, RuntimeError) as error:
            verdicts[case.name] = "failed", str(error)
        else:
            why, is_far = difference(case, found, expected), difference(case, found, expected, True)
            if RANDOM.search(case.name) and [(x.dtype, x.shape) for x in found] == [
                (x.dtype, x.shape) for x in expected
            ]:
                verdicts[case.name] = "random", None
                continue
            verdicts[case.name] = "wrong" if is_far else "near" if why else "right", why
    return verdicts


def run(cases, device="cpu", only_imports=False):
    """Give each case's verdict, which is right, near, random, refused, failed or wrong, with the reason."""
    verdicts = {}
    size = len(cases) if only_imports else BATCH
    for start in range(0, len(cases), size):
        batch = cases[start : start + size]
        with (
            tempfile.TemporaryDirectory() as name,
            ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool,
        ):
            folder = Path(name)
            for case in batch:
                onnx.save(bound(case)[0], folder / f"{case.name}.onnx")
            refused = pool.submit(refusals, folder, [case.name for case in batch], not only_imports).result()
            if only_imports:
                verdicts |= {case.name: ("imported", None) for case in batch} | refused
                continue
            failed = build(folder, [case.name for case in batch if case.name not in refused], device)
            found = refused | {name: ("failed", why) for name, why in failed.items()}
            if built := [case for case in batch if case.name not in found]:
                found |= pool.submit(call, folder, built, device).result()
        for name, (verdict, why) in found.items():
            if verdict != "right":
                print(verdict, name, why, flush=True)
        verdicts |= found
    return verdicts


def surprises(verdicts, is_dynamic):
    """Give the cases whose verdict is not the expected one. The last bits depend on the processor."""
    expected = dict(line.split() for line in VERDICTS.read_text().splitlines() if line[0] != "#")
    kinds = {"right": "built", "near": "built", "random": "built", "imported": "built"}
    return {
        name: f"{verdict}, not {expected[name]}: {why}"
        for name, (verdict, why) in verdicts.items()
        if name in expected  # another release of onnx has other cases
        and kinds.get(verdict, verdict) != kinds.get(expected[name], expected[name])
        and not (is_dynamic and verdict == "refused")
    }


def write_verdicts(verdicts):
    lines = [f"{name} {verdict}\n" for name, (verdict, _) in sorted(verdicts.items())]
    VERDICTS.write_text(
        "".join([f"# onnx {onnx.__version__}; conformance.py --write makes this file.\n", *lines])
    )


def write_page(cases, verdicts, in_onnx_runtime):
    counts = collections.defaultdict(collections.Counter)
    for case in cases:
        operators = {node.op_type for node in case.model.graph.node} - {"Constant"} or {"Constant"}
        name = operators.pop() if len(operators) == 1 else "(several operators)"
        counts[name].update(
            all=1, ours=int(verdicts[case.name][0] == "right"), theirs=int(case.name in in_onnx_runtime)
        )
    both = sum(verdicts[name][0] == "right" for name in in_onnx_runtime)
    near = sum(verdicts[name][0] == "near" for name in in_onnx_runtime)
    totals = collections.Counter(verdict for verdict, _ in verdicts.values())
    lines = [
        f"Of the {len(cases):,} cases of onnx {onnx.__version__}, {totals['right']:,} are right, "
        f"{totals['near']} are near, {totals['random']} are random, "
        f"{totals['refused'] + totals['failed']:,} are refused and "
        f"{totals['wrong']} are wrong.",
        f"ONNX Runtime {onnxruntime.__version__} gets {len(in_onnx_runtime):,} right, and of those we get "
        f"{both:,} ({both / len(in_onnx_runtime):.0%}). It gets {near} of our near ones right.",
        "",
        "| Operator | Cases | Right here | Right in ONNX Runtime |",
        "|---|---|---|---|",
        *(f"| {name} | {c['all']} | {c['ours']} | {c['theirs']} |" for name, c in sorted(counts.items())),
    ]
    head, marker, _ = PAGE.read_text().partition("## Results\n\n")
    PAGE.write_text(head + marker + "\n".join(lines) + "\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for the cases' names")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--sample", type=int, help="run only so many, chosen with a fixed seed")
    parser.add_argument("--dynamic", action="store_true", help="leave the inputs' sizes open until the call")
    parser.add_argument("--write", action="store_true", help="write verdicts.txt and docs/operators.md")
    parser.add_argument("--imports", action="store_true", help="only import each case")
    options = parser.parse_args()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        from onnx.backend.test.case.node import collect_testcases

        cases = [case for case in collect_testcases(None) if re.search(options.pattern, case.name)]
    for case in cases:
        case.name = re.sub(r"\W", "_", case.name)
        if options.dynamic:
            make_dynamic(case)
    cases = random.Random(0).sample(cases, options.sample) if options.sample else cases
    verdicts = run(cases, options.device, options.imports)
    in_onnx_runtime = {case.name for case in cases if not options.imports and is_right_in_onnx_runtime(case)}
    totals = collections.Counter(verdict for verdict, _ in verdicts.values())
    both = sum(verdicts[name][0] == "right" for name in in_onnx_runtime)
    print(f"{dict(totals)}; right in ONNX Runtime: {len(in_onnx_runtime)}, and of those here: {both}")
    if options.write:
        write_verdicts(verdicts)
    if options.write and not options.imports:
        write_page(cases, verdicts, in_onnx_runtime)
    for name, surprise in (found := surprises(verdicts, options.dynamic)).items():
        print("unexpected:", name, surprise)
    return bool(totals["wrong"] or totals["failed"] or found)


if __name__ == "__main__":
    sys.exit(main())
