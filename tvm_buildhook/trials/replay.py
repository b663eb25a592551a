"""Runs the cases that `tvm-buildhook check --save` wrote into this folder, on the installed wheel.

    python THIS_FOLDER [--device D] [NAME...]

It needs the wheel and NumPy, and ml_dtypes for bfloat16 or float8. It exits with 1 on a difference.
"""

# Each folder of saved cases has a copy of this file, so it imports nothing of ours.
from __future__ import annotations

import argparse
import importlib
import json
import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np


@dataclass(frozen=True)
class Case:
    module: str
    name: str
    label: str  # tells it from the entry's other cases
    targets: Sequence[str]
    arguments: dict[str, Any]  # by name and in order. None leaves an output to the call.
    expected: dict[str, Any]  # for each written argument
    rtol: float
    atol: dict[str, float]


class Difference(NamedTuple):
    share: float  # of the tolerance, so that above 1 is a failure
    size: float
    text: str


def dtype_named(name: str) -> Any:
    if name != "bool" and not hasattr(np, name):
        importlib.import_module("ml_dtypes")  # which teaches NumPy the name
    return np.dtype(name)


def on_device(module: Any, value: Any, device: str) -> Any:
    if not isinstance(value, np.ndarray):
        return value
    if device == "cpu" and not hasattr(module.runtime, "to_device"):  # as under TVM's runtime
        return value.copy()
    return module.runtime.to_device(value, device)


def run(
    module: Any, name: str, arguments: dict[str, Any], written: Sequence[str], device: str
) -> dict[str, Any]:
    """Give the values that the written arguments have after one call."""
    values = {key: on_device(module, value, device) for key, value in arguments.items()}
    returned = getattr(module, name)(*values.values())
    if left_out := [key for key, value in values.items() if value is None]:
        values |= zip(left_out, returned if len(left_out) > 1 else [returned], strict=True)
    return {key: np.asarray(values[key]) for key in written}


def _difference(name: str, found: Any, wanted: Any, rtol: float, atol: float) -> Difference:
    if found.shape != wanted.shape:
        return Difference(
            math.inf, math.inf, f"'{name}' has the shape {found.shape}, and should have {wanted.shape}"
        )
    if not found.size:
        return Difference(0, 0, "")
    ours, theirs = found.astype("float64"), wanted.astype("float64")
    with np.errstate(all="ignore"):
        if found.dtype.kind in "iub" and wanted.dtype.kind in "iub":  # which float64 would round
            is_same, errors = found == wanted, np.maximum(abs(ours - theirs), 1)
        else:
            is_same, errors = (ours == theirs) | (np.isnan(ours) & np.isnan(theirs)), abs(ours - theirs)
        limits = atol + (rtol * abs(theirs) if found.dtype.kind not in "iub" else 0)
        shares = np.where(is_same, 0, np.nan_to_num(errors / limits, nan=math.inf, posinf=math.inf))
    at = np.unravel_index(shares.argmax(), shares.shape)
    text = f"{name}[{', '.join(map(str, at))}] is {found[at]!s}, and should be {wanted[at]!s}"
    wrong = f" ({np.count_nonzero(shares > 1)} of {shares.size} elements differ)"
    return Difference(float(shares[at]), float(errors[at]) if shares[at] else 0, text + wrong)


def compare(case: Case, found: dict[str, Any]) -> Difference:
    """Give the difference that is largest for its tolerance."""
    pairs = case.expected.items()
    differences = (_difference(key, found[key], wanted, case.rtol, case.atol[key]) for key, wanted in pairs)
    return max(differences, default=Difference(0, 0, ""))


def save(case: Case, file: Path) -> None:
    """Write a .npz with no pickles in it: arrays as their bytes, and the rest as JSON."""
    arrays: dict[str, Any] = {}

    def stored(value: Any) -> Any:
        arrays[key := f"array_{len(arrays)}"] = np.ascontiguousarray(value).reshape(-1).view("uint8")
        return {"$array": key, "dtype": value.dtype.name, "shape": value.shape}

    text = json.dumps(vars(case), default=stored)
    np.savez(file, case=np.array(text), **arrays)


def load(file: Path) -> Case:
    def restored(item: dict[str, Any]) -> Any:
        return (
            arrays[item["$array"]].view(dtype_named(item["dtype"])).reshape(item["shape"])
            if "$array" in item
            else item
        )

    with np.load(file) as arrays:
        return Case(**json.loads(str(arrays["case"]), object_hook=restored))


def _replay(case: Case, module: Any, device: str) -> Difference:
    try:
        return compare(case, run(module, case.name, case.arguments, list(case.expected), device))
    except Exception as error:
        return Difference(math.inf, math.inf, f"{type(error).__name__}: {error}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", metavar="NAME", nargs="*", help="a kernel or a model; default: all")
    parser.add_argument("--device", action="append", help="such as cpu; default: each that is found")
    options, folder = parser.parse_intermixed_args(), Path(__file__).parent
    index = json.loads((folder / "cases.json").read_bytes())
    for name in set(options.names).difference(item["name"] for item in index["entries"]):
        parser.error(f'no case was saved for "{name}"')
    for note in index["notes"]:
        print(f"not checked: {note}")
    passed = failed = 0
    seen: set[str] = set()
    for item in (item for item in index["entries"] if item["name"] in (options.names or [item["name"]])):
        try:
            module = importlib.import_module(item["module"])
        except ImportError as error:
            parser.error(f"install the wheel first: {error}")
        found = module.runtime.info()
        for target, why in found.get("unavailable", {}).items() if item["module"] not in seen else ():
            print(f"not checked: {item['module']} on {target}: {why}")
        seen.add(item["module"])
        for device in found.get("devices", ["cpu"]):
            target = device.partition(":")[0]
            if target not in item["targets"] or (
                options.device and not {device, target} & set(options.device)
            ):
                continue
            print(f"{item['module']}.{item['name']} on {device}: ", end="", flush=True)  # in case of a crash
            cases = (
                case for case in (load(folder / file) for file in item["files"]) if target in case.targets
            )
            worst, label = max((_replay(case, module, device), case.label) for case in cases)
            print(
                f"FAILED for {label}: {worst.text}"
                if worst.share > 1
                else f"ok, worst difference {worst.size:.2g}"
            )
            passed, failed = passed + (worst.share <= 1), failed + (worst.share > 1)
    print(
        f"{passed} passed, {failed} failed"
        if passed + failed
        else "nothing was checked: no such device was found"
    )
    return int(failed > 0 or not passed)


if __name__ == "__main__":
    sys.exit(main())
