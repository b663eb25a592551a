"""What a build says of kernels that fail."""

from support import ADD, Project, cli

BROKEN = """\
from tvm.script import tirx as T


@T.prim_func(s_tir=True)
def {name}(x: T.Buffer((8,), "int32")):
    for i in T.thread_binding(x[{value}], "blockIdx.x"):
        x[i] = x[i] + 1
"""


def test_one_build_reports_every_kernel_and_one_can_be_built_alone(tmp_path):
    files = {
        f"kernels/{name}.py": BROKEN.format(name=name, value=at) for at, name in enumerate(["one", "two"])
    }
    error = Project.make(tmp_path, {**files, "kernels/add.py": ADD}, targets=["opencl"]).error()
    for name in ("one", "two"):
        assert f'kernels/{name}.py:5: cannot compile kernel "{name}"' in error
    assert "1 kernel" in cli("build", tmp_path, "add").stderr


def test_every_source_is_reported_and_verbose_shows_all(tmp_path):
    files = {
        "kernels/long.py": 'raise ValueError("\\n".join(f"line {at}." for at in range(40)))',
        "kernels/options.py": "import sys\nraise ValueError(sys.argv)",
    }
    project = Project.make(tmp_path, files)
    brief, whole = project.error(), project.error({"verbose": "true"})
    assert "kernels/options.py:2" in brief and "['kernels/options.py']" in brief
    assert "line 20." not in brief and "-C verbose=true" in brief and "line 20." in whole
