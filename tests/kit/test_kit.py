"""A small kit runs under the emulator, in a Python with no TVM, so that it works when a GPU is at hand."""

import json
import sys

import pytest
from emulator.probes import family
from emulator.probes.formats import Between
from gpu.cases.instructions import differences
from kit.pack import pack
from kit.parts import PARTS
from kit.wheels import Options
from support import cli

NEED_HARDWARE = {"cupy", "tilelang-speed", "compiled-speed"}


@pytest.mark.long
def test_each_part_runs(frameworks_python, shared_folder, tmp_path):
    kit, python = tmp_path / "kit", f"3.{sys.version_info.minor}"
    pack(kit, shared_folder / "wheels", Options(torch_python=frameworks_python), [python])
    deadlines = "--seconds=1500", "--patience=600"
    done = cli("emulate", frameworks_python, kit, "--brief", *deadlines, check=False, timeout=1600)
    assert done.returncode == 0, done.stderr + (kit / "report.md").read_text()
    report = json.loads((kit / "report.json").read_text())
    with_passes = {
        part["name"]
        for part in report["parts"]
        if any(x["outcome"] == "passed" for x in part["tests"].values())
    }
    assert with_passes == {part.name for part in PARTS} - NEED_HARDWARE
    text = (kit / "report.md").read_text()
    assert all(
        words in text for words in ("Emulated GPU", "probes agree in every bit", "| swiglu, float32 |")
    )


@pytest.mark.parametrize(("name", "is_wrong"), [("ex2.approx.f32", False), ("add.rn.f32", True)])
def test_a_last_bit_is_wrong_only_where_the_manual_fixes_it(name, is_wrong):
    (probe,) = (probe for probe in family("floats") if probe.name == name)
    expected = [x for (x,) in probe.expected()]
    middles = [(x.low + x.high) / 2 if isinstance(x, Between) else x for x in expected]
    rows = [[probe.results[0].encode(x) if isinstance(x, float) else 0] for x in middles]
    at = next(at for at, x in enumerate(middles) if isinstance(x, float) and 1.1 < x < 99)
    other = [[word + (thread == at)] for thread, (word,) in enumerate(rows)]
    assert not list(differences([probe], {name: rows}, {name: rows}))
    ((line, verdict),) = differences([probe], {name: rows}, {name: other})
    assert verdict == is_wrong and f"thread {at} has" in line
