"""A new project is built by the copy of the tool that wrote it, and never by a package of the same name."""

import json
import re
import shutil
import sys
import zipfile

import onnx.parser
import pytest
import yaml
from support import REPOSITORY, cli, make_venv, run

UV = (sys.executable, "-m", "uv")
CALL = """
import numpy as np
from demo import ops

a, out = np.full(1, 3, "float32"), np.zeros(1, "float32")
ops.add(a, a, out)
print(out[0])
"""


def required_url(project):
    return re.search(r'"tvm-buildhook @ (.*?)"', (project / "pyproject.toml").read_text())[1]


@pytest.fixture(scope="module")
def from_links(own_dist, tmp_path_factory):
    """An environment whose installer has no URL for the tool."""
    links = ("--no-deps", "--no-index", "--find-links", own_dist, "--refresh-package", "tvm-buildhook")
    python = make_venv(tmp_path_factory.mktemp("links") / "venv", "packaging", "platformdirs")
    run(*UV, "pip", "install", "--python", python, *links, "tvm-buildhook")
    return python


@pytest.fixture
def impostor(tmp_path):
    """A folder of links with a later tvm-buildhook, which cannot build."""
    (folder := tmp_path / "index").mkdir()
    with zipfile.ZipFile(folder / "tvm_buildhook-99-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tvm_buildhook/__init__.py", "raise SystemExit('the impostor ran')")
        info = "tvm_buildhook-99.dist-info"
        wheel.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\nName: tvm-buildhook\nVersion: 99\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{info}/RECORD", "")
    return folder


@pytest.mark.parametrize("form", [[], pytest.param(["--cmake"], marks=pytest.mark.long)])
def test_uv_builds_with_that_copy_and_sees_an_edit(from_links, impostor, tmp_path, form):
    project = tmp_path / "a földer"
    run(from_links.with_name("tvm-buildhook"), "init", project, "--name", "demo", *form)
    assert required_url(project) == next(project.glob("tools/*.whl")).as_uri()

    options = ("--no-editable", "--extra", "test", "--python", sys.executable, "--find-links", impostor)
    assert run(*UV, "run", *options, "python", "-c", CALL, cwd=project).stdout == "6.0\n"
    source = project / "kernels" / "ops.py"
    source.write_text(source.read_text().replace("a[i] + b[i]", "a[i] * b[i]"))
    assert run(*UV, "run", *options, "python", "-c", CALL, cwd=project).stdout == "9.0\n"


@pytest.mark.parametrize("form", [[], ["--cmake"]])
def test_the_workflow_keeps_the_folder_that_its_build_caches_in(tmp_path, form):
    cli("init", tmp_path / "demo", *form)
    workflow = yaml.safe_load((tmp_path / "demo/.github/workflows/wheels.yml").read_text())
    steps = iter(workflow["jobs"]["wheels"]["steps"])
    kept = next(step["with"] for step in steps if step.get("uses", "").startswith("actions/cache@"))
    assert next(steps)["env"]["TVM_BUILDHOOK_CACHE_DIR"].endswith(kept["path"])
    assert kept["key"] == kept["restore-keys"] + "${{ github.sha }}"


def test_the_workflow_refuses_a_local_url_that_has_an_extra(tmp_path):
    text = '<ir_version: 9, opset_import: ["": 18]> net (float[2] x) => (float[2] y) { y = Relu(x) }'
    (tmp_path / "net.onnx").write_bytes(onnx.parser.parse_model(text).SerializeToString())
    cli("init", project := tmp_path / "demo", "--cmake", "--model", tmp_path / "net.onnx")
    workflow = yaml.safe_load((project / ".github/workflows/wheels.yml").read_text())
    script = next(step["run"] for step in workflow["jobs"]["wheels"]["steps"] if "run" in step)
    result = run("sh", "-c", script, cwd=project, check=False)
    assert result.returncode == 1 and "tvm-buildhook[onnx] @ file:" in result.stdout


def test_a_checkout_is_required_as_its_folder(tmp_path):
    cli("init", tmp_path / "demo")
    assert required_url(tmp_path / "demo") == REPOSITORY.as_uri()


@pytest.mark.parametrize(
    ("record", "url"),
    [
        (
            {"url": "ssh://git@example.org/t", "vcs_info": {"vcs": "git", "commit_id": "c0ffee"}},
            "git+ssh://git@example.org/t@c0ffee",
        ),
        (
            {
                "url": "https://example.org/t.zip",
                "archive_info": {"hashes": {"sha256": "f00d"}},
                "subdirectory": "s",
            },
            "https://example.org/t.zip#sha256=f00d&subdirectory=s",
        ),
        ({"url": REPOSITORY.as_uri(), "dir_info": {}}, REPOSITORY.as_uri()),
        ({"url": (REPOSITORY / "gone.whl").as_uri(), "archive_info": {}}, None),
    ],
)
def test_an_installers_record_gives_the_url(from_links, tmp_path, record, url):
    """`init` only writes the URL, and fetches nothing."""
    (installed,) = from_links.parent.parent.glob("lib/*/site-packages")
    site = shutil.copytree(installed, tmp_path / "site")
    (next(site.glob("tvm_buildhook-*.dist-info")) / "direct_url.json").write_text(json.dumps(record))
    run(from_links, "-m", "tvm_buildhook", "init", tmp_path / "demo", cwd=site)
    assert required_url(tmp_path / "demo") == (url or next(tmp_path.glob("demo/tools/*.whl")).as_uri())
