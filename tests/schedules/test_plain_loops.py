"""Plain loops get the default schedules, or threads, and keep the results of their written order."""

from pathlib import Path

import pytest
from commands.test_check import having, verdicts
from support import Project, cli

SOURCE = Path(__file__).with_name("plain_kernels.py").read_text()
NAMES = [line[4:].partition("(")[0] for line in SOURCE.splitlines() if line.startswith("def ")]


EXTERNAL = """
from tvm.script import tirx as T

@T.prim_func(s_tir=True)
def external(x: T.Buffer((4,), "int32")):
    for i in range(4):
        x[i] = T.call_extern("int32", "abs", x[i])
"""


def test_what_gets_threads(tmp_path):
    project = Project.make(tmp_path, {"kernels/ops.py": SOURCE, "kernels/more.py": EXTERNAL})
    project.wheel({"dump-dir": str(project.root / "dumps")})
    for name in NAMES:
        (dump,) = project.root.glob(f"dumps/*/{name}.*.host.ll")
        assert ("parallel" in dump.read_text()) != name.startswith("serial_"), name
        assert ("x float>" in dump.read_text()) or not name.startswith("formula_"), name
    summary = " ".join(project.last.stderr.split())
    assert summary.count("stays on one thread") == 3 and summary.count("no schedule") == 1
    assert "external: given no schedule for cpu" in summary
    line = SOURCE.splitlines().index("        counts[x[i]] += 1") + 1
    assert f"loop over 'i' may meet in 'counts', which kernels/ops.py:{line} writes" in summary


def test_against_the_written_order(tmp_path):
    keys = {"targets": ["cpu", "opencl"], "backward": {"formula_product": True}}
    Project.make(tmp_path, {"kernels/ops.py": SOURCE}, **keys)
    found = verdicts(cli("check", tmp_path))
    expected = {f"{name} on {device}" for name in NAMES for device in ("cpu", "opencl:0")}
    unjudged = {f"{name} on cpu" for name in NAMES if name.startswith("serial_")}
    assert expected - set(having(found, "ok")) == unjudged
    assert found["the gradient of formula_product on cpu"][0] == "ok"


@pytest.mark.long
def test_on_cuda(tmp_path):
    Project.make(tmp_path, {"kernels/ops.py": SOURCE}, targets=["cuda"])
    assert len(having(verdicts(cli("check", tmp_path, "--device", "cuda")), "ok")) == len(NAMES)
